//! The routes in use. A reload replaces the whole table, and a request keeps the one it began with.

use std::cmp::Ordering;
use std::sync::Arc;

use super::index::Index;
use super::located::Located;
use super::login::LoginRoute;

use super::{Catalog, Route, Runtime};
use crate::acme::AcmeSettings;
use crate::auth::{Accounts, ForwardedOrigin};
use crate::config::{Files, NamedToken, RequestSettings, Secrets};
use crate::filter::cors::Cors;
use crate::filter::limit::{KnownPlans, Limiters};

use crate::links::Policy;
use crate::message::error_format::ApiFailure;
use crate::message::{
    BoxFuture, Failure, Next, Outcome, Principal, Request, Router, Variable, path,
};

use crate::telemetry::RouteMeter;
use crate::upstream::Services;
use crate::wire::ServerTls;

const MAX_FORWARDS: u8 = 16;

pub struct Table {
    pub routes: Vec<Route>,
    /// With the filters that the file adds.
    pub catalog: Catalog,
    pub services: Services,
    pub link_policy: Arc<Policy>,
    /// Some `ApiKey` has no list of its own.
    pub takes_consumer_keys: bool,
    pub plans: KnownPlans,
    pub settings: RequestSettings,
    pub tls: Option<Arc<ServerTls>>,
    pub acme: Option<Arc<AcmeSettings>>,
    /// Only the gateway may send these to an upstream.
    pub identity_headers: Vec<http::HeaderName>,
    /// There if some route has a `Login`.
    pub login: Option<LoginRoute>,
    pub default_filters: Vec<String>,
    pub tokens: Vec<NamedToken>,
    pub secrets: Arc<Secrets>,
    /// What it was compiled from.
    pub files: Arc<Files>,
    /// The shared routes or a remote document are not known, and either might guard a request.
    pub is_incomplete: bool,
    /// The file is a Spring application's.
    pub is_spring: bool,
    /// Some route has `metadata.errors`.
    pub has_route_error_formats: bool,
    /// Counts the requests that reached no route.
    pub unrouted: Arc<RouteMeter>,
    pub limiters: Arc<Limiters>,
    pub(super) api_keys: Vec<Arc<Accounts>>,
    pub(super) accounts: Vec<Arc<Accounts>>,
    /// Answers the preflights that match no route.
    pub(super) unrouted_cors: Option<Arc<Cors>>,
    pub(super) index: Index,
    pub(super) located: Option<Located>,
}

impl Table {
    /// The first route that matches. Its captures are added to the request.
    pub fn find(&self, request: &mut Request) -> Result<&Route, Failure> {
        let (position, mut captures) = self.first_match(request)?;
        if let Some(other_path) = path::with_slashes_unescaped(request.path()) {
            self.check_other_reading(position, &other_path, request)?;
        }
        request.ctx.variables.append(&mut captures);
        Ok(&self.routes[position])
    }

    /// A route that cannot tell whether it matches ends the search, since it may be the one that guards the request.
    fn first_match(&self, request: &Request) -> Result<(usize, Vec<Variable>), Failure> {
        // The captures of the route that ended the search, or why it could not tell.
        let mut captures = Ok(Vec::new());
        let mut trial = Vec::new();
        let position = self.index.find(request, |position| {
            let route = &self.routes[position as usize];
            trial.clear();
            let matched = if route.is_settled_by_index {
                Ok(true)
            } else {
                route.matches(request, &mut trial)
            };
            if matched == Ok(false) {
                return false;
            }
            captures = matched.map(|_| std::mem::take(&mut trial));
            true
        });
        Ok((position.ok_or(Failure::NoRoute)? as usize, captures?))
    }

    /// Some backends read an escaped slash as a slash, and would then serve a path that another route protects.
    fn check_other_reading(
        &self,
        position: usize,
        other_path: &str,
        request: &mut Request,
    ) -> Result<(), Failure> {
        let own_uri = request.uri.clone();
        request.set_path(other_path)?;
        let found = self.first_match(request);
        request.uri = own_uri;
        let other_position = match found {
            Ok((other_position, _)) => other_position,
            Err(Failure::NoRoute) => return Ok(()),
            Err(failure) => return Err(failure),
        };
        let other = &self.routes[other_position];
        let is_protected = match other_position.cmp(&position) {
            Ordering::Equal => false,
            Ordering::Less => other.is_restricted || other.may_refuse,
            Ordering::Greater => other.is_restricted,
        };
        if is_protected {
            Err(Failure::BadPath)
        } else {
            Ok(())
        }
    }

    /// The route that answers a CORS preflight: the one that the request it asks about would take.
    pub fn find_for_preflight(&self, request: &mut Request) -> Option<&Route> {
        let asked = request.preflight_method()?;
        let own = std::mem::replace(&mut request.method, asked);
        let route = self.find(request);
        request.method = own;
        route.ok().filter(|route| route.answers_preflights)
    }

    /// The shared routes, and those of the locator, that do not compile on this gateway.
    pub fn broken_routes(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.is_broken)
    }

    /// Gives a browser that has asked for a short link a page in place of a failure's JSON.
    pub fn with_visitor_page(
        &self,
        outcome: Outcome,
        route: Option<&Route>,
        request: &Request,
    ) -> Outcome {
        match outcome {
            Err(failure) if route.is_none_or(|route| route.is_redirect) => {
                let page = self.link_policy.page_for(failure, request, route.is_some());
                page.ok_or(failure)
            }
            outcome => outcome,
        }
    }

    /// The outcome of a request that was given no route, for this reason.
    pub fn answer_unrouted(&self, failure: Failure, request: &mut Request) -> Outcome {
        if failure == Failure::NoRoute
            && let Some(cors) = &self.unrouted_cors
            && let Some(outcome) = cors.answer_unrouted(request)
        {
            return outcome;
        }
        Err(failure)
    }

    pub fn chain<'a>(&'a self, route: &'a Route) -> Next<'a> {
        Next {
            filters: &route.filters,
            target: &*route.target,
            router: self,
        }
    }

    /// The ids of the routes that have no guard here, and had one in `earlier`.
    pub fn unguarded_since(&self, earlier: &Self) -> Vec<&str> {
        let was_guarded: ahash::AHashSet<_> = earlier
            .routes
            .iter()
            .filter(|route| route.is_restricted && !route.is_broken)
            .map(|route| route.description.route_id.as_str())
            .collect();
        let open = self.routes.iter().filter(|route| !route.is_restricted);
        let ids = open.map(|route| route.description.route_id.as_str());
        ids.filter(|id| was_guarded.contains(id)).collect()
    }

    /// Whether it has a route that is not a shared one.
    pub fn has_own_routes(&self) -> bool {
        self.routes.iter().any(|route| !route.description.is_shared)
    }

    pub fn has_open_locator(&self) -> bool {
        self.located
            .as_ref()
            .is_some_and(|located| !located.is_guarded)
    }

    /// True once for each change to the routes that the locator calls for.
    pub fn needs_relocating(&self, runtime: &Runtime) -> bool {
        self.located
            .as_ref()
            .is_some_and(|located| located.has_changed(runtime))
    }

    /// The caller that has this API key in one of the file's lists.
    pub fn key_holder(&self, key: &str) -> Option<Arc<Principal>> {
        let mut lists = self.api_keys.iter();
        lists.find_map(|accounts| accounts.with_key(key.as_bytes()))
    }

    pub fn account_named(&self, name: &str) -> Option<Arc<Principal>> {
        self.accounts.iter().find_map(|list| list.named(name))
    }

    pub fn route(&self, id: &str) -> Option<&Route> {
        self.routes
            .iter()
            .find(|route| route.description.route_id == id)
    }
}

impl Router for Table {
    fn forward<'a>(&'a self, path: &'a str, request: &'a mut Request) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            if request.ctx.forwards == MAX_FORWARDS {
                return Err(Failure::ForwardLoop);
            }
            request.ctx.forwards += 1;
            request.set_path(path)?;
            request.ctx.forwarded_uri = Some(request.uri.clone());
            if let Some(origin) = request.headers.take(http::header::ORIGIN) {
                request.ctx.state.insert(ForwardedOrigin(origin));
            }
            let route = self.find(request)?;
            route.apply_error_format(request);
            // What this route answers is not the error that a fallback was called for.
            request.ctx.state.remove::<ApiFailure>();
            let chain = Next {
                filters: &route.own_filters,
                ..self.chain(route)
            };
            chain.run(request).await
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::config::Report;
    use crate::message::Headers;

    const PATH_PATTERN: &str = r"(/(a|b|\*|\{v\}|a\*)){1,3}(/|/\*\*)?";
    const OTHER_PREDICATES: &str = r"(|, 'Host=(a|\*|\*\*)\.(x|y)')(|, 'Header=K, (1|2|\\d)')";
    const PATH: &str = r"(/(a|b|ab|%61|a;p)){1,4}/?";
    const HOST: &str = r"(a\.|B\.|a\.b\.)?(x|Y)";
    const HEADER: &str = "1|2|1, 2|x";

    fn table_of(routes: &[(String, String)]) -> Table {
        let mut yaml = "routes:\n".to_owned();
        for (number, (path, others)) in routes.iter().enumerate() {
            yaml += &format!(
                "- {{id: r{number}, uri: 'no://op', predicates: ['Path={path}'{others}]}}\n"
            );
        }
        let compiled = crate::route::load(
            Report::new("test"),
            Ok(yaml.into()),
            &[],
            &Catalog::built_in(),
            None,
        );
        compiled.unwrap().table
    }

    fn request(path: &str, host: &str, header: &str) -> Request {
        let mut headers = Headers::default();
        headers.append_text("Host", &[host]);
        headers.append_text("K", &[header]);
        Request::of_our_own(http::Method::GET, path.parse().unwrap(), headers)
    }

    fn id_of(route: &Route) -> &str {
        &route.description.route_id
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_index_agrees_with_a_plain_scan(
            routes in prop::collection::vec((PATH_PATTERN, OTHER_PREDICATES), 1..25),
            requests in prop::collection::vec((PATH, HOST, HEADER), 20),
        ) {
            let table = table_of(&routes);
            for (path, host, header) in requests {
                let mut request = request(&path, &host, &header);
                let matches = |route: &&Route| route.matches(&request, &mut Vec::new()) == Ok(true);
                let scanned = table.routes.iter().find(matches);
                let found = table.find(&mut request).ok();
                prop_assert_eq!(found.map(id_of), scanned.map(id_of));
            }
        }
    }
}
