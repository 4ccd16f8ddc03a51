//! Short links. This file has what their tests share.

mod bulk;
mod campaigns;
mod creating;
mod editing;
mod finding;
mod managing;
mod on_disk;
mod redirecting;
mod visitors;

use rustix::process::Signal;
use serde_json::Value;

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

/// Runs a statement on the gateway's database, and returns the first column.
pub fn sql(gateway: &Gateway, statement: &str) -> Vec<String> {
    let url = std::fs::read_to_string(gateway.path("database.yaml"))
        .unwrap()
        .replace("database: ", "");
    query(&gateway.database_url(&url), statement)
}
