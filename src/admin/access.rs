//! Who may make which call, and the log of changes.
//!
//! A call is added to [`Routes`] together with the [`Permission`] that it needs, and there is no other way to add one.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::Response;
use axum::routing::MethodRouter;
use axum::{Extension, Json, Router};
use http::{Method, StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use crate::api_error::{ApiError, Result};
use crate::config::{Access, NamedToken, Secret};
use crate::gateway::Gateway;

/// What a call needs of its token. A `full` token has them all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    /// Any token may make it.
    AnyToken,
    Read,
    /// It has a body, so it is a POST, but it changes nothing.
    Simulate,
    Change,
    /// It is a GET, but it uses IDs up.
    TakeIds,
    ReadLinks,
    ChangeLinks,
    /// Consumers, and everyone's usage.
    ReadConsumers,
    ChangeConsumers,
}

impl Permission {
    /// A call that is declared as a read, but has a method that changes things, is closed to all but `full` tokens.
    fn for_method(self, method: &Method) -> Self {
        match self {
            Self::AnyToken | Self::Read | Self::ReadLinks | Self::ReadConsumers
                if !method.is_safe() =>
            {
                Self::Change
            }
            declared => declared,
        }
    }

    fn is_granted_to(self, access: Access) -> bool {
        match access {
            Access::Full => true,
            Access::ReadOnly => matches!(
                self,
                Self::AnyToken
                    | Self::Read
                    | Self::Simulate
                    | Self::ReadLinks
                    | Self::ReadConsumers
            ),
            Access::Links => matches!(self, Self::AnyToken | Self::ReadLinks | Self::ChangeLinks),
            Access::Consumers => matches!(
                self,
                Self::AnyToken | Self::ReadConsumers | Self::ChangeConsumers
            ),
        }
    }

    fn is_change(self) -> bool {
        matches!(
            self,
            Self::Change | Self::ChangeLinks | Self::ChangeConsumers
        )
    }
}

/// Calls that need a token.
#[derive(Default)]
pub struct Routes(OpenApiRouter<Arc<Gateway>>);

impl Routes {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the handler that `routes!` names.
    pub fn route(self, needs: Permission, call: UtoipaMethodRouter<Arc<Gateway>>) -> Self {
        let (schemas, paths, handler) = call;
        Self(self.0.routes((schemas, paths, guarded(needs, handler))))
    }

    /// Adds a call that `/openapi.json` leaves out.
    pub fn unlisted_route(
        self,
        needs: Permission,
        path: &str,
        handler: MethodRouter<Arc<Gateway>>,
    ) -> Self {
        Self(self.0.route(path, guarded(needs, handler)))
    }

    pub fn merge(self, other: Self) -> Self {
        Self(self.0.merge(other.0))
    }

    pub fn description(&self) -> OpenApi {
        self.0.get_openapi().clone()
    }

    /// `admin_token` is the one that is not among the table's named tokens.
    pub fn into_router(self, gateway: Arc<Gateway>, admin_token: &Secret) -> Router {
        let tokens = Tokens {
            gateway: gateway.clone(),
            admin: NamedToken::new("admin", admin_token, Access::Full),
        };
        Router::from(self.0)
            .route_layer(from_fn_with_state(tokens, authenticate))
            .with_state(gateway)
    }
}

fn guarded(needs: Permission, handler: MethodRouter<Arc<Gateway>>) -> MethodRouter<Arc<Gateway>> {
    // In this order, the log of changes has the 408 of a body that stalls.
    handler
        .route_layer(from_fn(super::body::refuse_stalled))
        .route_layer(from_fn_with_state(needs, authorize))
}

pub fn routes() -> Routes {
    Routes::new().route(Permission::AnyToken, routes!(whoami))
}

#[derive(Clone)]
struct Tokens {
    gateway: Arc<Gateway>,
    admin: NamedToken,
}

#[derive(Clone, Serialize, ToSchema)]
#[schema(as = Caller)]
pub struct TokenHolder {
    pub name: String,
    pub access: Access,
}

impl Tokens {
    fn holder(&self, request: &Request) -> Option<TokenHolder> {
        let authorization = request.headers().get(header::AUTHORIZATION)?;
        let (scheme, token) = authorization.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        let table = self.gateway.table();
        let mut all = std::iter::once(&self.admin).chain(&table.tokens);
        let known = all.find(|known| known.is(token))?;
        Some(TokenHolder {
            name: known.name.clone(),
            access: known.access,
        })
    }
}

async fn authenticate(
    State(tokens): State<Tokens>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let Some(holder) = tokens.holder(&request) else {
        let message = "send the admin token as `Authorization: Bearer TOKEN`";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
    };
    request.extensions_mut().insert(holder);
    Ok(next.run(request).await)
}

async fn authorize(
    State(declared): State<Permission>,
    Extension(holder): Extension<TokenHolder>,
    pattern: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response> {
    let method = request.method().clone();
    let needs = declared.for_method(&method);
    if !needs.is_change() {
        return run_if_granted(needs, &holder, request, next).await;
    }
    let path = path_for_log(request.uri().path(), pattern.as_str());
    // A change runs to its end even if the caller leaves, or it could be stored and not applied.
    let change = tokio::spawn(async move {
        let response = run_if_granted(needs, &holder, request, next).await;
        let status = match &response {
            Ok(response) => response.status(),
            Err(error) => error.status,
        };
        log::info!(
            "change by {}: {method} {path} {}",
            holder.name,
            status.as_str()
        );
        response
    });
    change.await?
}

async fn run_if_granted(
    needs: Permission,
    holder: &TokenHolder,
    request: Request,
    next: Next,
) -> Result<Response> {
    if needs.is_granted_to(holder.access) {
        return Ok(next.run(request).await);
    }
    let scope = match holder.access {
        Access::Links => "is only for short links",
        Access::Consumers => "is only for consumers and their usage",
        _ => "can only read",
    };
    Err(ApiError::new(
        StatusCode::FORBIDDEN,
        format!("the token `{}` {scope}", holder.name),
    ))
}

/// Leaves out what a final `{*name}` of the pattern takes, since that is a key, which may be a client's secret.
fn path_for_log(path: &str, pattern: &str) -> String {
    let mut shown = Vec::new();
    for (segment, name) in path.split('/').zip(pattern.split('/')) {
        shown.push(if name.starts_with("{*") {
            "…"
        } else {
            segment
        });
    }
    shown.join("/")
}

/// The name of the caller's token, and what it may do
#[utoipa::path(get, path = "/api/whoami", tag = "status", responses((status = OK, body = TokenHolder)))]
async fn whoami(Extension(holder): Extension<TokenHolder>) -> Json<TokenHolder> {
    Json(holder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_is_declared_as_a_read_needs_a_full_token() {
        for declared in [
            Permission::AnyToken,
            Permission::Read,
            Permission::ReadLinks,
            Permission::ReadConsumers,
        ] {
            let needs = declared.for_method(&Method::DELETE);
            assert!(!needs.is_granted_to(Access::ReadOnly), "{declared:?}");
            assert!(!needs.is_granted_to(Access::Links), "{declared:?}");
        }
    }
}
