//! `Jwt`: a bearer token, signed by a key that the operator or the issuer names.

use std::sync::Arc;

use super::{Authentication, Authenticator, challenge, credentials, guard};
use crate::auth::{Verifier, VerifierSettings};
use crate::config::Shortcut;
use crate::filter::{FilterFactory, Role};
use crate::message::{Failure, Request};
use crate::upstream::Outbound;

pub const JWT: FilterFactory = FilterFactory {
    name: "Jwt",
    summary: "[Requires a signed bearer token](authentication.md#jwt).",
    example: "{name: Jwt, args: {issuer-uri: 'https://id.example.com', audiences: [shop]}}",
    role: Role::ChecksCredentials,
    shortcut: Shortcut::InOrder(&[]),
    build: |args, context| {
        let spring = context.file.sections.root.section("spring").lenient();
        let oauth2 = spring.section("security").section("oauth2");
        let spring_jwt = oauth2.section("resourceserver").section("jwt");
        let has_keys = VerifierSettings::has_source(args);
        let settings =
            args.with_fallback((!has_keys).then_some(&spring_jwt), VerifierSettings::read);
        let scopes = args.or("scopes", Vec::new());
        args.refuse_empty_placeholder("scopes");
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
                scopes,
                outbound,
            }
        });
        guard(args, context, jwt)
    },
};

struct Jwt {
    verifier: Arc<Verifier>,
    scopes: Vec<String>,
    /// `None` when its keys are in the file, so that it never calls out.
    outbound: Option<Outbound>,
}

impl Authenticator for Jwt {
    async fn authenticate(&self, request: &mut Request) -> Result<Authentication, Failure> {
        if let Some(outbound) = &self.outbound
            && !outbound.allows(|| "Jwt would fetch its keys, so it is skipped here.".to_owned())
        {
            return Ok(Authentication::Skipped);
        }
        let now = request.ctx.started;
        let Some(token) = credentials(request, "Bearer") else {
            return Err(challenge(request, Failure::Unauthenticated, "Bearer"));
        };
        let verified = match self.verifier.recall(token, now) {
            Some(known) => Ok(known),
            None => Box::pin(self.verifier.verify(token, now)).await,
        };
        let verified = verified
            .map_err(|failure| challenge(request, failure, r#"Bearer error="invalid_token""#))?;
        if !self
            .scopes
            .iter()
            .all(|scope| verified.scopes.contains(scope))
        {
            return Err(challenge(
                request,
                Failure::Forbidden,
                r#"Bearer error="insufficient_scope""#,
            ));
        }
        Ok(Authentication::Identified(verified.principal.clone()))
    }
}
