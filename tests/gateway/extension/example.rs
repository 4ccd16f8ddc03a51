//! The binary of `examples/tenant` is the whole product.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const FILE: &str = include_str!("../../../examples/tenant/gateway.yaml");

fn example() -> Command {
    let path = Path::new(env!("CARGO_BIN_EXE_tidegate")).with_file_name("examples/tenant");
    assert!(
        path.exists(),
        "run `cargo build --example tenant`, as `cargo test` does"
    );
    Command::new(path)
}

/// What the example prints, given this file.
fn output(yaml: &str, arguments: &[&str]) -> String {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("gateway.yaml"), yaml).unwrap();
    let output = example()
        .current_dir(&directory)
        .args(arguments)
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn start() -> Gateway {
    Gateway::start_with(|directory, command| {
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(FILE)).unwrap();
        let create = |name| File::create(directory.join(name)).unwrap();
        *command = example();
        command
            .arg("run")
            .current_dir(directory)
            .stdout(create("access"))
            .stderr(create("log"));
    })
}

#[test]
fn it_serves_with_its_filter_before_and_after_a_reload() {
    let gateway = start();
    let as_acme = || gateway.get_with("/orders", &["Host: acme.example.com", "X-Region: eu"]);
    assert_eq!(as_acme().header("X-Tenant"), "acme");
    gateway.reload(&FILE.replace("acme, globex", "globex"));
    assert_eq!(as_acme().failure(), "403 forbidden");
}

#[test]
fn the_admin_api_lists_and_explains_its_filter() {
    let gateway = start();
    let names = gateway
        .admin("GET /actuator/gateway/routefilters", "")
        .json();
    assert!(names.get("Tenant").is_some(), "{names}");
    let question = r#"{"url": "http://acme.example.com/orders", "headers": ["X-Region: eu"]}"#;
    let explanation = gateway.admin("POST /api/explain", question).json();
    assert_eq!(explanation["route"]["filters"][0], "Tenant=acme, globex");
}

#[test]
fn check_suggests_its_filter_for_a_misspelt_one() {
    let text = output(&FILE.replace("Tenant=", "Tenent="), &["check"]);
    assert!(text.contains("did you mean `Tenant`?"), "{text}");
}

#[test]
fn explain_runs_its_filter() {
    let text = output(
        FILE,
        &[
            "explain",
            "-H",
            "X-Region: eu",
            "http://acme.example.com/orders",
        ],
    );
    assert!(text.contains("x-tenant: acme"), "{text}");
}

#[test]
fn the_reference_lists_its_arguments() {
    let text = output(FILE, &["reference"]);
    for expected in [
        "Tenant=acme, globex\n\nclient sends    GET /7\nclient gets     4",
        "| **tenants** | a list, each text | required |",
        "| header | a header name | `x-tenant` |",
        "| **region** | ",
    ] {
        assert!(text.contains(expected), "{expected}\n{text}");
    }
}

#[test]
fn the_schema_describes_its_arguments() {
    let schema: serde_json::Value = serde_json::from_str(&output(FILE, &["schema"])).unwrap();
    let filters = schema["definitions"]["filter"]["anyOf"][1]["allOf"]
        .as_array()
        .unwrap();
    let is_tenant =
        |filter: &&serde_json::Value| filter["if"]["properties"]["name"]["const"] == "Tenant";
    let tenant = filters.iter().find(is_tenant).unwrap();
    assert!(tenant["then"]["properties"]["args"]["properties"]["header"].is_object());
}
