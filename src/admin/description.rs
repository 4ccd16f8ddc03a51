//! `/openapi.json`. Each handler describes itself, and this adds what they share.

use serde_json::json;
use utoipa::PartialSchema;
use utoipa::openapi::OpenApi;

use crate::message::ErrorBody;

pub fn complete(guarded: OpenApi, probes: OpenApi) -> bytes::Bytes {
    let open: Vec<_> = probes.paths.paths.keys().cloned().collect();
    let mut api = json!(guarded.merge_from(probes));
    api["info"] = json!({"title": "Tidegate admin API", "version": env!("CARGO_PKG_VERSION")});
    api["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    api["components"]["schemas"]["Error"] = json!(ErrorBody::schema());
    let error = json!({"description": "Its `message` names the cause", "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}});
    for (path, item) in api["paths"].as_object_mut().into_iter().flatten() {
        for (method, call) in item.as_object_mut().into_iter().flatten() {
            let words = path
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| !word.is_empty());
            call["operationId"] = [method.as_str()]
                .into_iter()
                .chain(words)
                .collect::<Vec<_>>()
                .join("_")
                .into();
            if !open.contains(path) {
                call["security"] = json!([{"token": []}]);
                ["4XX", "5XX"]
                    .into_iter()
                    .for_each(|statuses| call["responses"][statuses] = error.clone());
            }
        }
    }
    // axum's mark on a parameter that may hold slashes.
    api.to_string().replace("{*", "{").into()
}
