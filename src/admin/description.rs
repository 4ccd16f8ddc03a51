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
    let schema = json!({"$ref": "#/components/schemas/Error"});
    let error = json!({
        "description": "Its `message` names the cause",
        "content": {"application/json": {"schema": schema}},
    });
    for (path, item) in api["paths"].as_object_mut().into_iter().flatten() {
        for (method, call) in item.as_object_mut().into_iter().flatten() {
            call["operationId"] = operation_id(method, path).into();
            if !open.contains(path) {
                call["security"] = json!([{"token": []}]);
                call["responses"]["4XX"] = error.clone();
                call["responses"]["5XX"] = error.clone();
            }
        }
    }
    // axum's mark on a parameter that may hold slashes.
    api.to_string().replace("{*", "{").into()
}

/// Such as `get_api_links_code`.
fn operation_id(method: &str, path: &str) -> String {
    let mut words = vec![method];
    words.extend(
        path.split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty()),
    );
    words.join("_")
}
