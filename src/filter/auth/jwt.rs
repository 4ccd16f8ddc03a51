//! `Jwt`: a bearer token, signed by a key that the operator or the issuer names.

use std::sync::Arc;
use std::time::Instant;

use super::bearer::{Bearer, SCHEME};
use super::{Authentication, Authenticator, guard, resource_server};
use crate::auth::{Verifier, VerifierSettings};
use crate::config::Shortcut;
use crate::filter::{FilterFactory, Role};
use crate::message::{Failure, Principal, Request};
use crate::upstream::Outbound;

pub const JWT: FilterFactory = FilterFactory {
    name: "Jwt",
    summary: "[Requires a signed bearer token](authentication.md#jwt).",
    example: "{name: Jwt, args: {issuer-uri: 'https://id.example.com', audiences: [shop]}}",
    role: Role::ChecksCredentials,
    shortcut: Shortcut::InOrder(&[]),
    build: |args, context| {
        let spring_jwt = resource_server(context).section("jwt");
        let has_keys = VerifierSettings::has_source(args);
        let settings =
            args.with_fallback((!has_keys).then_some(&spring_jwt), VerifierSettings::read);
        let bearer = Bearer::read(args);
        args.refuse_empty_placeholder("issuer");
        if has_keys && !args.has("audiences") && spring_jwt.has("audiences") {
            args.error(
                "audiences",
                "it has a key of its own, so the `audiences` under `spring.security` would not apply",
            )
            .hint("give it `audiences: [NAME]` too, or `audiences: any`");
        }
        let jwt = settings.map(|settings| {
            let caller = context.file_caller();
            let outbound = settings
                .fetches_keys()
                .then(|| caller.dialer.outbound.clone());
            let verifiers = context.file.verifiers;
            let verifier =
                verifiers.get_or_insert_with(settings.clone(), || Verifier::new(settings));
            verifier.fetch_with(caller);
            Jwt {
                verifier,
                bearer,
                outbound,
            }
        });
        guard(args, context, jwt)
    },
};

struct Jwt {
    verifier: Arc<Verifier>,
    bearer: Bearer,
    /// `None` when its keys are in the file, so that it never calls out.
    outbound: Option<Outbound>,
}

impl Jwt {
    async fn check(&self, token: &[u8], now: Instant) -> Result<Arc<Principal>, Failure> {
        let verified = match self.verifier.recall(token, now) {
            Some(known) => known,
            None => Box::pin(self.verifier.verify(token, now)).await?,
        };
        Ok(verified.principal.clone())
    }
}

impl Authenticator for Jwt {
    fn has_credential(&self, request: &Request) -> bool {
        self.bearer.place_in(request).is_some()
    }

    fn challenge(&self) -> Option<&str> {
        Some(SCHEME)
    }

    async fn authenticate(&self, request: &mut Request) -> Result<Authentication, Failure> {
        if let Some(outbound) = &self.outbound
            && !outbound.allows(|| "Jwt would fetch its keys, so it is skipped here.".to_owned())
        {
            return self.bearer.skip(request);
        }
        let place = self.bearer.locate(request)?;
        let checked = match place.token(request) {
            Some(token) => self.check(&token, request.ctx.started).await,
            None => Err(Failure::Unauthenticated),
        };
        self.bearer.conclude(place, checked, request)
    }
}
