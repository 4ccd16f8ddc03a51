//! The same row is never imported twice, and an import can be undone.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::workbook::{rows, workbook};
use super::{counts, import, result};
use crate::cluster::{fleet, leads_to, retarget};
use crate::links::{sql, start};
use crate::support::*;

/// The code on each row of a result.
fn codes(rows: &[Vec<String>]) -> Vec<String> {
    let code = |row: &Vec<String>| row[row.len() - 2].replace("https://s.example.com/s/", "");
    rows[1..].iter().map(code).collect()
}

fn undo(gateway: &Gateway, id: u64, query: &str) -> Value {
    let undone = gateway
        .admin(&format!("POST /api/imports/{id}/undo?{query}"), "")
        .json();
    json!([undone["deleted"], undone["visited"], undone["edited"]])
}

fn recipients(count: usize) -> String {
    let rows = (0..count).map(|number| format!("R{},https://example.com/offer\n", number / 2));
    format!("Name,URL\n{}", String::from_iter(rows))
}

#[test]
fn a_row_keeps_its_link_however_the_sheet_is_sorted_or_saved() {
    let gateway = start("codes: snowflake");
    let sheet = "Name,Phone,Joined,Paid,URL\n\
                 Ann,+4915112345678,01/02/2026,\"1,200.50\",https://example.com/o\n\
                 Bo,0170,2026-03-31,true,https://example.com/o\n\
                 Bo,0170,2026-03-31,true,https://example.com/o\n\
                 Cy,10,,,example.com/o\n";
    let first = result(&gateway, "tag=Spring", sheet);
    let [ann, bo, twin, none] = &codes(&first)[..] else {
        panic!("{first:?}")
    };
    assert!(none.is_empty() && BTreeSet::from([ann, bo, twin]).len() == 3);

    let sorted = rows(&[
        &["URL", "name", "Phone", "Joined", "Paid", "Notes"],
        &["https://example.com/o", "Cy", "10"],
        &["https://example.com/o", "Bo", "170", "@46112", "TRUE"],
        &[
            "https://example.com/o",
            "Ann",
            "4915112345678",
            "@46054",
            "1200.5",
        ],
        &["https://example.com/o", "Bo", "170", "@46112", "TRUE"],
    ]);
    let again = codes(&result(
        &gateway,
        "tag=spring&columns=name=title",
        workbook(&[("A", &sorted)]),
    ));
    assert_eq!(again[1..].iter().collect::<Vec<_>>(), [bo, ann, twin]);
    assert_eq!(gateway.codes("").len(), 4);

    // Excel has shortened a phone number in the result, and the user has mended a row and copied another.
    let mut lines: Vec<_> = first.iter().map(|row| row.join(";")).collect();
    lines.push(lines[2].replace("Bo;", "Di;"));
    let mended = lines
        .join("\n")
        .replace("+4915112345678", "4.91511E+12")
        .replace(";example.com", ";https://example.com");
    let second = result(&gateway, "tag=spring", &mended);
    assert_eq!(second[0], first[0]);
    assert_eq!(
        codes(&second)[..4].iter().collect::<Vec<_>>(),
        [ann, bo, twin, &again[0]]
    );
    assert_eq!(gateway.codes("").len(), 5);

    assert_eq!(counts(&import(&gateway, "tag=autumn", &mended)), [5, 0, 0]);
    let untagged = [(); 2].map(|()| counts(&import(&gateway, "", sheet)));
    assert_eq!(untagged, [[3, 0, 1], [0, 3, 1]]);

    let spellings = [
        "Zoë Lee;1200;2099-12-31",
        "Zoe\u{308}\u{a0} Lee;1 2００;73050",
    ];
    let sheets = spellings.map(|row| format!("url;name;paid;expires\nhttps://example.com/;{row}"));
    assert_eq!(
        sheets.map(|sheet| counts(&import(&gateway, "", sheet))),
        [[1, 0, 0], [0, 1, 0]]
    );
}

#[test]
fn a_row_that_is_mended_in_a_result_takes_no_link_from_its_twins() {
    let gateway = start("");
    let good = "https://example.com/o\n";
    let sheet = format!("url\n{good}example.com/o\n{}", good.repeat(1100));
    let first = result(&gateway, "tag=t", sheet);
    let mut lines: Vec<_> = first.iter().map(|row| row.join(",")).collect();
    lines[2] = format!("{},,", good.trim());
    let second = codes(&result(&gateway, "tag=t", lines.join("\n")));
    assert_eq!(BTreeSet::from_iter(&second).len(), 1102);
    let mut expected = codes(&first);
    expected[1].clone_from(&second[1]);
    assert_eq!(second, expected);
    assert_eq!(
        counts(&import(&gateway, "tag=t", lines.join("\n"))),
        [0, 1102, 0]
    );
}

#[test]
fn imports_that_race_give_each_row_one_link() {
    let sheet = recipients(600);
    let check = |gateways: [&Gateway; 2]| {
        let [one, other] = std::thread::scope(|scope| {
            let running =
                gateways.map(|gateway| scope.spawn(|| codes(&result(gateway, "tag=race", &sheet))));
            running.map(|thread| thread.join().unwrap())
        });
        assert_eq!(one, other);
        assert_eq!(BTreeSet::from_iter(&one).len(), 600);
        assert_eq!(
            sql(gateways[0], "SELECT CAST(count(*) AS CHAR(9)) FROM links")[0].trim(),
            "600"
        );
    };
    let alone = start("");
    check([&alone, &alone]);
    for engine in [Sql::Postgres, Sql::MariaDb] {
        let [one, other] = fleet(&new_database(engine), "");
        check([&one, &other]);
    }
}

/// The scanner holds the last row, and so the second batch, until the test lets it go.
#[test]
fn an_import_shows_its_progress_and_can_be_finished_after_a_crash_or_undone_midway() {
    let scanner = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut gateway = start(&format!(
        "check-url: 'http://{}/'",
        scanner.local_addr().unwrap()
    ));
    let sheet = recipients(1001);
    let next_scan = || {
        let mut call = Connection::over(scanner.accept().unwrap().0);
        call.read();
        call
    };
    let accept = |mut call: Connection| {
        call.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    };
    let begin = |gateway: &Gateway, tag: &str| {
        let client = gateway.begin_admin(&format!("POST /api/links/import?tag={tag}"), &sheet);
        accept(next_scan());
        (client, next_scan())
    };

    let _held = begin(&gateway, "crash");
    let running = &gateway.admin("GET /api/imports", "").json()[0];
    assert_eq!(
        (&running["state"], counts(running)),
        (&json!("unfinished"), [1000, 0, 0])
    );
    gateway.crash_and_restart();
    let (mut client, held) = begin(&gateway, "crash");
    accept(held);
    assert_eq!(counts(&client.read().json()), [1, 1000, 0]);

    let (mut client, held) = begin(&gateway, "undone");
    // This takes a while, and a scanner that is silent for too long only fails the last row.
    assert_eq!(undo(&gateway, 3, ""), json!([1000, 0, 0]));
    accept(held);
    assert_eq!(client.read().status, 409);
    assert!(gateway.codes("tag=undone").is_empty());
}

fn an_undo_keeps_links_in_use_and_a_code_only_ever_returns_to_its_own_row() {
    let gateway = start("");
    let sheet = "name,code,url\nAnn,,https://example.com/a\nBo,,https://example.com/b\nCy,,https://example.com/c\nDi,v1.0,https://example.com/d\n";
    let first = codes(&result(&gateway, "tag=t", sheet));
    let bystander = gateway.link(json!({"longUrl": "https://example.com/x", "tags": ["t"]}));
    gateway.visit(&first[0]);
    retarget(&gateway, &first[1], "edited");
    assert_eq!(counts(&import(&gateway, "tag=t", sheet)), [0, 4, 0]);
    assert_eq!(undo(&gateway, 2, ""), json!([0, 0, 0]));
    assert_eq!(undo(&gateway, 1, "dry-run=true"), json!([2, 1, 1]));
    assert_eq!(undo(&gateway, 1, ""), json!([2, 1, 1]));
    let record = gateway.admin("GET /api/imports/1", "").json();
    assert_eq!(
        (&record["state"], &record["kept"]),
        (&json!("undone"), &json!(2))
    );
    let targets = || {
        first
            .iter()
            .map(|code| leads_to(&gateway, code))
            .collect::<Vec<_>>()
    };
    assert_eq!(targets(), ["a", "edited", "404", "404"]);

    let others = "name,code,url\nEd,,https://example.com/c\nDi,v1.0,https://example.com/other\n";
    assert_eq!(counts(&import(&gateway, "tag=t", others)), [1, 0, 1]);
    assert_eq!(undo(&gateway, 1, "all=true"), json!([2, 0, 0]));
    assert_eq!(targets(), ["404"; 4]);
    assert_eq!(codes(&result(&gateway, "tag=t", sheet)), first);
    assert_eq!(targets(), ["a", "b", "c", "d"]);
    assert_eq!(leads_to(&gateway, &bystander), "x");

    // A link that was deleted by hand stays deleted, and its row gets another.
    gateway.admin(&format!("DELETE /api/links/{}", first[2]), "");
    let again = [(); 2].map(|()| counts(&import(&gateway, "tag=t", sheet)));
    assert_eq!(again, [[1, 3, 0], [0, 4, 0]]);
    assert_eq!(targets(), ["a", "b", "404", "d"]);
    assert_eq!(gateway.admin("POST /api/imports/99/undo", "").status, 404);
}

on_every_database![an_undo_keeps_links_in_use_and_a_code_only_ever_returns_to_its_own_row];
