//! The routes that a request did not take: why not, and which of them came closest.

use std::cmp::Reverse;

use serde::Serialize;
use utoipa::ToSchema;

use crate::message::{Failure, Request};
use crate::route::{Route, Table};

/// A route of a `Weight` group that takes some of the requests like this one.
#[derive(Serialize, ToSchema)]
#[schema(as = RouteShare)]
pub struct Share {
    pub route: String,
    pub group: String,
    /// From 0 to 1.
    pub share: f64,
}

/// Those that were tried before the winner, the closest first.
pub fn passed_over<'t>(
    table: &'t Table,
    found: Result<&Route, Failure>,
    request: &Request,
) -> Vec<&'t Route> {
    let routes = table.routes.iter();
    let mut losers: Vec<_> = match found {
        Ok(winner) => {
            // The login's own route is not among them, and comes first.
            let position = routes.clone().position(|route| std::ptr::eq(route, winner));
            routes.take(position.unwrap_or(0)).collect()
        }
        Err(Failure::NoRoute) => routes.collect(),
        Err(_) => Vec::new(),
    };
    losers.sort_by_cached_key(|route| Reverse(route.closeness(request)));
    losers
}

/// Empty unless a draw has a say in which route the request takes.
pub fn shares(table: &Table, request: &Request) -> Vec<Share> {
    let mut shares = Vec::new();
    for route in &table.routes {
        if !route.matches_but_for_draw(request) {
            continue;
        }
        // No route after one that is sure to match is ever tried.
        let Some((group, share)) = route.draw() else {
            break;
        };
        shares.push(Share {
            route: route.description.route_id.clone(),
            group: group.to_owned(),
            share,
        });
    }
    shares
}
