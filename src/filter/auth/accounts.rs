//! `ApiKey` and `BasicAuth`: callers from a list.

use std::sync::Arc;

use base64::Engine;
use http::{HeaderName, header};

use super::{Check, Verdict, challenge, credentials, guard, only_line};
use crate::auth::Accounts;
use crate::config::Shortcut;
use crate::filter::{FilterFactory, Role};
use crate::message::{Failure, Request};

pub const API_KEY: FilterFactory = FilterFactory {
    name: "ApiKey",
    summary: "[Requires a known key](authentication.md#apikey-and-basicauth).",
    example: "{name: ApiKey, args: {keys: [{name: ann, key: '${ANN_KEY}'}]}}",
    role: Role::ChecksCredentials,
    shortcut: Shortcut::InOrder(&["file"]),
    build: |args, context| {
        let header = args.or("header", HeaderName::from_static("x-api-key"));
        let accounts = Arc::new(Accounts::read(args, "keys", "key"));
        context.file.api_keys.borrow_mut().push(accounts.clone());
        guard(
            args,
            context,
            Some(ApiKey {
                accounts,
                header,
                query: args.optional("query"),
            }),
        )
    },
};

pub const BASIC_AUTH: FilterFactory = FilterFactory {
    name: "BasicAuth",
    summary: "[Requires a known name and password](authentication.md#apikey-and-basicauth).",
    example: "{name: BasicAuth, args: {users: [{name: ann, password: '${ANN_PASSWORD}'}]}}",
    role: Role::ChecksCredentials,
    shortcut: Shortcut::InOrder(&["file"]),
    build: |args, context| {
        let challenge = format!(
            r#"Basic realm="{}", charset="UTF-8""#,
            args.or("realm", "Tidegate".to_owned())
                .replace(['"', '\\'], "")
        );
        guard(
            args,
            context,
            Some(Basic {
                accounts: Accounts::read(args, "users", "password"),
                challenge,
            }),
        )
    },
};

struct ApiKey {
    accounts: Arc<Accounts>,
    header: HeaderName,
    query: Option<String>,
}

impl Check for ApiKey {
    async fn check(&self, request: &mut Request) -> Result<Verdict, Failure> {
        let bearer = (self.header == header::AUTHORIZATION)
            .then(|| credentials(request, "Bearer"))
            .flatten();
        let in_query = || {
            self.accounts
                .with_key(request.query(self.query.as_ref()?).next()?.as_bytes())
        };
        let caller = bearer
            .or(only_line(request, &self.header))
            .map_or_else(in_query, |key| self.accounts.with_key(key));
        caller
            .map(Verdict::Known)
            .ok_or_else(|| challenge(request, Failure::Unauthenticated, "ApiKey"))
    }
}

struct Basic {
    accounts: Accounts,
    challenge: String,
}

impl Check for Basic {
    async fn check(&self, request: &mut Request) -> Result<Verdict, Failure> {
        let login = credentials(request, "Basic")
            .and_then(|text| base64::prelude::BASE64_STANDARD.decode(text).ok())
            .unwrap_or_default();
        let mut parts = login.splitn(2, |&byte| byte == b':');
        let caller = match parts.next().zip(parts.next()) {
            Some((name, password)) => self.accounts.log_in(name, password).await,
            None => Err(Failure::Unauthenticated),
        };
        caller
            .map(Verdict::Known)
            .map_err(|failure| challenge(request, failure, &self.challenge))
    }
}
