//! What the authentication filters share: `except`, the challenge, and passing the caller's identity on.

mod accounts;
mod forward;
mod jwt;

use std::sync::Arc;

use http::{HeaderName, HeaderValue, header};

pub use self::accounts::{API_KEY, BASIC_AUTH};
pub use self::forward::FORWARD_AUTH;
pub use self::jwt::JWT;
use super::header::Writable;
use super::{BuildContext, BuiltFilter};
use crate::config::{Section, try_any};
use crate::message::{
    Around, BoxFuture, Context, Failure, Filter, Next, Outcome, Principal, Request, Response,
    Value, headers, path,
};
use crate::predicate::path::PathPattern;

enum Authentication {
    Identified(Arc<Principal>),
    /// Someone else has refused the caller, with this answer.
    Refused(Response),
    /// The check needs a call that may not be made, so the request goes on with no principal. Only `explain` sees this.
    Skipped,
}

trait Authenticator: Send + Sync + 'static {
    fn authenticate(
        &self,
        request: &mut Request,
    ) -> impl Future<Output = Result<Authentication, Failure>> + Send;
}

struct AuthFilter<A> {
    authenticator: A,
    except: Vec<PathPattern>,
    principal_header: Option<HeaderName>,
    /// Each claim, with the header that carries it to the upstream.
    claim_headers: Vec<(String, HeaderName)>,
}

/// Reads the shared arguments even if the filter's own have a mistake.
fn guard(
    args: &Section,
    context: &BuildContext,
    authenticator: Option<impl Authenticator>,
) -> Option<BuiltFilter> {
    let named = args.section("claim-headers");
    let mut claim_headers = Vec::new();
    for (claim, node) in named.named() {
        if let Some(Writable(name)) = named.convert(claim, node) {
            claim_headers.push((claim.to_owned(), name));
        }
    }
    let except = args.or("except", Vec::new());
    let principal_header = args
        .optional::<Writable>("principal-header")
        .map(|name| name.0);
    context.reserve_headers(
        claim_headers
            .iter()
            .map(|(_, name)| name)
            .chain(&principal_header),
    );
    Some(BuiltFilter::guard(Filter::around(AuthFilter {
        authenticator: authenticator?,
        except,
        principal_header,
        claim_headers,
    })))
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

/// HTTP drops the spaces around a value, which would turn the role `" admin "` into `admin`.
fn identity_value(text: &str) -> HeaderValue {
    if text.starts_with([' ', '\t']) || text.ends_with([' ', '\t']) {
        return headers::text_value(&text.replace(' ', "%20").replace('\t', "%09"));
    }
    headers::text_value(text)
}

impl<A> AuthFilter<A> {
    /// Tells the upstream, and the filters that follow, who is calling.
    fn pass_on(&self, principal: Arc<Principal>, request: &mut Request) {
        for (claim, name) in &self.claim_headers {
            if let Some(text) = principal.claim(claim) {
                request.headers.insert(name, identity_value(&text));
            }
        }
        if let Some(name) = &self.principal_header {
            request
                .headers
                .insert(name, identity_value(&principal.name));
        }
        request.ctx.principal = Some(principal);
    }

    /// A path with an escaped slash must be exempt however a backend reads it.
    fn is_exempt(&self, ctx: &Context) -> Result<bool, Failure> {
        let is_listed = |path: &str| {
            try_any(&self.except, |pattern| {
                pattern.matches(path, true, &ctx.regex_budget, &mut Vec::new())
            })
        };
        if !is_listed(ctx.routed_path())? {
            return Ok(false);
        }
        path::with_slashes_unescaped(ctx.routed_path()).map_or(Ok(true), |other| is_listed(&other))
    }
}

impl<A: Authenticator> Around for AuthFilter<A> {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            if !self.is_exempt(&request.ctx)? {
                request.ctx.is_private = true;
                match self.authenticator.authenticate(request).await? {
                    Authentication::Identified(principal) => self.pass_on(principal, request),
                    Authentication::Refused(response) => return Ok(response),
                    Authentication::Skipped => {}
                }
            }
            next.run(request).await
        })
    }
}
