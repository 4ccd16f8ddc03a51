//! `Introspect`: an opaque bearer token, which its issuer vouches for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::bearer::{Bearer, SCHEME};
use super::remembered::Remembered;
use super::{Authentication, Authenticator, guard, resource_server};
use crate::auth::{Admission, Introspection};
use crate::config::Shortcut;
use crate::filter::{FilterFactory, Role};
use crate::message::{Failure, Principal, Request};
use crate::upstream::Outbound;

/// In bytes. A longer one is refused with no call.
const MAX_TOKEN_LENGTH: usize = 8 << 10;

pub const INTROSPECT: FilterFactory = FilterFactory {
    name: "Introspect",
    summary: "[Requires an opaque token](authentication.md#introspect) that its issuer calls active.",
    example: "{name: Introspect, args: {introspection-uri: 'https://id.example.com/introspect', client-id: gateway, client-secret: '${CLIENT_SECRET}'}}",
    role: Role::ChecksCredentials,
    shortcut: Shortcut::InOrder(&[]),
    build: |args, context| {
        let spring = resource_server(context).section("opaquetoken");
        // Spring's secret is for Spring's issuer, and must not be sent to another.
        let fallback = (!args.has("introspection-uri")).then_some(&spring);
        let issuer = args.with_fallback(fallback, |args| {
            Introspection::read(args, context.fixed_url(args, "introspection-uri"))
        });
        let bearer = Bearer::read(args);
        let remembered = Remembered::read(&args.section("cache"), context);
        let timeout = args.or("timeout", Duration::from_secs(2));
        let introspect = issuer.map(|issuer| Introspect {
            issuer,
            bearer,
            remembered,
            timeout,
            outbound: context.file.dialer.outbound.clone(),
        });
        guard(args, context, introspect)
    },
};

struct Introspect {
    issuer: Introspection,
    bearer: Bearer,
    remembered: Option<Remembered>,
    timeout: Duration,
    outbound: Outbound,
}

impl Introspect {
    async fn check(&self, token: &[u8], now: Instant) -> Result<Arc<Principal>, Failure> {
        if token.is_empty() || token.len() > MAX_TOKEN_LENGTH {
            return Err(Failure::Unauthenticated);
        }
        let recall = |own: &Remembered| own.cache.get(&own.key(&[token]), now);
        let admission = match self.remembered.as_ref().and_then(recall) {
            Some(known) => known,
            None => Box::pin(tokio::time::timeout(self.timeout, self.ask(token)))
                .await
                .map_err(|_| {
                    self.issuer
                        .fail("the issuer does not answer within `timeout`")
                })??,
        };
        Ok(admission.principal.clone())
    }

    async fn ask(&self, token: &[u8]) -> Result<Arc<Admission>, Failure> {
        let Some(remembered) = &self.remembered else {
            return self.issuer.ask(token, Duration::ZERO).await.map(Arc::new);
        };
        let ask = self.issuer.ask(token, remembered.time_to_live);
        remembered
            .cache
            .get_or_ask(remembered.key(&[token]), ask)
            .await
    }
}

impl Authenticator for Introspect {
    fn has_credential(&self, request: &Request) -> bool {
        self.bearer.place_in(request).is_some()
    }

    fn challenge(&self) -> Option<&str> {
        Some(SCHEME)
    }

    async fn authenticate(&self, request: &mut Request) -> Result<Authentication, Failure> {
        let place = self.bearer.locate(request)?;
        let note =
            || "Introspect would ask the issuer, so the token is taken to be good.".to_owned();
        if !self.outbound.allows(note) {
            return self.bearer.skip(request);
        }
        let checked = match place.token(request) {
            Some(token) => self.check(&token, request.ctx.started).await,
            None => Err(Failure::Unauthenticated),
        };
        self.bearer.conclude(place, checked, request)
    }
}
