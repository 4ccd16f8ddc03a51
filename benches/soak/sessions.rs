//! Users sign in, use every gateway at once while their single-use tokens are refreshed, and sign out.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::Value;

use crate::common::{Report, Span};
use crate::support::*;
use crate::world::Outages;

/// A session outlives two access tokens.
pub const TOKEN_SECONDS: u64 = 2;
const SESSION: Duration = Duration::from_secs(4);
/// A logout reaches the other gateways in about 250 ms.
const LOGOUT: Duration = Duration::from_secs(1);

/// Redis holds the sessions, so only an outage within `span` excuses it.
struct Mishap {
    span: Span,
    text: String,
}

#[derive(Default)]
pub struct Sessions {
    ended: usize,
    mishaps: Vec<Mishap>,
    /// Nothing excuses these.
    wrong_tokens: Vec<String>,
}

fn token_subject(bearer: &str) -> Option<String> {
    let claims = BASE64.decode(bearer.split('.').nth(1)?).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    claims["sub"].as_str().map(str::to_owned)
}

/// The responses that a copy of the browser gets from one gateway.
fn browse(mut browser: Browser, node: &Gateway) -> Vec<Message> {
    let end = Instant::now() + SESSION;
    let mut responses = Vec::new();
    while Instant::now() < end {
        responses.push(browser.fetch(node.port, "/shop"));
        std::thread::sleep(Duration::from_millis(50));
    }
    responses
}

fn expect(step: &str, response: &Message, status: u16) -> Result<(), String> {
    if response.status == status {
        return Ok(());
    }
    Err(format!(
        "{step} got {}: {}",
        response.status,
        response.text()
    ))
}

impl Sessions {
    pub fn work(&mut self, nodes: &[Gateway], provider: &Provider, round: usize) {
        let began = Instant::now();
        match self.live(nodes, provider, round) {
            Ok(()) => self.ended += 1,
            Err(text) => {
                let span = Span::since(began);
                self.mishaps.push(Mishap { span, text });
            }
        }
    }

    fn live(&mut self, nodes: &[Gateway], provider: &Provider, round: usize) -> Result<(), String> {
        let port = |step: usize| nodes[(round + step) % nodes.len()].port;
        let user = format!("user-{round}");
        provider.state().user.clone_from(&user);
        let mut browser = Browser::default();
        let callback = provider.approve(&browser.begin_login(port(0), "/shop"));
        expect("a login", &browser.open(port(1), &callback), 302)?;

        let responses: Vec<_> = std::thread::scope(|scope| {
            let tabs: Vec<_> = (nodes.iter())
                .map(|node| scope.spawn(|| browse(browser.clone(), node)))
                .collect();
            tabs.into_iter()
                .flat_map(|tab| tab.join().unwrap())
                .collect()
        });
        for response in responses.iter().filter(|response| response.status == 200) {
            let subject = token_subject(&response.text());
            if subject.as_ref() != Some(&user) {
                self.wrong_tokens
                    .push(format!("{user} was relayed as {subject:?}"));
            }
        }
        for response in &responses {
            expect("a signed-in request", response, 200)?;
        }

        let logout = browser
            .clone()
            .send(port(2), "POST /logout", &["Sec-Fetch-Mode: cors"]);
        expect("a logout", &logout, 200)?;
        std::thread::sleep(LOGOUT);
        nodes.iter().try_for_each(|node| {
            let response = browser.clone().fetch(node.port, "/shop");
            expect("a request after the logout", &response, 401)
        })
    }

    pub fn check(&self, report: &mut Report, outages: &Outages, refreshes: usize) {
        let unexcused: Vec<_> = (self.mishaps.iter())
            .filter(|mishap| !outages.touch(mishap.span))
            .map(|mishap| mishap.text.clone())
            .collect();
        report.check_none(
            &unexcused,
            format!(
                "only outages of Redis disturbed logins and sessions, {} times",
                self.mishaps.len()
            ),
        );
        report.check_none(&self.wrong_tokens, "each user's own token was relayed");
        report.check(
            self.ended > 0 && refreshes >= self.ended,
            format!(
                "{} sessions lasted until their logout, with {refreshes} refreshes",
                self.ended
            ),
        );
    }
}
