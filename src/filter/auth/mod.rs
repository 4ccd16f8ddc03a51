//! The filters that establish who the caller is, and what they share.
//!
//! Each is an [`Authenticator`]. `common` has the arguments of all, and `bearer` those of the ones that take a token.

mod accounts;
mod bearer;
mod common;
mod forward;
mod introspect;
mod jwt;
mod login;
mod remembered;

use std::sync::Arc;

use http::{HeaderName, header};

pub use self::accounts::{API_KEY, BASIC_AUTH};
use self::common::Common;
pub use self::forward::FORWARD_AUTH;
pub use self::introspect::INTROSPECT;
pub use self::jwt::JWT;
pub use self::login::{LOGIN, Logins, SAVE_SESSION, TOKEN_RELAY};
use super::{BuildContext, BuiltFilter};
use crate::config::Section;
use crate::message::{
    Around, BoxFuture, Failure, Filter, Next, Outcome, Principal, Request, Response, Value, headers,
};

/// In a request's state: `explain` has left out a call, so the caller may be anyone.
pub struct CallerUnknown;

enum Authentication {
    Identified(Arc<Principal>),
    /// Someone else has refused the caller, with this answer.
    Refused(Response),
    /// The check needs a call that may not be made, so the request goes on with no principal. Only `explain` sees this.
    Skipped,
}

trait Authenticator: Send + Sync + 'static {
    /// Whether the request tries to say who is calling, however badly. Only `optional` asks.
    fn has_credential(&self, _request: &Request) -> bool {
        true
    }

    /// For `WWW-Authenticate`, when a later filter wants the credential that was optional here.
    fn challenge(&self) -> Option<&str> {
        None
    }

    /// Runs in place of `authenticate` for a request that goes on with no credential.
    fn pass_anonymous(&self, _request: &mut Request) {}

    fn authenticate(
        &self,
        request: &mut Request,
    ) -> impl Future<Output = Result<Authentication, Failure>> + Send;
}

struct AuthFilter<A> {
    authenticator: A,
    common: Common,
}

/// Reads the shared arguments even if the filter's own have a mistake.
fn guard(
    args: &Section,
    context: &BuildContext,
    authenticator: Option<impl Authenticator>,
) -> Option<BuiltFilter> {
    let common = Common::read(args, context);
    let authenticator = authenticator?;
    Some(common.into_guard(|common| {
        Filter::around(AuthFilter {
            authenticator,
            common,
        })
    }))
}

/// `spring.security.oauth2.resourceserver`
fn resource_server<'a>(context: &BuildContext<'a>) -> Section<'a> {
    let spring = context.file.sections.root.section("spring").lenient();
    let oauth2 = spring.section("security").section("oauth2");
    oauth2.section("resourceserver")
}

/// Whether any `Authorization` line begins with `scheme`.
fn has_scheme(request: &Request, scheme: &str) -> bool {
    request.headers.get_all(header::AUTHORIZATION).any(|line| {
        let start = line.as_bytes().get(..scheme.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(scheme.as_bytes()))
    })
}

/// What follows `scheme` in the `Authorization` header. With two of them, the upstream might read the other.
fn credentials<'a>(request: &'a Request, scheme: &str) -> Option<&'a [u8]> {
    let (given, rest) =
        only_line(request, &header::AUTHORIZATION)?.split_at_checked(scheme.len())?;
    (given.eq_ignore_ascii_case(scheme.as_bytes()) && rest.starts_with(b" "))
        .then(|| rest.trim_ascii())
}

fn only_line<'a>(request: &'a Request, name: &HeaderName) -> Option<&'a [u8]> {
    let mut lines = request.headers.get_all(name);
    lines
        .next()
        .filter(|_| lines.next().is_none())
        .map(Value::as_bytes)
}

fn challenge(request: &mut Request, failure: Failure, text: &str) -> Failure {
    if failure != Failure::AuthUnavailable {
        request
            .ctx
            .answer_headers
            .push((header::WWW_AUTHENTICATE, headers::text_value(text)));
    }
    failure
}

impl<A: Authenticator> AuthFilter<A> {
    async fn serve_anonymous(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        self.authenticator.pass_anonymous(request);
        let outcome = next.run(request).await;
        let mut answer_headers = request.ctx.answer_headers.iter();
        if matches!(outcome, Err(Failure::Unauthenticated))
            && !answer_headers.any(|(name, _)| name == header::WWW_AUTHENTICATE)
            && let Some(text) = self.authenticator.challenge()
        {
            return Err(challenge(request, Failure::Unauthenticated, text));
        }
        outcome
    }
}

impl<A: Authenticator> Around for AuthFilter<A> {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            if !self.common.is_exempt(&request.ctx)? {
                request.ctx.is_private = true;
                if self.common.is_optional && !self.authenticator.has_credential(request) {
                    return self.serve_anonymous(request, next).await;
                }
                match self.authenticator.authenticate(request).await? {
                    Authentication::Identified(principal) => {
                        self.common.pass_on(principal, request)
                    }
                    Authentication::Refused(response) => return Ok(response),
                    Authentication::Skipped => request.ctx.state.insert(CallerUnknown),
                }
            }
            next.run(request).await
        })
    }
}
