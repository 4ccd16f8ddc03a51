//! Reading files: workbooks, encodings, broken rows, and what each column is for.

use serde_json::{Value, json};

use super::workbook::{rows, workbook};
use super::{counts, import, result};
use crate::links::start;
use crate::support::*;

fn only_link(gateway: &Gateway, tag: &str) -> Value {
    let [code] = &gateway.codes(&format!("tag={tag}"))[..] else {
        panic!("{tag} should have one link")
    };
    gateway.admin(&format!("GET /api/links/{code}"), "").json()
}

#[track_caller]
fn assert_refused(answer: &Value, cause: &str) {
    let message = answer["message"].as_str().unwrap_or_default();
    assert!(
        answer["status"] == 400 && message.contains(cause),
        "{answer}"
    );
}

#[test]
fn workbooks_date_numbers_chinese_headers_and_other_encodings_are_read() {
    let gateway = start("timezone: Asia/Shanghai");
    let people = rows(&[
        &["Links"],
        &[],
        &["Phone", "Landing page", "Title", "Expires"],
        &[
            "4915112345678",
            "https://example.com/a",
            "Two\n\"lines\", 促销",
            "@73050.5",
            "a note",
        ],
    ]);
    let other = rows(&[&["https://example.com/other,page"]]);
    let book = workbook(&[("Empty", ""), ("People", &people), ("Other", &other)]);
    let back = result(&gateway, "tag=book", &book);
    let link = only_link(&gateway, "book");
    let short_url = link["shortUrl"].as_str().unwrap();
    assert_eq!(
        back,
        [
            [
                "Phone",
                "Landing page",
                "Title",
                "Expires",
                "",
                "shortUrl",
                "error"
            ],
            [
                "4915112345678",
                "https://example.com/a",
                "Two\n\"lines\", 促销",
                "2099-12-31 12:00:00",
                "a note",
                short_url,
                ""
            ],
        ]
    );
    assert_eq!(link["expireTime"], "2099-12-31T04:00:00Z");
    let word = "x".repeat(120);
    let titled = format!(
        "url,title\nhttps://example.com/Snake_CASE,\nhttps://example.com/{word},\nhttps://example.com/,ÉTÉ—sale"
    );
    import(&gateway, "", titled);
    for query in ["snake", "case", &word[..100], "%C3%A9t%C3%A9", "sale"] {
        assert_eq!(gateway.codes(&format!("q={query}")).len(), 1, "{query}");
    }
    import(&gateway, "tag=other&worksheet=other", &book);
    assert_eq!(
        only_link(&gateway, "other")["longUrl"],
        "https://example.com/other,page"
    );
    assert_refused(
        &import(&gateway, "worksheet=none", &book),
        "Empty, People, Other",
    );

    let (gbk, ..) = encoding_rs::GBK
        .encode("姓名,链接,标题,过期时间\n张三,https://example.com/,冬季促销,73050.5\n");
    assert_refused(&import(&gateway, "", &gbk), "`encoding`");
    assert_refused(
        &import(&gateway, "encoding=klingon", &gbk),
        "not an encoding",
    );
    std::fs::write(gateway.path("gbk.csv"), &gbk).unwrap();
    let arguments = [
        "links",
        "import",
        "gbk.csv",
        "--encoding",
        "gbk",
        "--tag",
        "gbk",
        "-o",
        "out.csv",
    ];
    // The second time it is the result, which is UTF-8 whatever is said of it.
    for expected in ["1 imported, 0 already", "0 imported, 1 already"] {
        let run = gateway.command(&arguments);
        assert!(run.text.starts_with(expected), "{}", run.text);
        std::fs::copy(gateway.path("out.csv"), gateway.path("gbk.csv")).unwrap();
    }
    let link = only_link(&gateway, "gbk");
    assert_eq!(
        [&link["title"], &link["expireTime"]],
        ["冬季促销", "2099-12-31T04:00:00Z"]
    );
}

#[test]
fn a_workbook_past_a_limit_is_refused_before_anything_is_stored() {
    let gateway = start("");
    let good = rows(&[&["url"], &["https://example.com/"]]);
    let with = |more: &str| workbook(&[("Links", &format!("{good}{more}"))]);
    let mut bomb = with("");
    let directory = bomb
        .windows(4)
        .position(|bytes| bytes == b"PK\x01\x02")
        .unwrap();
    bomb[directory + 24..][..4].copy_from_slice(&(300_u32 << 20).to_le_bytes());
    let mut heavy = with("");
    heavy.resize((50 << 20) + 1, 0);
    for (file, cause) in [
        (
            with("<row r='1048576'><c r='XFD1048576'><v>1</v></c></row>"),
            "column 16384",
        ),
        (
            with("<row r='1'><c r='A1'><v>1</v></c></row>"),
            "out of order",
        ),
        (with("<row><c t='s'><v>7</v></c></row>"), "cannot be read"),
        (workbook(&[("Blank", ""); 11]), "the first 10 worksheets"),
        (bomb, "256 MiB"),
        (heavy, "50 MiB"),
        (b"\xd0\xcf\x11\xe0".to_vec(), ".xls"),
    ] {
        assert_refused(&import(&gateway, "", file), cause);
    }
    assert_eq!(gateway.admin("GET /api/imports", "").json(), json!([]));
    assert!(gateway.codes("").is_empty());
}

#[test]
fn a_broken_row_takes_no_other_with_it() {
    let gateway = start("");
    let file = |broken: &[(usize, &str)]| {
        let row = |number| {
            let name = broken.iter().find(|(at, _)| *at == number);
            let name = name.map_or("Ann", |(_, name)| name);
            format!("{name},https://example.com/{number}\n")
        };
        format!("name,url\n{}", String::from_iter((2..=701).map(row)))
    };
    let long = "x".repeat(300_000);
    for (broken, failed) in [
        (&[(100, "\"Ann")][..], &[100][..]),
        (&[(690, "\"Ann")], &[690]),
        (&[(100, "\"Ann"), (600, "\"Lee, Bo\"")], &[100]),
        (&[(100, "\"Ann"), (101, "\"Bo")], &[100, 101]),
        (&[(100, "\"Ann"), (300, "Bo\"")], &[100]),
        (&[(2, "\"Ann"), (4, "\"Bo")], &[2, 4]),
        (&[(100, "\"Ann\nLee, \"\"Jr\"\"\"")], &[]),
        (&[(100, &long)], &[100]),
    ] {
        let report = import(&gateway, "dry-run=true", file(broken));
        let errors = report["errors"].as_array().unwrap();
        let rows: Vec<_> = errors
            .iter()
            .map(|error| error["row"].as_u64().unwrap())
            .collect();
        assert_eq!(
            (&rows[..], counts(&report)[0]),
            (failed, 700 - failed.len() as u64)
        );
    }

    // With no header, a bad first row is not taken for one.
    for (first, failed) in [
        ("Ann,example.com/1", 1),
        ("Ann,www.example.com", 1),
        ("Ann,htp://example.com", 1),
        ("Tel./Fax,page.href", 0),
    ] {
        let sheet = format!("{first}\nBo,https://example.com/2\n");
        assert_eq!(
            counts(&import(&gateway, "dry-run=true", sheet)),
            [1, 0, failed],
            "{first}"
        );
    }

    let wide = "url,title\nhttps://example.com/map?at=1,2,Map\n";
    let back = result(&gateway, "", wide);
    assert_eq!([&back[1][1], &back[1][4]], ["2", "Map"]);
    let unmended = format!("url,title,shortUrl,error,\n{}", back[1].join(","));
    assert_eq!(counts(&import(&gateway, "", unmended)), [0, 0, 1]);
}

#[test]
fn the_columns_are_shown_first_and_can_be_changed() {
    let gateway = start("");
    let csv = "\"Name, full\",Code,Domain,Visits,Created,Page\n\
               Ann,SAVE10,,3,2020-01-01,https://example.com/\n\
               Bo,SAVE10,,4,2020-01-01,https://example.com/\n\
               Cy,SAVE20,mail.example,5,2020-01-01,https://example.com/\n";
    let preview = |query| {
        let preview = gateway
            .admin(&format!("POST /api/imports/preview?{query}"), csv)
            .json();
        let each = |list: &str, path| {
            let items = preview[list].as_array().unwrap().iter();
            Value::from_iter(items.map(|item| item.pointer(path).cloned().unwrap_or_default()))
        };
        [each("columns", "/field"), each("rows", "/error/rule")]
    };
    assert_eq!(
        preview(""),
        [
            json!([
                null,
                "shortCode",
                "domain",
                "clicks",
                "createdAt",
                "longUrl"
            ]),
            json!([null, "repeated_code", "unknown_short_domain"]),
        ]
    );
    assert_eq!(
        preview("columns=Name,+full=title,code=ignore,3=ignore,4=maxVisits,5=ignore"),
        [
            json!(["title", null, null, "maxVisits", null, "longUrl"]),
            json!([null, null, null])
        ]
    );
    for (columns, cause) in [
        ("Fax=title", "no column `Fax`"),
        ("7=title", "no column `7`"),
        ("Code=colour", "cannot be `colour`"),
        ("1=title,2=title", "only one column"),
        ("Code", "must be like"),
        ("Page=ignore", "no column of long URLs"),
    ] {
        assert_refused(&import(&gateway, &format!("columns={columns}"), csv), cause);
    }
    std::fs::write(gateway.path("in.csv"), csv).unwrap();
    let run = |more: &[&str]| {
        let mapping = ["--column", "Code=ignore", "--column", "Domain=ignore"];
        gateway
            .command(&[&["links", "import", "in.csv"], &mapping[..], more].concat())
            .text
    };
    let shown = run(&["--preview"]);
    assert!(
        shown.contains("ignore     SAVE10 | SAVE10 | SAVE20"),
        "{shown}"
    );
    assert!(gateway.codes("").is_empty());
    assert!(run(&[]).starts_with("3 imported"));
    assert_eq!(gateway.visit("SAVE10").status, 404);
    assert!(
        gateway
            .command(&["links", "imports"])
            .text
            .contains("in.csv")
    );
    let undone = gateway.command(&["links", "undo-import", "1"]).text;
    assert!(
        undone.starts_with("3 deleted") && gateway.codes("").is_empty(),
        "{undone}"
    );
}
