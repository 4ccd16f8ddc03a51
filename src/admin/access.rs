//! Who may make which call, and the log of changes.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use http::{Method, StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::api_error::{ApiError, Result};
use crate::config::{Access, NamedToken, Secret};
use crate::gateway::Gateway;

const LINK_CALLS: [&str; 4] = ["/api/shorten", "/api/links", "/api/stats", "/api/trend"];

pub fn routes() -> Routes {
    Routes::new().routes(routes!(whoami))
}

#[derive(Clone)]
pub struct Guard {
    gateway: Arc<Gateway>,
    admin: NamedToken,
}

#[derive(Clone, Serialize, ToSchema)]
pub struct Caller {
    name: String,
    pub access: Access,
}

impl Guard {
    pub fn new(gateway: Arc<Gateway>, token: &Secret) -> Self {
        Self {
            gateway,
            admin: NamedToken::new("admin", token, Access::Full),
        }
    }

    fn caller(&self, request: &Request) -> Option<Caller> {
        let (scheme, token) = request
            .headers()
            .get(header::AUTHORIZATION)?
            .to_str()
            .ok()?
            .split_once(' ')?;
        let table = self.gateway.table();
        let known = [&self.admin]
            .into_iter()
            .chain(&table.tokens)
            .find(|known| known.is(token))?;
        scheme.eq_ignore_ascii_case("bearer").then(|| Caller {
            name: known.name.clone(),
            access: known.access,
        })
    }
}

pub async fn check(
    State(guard): State<Guard>,
    pattern: MatchedPath,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let unknown = || {
        ApiError::new(
            StatusCode::UNAUTHORIZED,
            "send the admin token as `Authorization: Bearer TOKEN`",
        )
    };
    let caller = guard.caller(&request).ok_or_else(unknown)?;
    let method = request.method().clone();
    let pattern = pattern.as_str();
    let is_change = !matches!(method, Method::GET | Method::HEAD) && pattern != "/api/explain";
    let takes_ids = pattern.contains("/get/");
    let is_allowed = match caller.access {
        Access::Full => true,
        Access::ReadOnly => !is_change && !takes_ids,
        Access::Links => {
            ["/api/whoami", "/openapi.json"].contains(&pattern)
                || LINK_CALLS.iter().any(|call| pattern.starts_with(call))
        }
    };
    // A key at the end of a path may be a client's secret.
    let shown = request
        .uri()
        .path()
        .split('/')
        .zip(pattern.split('/'))
        .map(|(given, name)| if name == "{*key}" { "…" } else { given });
    let call = is_change.then(|| {
        format!(
            "{}: {method} {}",
            caller.name,
            shown.collect::<Vec<_>>().join("/")
        )
    });
    let answer = async move {
        let response = if is_allowed {
            request.extensions_mut().insert(caller);
            Ok(next.run(request).await)
        } else {
            let scope = if caller.access == Access::Links {
                "is only for short links"
            } else {
                "can only read"
            };
            Err(ApiError::new(
                StatusCode::FORBIDDEN,
                format!("the token `{}` {scope}", caller.name),
            ))
        };
        let status = response
            .as_ref()
            .map_or_else(|error| error.status, Response::status);
        call.inspect(|call| log::info!("change by {call} {}", status.as_str()));
        response
    };
    // A change runs to its end even if the caller leaves, or it could be stored and not applied.
    if method.is_safe() {
        answer.await
    } else {
        tokio::spawn(answer).await?
    }
}

/// The name of the caller's token, and what it may do
#[utoipa::path(get, path = "/api/whoami", tag = "status", responses((status = OK, body = Caller)))]
async fn whoami(Extension(caller): Extension<Caller>) -> Json<Caller> {
    Json(caller)
}
