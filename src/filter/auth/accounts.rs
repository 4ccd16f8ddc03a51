//! `ApiKey` and `BasicAuth`: callers from a list, or the consumers in the database.

use std::sync::Arc;

use base64::Engine;
use http::{HeaderName, header};

use super::{Authentication, Authenticator, challenge, credentials, guard, has_scheme, only_line};
use crate::auth::Accounts;
use crate::config::{Section, Shortcut};
use crate::consumers::Consumers;
use crate::filter::limit::PlanNames;
use crate::filter::{BuildContext, FilterFactory, Role};
use crate::message::{Failure, Principal, Request};
use crate::protection::LiveState;
use crate::upstream::Outbound;

pub const API_KEY: FilterFactory = FilterFactory {
    name: "ApiKey",
    summary: "[Requires a known key](authentication.md#apikey-and-basicauth). With no list of its own it takes the [consumers'](consumers.md).",
    example: "{name: ApiKey, args: {keys: [{name: ann, key: '${ANN_KEY}'}]}}",
    role: Role::ChecksCredentials,
    shortcut: Shortcut::InOrder(&["file"]),
    build: |args, context| {
        let header = args.or("header", HeaderName::from_static("x-api-key"));
        let keys = Keys::read(args, context);
        let query = args.optional("query");
        guard(
            args,
            context,
            Some(ApiKey {
                keys,
                header,
                query,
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
        let realm = args
            .or("realm", "Tidegate".to_owned())
            .replace(['"', '\\'], "");
        let challenge = format!(r#"Basic realm="{realm}", charset="UTF-8""#);
        let accounts = Arc::new(Accounts::read(args, "users", "password"));
        context.note_accounts(&accounts);
        context
            .load_state::<PlanNames>()
            .note_accounts(&accounts, args.line_of("users"));
        guard(
            args,
            context,
            Some(Basic {
                accounts,
                challenge,
            }),
        )
    },
};

/// Whose keys an `ApiKey` takes.
enum Keys {
    Listed(Arc<Accounts>),
    OfConsumers(Arc<Consumers>),
    /// In a dry run of a running gateway, which must not count as a use of the key.
    Previewed(Arc<Consumers>, LiveState, Outbound),
    /// In any other dry run, which may not open the database.
    Unchecked(Outbound),
}

impl Keys {
    fn read(args: &Section, context: &BuildContext) -> Self {
        if !["keys", "file", "env"].iter().any(|key| args.has(key)) {
            context.note_consumer_keys();
            let outbound = context.file.dialer.outbound.clone();
            return match (
                context.file.consumers.clone(),
                &context.file.protection.live,
            ) {
                (Some(consumers), None) => Self::OfConsumers(consumers),
                (Some(consumers), Some(live)) => Self::Previewed(consumers, live.clone(), outbound),
                (None, _) => Self::Unchecked(outbound),
            };
        }
        let accounts = Arc::new(Accounts::read(args, "keys", "key"));
        context
            .load_state::<PlanNames>()
            .note_accounts(&accounts, args.line_of("keys"));
        context.file.api_keys.borrow_mut().push(accounts.clone());
        context.note_accounts(&accounts);
        Self::Listed(accounts)
    }

    async fn check(&self, key: &[u8]) -> Result<Authentication, Failure> {
        let caller = match self {
            Self::Listed(accounts) => accounts.with_key(key).ok_or(Failure::Unauthenticated),
            Self::OfConsumers(consumers) => consumers.authenticate(key).await,
            Self::Previewed(consumers, live, outbound) => {
                let text = String::from_utf8_lossy(key).into_owned();
                let previewed = live.read(preview(consumers.clone(), text, outbound.clone()));
                match Box::pin(previewed).await.flatten() {
                    Some(caller) => caller,
                    None => return Ok(skip(outbound)),
                }
            }
            Self::Unchecked(outbound) => return Ok(skip(outbound)),
        };
        caller.map(Authentication::Identified)
    }
}

/// `None` if the database does not answer.
async fn preview(
    consumers: Arc<Consumers>,
    key: String,
    outbound: Outbound,
) -> Option<Result<Arc<Principal>, Failure>> {
    if let Some(problem) = consumers.why_refused(&key).await.ok()? {
        outbound.note(|| format!("The API key is not in force: {problem}."));
        return Some(Err(Failure::Unauthenticated));
    }
    let holder = consumers.principal_with_key(&key).await.ok()?;
    Some(holder.ok_or(Failure::Unauthenticated))
}

fn skip(outbound: &Outbound) -> Authentication {
    outbound
        .allows(|| "ApiKey cannot ask the database for the key, so it is skipped here.".to_owned());
    Authentication::Skipped
}

struct ApiKey {
    keys: Keys,
    header: HeaderName,
    query: Option<String>,
}

impl Authenticator for ApiKey {
    fn has_credential(&self, request: &Request) -> bool {
        let is_in_query = |parameter: &String| request.query(parameter).next().is_some();
        request.headers.contains_key(&self.header) || self.query.as_ref().is_some_and(is_in_query)
    }

    fn challenge(&self) -> Option<&str> {
        Some("ApiKey")
    }

    async fn authenticate(&self, request: &mut Request) -> Result<Authentication, Failure> {
        let mut key = only_line(request, &self.header);
        if self.header == header::AUTHORIZATION {
            key = credentials(request, "Bearer").or(key);
        }
        let checked = match (key, &self.query) {
            (Some(key), _) => self.keys.check(key).await,
            (None, Some(parameter)) => {
                let key = request.query(parameter).next();
                match key {
                    Some(key) => self.keys.check(key.as_bytes()).await,
                    None => Err(Failure::Unauthenticated),
                }
            }
            (None, None) => Err(Failure::Unauthenticated),
        };
        checked.map_err(|failure| challenge(request, failure, "ApiKey"))
    }
}

struct Basic {
    accounts: Arc<Accounts>,
    challenge: String,
}

impl Authenticator for Basic {
    fn has_credential(&self, request: &Request) -> bool {
        has_scheme(request, "Basic")
    }

    fn challenge(&self) -> Option<&str> {
        Some(&self.challenge)
    }

    async fn authenticate(&self, request: &mut Request) -> Result<Authentication, Failure> {
        let login = credentials(request, "Basic")
            .and_then(|text| base64::prelude::BASE64_STANDARD.decode(text).ok())
            .unwrap_or_default();
        let mut parts = login.splitn(2, |&byte| byte == b':');
        let caller = match parts.next().zip(parts.next()) {
            Some((name, password)) => self.accounts.log_in(name, password).await,
            None => Err(Failure::Unauthenticated),
        };
        caller
            .map(Authentication::Identified)
            .map_err(|failure| challenge(request, failure, &self.challenge))
    }
}
