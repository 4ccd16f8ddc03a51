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

enum Verdict {
    Known(Arc<Principal>),
    /// Someone else has refused the caller, with this answer.
    Answered(Response),
}

trait Check: Send + Sync + 'static {
    fn check(&self, request: &mut Request)
    -> impl Future<Output = Result<Verdict, Failure>> + Send;
}

struct Guard<C> {
    check: C,
    except: Vec<PathPattern>,
    principal_header: Option<HeaderName>,
    /// Each claim, with the header that carries it to the upstream.
    claim_headers: Vec<(String, HeaderName)>,
}

/// Reads the shared arguments even if the filter's own have a mistake.
fn guard(args: &Section, context: &BuildContext, check: Option<impl Check>) -> Option<BuiltFilter> {
    let named = args.section("claim-headers");
    let claim_headers = named.named().into_iter().filter_map(|(claim, node)| {
        Some((claim.to_owned(), named.convert::<Writable>(claim, node)?.0))
    });
    let (claim_headers, except): (Vec<_>, _) =
        (claim_headers.collect(), args.or("except", Vec::new()));
    let principal_header = args
        .optional::<Writable>("principal-header")
        .map(|name| name.0);
    context.reserve_headers(
        claim_headers
            .iter()
            .map(|(_, name)| name)
            .chain(&principal_header),
    );
    Some(BuiltFilter::guard(Filter::around(Guard {
        check: check?,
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

impl<C> Guard<C> {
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

impl<C: Check> Around for Guard<C> {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            if !self.is_exempt(&request.ctx)? {
                request.ctx.is_private = true;
                let caller = match self.check.check(request).await? {
                    Verdict::Known(caller) => caller,
                    Verdict::Answered(response) => return Ok(response),
                };
                let claims = self
                    .claim_headers
                    .iter()
                    .filter_map(|(claim, name)| Some((name, caller.claim(claim)?)));
                for (name, text) in claims.chain(
                    self.principal_header
                        .iter()
                        .map(|name| (name, caller.name.as_str().into())),
                ) {
                    request.headers.insert(name, identity_value(&text));
                }
                request.ctx.principal = Some(caller);
            }
            next.run(request).await
        })
    }
}
