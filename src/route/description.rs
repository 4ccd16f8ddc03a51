//! A route as Spring's actuator lists it. Placeholders are left unfilled, since they may hold secrets.

use serde::Serialize;
use serde_json::{Value, json};

use super::Catalog;
use crate::config::{Call, Node, RouteSpec};
use crate::filter::Role;

#[derive(Default, Serialize, utoipa::ToSchema)]
#[schema(as = RouteDescription)]
pub struct Description {
    pub route_id: String,
    pub uri: String,
    pub(super) order: i32,
    #[serde(rename = "predicate", serialize_with = "joined")]
    #[schema(value_type = String)]
    pub predicates: Vec<String>,
    /// With the default ones.
    pub filters: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<Value>,
    #[serde(skip)]
    pub is_shared: bool,
    /// The route's own predicates and filters, as JSON text, which takes far less room than values.
    #[serde(skip)]
    calls: String,
}

fn joined<S: serde::Serializer>(predicates: &[String], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&predicates.join(" && "))
}

/// Whether its arguments are secrets even when they are written out.
fn has_secrets(call: &Call, catalog: &Catalog) -> bool {
    catalog.role_of(&call.name) == Role::ChecksCredentials
}

pub fn shown(call: &Call, catalog: &Catalog) -> String {
    if has_secrets(call, catalog) {
        call.name.clone()
    } else {
        call.shown.clone()
    }
}

fn shown_filter(call: &Call, catalog: &Catalog) -> String {
    match catalog.filter(&call.name) {
        Some(_) => shown(call, catalog),
        None => format!("{} (does nothing here)", call.shown),
    }
}

fn definitions(calls: &[Call], catalog: &Catalog) -> Value {
    let define = |call: &Call| {
        let args = if has_secrets(call, catalog) {
            Default::default()
        } else {
            call.shown_arguments()
        };
        json!({"name": call.name, "args": args})
    };
    calls.iter().map(define).collect()
}

impl Description {
    pub fn new<'a>(
        spec: &RouteSpec,
        filters: impl Iterator<Item = &'a Call>,
        catalog: &Catalog,
    ) -> Self {
        let predicates = definitions(&spec.predicates, catalog);
        let own = definitions(&spec.filters, catalog);
        Self {
            route_id: spec.id.clone(),
            uri: spec.uri.as_ref().map(Node::shown).unwrap_or_default(),
            order: spec.order,
            predicates: spec
                .predicates
                .iter()
                .map(|call| shown(call, catalog))
                .collect(),
            filters: filters.map(|call| shown_filter(call, catalog)).collect(),
            is_shared: spec.is_shared,
            metadata: spec.metadata.as_ref().map(Node::to_typed_json),
            calls: json!([predicates, own]).to_string(),
        }
    }

    /// Of a route that the gateway adds itself.
    pub(super) fn of_own_route(id: &str) -> Self {
        Self {
            route_id: id.to_owned(),
            uri: "the gateway itself".to_owned(),
            ..Self::default()
        }
    }

    pub fn definition(&self) -> Value {
        let calls: Value = serde_json::from_str(&self.calls).unwrap_or_default();
        let metadata = self.metadata.clone().unwrap_or(json!({}));
        json!({"id": self.route_id, "predicates": calls[0], "filters": calls[1], "uri": self.uri, "metadata": metadata, "order": self.order, "enabled": true})
    }
}
