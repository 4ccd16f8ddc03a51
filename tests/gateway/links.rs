//! Creating, redirecting and managing short links.

use rustix::process::{Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

use crate::support::*;

/// `settings` are further entries of `shortlinks`.
pub fn file(settings: &str) -> String {
    format!(
        "spring.config.import: optional:database.yaml\nserver: {{trusted-proxies: [127.0.0.1]}}\nshortlinks: {{base-url: 'https://s.example.com/s', {settings}}}\nroutes:
- {{id: open, uri: 'shortlink://api', predicates: [Path=/open/**], metadata: {{public: true}}}}
- {{id: links, uri: 'shortlink://redirect', predicates: ['Path=/s/{{code}},/{{code}}']}}\n"
    )
}

pub fn start(settings: &str) -> Gateway {
    start_on(&new_database(ENGINE.get()), &file(settings))
}

pub fn start_on(database: &str, yaml: &str) -> Gateway {
    Gateway::start_with(|directory, _| {
        std::fs::write(
            directory.join("database.yaml"),
            format!("database: {database}"),
        )
        .unwrap();
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(yaml)).unwrap();
    })
}

impl Gateway {
    pub fn shorten(&self, link: Value) -> Message {
        self.admin("POST /api/shorten", link.to_string())
    }

    /// Creates a link and returns its code.
    #[track_caller]
    pub fn link(&self, link: Value) -> String {
        let answer = self.shorten(link);
        assert_eq!(answer.status, 200, "{}", answer.text());
        answer.json()["shortCode"].as_str().unwrap().to_owned()
    }

    fn shorten_in_public(&self, link: Value) -> Message {
        self.connect()
            .begin("POST /open/shorten", &[], link.to_string())
            .read()
    }

    pub fn codes(&self, query: &str) -> Vec<String> {
        let page = self.admin(&format!("GET /api/links?{query}"), "").json();
        page["links"]
            .as_array()
            .unwrap_or_else(|| panic!("{page}"))
            .iter()
            .map(|link| link["shortCode"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn crash_and_restart(&mut self) {
        self.signal(Signal::KILL);
        self.restart();
    }
}

fn a_target_comes_back_byte_for_byte_in_a_redirect_that_is_not_cached() {
    let gateway = start("");
    let exact = "https://example.com/p?flag&q=a+b&x=1&x=2#top";
    let created = gateway.shorten(json!({"longUrl": exact})).json();
    let code = created["shortCode"].as_str().unwrap();
    assert_eq!(
        created,
        json!({"shortUrl": format!("https://s.example.com/s/{code}"), "shortCode": code, "longUrl": exact})
    );
    for path in [format!("/s/{code}?dropped=1"), format!("/{code}")] {
        let answer = gateway.get(&path);
        assert_eq!(
            (
                answer.status,
                answer.header("location"),
                answer.header("cache-control")
            ),
            (302, exact.into(), "no-cache, no-store".into())
        );
    }
    let foreign = gateway.link(json!({"longUrl": "https://bücher.example/é"}));
    assert_eq!(
        (code.len(), gateway.visit(&foreign).header("location")),
        (7, "https://xn--bcher-kva.example/%C3%A9".into())
    );
}

fn codes_are_case_sensitive_and_survive_the_punctuation_around_them() {
    let gateway = start("");
    for code in ["promo", "promo-", "aB1", "Ab1"] {
        gateway.link(json!({"longUrl": format!("https://example.com/{code}"), "customCode": code}));
    }
    for (given, found) in [
        ("promo.", "promo"),
        ("promo)", "promo"),
        ("promo/", "promo"),
        ("promo%E3%80%82", "promo"),
        ("promo_", "promo"),
        ("promo-.", "promo-"),
        ("aB1", "aB1"),
        ("Ab1", "Ab1"),
    ] {
        assert_eq!(
            gateway.visit(given).header("location"),
            format!("https://example.com/{found}"),
            "{given}"
        );
    }
    assert_eq!(
        (
            gateway.visit("ab1").failure(),
            gateway.visit("promo%C3%A9").status
        ),
        ("404 unknown_link".into(), 404)
    );
    let page = gateway.get_with("/s/nothing", &["Accept: text/html,*/*"]);
    assert!(page.status == 404 && page.text().contains("<h1>Link not found"));
}

#[test]
fn a_link_that_breaks_a_rule_is_refused_with_the_rule_and_nothing_is_stored() {
    let gateway = start("blocked-domains: [evil.example], domains: [go.example.org]");
    let url = "https://example.com/";
    let codes = ["a?b", "a#b", "/", "ab", "x23456789012345678901", "héllo"]
        .map(|code| (json!({"longUrl": url, "customCode": code}), "3 to 20"));
    let loops = [
        "https://s.example.com/s/abc",
        "http://S.example.com./x/../%61bc",
        "https://go.example.org/s/abc/",
        &format!("http://127.0.0.1:{}/s/abc", gateway.port),
    ]
    .map(|url| (json!({"longUrl": url}), "could loop"));
    let others = [
        (json!({"longUrl": url, "customCode": "AdMin"}), "reserved"),
        (
            json!({"longUrl": "javascript:alert(1)"}),
            "http:// or https://",
        ),
        (
            json!({"longUrl": format!("{url}{}", "é".repeat(400))}),
            "2,048 bytes",
        ),
        (
            json!({"longUrl": "https://good.example@www.EVIL.example./"}),
            "www.evil.example is blocked",
        ),
        (
            json!({"longUrl": url, "variants": [{"longUrl": "https://evil.example"}]}),
            "blocked",
        ),
        (
            json!({"longUrl": url, "expireTime": "2020-01-01"}),
            "in the past",
        ),
        (
            json!({"longUrl": url, "expireTime": "soon"}),
            "must be a time",
        ),
        (json!({"longUrl": url, "maxVisits": 0}), "at least 1"),
        (json!({"longUrl": url, "redirectStatus": 200}), "301, 302"),
        (
            json!({"longUrl": url, "domain": "other.example"}),
            "shortlinks.domains",
        ),
        (
            json!({"longUrl": url, "maxVisit": 1}),
            "unknown field `maxVisit`",
        ),
        (json!({}), "`longUrl` is missing"),
    ];
    for (link, rule) in codes.into_iter().chain(loops).chain(others) {
        let answer = gateway.shorten(link.clone());
        assert!(
            answer.status == 400 && answer.json()["message"].as_str().unwrap().contains(rule),
            "{link}: {}",
            answer.text()
        );
    }
    assert!(gateway.codes("").is_empty());
    gateway.link(json!({"longUrl": "https://s.example.com/shop/shoes"}));
}

fn racing_creates_have_one_winner() {
    let gateway = start("");
    let race = |link: &(dyn Fn(usize) -> Value + Sync)| {
        std::thread::scope(|scope| {
            let gateway = &gateway;
            let racers: Vec<_> = (0..8)
                .map(|n| {
                    scope.spawn(move || {
                        if n % 2 == 0 {
                            gateway.shorten(link(n))
                        } else {
                            gateway.shorten_in_public(link(n))
                        }
                    })
                })
                .collect();
            racers
                .into_iter()
                .map(|racer| racer.join().unwrap())
                .collect::<Vec<_>>()
        })
    };
    let answers =
        race(&|n| json!({"longUrl": format!("https://example.com/{n}"), "customCode": "prize"}));
    let winners: Vec<_> = answers
        .iter()
        .filter(|answer| answer.status != 409)
        .collect();
    assert_eq!(
        (winners.len(), &winners[0].json()["longUrl"]),
        (1, &json!(gateway.visit("prize").header("location")))
    );
    let same = race(&|_| json!({"longUrl": "https://example.com/same"}));
    assert!(
        same.iter()
            .all(|answer| answer.status == 200 && answer.body == same[0].body)
    );
}

fn a_single_plain_create_is_reused_and_a_batch_makes_a_link_a_row() {
    for scheme in ["sequence", "hash"] {
        let gateway = start(&format!("codes: {scheme}"));
        let (url, plain) = (
            "https://example.com/File",
            |url: &str| json!({"longUrl": url}),
        );
        let first = gateway.link(plain(url));
        assert_eq!(gateway.link(plain(url)), first);
        assert_eq!(
            start(&format!("codes: {scheme}")).link(plain(url)) == first,
            scheme == "hash"
        );
        let others = [
            plain("https://example.com/file"),
            json!({"longUrl": url, "reuse": false}),
            json!({"longUrl": url, "title": "t"}),
        ]
        .map(|link| gateway.link(link));
        let batch = json!([plain(url), plain(url), plain("nonsense"), {"longUrl": url, "reuse": true}, 7, {"longUrl": url, "customCode": first}]);
        let rows = gateway
            .admin("POST /api/shorten/batch", batch.to_string())
            .json();
        let codes: std::collections::HashSet<_> = others
            .iter()
            .map(String::as_str)
            .chain([0, 1].map(|row| rows[row]["shortCode"].as_str().unwrap()))
            .collect();
        assert!(
            codes.len() == 5 && !codes.contains(&*first) && rows[3]["shortCode"] == first,
            "{rows}"
        );
        assert_eq!(
            [2, 4, 5].map(|row| (rows[row]["error"].is_string(), rows[row]["status"].as_u64())),
            [400, 400, 409].map(|status| (true, Some(status)))
        );

        gateway.admin(
            &format!("PATCH /api/links/{first}"),
            json!({"enabled": false}).to_string(),
        );
        assert_ne!(gateway.link(plain(url)), first);
    }
    let gateway = start("");
    let link = json!({"longUrl": "https://example.com/"});
    let largest = gateway
        .admin(
            "POST /api/shorten/batch",
            json!(vec![&link; 10_000]).to_string(),
        )
        .json();
    assert_eq!(
        gateway
            .visit(largest[9999]["shortCode"].as_str().unwrap())
            .status,
        302
    );
    assert_eq!(
        gateway
            .admin(
                "POST /api/shorten/batch",
                json!(vec![&link; 10_001]).to_string()
            )
            .status,
        400
    );
}

fn edits_expiry_blocking_and_deletion_apply_at_once_to_a_cached_link() {
    let gateway = start("");
    assert_eq!(gateway.visit("sale").status, 404);
    gateway.link(json!({"longUrl": "https://example.com/old", "customCode": "sale"}));
    let after = |edit: Value| {
        assert_eq!(
            gateway
                .admin("PATCH /api/links/sale", edit.to_string())
                .status,
            200
        );
        let answer = gateway.visit("sale");
        format!("{} {}", answer.status, answer.header("location"))
    };
    assert_eq!(gateway.visit("sale").status, 302);
    assert_eq!(
        after(json!({"longUrl": "https://shop.example.net/new"})),
        "302 https://shop.example.net/new"
    );
    assert_eq!(
        [
            after(json!({"enabled": false})),
            after(json!({"enabled": true, "expireTime": "2020-01-01"}))
        ],
        ["410 "; 2]
    );
    let soon = jiff::Timestamp::now() + std::time::Duration::from_millis(700);
    after(json!({"expireTime": soon.as_millisecond()}));
    until("it expires", || gateway.visit("sale").status == 410);
    assert!(jiff::Timestamp::now().as_millisecond() >= soon.as_millisecond());
    assert_eq!(
        after(json!({"expireTime": null})),
        "302 https://shop.example.net/new"
    );

    gateway.reload(&file("blocked-domains: example.net"));
    assert_eq!(gateway.visit("sale").failure(), "410 link_gone");
    gateway.reload(&file("not-found-url: 'https://example.com/sorry'"));
    assert_eq!(gateway.admin("DELETE /api/links/sale", "").status, 204);
    assert_eq!(
        gateway.visit("sale").header("location"),
        "https://example.com/sorry"
    );

    let again = json!({"longUrl": "https://example.com/again", "customCode": "sale"});
    assert_eq!(
        (
            gateway.shorten_in_public(again.clone()).status,
            gateway.shorten(again).status
        ),
        (409, 200)
    );
    assert_eq!(
        gateway.admin("GET /api/stats/sale", "").json()["total"]["pv"],
        0
    );
}

fn options_change_how_a_link_leads() {
    let templates = tempfile::tempdir().unwrap();
    std::fs::write(
        templates.path().join("page.html"),
        "<h1>{{title}}</h1><a href=\"{{url}}\">{{host}}</a>{{other}}",
    )
    .unwrap();
    let gateway = start(&format!(
        "domains: [Go.Example.org], interstitial-template: {}/page.html",
        templates.path().display()
    ));
    gateway.link(json!({"longUrl": "https://example.com/p?a=1#top", "customCode": "both", "forwardQuery": true, "redirectStatus": 308}));
    let answer = gateway.visit("both?b=%2F+&c");
    assert_eq!(
        (answer.status, answer.header("location")),
        (308, "https://example.com/p?a=1&b=%2F+&c#top".into())
    );

    let other = gateway.shorten(json!({"longUrl": "https://example.com/?\"><b>", "customCode": "both", "domain": "go.example.org", "interstitial": true, "title": "<i>{{url}}"}));
    assert_eq!(other.json()["shortUrl"], "https://go.example.org/s/both");
    let page = gateway
        .get_with("/s/both", &["Host: GO.example.org:443"])
        .text();
    assert_eq!(
        page,
        "<h1>&lt;i&gt;{{url}}</h1><a href=\"https://example.com/?&quot;&gt;&lt;b&gt;\">example.com</a>{{other}}"
    );
    assert_eq!(
        gateway
            .admin("GET /api/links/both?domain=go.example.org", "")
            .json()["clicks"],
        1
    );
}

fn a_public_route_creates_and_counts_but_neither_lists_nor_edits() {
    let scanner = Backend::new(|request, connection| {
        _ = connection.answer(
            [("malware", 403), ("crash", 500)]
                .iter()
                .find(|(word, _)| request.text().contains(word))
                .map_or(204, |(_, status)| *status),
            "",
        )
    });
    let gateway = start(&format!(
        "review: true, allowed-domains: [example.com], check-url: '{scanner}/scan'"
    ));
    let create = |url: &str| gateway.shorten_in_public(json!({"longUrl": url}));
    assert_eq!(
        [
            "https://example.com/malware",
            "https://example.com/crash",
            "https://example.org/"
        ]
        .map(|url| create(url).status),
        [400, 503, 400]
    );
    let held = create("https://www.example.com/").json();
    let code = held["shortCode"].as_str().unwrap();
    assert_eq!(
        (
            &held["state"],
            gateway.visit(code).status,
            scanner.last().json()
        ),
        (
            &json!("review"),
            410,
            json!({"url": "https://www.example.com/"})
        )
    );
    assert_ne!(
        gateway.link(json!({"longUrl": "https://www.example.com/"})),
        code
    );
    assert_eq!(
        gateway
            .admin(
                &format!("PATCH /api/links/{code}"),
                r#"{"longUrl":"https://example.com/malware"}"#
            )
            .status,
        400
    );
    gateway.admin(&format!("PATCH /api/links/{code}"), r#"{"enabled":true}"#);
    assert_eq!(gateway.visit(code).status, 302);
    let stats = gateway.get(&format!("/open/stats/{code}"));
    assert!(stats.json()["pv"] == 1 && !stats.text().contains("example.com"));
    for call in [
        "GET /open/links",
        "GET /open/stats",
        &format!("DELETE /open/links/{code}"),
        &format!("GET /open/stats/{code}/clicks"),
    ] {
        assert_eq!(
            gateway.connect().begin(call, &[], "").read().status,
            404,
            "{call}"
        );
    }
    assert!(
        crate::check::check(file("").replace("public: true", ""))
            .text
            .contains("metadata: {public: true}")
    );
}

fn links_are_searched_and_paged_by_cursor() {
    let gateway = start("");
    let link = |n: usize| json!({"longUrl": format!("https://example.com/item/{n}"), "customCode": format!("c{}-{n}", n % 2), "title": (["Red shoes", "Blue \"shoe\""][n % 2]), "tags": [format!("t{}", n % 3)]});
    gateway.admin(
        "POST /api/shorten/batch",
        json!((0..12).map(link).collect::<Vec<_>>()).to_string(),
    );
    gateway.admin("DELETE /api/links/c0-6", "");
    gateway.admin(
        "PATCH /api/links/c1-9",
        r#"{"tags":["t1"],"title":"Green"}"#,
    );
    for (query, expected) in [
        ("tag=t0", "c1-3 c0-0"),
        ("code=c1-1", "c1-1 c1-11"),
        ("code=c0", "c0-0 c0-10 c0-2 c0-4 c0-8"),
        ("url=https://example.com/item/1", "c1-1"),
        ("q=SHOE", "c1-11 c1-7 c1-5 c1-3 c1-1"),
        ("q=item+10", "c0-10"),
        ("q=red&tag=t1", "c0-10 c0-4"),
        ("q=green&code=c1", "c1-9"),
        ("q=sho", ""),
        ("q=%22+OR+*", ""),
        ("q=%22", ""),
        ("code=%25", ""),
        (
            "",
            "c1-11 c0-10 c1-9 c0-8 c1-7 c1-5 c0-4 c1-3 c0-2 c1-1 c0-0",
        ),
    ] {
        let mut found = Vec::new();
        let mut cursor = Some(String::new());
        while let Some(after) = cursor {
            let query = format!("{query}&limit=2{after}");
            found.extend(gateway.codes(&query));
            cursor = gateway.admin(&format!("GET /api/links?{query}"), "").json()["nextCursor"]
                .as_str()
                .map(|next| format!("&cursor={next}"));
        }
        assert_eq!(found.join(" "), expected, "{query}");
    }
}

#[test]
fn a_qr_code_is_read_by_a_real_decoder_and_refused_for_a_local_address() {
    let gateway = start("");
    gateway.link(json!({"longUrl": "https://example.com/", "customCode": "poster"}));
    let decode = |side: usize, is_dark: &dyn Fn(usize, usize) -> bool| {
        rqrr::PreparedImage::prepare_from_bitmap(side, side, is_dark).detect_grids()[0]
            .decode()
            .unwrap()
            .1
    };
    assert_eq!(
        gateway.command(&["links", "qr", "poster", "code.png"]).code,
        0
    );
    let mut reader = png::Decoder::new(std::io::Cursor::new(
        std::fs::read(gateway.path("code.png")).unwrap(),
    ))
    .read_info()
    .unwrap();
    let mut shades = vec![0; reader.output_buffer_size().unwrap()];
    let side = reader.next_frame(&mut shades).unwrap().width as usize;
    assert_eq!(
        decode(side, &|x, y| shades[y * side + x] < 128),
        "https://s.example.com/s/poster"
    );

    // Each dark module is a square of the path that starts with `Mx,y`.
    let svg = gateway.admin("GET /api/links/poster/qr", "").text();
    let corner = |square: &str| {
        square
            .split_once('h')?
            .0
            .split_once(',')
            .and_then(|(x, y)| x.parse::<usize>().ok().zip(y.parse::<usize>().ok()))
    };
    let dark: std::collections::HashSet<_> = svg.split('M').filter_map(corner).collect();
    assert_eq!(
        decode(200, &|x, y| dark.contains(&(x / 4, y / 4))),
        "https://s.example.com/s/poster"
    );

    gateway.reload(&file("").replace("base-url: 'https://s.example.com/s',", ""));
    gateway.await_log("short URLs will start with this machine's own address");
    let refused = gateway.admin("GET /api/links/poster/qr", "");
    assert!(
        refused.status == 409
            && refused.text().contains("shortlinks.base-url")
            && refused
                .text()
                .contains(&format!(":{}/s/poster", gateway.port))
    );
    gateway.reload("routes: [{uri: 'shortlink://redirect', predicates: [Host=go.example.org, 'Path=/{code}']}]");
    assert_eq!(
        gateway.admin("GET /api/links/poster", "").json()["shortUrl"],
        "https://go.example.org/poster"
    );
}

#[test]
fn an_answered_create_survives_a_crash_and_a_full_disk_corrupts_nothing() {
    let mut gateway = start("");
    let create = |gateway: &Gateway, n: usize| {
        gateway.shorten(json!({"longUrl": format!("https://example.com/{n}/{}", "x".repeat(1500))}))
    };
    let mut answered: Vec<_> = (0..20).map(|n| create(&gateway, n).json()).collect();
    gateway.crash_and_restart();

    let size = std::fs::metadata(gateway.path("data/tidegate.db-wal"))
        .unwrap()
        .len();
    let limit_files = |gateway: &Gateway, bytes| {
        prlimit(
            Some(gateway.pid()),
            Resource::Fsize,
            Rlimit {
                current: bytes,
                maximum: None,
            },
        )
        .unwrap()
    };
    limit_files(&gateway, Some(size + 300_000));
    let refusal = (20..1000).map(|n| create(&gateway, n)).find(|answer| {
        answered.extend((answer.status == 200).then(|| answer.json()));
        answer.status != 200
    });
    assert_eq!(
        (
            refusal.as_ref().unwrap().status,
            &refusal.unwrap().json()["message"]
        ),
        (
            507,
            &json!("the database cannot be written: its disk is full")
        )
    );
    assert_eq!(
        gateway
            .visit(answered[0]["shortCode"].as_str().unwrap())
            .status,
        302
    );
    assert_eq!(create(&gateway, 1000).status, 507);
    limit_files(&gateway, None);
    answered.push(create(&gateway, 1001).json());
    assert_eq!(gateway.admin("GET /api/stats", "").json()["pv"], 1);

    gateway.crash_and_restart();
    assert_eq!(gateway.codes("limit=1000").len(), answered.len());
    assert!(answered.iter().all(|link| {
        gateway
            .visit(link["shortCode"].as_str().unwrap())
            .header("location")
            == link["longUrl"]
    }));
    assert_eq!(sql(&gateway, "PRAGMA integrity_check"), ["ok"]);
}

/// Runs a statement on the gateway's database, and returns the first column.
pub fn sql(gateway: &Gateway, statement: &str) -> Vec<String> {
    let url = std::fs::read_to_string(gateway.path("database.yaml"))
        .unwrap()
        .replace("database: ", "");
    query(
        &url.replace(
            "sqlite://",
            &format!("sqlite://{}/", gateway.directory.path().display()),
        ),
        statement,
    )
}

fn the_cache_is_warmed_shares_misses_keeps_scans_off_the_database_and_outlives_it() {
    let mut gateway = start("");
    let [hot, cold, unread] = ["hot", "cold", "unread"]
        .map(|name| gateway.link(json!({"longUrl": format!("https://example.com/{name}")})));
    gateway.visit(&hot);
    gateway.signal(Signal::TERM);
    gateway.restart();
    gateway.await_metric("tidegate_link_filter_ready", 1.0);
    let queries = || gateway.metric("tidegate_link_queries_total", &[]);
    assert_eq!((gateway.visit(&hot).status, queries()), (302, 0.0));
    let mut clients: Vec<_> = (0..30).map(|_| gateway.connect()).collect();
    clients
        .iter_mut()
        .for_each(|client| _ = client.begin(&format!("GET /s/{cold}"), &[], ""));
    assert!(clients.iter_mut().all(|client| client.read().status == 302) && queries() == 1.0);
    for round in 0..100 {
        clients
            .iter_mut()
            .zip(0..)
            .for_each(|(client, n)| _ = client.begin(&format!("GET /s/scan{round}-{n}"), &[], ""));
        assert!(clients.iter_mut().all(|client| client.read().status == 404));
    }
    assert!(queries() < 30.0);

    sql(&gateway, "ALTER TABLE links RENAME TO broken");
    assert_eq!(
        [&hot, &cold, &unread].map(|code| gateway.visit(code).status),
        [302, 302, 503]
    );
}

#[test]
fn a_second_gateway_on_the_same_database_is_refused() {
    let first = start("");
    let second = run(first.directory.path(), &["run"]);
    assert!(
        second.code == 1
            && second.text.contains("data/tidegate.db: ")
            && second.text.contains("another gateway is using it"),
        "{}",
        second.text
    );
}

fn the_commands_manage_links() {
    let gateway = start("");
    let links = |arguments: &str| {
        gateway.command(&format!("links {arguments}").split(' ').collect::<Vec<_>>())
    };
    assert_eq!(
        links("add https://example.com/a --code export --tag sms,spring --max-visits 5").text,
        "https://s.example.com/s/export\n"
    );
    assert_eq!(
        (
            links("add https://example.com/a --code export").code,
            links("add nonsense").code
        ),
        (1, 2)
    );
    gateway.get_with(
        "/s/export",
        &[BROWSER, "Referer: https://www.news.example/story"],
    );
    assert!(
        links("stats export --days 2")
            .text
            .ends_with("devices: desktop 1\nreferrers: news.example 1\n")
    );
    assert!(
        links("stats --tag sms")
            .text
            .contains("\n1      1        1   1")
    );
    assert_eq!(
        links("edit export --url https://example.com/b --disable").code,
        0
    );
    assert!(links("list --tag spring").text.ends_with(
        "https://s.example.com/s/export  disabled  1       sms, spring  https://example.com/b\n"
    ));
    assert_eq!(
        (links("rm export").text, links("rm export").text),
        ("deleted\n".into(), "error: there is no such link\n".into())
    );
}

on_every_database![
    a_target_comes_back_byte_for_byte_in_a_redirect_that_is_not_cached,
    codes_are_case_sensitive_and_survive_the_punctuation_around_them,
    racing_creates_have_one_winner,
    a_single_plain_create_is_reused_and_a_batch_makes_a_link_a_row,
    edits_expiry_blocking_and_deletion_apply_at_once_to_a_cached_link,
    options_change_how_a_link_leads,
    a_public_route_creates_and_counts_but_neither_lists_nor_edits,
    links_are_searched_and_paged_by_cursor,
    the_cache_is_warmed_shares_misses_keeps_scans_off_the_database_and_outlives_it,
    the_commands_manage_links,
];
