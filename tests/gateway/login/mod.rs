//! Login, TokenRelay and SaveSession. tests/browser has the same with a real provider and a real browser.

mod fleet;
mod protocol;
mod requests;
mod settings;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::*;

const START: &str = "/oauth2/authorization/default";

/// A provider, an upstream, and a gateway with a `Login` and a `TokenRelay` in front of it.
struct Site {
    provider: Provider,
    backend: Backend,
    gateway: Gateway,
    port: u16,
}

impl Site {
    fn start(login_arguments: &str) -> Self {
        Self::with(|provider, backend| {
            route(
                backend,
                &format!("{}, TokenRelay", provider.filter(login_arguments)),
            )
        })
    }

    fn with(file: impl FnOnce(&Provider, &Backend) -> String) -> Self {
        let provider = Provider::start();
        let backend = Backend::obedient();
        let gateway = Gateway::start(&file(&provider, &backend));
        Self {
            port: gateway.port,
            provider,
            backend,
            gateway,
        }
    }

    #[track_caller]
    fn sign_in(&self) -> Browser {
        Browser::signed_in(self.port, &self.provider)
    }
}

/// A browser whose access token lives for a second, and when that is surely over. Later tokens live long.
fn sign_in_briefly(port: u16, provider: &Provider) -> (Browser, Instant) {
    provider.state().lifetime = 1;
    let browser = Browser::signed_in(port, provider);
    provider.state().lifetime = 3600;
    (browser, Instant::now() + Duration::from_millis(1050))
}

fn await_time(time: Instant) {
    until("the time has come", || Instant::now() > time);
}

fn bearer_of(provider: &Provider) -> String {
    format!("Bearer {}", provider.state().last_access_token)
}

fn logout_token(provider: &Provider, changes: Value) -> String {
    let mut claims = json!({"events": {"http://schemas.openid.net/event/backchannel-logout": {}}});
    claims
        .as_object_mut()
        .unwrap()
        .extend(changes.as_object().cloned().unwrap());
    provider.state().sign(&claims)
}

fn back_channel(gateway: &Gateway, token: &str) -> Message {
    let form = format!("logout_token={token}");
    gateway
        .connect()
        .begin("POST /logout/connect/back-channel/default", &[], form)
        .read()
}
