//! Checking projects, importing files and reading reports, each at a usual size and at ten times that.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::chores::{median, print, time_call};
use crate::consumers::import_keys;
use crate::contender::{binary, tidegate};
use crate::links::{CONFIG, long_url, timed};
use crate::process::call;
use crate::races::one_route;
use crate::support::Connection;
use crate::workbook;

const ROWS: [&str; 9] = [
    "`check` of a Spring project, with a Java file for each tenth",
    "`check` of included files, one for each hundred routes",
    "Previewing a workbook's rows",
    "Importing them",
    "Undoing that import",
    "Importing keys",
    "Searching their consumers",
    "A month's usage of them all",
    "Looking one up, when all were refused",
];

pub fn run(upstream: u16) -> Result<()> {
    println!("\n| Milliseconds, with | 10,000 | 100,000 |\n|---|--:|--:|");
    let measure = |count: u32| -> Result<Vec<f64>> {
        let mut times = vec![spring_project(count / 10)?, included_files(count / 100)?];
        times.extend(workbook_import(count)?);
        times.extend(consumers(upstream, count)?);
        Ok(times)
    };
    print(&ROWS, [measure(10_000)?, measure(100_000)?]);
    Ok(())
}

fn time_check(files: impl Iterator<Item = (String, String)>, config: &str) -> Result<f64> {
    let folder = tempfile::tempdir()?;
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
        std::fs::write(path, text)?;
    }
    let mut check = Command::new(binary());
    check
        .args(["check", "--config", config])
        .current_dir(&folder);
    median(|| {
        let output = check.output()?;
        ensure!(output.status.success(), "{output:?}");
        Ok(())
    })
}

fn spring_project(classes: u32) -> Result<f64> {
    let method = "  /** Returns the \"name\". */\n  public String name(int at) { return names.get(at) + \"!\"; }\n";
    let class = |n| {
        let text = format!(
            "package shop;\n@Service\nclass C{n} {{\n{}}}\n",
            method.repeat(50)
        );
        (format!("src/main/java/shop/C{n}.java"), text)
    };
    let project = [
        ("pom.xml", "<project/>"),
        (
            "src/main/resources/application.yml",
            "spring.cloud.gateway.routes: []",
        ),
    ];
    let project = project.map(|(name, text)| (name.to_owned(), text.to_owned()));
    time_check((0..classes).map(class).chain(project), ".")
}

fn included_files(teams: u32) -> Result<f64> {
    let team = |team| {
        let route = |n| {
            format!(
                "- {{id: r{team}-{n}, uri: 'http://127.0.0.1:9001', predicates: [Path=/{team}/{n}/**]}}\n"
            )
        };
        let routes: String = (0..100).map(route).collect();
        (format!("teams/{team}.yaml"), format!("routes:\n{routes}"))
    };
    let main = (
        "gateway.yaml".to_owned(),
        "include: [teams/*.yaml]".to_owned(),
    );
    time_check((0..teams).map(team).chain([main]), "gateway.yaml")
}

fn workbook_import(count: u32) -> Result<Vec<f64>> {
    let row = |n| workbook::rows(&[&[&format!("Person {n}"), &long_url(n).replace('&', "&amp;")]]);
    let rows = workbook::rows(&[&["Name", "URL"]]) + &(0..count).map(row).collect::<String>();
    let file = workbook::workbook(&[("People", &rows)]);
    let gateway = tidegate(CONFIG).start()?;
    let calls = [
        ("imports/preview", &file[..], "\"columns\"".to_owned()),
        ("links/import", &file[..], format!("\"imported\":{count}")),
        ("imports/1/undo", &[], format!("\"deleted\":{count}")),
    ];
    let time = |(path, body, expected): (&str, &[u8], String)| {
        let (seconds, answer) =
            timed(|| call(gateway.admin_port, &format!("POST /api/{path}"), body))?;
        ensure!(answer.contains(&expected), "{path}: {answer:.500}");
        Ok(seconds * 1e3)
    };
    calls.into_iter().map(time).collect()
}

fn consumers(upstream: u16, count: u32) -> Result<Vec<f64>> {
    let gateway = tidegate(&one_route(upstream, "ApiKey, 'Quota=1, month'")).start()?;
    let (seconds, ()) = timed(|| import_keys(&gateway, count))?;
    let mut connection = Connection::to(gateway.port);
    for number in 0..count {
        let key = format!("X-Api-Key: key-{number}");
        for status in [200, 429] {
            ensure!(connection.begin("GET /", &[&key], "").read().status == status);
        }
    }
    // Usage is written every 3 s.
    std::thread::sleep(std::time::Duration::from_secs(5));
    let lookup = median(|| {
        let answer = call(
            gateway.admin_port,
            "POST /api/clients/lookup",
            br#"{"client": "customer-7"}"#,
        )?;
        ensure!(answer.contains("refusing"), "{answer:.500}");
        Ok(())
    })?;
    Ok(vec![
        seconds * 1e3,
        time_call(&gateway, "GET /api/consumers?q=4711")?,
        time_call(&gateway, "GET /api/usage")?,
        lookup,
    ])
}
