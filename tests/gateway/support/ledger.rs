//! Writes to a fleet while parts of it fail, and afterwards checks that all that was answered holds.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::{Connection, Gateway, Message, until};

pub const BROWSER: &str = "User-Agent: Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0";

impl Gateway {
    pub fn visit(&self, code: &str) -> Message {
        self.get_with(&format!("/s/{code}"), &[BROWSER])
    }

    /// A 404 waits for a read of the log, so all that was answered before it has been applied.
    pub fn catch_up(&self) {
        until("it has caught up", || self.visit("never").status == 404);
    }
}

#[derive(Default)]
pub struct Ledger {
    rounds: AtomicUsize,
    /// Each code with the targets that it may have: the last that was answered, and any tried since.
    links: Mutex<Vec<(String, Vec<String>)>>,
    ids: Mutex<Vec<u64>>,
}

impl Ledger {
    /// Takes IDs, and creates, edits and visits a link. Any call may fail.
    pub fn work(&self, port: u16, admin_port: u16) -> Option<()> {
        let send = |port, call: &str, body: String| {
            let mut connection =
                Connection::over(std::net::TcpStream::connect(("127.0.0.1", port)).ok()?);
            let headers = [
                "Authorization: Bearer open-sesame",
                "Content-Type: application/json",
                BROWSER,
            ];
            connection
                .begin(call, &headers, body)
                .try_read()
                .filter(|answer| answer.status < 400)
        };
        for kind in ["snowflake", "segment", "redis"] {
            let ids = send(
                admin_port,
                &format!("GET /api/{kind}/get/order?count=100"),
                String::new(),
            )
            .unwrap_or_default();
            self.ids
                .lock()
                .unwrap()
                .extend(ids.text().lines().map(|id| id.parse::<u64>().unwrap()));
        }
        let number = self.rounds.fetch_add(1, Ordering::Relaxed);
        let [first, second] =
            ["first", "second"].map(|step| format!("https://example.com/{number}/{step}"));
        let created = send(
            admin_port,
            "POST /api/shorten",
            json!({"longUrl": first}).to_string(),
        )?
        .json();
        let code = created["shortCode"].as_str()?.to_owned();
        let is_edited = send(
            admin_port,
            &format!("PATCH /api/links/{code}"),
            json!({"longUrl": second}).to_string(),
        )
        .is_some();
        send(port, &format!("GET /s/{code}"), String::new());
        self.links.lock().unwrap().push((
            code,
            [second]
                .into_iter()
                .chain((!is_edited).then_some(first))
                .collect(),
        ));
        Some(())
    }

    /// Returns how many links and IDs were answered.
    pub fn audit(self, nodes: &[Gateway]) -> (usize, usize) {
        let links = self.links.into_inner().unwrap();
        let ids = self.ids.into_inner().unwrap();
        assert_eq!(
            ids.iter().collect::<HashSet<_>>().len(),
            ids.len(),
            "an ID was repeated"
        );
        for node in nodes {
            node.catch_up();
        }
        let counted = nodes[0].admin("GET /api/stats", "").json()["pv"]
            .as_u64()
            .unwrap();
        assert!(
            counted <= links.len() as u64,
            "{counted} visits were counted, of {}",
            links.len()
        );
        for mut client in nodes.iter().map(Gateway::connect) {
            for (code, targets) in &links {
                assert!(
                    targets.contains(&client.get(&format!("/s/{code}")).header("location")),
                    "{code} is lost"
                );
            }
        }
        (links.len(), ids.len())
    }
}
