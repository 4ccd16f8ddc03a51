//! The route of the paths that `Login` serves itself. It is not in the file, and comes before all that are.

use super::description::Description;
use super::{Route, Runtime};
use crate::filter::auth::Logins;
use crate::login::Endpoints;
use crate::message::Filter;

/// As logs and metrics name it.
const ID: &str = "(login)";

pub struct LoginRoute {
    paths: Vec<String>,
    route: Route,
}

impl LoginRoute {
    /// `None` if no route has a `Login`. Default filters do not apply, since one of them may well be `Login`.
    pub(super) fn new(logins: &Logins, cors: Option<Filter>, runtime: &Runtime) -> Option<Self> {
        let clients = logins.clients.borrow();
        if clients.is_empty() {
            return None;
        }
        let endpoints = Endpoints::new(&clients, runtime.sessions.clone());
        Some(Self {
            paths: endpoints.paths(),
            route: Route {
                predicates: Vec::new(),
                is_settled_by_index: false,
                answers_preflights: cors.is_some(),
                filters: cors.into_iter().collect(),
                own_filters: Vec::new(),
                target: Box::new(endpoints),
                is_guarded: false,
                is_restricted: false,
                may_refuse: false,
                is_broken: false,
                is_public: true,
                is_redirect: false,
                error_format: None,
                meter: runtime.meter(ID),
                limiters: Vec::new(),
                description: Description::of_own_route(ID),
            },
        })
    }

    pub fn serving(&self, path: &str) -> Option<&Route> {
        self.paths
            .iter()
            .any(|own| own == path)
            .then_some(&self.route)
    }
}
