//! The routes in use. A reload replaces the whole table, and a request keeps the one it began with.

use std::sync::Arc;

use smallvec::SmallVec;

use super::index::Index;
use super::located::Located;
use super::{Description, Runtime};
use crate::auth::Accounts;
use crate::config::{Files, NamedToken, RequestSettings, same_name};
use crate::filter::ip::IP_FILTER;
use crate::filter::limit::Rule;
use crate::links::Policy;
use crate::message::{BoxFuture, Failure, Filter, Next, Outcome, Principal, Request, Router, Target, Variable};
use crate::predicate::Predicate;
use crate::telemetry::RouteMeter;
use crate::upstream::Services;
use crate::wire::ServerTls;

const MOST_FORWARDS: u8 = 16;

pub struct Table {
    pub routes: Vec<Route>,
    pub services: Services,
    pub link_policy: Arc<Policy>,
    pub settings: RequestSettings,
    pub tls: Option<Arc<ServerTls>>,
    /// Only the gateway may send these to an upstream.
    pub identity_headers: Vec<http::HeaderName>,
    pub default_filters: Vec<String>,
    pub tokens: Vec<NamedToken>,
    /// What it was compiled from.
    pub files: Arc<Files>,
    /// The file is a Spring application's.
    pub is_spring: bool,
    /// Counts the requests that reached no route.
    pub unrouted: Arc<RouteMeter>,
    pub(super) api_keys: Vec<Arc<Accounts>>,
    pub(super) index: Index,
    pub(super) located: Option<Located>,
}

pub struct Route {
    pub(super) predicates: Vec<Box<dyn Predicate>>,
    /// The index offers it only for requests that match.
    pub(super) is_settled_by_index: bool,
    pub(super) filters: SmallVec<[Filter; 2]>,
    /// Without the default filters, which a forwarded request has already passed.
    pub(super) own_filters: Vec<Filter>,
    pub(super) target: Box<dyn Target>,
    pub(super) answers_preflights: bool,
    /// A filter authenticates its callers.
    pub is_guarded: bool,
    pub is_public: bool,
    pub meter: Arc<RouteMeter>,
    pub limiters: Vec<Arc<Rule>>,
    pub description: Description,
}

impl Route {
    /// Whether a filter decides who may call it.
    pub fn is_restricted(&self) -> bool {
        let is_ip_filter = |call: &String| same_name(call.split(['=', ' ']).next().unwrap_or_default(), IP_FILTER.name);
        self.is_guarded || self.description.filters.iter().any(is_ip_filter)
    }

    /// The first predicate that is false, as it is written.
    pub fn first_miss(&self, request: &Request) -> Option<&str> {
        let position = self.predicates.iter().position(|predicate| !predicate.test(request, &mut Vec::new()))?;
        self.description.predicates.get(position).map(String::as_str)
    }

    pub fn matches(&self, request: &Request, captures: &mut Vec<Variable>) -> bool {
        self.predicates.iter().all(|predicate| predicate.test(request, captures))
    }
}

impl Table {
    /// The first route that matches. Its captures are added to the request.
    pub fn find(&self, request: &mut Request) -> Option<&Route> {
        let (mut trial, mut captures) = (Vec::new(), Vec::new());
        let position = self.index.find(request, |position| {
            let route = &self.routes[position as usize];
            trial.clear();
            let matched = route.is_settled_by_index || route.matches(request, &mut trial);
            if matched {
                std::mem::swap(&mut trial, &mut captures);
            }
            matched
        })?;
        request.ctx.variables.append(&mut captures);
        Some(&self.routes[position as usize])
    }

    /// The route that answers a CORS preflight: the one that the request it asks about would take.
    pub fn find_for_preflight(&self, request: &mut Request) -> Option<&Route> {
        let asked = request.preflight_method()?;
        let own = std::mem::replace(&mut request.method, asked);
        let route = self.find(request);
        request.method = own;
        route.filter(|route| route.answers_preflights)
    }

    pub fn chain<'a>(&'a self, route: &'a Route) -> Next<'a> {
        Next { filters: &route.filters, target: &*route.target, router: self }
    }

    pub fn has_open_locator(&self) -> bool {
        self.located.as_ref().is_some_and(|located| !located.is_guarded)
    }

    /// True once for each change to the routes that the locator calls for.
    pub fn needs_relocating(&self, runtime: &Runtime) -> bool {
        self.located.as_ref().is_some_and(|located| located.has_changed(runtime))
    }

    /// The callers that have this API key, on any route.
    pub fn key_holders(&self, key: &str) -> Vec<Arc<Principal>> {
        self.api_keys.iter().filter_map(|accounts| accounts.with_key(key.as_bytes())).collect()
    }

    pub fn route(&self, id: &str) -> Option<&Route> {
        self.routes.iter().find(|route| route.description.route_id == id)
    }
}

impl Router for Table {
    fn forward<'a>(&'a self, path: &'a str, request: &'a mut Request) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            if request.ctx.forwards == MOST_FORWARDS {
                return Err(Failure::ForwardLoop);
            }
            request.ctx.forwards += 1;
            request.set_path(path)?;
            request.ctx.forwarded_uri = Some(request.uri.clone());
            request.headers.remove(http::header::ORIGIN);
            let route = self.find(request).ok_or(Failure::NoRoute)?;
            Next { filters: &route.own_filters, ..self.chain(route) }.run(request).await
        })
    }
}
