//! The arguments that every authentication filter takes.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};

use crate::config::{Section, try_any};
use crate::filter::header::Writable;
use crate::filter::{BuildContext, BuiltFilter, Strangers};
use crate::message::{Context, Failure, Filter, Principal, Request, headers, path};
use crate::predicate::path::PathPattern;

pub(super) struct Common {
    /// A request with no credential goes on, with no principal.
    pub is_optional: bool,
    except: Vec<PathPattern>,
    principal_header: Option<HeaderName>,
    /// Each claim, with the header that carries it to the upstream.
    claim_headers: Vec<(String, HeaderName)>,
}

/// HTTP drops the spaces around a value, which would turn the role `" admin "` into `admin`.
fn identity_value(text: &str) -> HeaderValue {
    if text.starts_with([' ', '\t']) || text.ends_with([' ', '\t']) {
        return headers::text_value(&text.replace(' ', "%20").replace('\t', "%09"));
    }
    headers::text_value(text)
}

impl Common {
    pub fn read(args: &Section, context: &BuildContext) -> Self {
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
        let names = claim_headers.iter().map(|(_, name)| name);
        context.reserve_headers(names.chain(&principal_header));
        Self {
            is_optional: args.or("optional", false),
            except,
            principal_header,
            claim_headers,
        }
    }

    /// Makes the filter that holds these arguments. An optional one does not by itself close its route to strangers.
    pub fn into_guard(self, make: impl FnOnce(Self) -> Filter) -> BuiltFilter {
        let strangers = if self.is_optional {
            Strangers::Pass
        } else if self.except.is_empty() {
            Strangers::Refused
        } else {
            Strangers::SomePass
        };
        BuiltFilter::authenticating(make(self), strangers)
    }

    /// Tells the upstream, and the filters that follow, who is calling.
    pub fn pass_on(&self, principal: Arc<Principal>, request: &mut Request) {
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
    pub fn is_exempt(&self, ctx: &Context) -> Result<bool, Failure> {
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
