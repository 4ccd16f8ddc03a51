//! Existing keys from a spreadsheet.

use aws_lc_rs::digest::{SHA256, digest};

use super::*;

#[test]
fn a_file_as_people_save_it_brings_its_keys_in_once() {
    let gateway = start();
    let hash = hex::encode(digest(&SHA256, b"known-by-its-hash"));
    let csv = format!(
        "\u{feff}Keys of March;;;;;\r\n\r\nCustomer;API Key;Tier;Valid until;claim:tenant;Notes\r\n\
         ann;anns-first-key;pro;;7;call her\r\n;;;;;\r\nann;SHA256:{hash};;31.12.2999;;\r\nbob;bobs-expired-key;free;2020-01-31;;\r\ncid;;;;;\r\n"
    );
    let report = import(&gateway, &csv);
    let expected = json!({"imported": 4, "existing": 0, "failed": 0, "newConsumers": 3, "ignoredColumns": ["Notes"], "errors": []});
    assert_eq!(report, expected);
    let keys = [
        "anns-first-key",
        "known-by-its-hash",
        "bobs-expired-key",
        &format!("SHA256:{hash}"),
    ];
    assert_eq!(keys.map(|key| status(&gateway, key)), [200, 200, 401, 401]);
    let ann = gateway.admin("GET /api/consumers/ann", "").json();
    assert_eq!(
        (&ann["plan"], &ann["claims"]),
        (&json!("pro"), &json!({"tenant": "7"}))
    );
    assert_eq!(import(&gateway, &csv)["existing"], 4);
    for (line, field) in [
        ("ann,anns-first-key,free,,", "`plan`"),
        ("ann,,free,,", "`plan`"),
        ("ann,anns-first-key,,false,", "`enabled`"),
        ("ann,anns-first-key,,,2020-01-31", "`expireTime`"),
    ] {
        let report = import(
            &gateway,
            format!("consumer,key,plan,enabled,expires\n{line}"),
        );
        let error = report["errors"][0]["error"].as_str().unwrap_or_default();
        assert!(error.contains(field), "{line}: {report}");
    }

    for key in ann["keys"].as_array().unwrap() {
        succeeded(gateway.admin(
            &format!(
                "DELETE /api/consumers/ann/keys/{}",
                key["id"].as_str().unwrap()
            ),
            "",
        ));
    }
    let refusal = json!({"row": 4, "error": "the key was revoked, and stays so"});
    assert_eq!(import(&gateway, &csv)["errors"][0], refusal);
    // Deleting a consumer frees its keys, but for the revoked ones.
    for name in ["ann", "bob"] {
        succeeded(gateway.admin(&format!("DELETE /api/consumers/{name}"), ""));
    }
    let report = import(&gateway, &csv);
    assert_eq!(
        (&report["errors"][0], &report["imported"]),
        (&refusal, &json!(1))
    );
    assert_eq!(status(&gateway, "anns-first-key"), 401);
}

#[test]
fn what_only_stands_in_for_a_key_is_reported_and_never_quoted() {
    let gateway = start();
    let bad = [
        ("bob,anns-only-key,,", "another consumer"),
        ("ann,anns-next-key,free,", "differs in `plan`"),
        ("bob,none,,", "8 to 512"),
        ("bob,sk-live-****1234,,", "masked"),
        ("bob,1.23457E+15,,", "rounded"),
        ("bob,$2a$10$abcdefghijklmnop,,", "looks like a hash"),
        ("bob,sha256:abcdef0123,,", "64 hex digits"),
        (",a-key-of-nobody,,", "names no consumer"),
        ("bob,bobs-dated-key,,01/02/2999", "date-order"),
    ];
    let lines = bad.map(|(line, _)| line).join("\n");
    let report = import(
        &gateway,
        format!("consumer,key,plan,expires\nann,anns-only-key,pro,\n{lines}"),
    );
    assert_eq!(
        (&report["imported"], &report["failed"]),
        (&json!(1), &json!(bad.len()))
    );
    for ((line, words), error) in bad.into_iter().zip(report["errors"].as_array().unwrap()) {
        let error = error["error"].as_str().unwrap();
        assert!(error.contains(words), "{line}: {error}");
        assert!(!error.contains(line.split(',').nth(1).unwrap()), "{error}");
    }
    assert_eq!(gateway.admin("GET /api/consumers/bob", "").status, 404);
    let headless = gateway.admin("POST /api/consumers/import", "ann,a-secret-value\n");
    assert_eq!(headless.status, 400);
    assert!(!headless.text().contains("a-secret-value"));
}

#[test]
fn a_consumer_has_at_most_a_thousand_keys() {
    let gateway = start();
    let lines: String = (0..1001)
        .map(|number| format!("ann,key-number-{number}\n"))
        .collect();
    let report = import(&gateway, format!("consumer,key\n{lines}"));
    assert_eq!(
        (&report["imported"], &report["errors"][0]["row"]),
        (&json!(1000), &json!(1002))
    );
    assert_eq!(
        gateway.admin("POST /api/consumers/ann/keys", "").status,
        409
    );
}
