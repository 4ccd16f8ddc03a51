//! Moving links in and out as sheets.

mod codes;
mod repeats;
mod sheets;
pub mod workbook;

use serde_json::{Value, json};

use crate::links::start;
use crate::support::*;

fn import(gateway: &Gateway, query: &str, csv: impl AsRef<[u8]>) -> Value {
    gateway
        .admin(&format!("POST /api/links/import?{query}"), csv)
        .json()
}

/// The rows that an import hands back, the header first.
fn result(gateway: &Gateway, query: &str, file: impl AsRef<[u8]>) -> Vec<Vec<String>> {
    let answer = gateway.admin(&format!("POST /api/links/import?format=csv&{query}"), file);
    let text = answer.text();
    assert_eq!(answer.status, 200, "{text}");
    let has_semicolons = text.contains(";shortUrl;");
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(if has_semicolons { b';' } else { b',' })
        .from_reader(text.as_bytes())
        .deserialize()
        .map(Result::unwrap)
        .collect()
}

fn counts(report: &Value) -> [u64; 3] {
    ["imported", "existing", "failed"]
        .map(|name| report[name].as_u64().unwrap_or_else(|| panic!("{report}")))
}

fn export(gateway: &Gateway) -> String {
    gateway.admin("GET /api/links/export", "").text()
}

fn other_shorteners_exports_keep_their_codes_dates_tags_and_clicks() {
    let gateway = start("domains: [go.example.org]");
    let created = json!("2026-03-31T10:00:00Z");
    for (csv, code, expected) in [
        (
            "createdAt,domain,shortCode,shortUrl,longUrl,title,tags,visits\n2026-03-31T12:00:00+02:00,,s1,https://old.example/s1,https://example.com/,Hi,a|b,12",
            "s1",
            json!([created, ["a", "b"], 12]),
        ),
        (
            "Long URL,Short code,Domain,Tags\nhttps://example.com/,x,go.example.org,\"a,b\"",
            "x?domain=go.example.org",
            json!([null, ["a", "b"], 0]),
        ),
        (
            "Link,Custom Link,Date created,Title,Destination URL,Engagements,Status\nbit.ly/3aBc,bit.ly/spring,2026-03-31 10:00:00 +0000 UTC,T,https://example.com/,\"1,234\",Active",
            "spring",
            json!([created, null, 1234]),
        ),
        (
            "Bitlink,Custom Bitlink,Long URL,Clicks\nhttps://go.example.org/4dEf,,https://example.com/,7",
            "4dEf?domain=go.example.org",
            json!([null, null, 7]),
        ),
        (
            "Short link,Destination URL,Clicks,Created at,Tags\nhttps://dub.sh/a-very-long-code-from-elsewhere,https://example.com/,3,2026-03-31T10:00:00.000Z,'=x",
            "a-very-long-code-from-elsewhere",
            json!([created, ["=x"], 3]),
        ),
        (
            "link,id,url,clicks,createdAt,tags,archived\nhttps://dub.sh/d2,cl1,https://example.com/,4,2026-03-31T10:00:00Z,\"a, b\",true",
            "d2",
            json!([created, ["a", "b"], 4]),
        ),
        (
            "source,target,hits\r\n/y1/,https://example.com/,5\r\n",
            "y1",
            json!([null, null, 5]),
        ),
        (
            "keyword,url,title,timestamp,ip,clicks\ny2,https://example.com/,NULL,2026-03-31 10:00:00,203.0.113.1,6",
            "y2",
            json!([created, null, 6]),
        ),
    ] {
        assert_eq!(
            [
                counts(&import(&gateway, "", csv)),
                counts(&import(&gateway, "", csv))
            ],
            [[1, 0, 0], [0, 1, 0]],
            "{csv}"
        );
        let link = gateway.admin(&format!("GET /api/links/{code}"), "").json();
        assert_eq!(
            json!([
                Some(&link["createdAt"]).filter(|_| !expected[0].is_null()),
                link["tags"],
                link["clicks"]
            ]),
            expected,
            "{csv}"
        );
        assert_eq!(
            (&link["longUrl"], &link["enabled"]),
            (&json!("https://example.com/"), &json!(true))
        );
    }
    assert_eq!(gateway.visit("3aBc").status, 302);
}

fn a_file_gives_the_same_links_however_it_was_saved() {
    let clean = "code,url,title,created,clicks\nab1,\"https://example.com/a,b;c\",Café,2026-03-31,1200\nab2,https://example.com/d,\"Two\nlines\",2026-04-13,0\n";
    let with = |delimiter: &str| {
        clean
            .replace(',', delimiter)
            .replace(&format!("a{delimiter}b"), "a,b")
    };
    let utf16 = |text: &str| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    let imported = |bytes: &[u8]| {
        let gateway = start("");
        assert_eq!(
            counts(&import(&gateway, "", bytes)),
            [2, 0, 0],
            "{}",
            String::from_utf8_lossy(bytes)
        );
        export(&gateway)
    };
    let expected = imported(clean.as_bytes());
    assert!(
        expected.contains("\"https://example.com/a,b;c\",Café,,2026-03-31T00:00:00Z")
            && expected.contains("Two lines")
    );
    for variant in [
        with(";")
            .replace("2026-03-31", "31.03.2026")
            .replace("1200", "1.200")
            .into_bytes(),
        clean.replace("1200", "1.2E+03").into_bytes(),
        utf16(&with("\t").replace('\n', "\r\n")),
        format!(
            "\u{feff}{}",
            clean.replace("code,url", " CODE , Long_URL").trim_end()
        )
        .into_bytes(),
        format!(
            "Links,,\nExported from https://old.example\n\n{}\n,,,,\n",
            clean.replace("\nab2", "\n\n,,,,\nab2")
        )
        .into_bytes(),
        format!(
            "sep=;\n{}",
            with(";")
                .replace("2026-04-13", "4/13/2026")
                .replace("2026-03-31", "31 Mar 2026")
        )
        .into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
    ] {
        assert_eq!(
            imported(&variant),
            expected,
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

fn bad_rows_are_reported_by_number_while_the_rest_go_in_and_a_dry_run_changes_nothing() {
    let gateway = start("");
    let csv = [
        &b"My links\r\ncode,url,created,externalId\r\nok1,https://example.com/1,,\r\n\r\nbad,example.com,,\r\nok1,https://example.com/other,,\r\n"[..],
        b"amb,https://example.com/,01/02/2026,\r\nwide,https://example.com/a,b,c,d\r\nold,https://example.com/caf\xe9,,\r\n,https://example.com/2,,crm-7\r\n,https://example.com/2,,crm-7\r\n",
    ]
    .concat();
    let rehearsal = import(&gateway, "dry-run=true", &csv);
    assert!(gateway.codes("").is_empty() && gateway.visit("ok1").status == 404);
    let report = import(&gateway, "", &csv);
    assert_eq!(
        (counts(&report), counts(&rehearsal), &report["errors"]),
        ([2, 1, 5], [2, 1, 5], &rehearsal["errors"])
    );
    for (error, (row, cause)) in report["errors"].as_array().unwrap().iter().zip([
        (5, "http://"),
        (6, "an earlier row"),
        (7, "date-order"),
        (8, "more cells"),
        (9, "not UTF-8"),
    ]) {
        assert!(
            error["row"] == row && error["error"].as_str().unwrap().contains(cause),
            "{error}"
        );
    }
    assert_eq!(counts(&import(&gateway, "date-order=dmy", &csv)), [1, 3, 4]);
    assert_eq!(
        gateway.admin("GET /api/links/amb", "").json()["createdAt"],
        "2026-02-01T00:00:00Z"
    );

    for (csv, cause) in [
        ("", "no column"),
        ("name,phone\na,1", "no column"),
        ("PK\x03\x04", "workbook"),
        (
            "https://a.example,One\nhttps://b.example,Two",
            "needs a header",
        ),
    ] {
        let answer = import(&gateway, "", csv);
        assert!(
            answer["status"] == 400 && answer["message"].as_str().unwrap().contains(cause),
            "{csv}: {answer}"
        );
    }
}

fn a_list_of_recipients_comes_back_with_a_short_url_for_each() {
    let gateway = start("");
    std::fs::write(gateway.path("in.csv"), "phone;source;State;URL\n+4915112345;=cmd;no;https://example.com/o\n+4915167890;shop;no;https://example.com/o\n1;;;\n").unwrap();
    let run = gateway.command(&[
        "links", "import", "in.csv", "--output", "out.csv", "--tag", "sms",
    ]);
    assert!(
        run.code == 1
            && run
                .text
                .starts_with("2 imported, 0 already there, 1 failed\n"),
        "{}",
        run.text
    );
    let [second, first] = &gateway.codes("tag=sms")[..] else {
        panic!("each recipient needs a link")
    };
    let expected = format!(
        "\u{feff}phone;source;State;URL;shortUrl;error\n+4915112345;'=cmd;no;https://example.com/o;https://s.example.com/s/{first};\n\
         +4915167890;shop;no;https://example.com/o;https://s.example.com/s/{second};\n1;;;;;the row has no long URL\n"
    );
    assert_eq!(
        (
            std::fs::read_to_string(gateway.path("out.csv")).unwrap(),
            gateway.visit(first).status
        ),
        (expected, 302)
    );

    let plain = "Spring links\nhttps://example.com/map?at=1,2\nhttps://example.com/same\nhttps://example.com/same";
    assert_eq!(counts(&import(&gateway, "reuse=true", plain)), [2, 1, 0]);
    assert_eq!(gateway.codes("url=https://example.com/map?at=1,2").len(), 1);
}

fn a_file_of_several_batches_streams_in_and_a_dry_run_sees_across_them() {
    let _turn = alone();
    let gateway = start("");
    let rows: String = (0..21_000)
        .map(|n| format!("c{n},https://example.com/{n}\n"))
        .collect();
    let csv = format!("code,url\n{rows}c0,https://example.com/0\nc1,https://example.com/clash\n");
    assert_eq!(
        [
            counts(&import(&gateway, "dry-run=true", &csv)),
            counts(&import(&gateway, "", &csv))
        ],
        [[21_000, 0, 2]; 2]
    );
    assert_eq!(
        (
            export(&gateway).lines().count(),
            gateway.visit("c20999").status
        ),
        (21_001, 302)
    );
}

fn an_export_is_safe_in_a_spreadsheet_and_restores_every_link_and_option() {
    let settings = "domains: [go.example.org], review: true";
    let old = start(settings);
    let new = start(settings);
    let everything = json!({
        "longUrl": "https://example.com/?a=1,2&b=\"c\"", "customCode": "-all", "domain": "go.example.org", "title": "=HYPERLINK(\"x\")", "tags": ["@a", "b c"],
        "expireTime": "2099-01-01T00:00:00.123Z", "maxVisits": 3, "externalId": "'+1", "redirectStatus": 301, "forwardQuery": true, "interstitial": true,
        "variants": [{"longUrl": "https://example.com/a", "weight": 2}, {"name": "b,\"", "longUrl": "https://example.com/b"}],
    });
    old.link(everything);
    let plain = old.link(json!({"longUrl": "https://example.com/plain"}));
    old.link(
        json!({"longUrl": "https://example.com/off", "customCode": "NULL", "title": "NULL", "tags": ["[x]", "\"q\""]}),
    );
    old.admin(
        "PATCH /api/links/NULL",
        r#"{"enabled":false,"expireTime":"2020-01-01"}"#,
    );
    old.connect()
        .begin(
            "POST /open/shorten",
            &[],
            r#"{"longUrl":"https://example.com/held"}"#,
        )
        .read();
    old.get_with("/s/-all", &["Host: go.example.org"]);
    assert_eq!(old.command(&["links", "export", "all.csv"]).code, 0);
    let csv = std::fs::read_to_string(old.path("all.csv")).unwrap();
    let cells: Vec<_> = csv::Reader::from_reader(csv.as_bytes())
        .into_records()
        .flat_map(|row| row.unwrap().iter().map(str::to_owned).collect::<Vec<_>>())
        .collect();
    assert!(
        cells.len() == 4 * 19
            && !cells
                .iter()
                .any(|cell| cell.starts_with(['=', '+', '-', '@']))
    );

    assert_eq!(counts(&import(&new, "", &csv)), [4, 0, 0]);
    // A version counts a link's edits, which are not exported.
    let [restored, original] = [&new, &old].map(|gateway| {
        let mut page = gateway.admin("GET /api/links", "").json();
        for link in page["links"].as_array_mut().unwrap() {
            link["version"].take();
        }
        page
    });
    assert_eq!(restored, original);
    assert_eq!(
        (
            export(&new),
            new.link(json!({"longUrl": "https://example.com/plain"}))
        ),
        (csv, plain)
    );
}

on_every_database![
    other_shorteners_exports_keep_their_codes_dates_tags_and_clicks,
    a_file_gives_the_same_links_however_it_was_saved,
    bad_rows_are_reported_by_number_while_the_rest_go_in_and_a_dry_run_changes_nothing,
    a_list_of_recipients_comes_back_with_a_short_url_for_each,
    a_file_of_several_batches_streams_in_and_a_dry_run_sees_across_them,
    an_export_is_safe_in_a_spreadsheet_and_restores_every_link_and_option,
];
