//! Every error of the API has the shape of the gateway's own, with a `message`.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};

use crate::api_error::ApiError;
use crate::gateway::new_request_id;
use crate::message::ErrorBody;

/// Leaves a handler as plain text, like axum's own refusals, and gets its shape in [`as_error_body`].
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let details = self.broken_rule.map(|rule| Extension(Details(json!(rule))));
        (self.status, details, self.message).into_response()
    }
}

/// Further fields for an error.
#[derive(Clone)]
pub struct Details(pub Value);

pub async fn as_error_body(request: Request, next: Next) -> Response {
    let path = request.uri().path().to_owned();
    let response = next.run(request).await;
    let is_json = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind == "application/json");
    if response.status().as_u16() < 400 || is_json {
        return response;
    }
    let (mut head, text) = response.into_parts();
    // A body of the wrong form is a bad request like any other.
    let details = head.extensions.remove::<Details>();
    if head.status == StatusCode::UNPROCESSABLE_ENTITY && details.is_none() {
        head.status = StatusCode::BAD_REQUEST;
    }
    if head.status == StatusCode::UNAUTHORIZED {
        head.headers
            .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    let text = axum::body::to_bytes(text, usize::MAX)
        .await
        .unwrap_or_default();
    let status = head.status;
    let message = String::from_utf8_lossy(&text);
    let message = if message.is_empty() {
        "there is no such call; /openapi.json lists them"
    } else {
        &message
    };
    let mut body = json!(ErrorBody::explaining(
        status,
        message,
        &path,
        &new_request_id()
    ));
    if let (Value::Object(all), Some(Details(Value::Object(more)))) = (&mut body, details) {
        for (name, value) in more {
            all.entry(name).or_insert(value);
        }
    }
    (head, Json(body)).into_response()
}
