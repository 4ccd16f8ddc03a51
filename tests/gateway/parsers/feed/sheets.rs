//! Uploaded sheets of links and of keys.

use std::io::Cursor;
use std::sync::LazyLock;

use serde_json::json;
use tidegate::internals::api_error::ApiError;
use tidegate::internals::config::Report;
use tidegate::internals::route::{Catalog, Compiled, load};

use super::super::workbook;
use super::{Parser, TOKIO, scratch_folder, two_parts};

pub const PARSERS: &[Parser] = &[
    Parser {
        name: "csv",
        seeds: &[
            "Title\n\n\"Long URL\";code;created;tags;clicks\nhttps://a.example/é;abc;01/02/2027 3:04 PM;\"a,b\";1,000\n",
            "https://a.example/\r\n",
            "短链接,链接,expires,paid,shortUrl,error\na.co/x%2F/é.,https://a.example/,46418.5,\"1\n2\",s.co/s/a,\n\"open,http://b/,,,,\n",
        ],
        feed: |input| import_links(input.to_vec(), ""),
    },
    Parser {
        name: "columns",
        seeds: &["Page, é=longUrl,2=ignore,3=tags\n\"Page, é\",b,c\nhttps://a.example/,1,2"],
        feed: columns,
    },
    Parser {
        name: "worksheet",
        seeds: &[
            "<row r='2'><c r='B2' t='b'><v>1</v></c><c s='1'><v>46418.5</v></c><c><v>1e30</v></c><c t='inlineStr'><is><t>\"\n</t></is></c></row>",
        ],
        feed: worksheet,
    },
    Parser {
        name: "keys",
        seeds: &[
            "consumer;key;sha256;claims;claim:a;enabled;expires\nann;abcdefgh;;\"{\"\"b\"\":1}\";'=c;yes;2099-01-31\nbob;1.2345e+19;sha256:00;;;;never\n",
        ],
        feed: keys,
    },
];

static GATEWAY: LazyLock<(Compiled, tempfile::TempDir)> = LazyLock::new(|| {
    let folder = scratch_folder();
    let file = format!(
        "routes: []\ndatabase: sqlite://{}/links.db",
        folder.path().display()
    );
    let loaded = load(
        Report::new("fuzz"),
        Ok(file.into()),
        &[],
        &Catalog::built_in(),
        None,
    );
    (loaded.unwrap(), folder)
});

/// Whatever fails is the file's fault.
fn assert_bad_request(error: impl Into<ApiError>) {
    let error: ApiError = error.into();
    assert_eq!(error.status, 400, "{}", error.message);
}

fn import_links(file: Vec<u8>, columns: &str) {
    let Compiled { runtime, table, .. } = &GATEWAY.0;
    let options = json!({"dry-run": true, "format": "csv", "columns": columns});
    let options = serde_json::from_value(options).unwrap();
    let import = async {
        let links = runtime.links.open().await?;
        links
            .import(table.link_policy.clone(), options, Cursor::new(file))
            .await
    };
    if let Err(error) = TOKIO.block_on(import) {
        assert_bad_request(error);
    }
}

/// The input is the option `columns`, and from a second line on the file.
fn columns(input: &[u8]) {
    let (columns, file) = two_parts(input);
    import_links(file.into(), &columns);
}

/// The input is the XML of the rows below the header.
fn worksheet(input: &[u8]) {
    let header = workbook::rows(&[&["url", "title", "expires", "clicks", "tags"]]);
    let rows = header + &*String::from_utf8_lossy(input);
    import_links(workbook::workbook(&[("Links", &rows)]), "");
}

/// A second import of a file adds nothing.
fn keys(input: &[u8]) {
    let import = || {
        let options = serde_json::from_value(json!({})).unwrap();
        let consumers = &GATEWAY.0.runtime.consumers;
        TOKIO.block_on(consumers.import(options, Cursor::new(input.to_vec())))
    };
    match import().and_then(|_| import()) {
        Ok(report) => assert_eq!(json!(report)["imported"], 0),
        Err(error) => assert_bad_request(error),
    }
}
