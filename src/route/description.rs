//! A route as Spring's actuator lists it. Placeholders are left unfilled, since they may hold secrets.

use serde::Serialize;
use serde_json::{Value, json};

use crate::config::{self, Call, Node, RouteSpec};

/// Their arguments are secrets even when they are written out.
const WITH_SECRETS: [&str; 3] = ["Jwt", "ApiKey", "BasicAuth"];

#[derive(Serialize, utoipa::ToSchema)]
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

fn has_secrets(call: &Call) -> bool {
    WITH_SECRETS
        .iter()
        .any(|name| config::same_name(name, &call.name))
}

pub fn shown(call: &Call) -> String {
    if has_secrets(call) {
        call.name.clone()
    } else {
        call.shown.clone()
    }
}

impl Description {
    pub fn new(spec: &RouteSpec, filters: Vec<String>) -> Self {
        let define = |call: &Call| json!({"name": call.name, "args": if has_secrets(call) { Default::default() } else { call.shown_arguments() }});
        let [predicates, own] = [&spec.predicates, &spec.filters]
            .map(|calls| calls.iter().map(define).collect::<Value>());
        Self {
            route_id: spec.id.clone(),
            uri: spec.uri.as_ref().map(Node::shown).unwrap_or_default(),
            order: spec.order,
            predicates: spec.predicates.iter().map(shown).collect(),
            filters,
            is_shared: spec.is_shared,
            metadata: spec.metadata.as_ref().map(Node::to_json),
            calls: json!([predicates, own]).to_string(),
        }
    }

    pub fn definition(&self) -> Value {
        let calls: Value = serde_json::from_str(&self.calls).unwrap_or_default();
        let metadata = self.metadata.clone().unwrap_or(json!({}));
        json!({"id": self.route_id, "predicates": calls[0], "filters": calls[1], "uri": self.uri, "metadata": metadata, "order": self.order, "enabled": true})
    }
}
