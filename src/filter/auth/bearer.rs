//! What `Jwt` and `Introspect` share: where the token is, the scopes that it needs, and how a bad one is refused.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderName, header};

use super::{Authentication, challenge, credentials, has_scheme, only_line};
use crate::auth::CrossSiteCheck;
use crate::auth::claims::has_scopes;
use crate::config::Section;
use crate::message::{Failure, KeySource, KeySpec, Principal, Request, only};

pub const SCHEME: &str = "Bearer";

/// Where a request may hold its credential.
pub enum Place {
    Header(HeaderName),
    Cookie(String),
    Query(String),
}

impl Place {
    /// The alternatives of the argument `token`.
    pub fn read_all(args: &Section) -> Option<Vec<Self>> {
        let spec = args.optional::<KeySpec>("token")?;
        let place = |source: &KeySource| match source {
            KeySource::Header(name) => Some(Self::Header(name.clone())),
            KeySource::Cookie(name) => Some(Self::Cookie(name.clone())),
            KeySource::Query(name) => Some(Self::Query(name.clone())),
            _ => None,
        };
        let places = spec
            .alternatives()
            .and_then(|sources| sources.iter().map(place).collect());
        if places.is_none() {
            args.error(
                "token",
                "`token` must name a header, a cookie or a query parameter",
            )
            .hint("put `|` between several, as in `header:X-Token|cookie:at|query:access_token`");
        }
        places
    }

    /// An empty value counts as none, since that is how many applications clear a cookie.
    pub fn is_filled(&self, request: &Request) -> bool {
        match self {
            Self::Header(name) => request.headers.get_all(name).any(|line| !line.is_empty()),
            Self::Cookie(name) => request.cookies(name).any(|value| !value.is_empty()),
            Self::Query(name) => request.query(name).any(|value| !value.is_empty()),
        }
    }

    fn holds_token(&self, request: &Request) -> bool {
        match self {
            Self::Header(name) if name == header::AUTHORIZATION => has_scheme(request, SCHEME),
            _ => self.is_filled(request),
        }
    }

    /// `None` if there are two that differ, since the upstream might read the other.
    pub fn token<'a>(&'a self, request: &'a Request) -> Option<Cow<'a, [u8]>> {
        match self {
            Self::Header(name) if name == header::AUTHORIZATION => {
                credentials(request, SCHEME).map(Cow::from)
            }
            Self::Header(name) => {
                let line = only_line(request, name)?;
                Some(line.strip_prefix(b"Bearer ").unwrap_or(line).into())
            }
            Self::Cookie(name) => only(request.cookies(name)).map(Cow::from),
            Self::Query(name) => Some(only(request.query(name))?.into_owned().into_bytes().into()),
        }
    }
}

pub struct Bearer {
    /// The first that holds a token counts.
    places: Vec<Place>,
    cross_site: CrossSiteCheck,
    scopes: Vec<String>,
}

impl Bearer {
    pub fn read(args: &Section) -> Self {
        args.refuse_empty_placeholder("scopes");
        args.describe_default("token", "`header:Authorization`");
        Self {
            places: Place::read_all(args).unwrap_or(vec![Place::Header(header::AUTHORIZATION)]),
            cross_site: CrossSiteCheck::read(args),
            scopes: args.or("scopes", Vec::new()),
        }
    }

    pub fn place_in(&self, request: &Request) -> Option<&Place> {
        self.places.iter().find(|place| place.holds_token(request))
    }

    /// Where the token is, unless the request has none or must not use it.
    pub fn locate(&self, request: &mut Request) -> Result<&Place, Failure> {
        let Some(place) = self.place_in(request) else {
            return Err(challenge(request, Failure::Unauthenticated, SCHEME));
        };
        // Another site cannot set a header. It can put a token of its own in the query, and the cookie goes along.
        let is_sent_cookie =
            |own: &Place| matches!(own, Place::Cookie(_)) && own.is_filled(request);
        if !matches!(place, Place::Header(_)) && self.places.iter().any(is_sent_cookie) {
            self.cross_site.check(request)?;
        }
        Ok(place)
    }

    /// `checked` is the verdict on the token in `place`.
    pub fn conclude(
        &self,
        place: &Place,
        checked: Result<Arc<Principal>, Failure>,
        request: &mut Request,
    ) -> Result<Authentication, Failure> {
        let principal = checked
            .map_err(|failure| challenge(request, failure, r#"Bearer error="invalid_token""#))?;
        if !has_scopes(&principal.claims, &self.scopes) {
            let text = r#"Bearer error="insufficient_scope""#;
            return Err(challenge(request, Failure::Forbidden, text));
        }
        self.clear_query(place, request)?;
        Ok(Authentication::Identified(principal))
    }

    /// Does all that needs no verdict on the token, for `explain`.
    pub fn skip(&self, request: &mut Request) -> Result<Authentication, Failure> {
        if self.place_in(request).is_some() {
            let place = self.locate(request)?;
            self.clear_query(place, request)?;
        }
        Ok(Authentication::Skipped)
    }

    /// Upstreams log their URLs, so a token from the query goes on in `Authorization`.
    fn clear_query(&self, used: &Place, request: &mut Request) -> Result<(), Failure> {
        if let Place::Query(_) = used
            && let Some(token) = used.token(request)
        {
            let line = format!("{SCHEME} {}", String::from_utf8_lossy(&token));
            request.headers.insert_text(header::AUTHORIZATION, &line);
        }
        for place in &self.places {
            if let Place::Query(name) = place
                && place.is_filled(request)
            {
                request.set_query(&request.query_without(name).join("&"))?;
            }
        }
        Ok(())
    }
}
