//! What one build stores, the other must honour: links, bans, forced breakers and shared routes.

use serde_json::json;

use crate::common::Report;
use crate::fleet::{Address, Way};
use crate::support::{Message, until};

/// Gives a ban, a forced breaker and a shared route through one gateway, and waits until all obey.
pub fn give_orders(node: Address, nodes: &[Address], number: usize) {
    let ban = json!({"key": format!("203.0.113.{number}"), "duration": "1h"});
    let route = json!({"uri": "no://op", "predicates": [format!("Path=/shared/{number}")], "filters": ["SetStatus=202"]});
    let add_route = format!("POST /actuator/gateway/routes/shared-{number}");
    for (call, body) in [
        ("POST /api/bans", ban),
        ("PUT /api/breakers/guarded", json!({"state": "open"})),
        (add_route.as_str(), route),
    ] {
        let response = node.admin(call, &body);
        assert!(
            (200..300).contains(&response.status),
            "{call}: {}",
            response.text()
        );
    }
    until("every gateway obeys the new orders", || {
        let is_obeyed = |(response, status): &(Message, u16)| response.status == *status;
        nodes
            .iter()
            .all(|node| try_orders(*node, number).iter().all(is_obeyed))
    });
}

/// Each response, with the status that it must have.
fn try_orders(node: Address, number: usize) -> [(Message, u16); 3] {
    let banned = format!("X-Forwarded-For: 203.0.113.{number}");
    [
        (node.get("/pace", &[&banned]), 403),
        (node.get("/guarded", &[]), 503),
        (node.get(&format!("/shared/{number}"), &[]), 202),
    ]
}

#[derive(Default)]
pub struct Shared {
    requests: usize,
    unanswered: usize,
    faults: Vec<String>,
}

impl Shared {
    /// Returns the response if it has this status.
    fn expect(&mut self, response: Message, status: u16) -> Option<Message> {
        self.requests += 1;
        if response.status == 0 {
            self.unanswered += 1;
        } else if response.status != status {
            self.faults.push(format!(
                "{} in place of {status}: {}",
                response.status,
                response.text()
            ));
        }
        (response.status == status).then_some(response)
    }

    pub fn check_orders(&mut self, node: Address, number: usize) {
        for (response, status) in try_orders(node, number) {
            self.expect(response, status);
        }
    }

    /// A link that one gateway makes works on the other at once, and a repeated create finds it there.
    pub fn pass_link(&mut self, maker: Address, other: Address, round: usize) -> Option<()> {
        let target = format!("https://example.com/passed/{round}");
        let link = json!({"longUrl": target, "externalId": format!("order-{round}"), "title": "Sale", "tags": ["spring"]});
        let made = self
            .expect(maker.admin("POST /api/shorten", &link), 200)?
            .json();
        let path = format!("/s/{}", made["shortCode"].as_str()?);
        // A bot, since the ledger accounts for every visit.
        let visit = other.get(&path, &["User-Agent: Googlebot/2.1"]);
        let location = self.expect(visit, 302)?.header("location");
        let again = self
            .expect(other.admin("POST /api/shorten", &link), 200)?
            .json();
        if location != target || again["shortCode"] != made["shortCode"] {
            self.faults.push(format!(
                "{made} led to {location}, and was made again as {again}"
            ));
        }
        Some(())
    }

    pub fn check(&self, report: &mut Report, way: Way) {
        report.check_none(
            &self.faults,
            "links, bans, forced breakers and shared routes held on every gateway",
        );
        report.check(
            self.unanswered == 0 || way == Way::RollingRestart,
            format!(
                "{} of {} requests for those got no response",
                self.unanswered, self.requests
            ),
        );
    }
}
