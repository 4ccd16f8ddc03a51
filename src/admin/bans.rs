//! `/api/bans`

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{ApiError, GatewayState, Permission, Routes};
use crate::bans::{Ban, Bans};
use crate::config::FromText;
use crate::filter::limit::Rule;
use crate::fleet::FleetEvent;
use crate::message::{Key, KeySpec};
use crate::route::Table;

const MAX_TEXT_LENGTH: usize = 512;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(list))
        .route(Permission::Change, routes!(add))
        .route(Permission::Change, routes!(lift))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Banned {
    #[serde(flatten)]
    ban: Ban,
    /// False if Redis could not pass it on yet.
    every_node: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Lifted {
    lifted: usize,
    every_node: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewBan {
    /// An address, a network, or a key as it is shown.
    #[serde(alias = "ip")]
    key: String,
    #[schema(examples("10m"))]
    duration: String,
    limiter: Option<String>,
    #[serde(default)]
    reason: String,
}

/// An API key may look like a path, which would be stored and listed as it is.
fn ban_key(text: &str, table: &Table) -> Key {
    if table.key_holders(text).is_empty() {
        Bans::key_for(text)
    } else {
        KeySpec::fingerprint(text)
    }
}

/// The bans in force
#[utoipa::path(get, path = "/api/bans", tag = "protection", responses((status = OK, body = [Ban])))]
async fn list(State(gateway): GatewayState) -> Json<Vec<Ban>> {
    Json(gateway.runtime.protection.bans.list())
}

/// Ban a client
#[utoipa::path(post, path = "/api/bans", tag = "protection", request_body = NewBan, responses((status = OK, body = Banned)))]
async fn add(
    State(gateway): GatewayState,
    Json(new): Json<NewBan>,
) -> Result<Json<Banned>, ApiError> {
    let protection = &gateway.runtime.protection;
    let duration = Duration::parse(&new.duration)
        .ok()
        .filter(|duration| duration.as_secs() > 0);
    let duration = duration.ok_or_else(|| {
        ApiError::bad_request("`duration` must be a second or more, with its unit, such as 10m")
    })?;
    let key = ban_key(new.key.trim(), &gateway.table());
    if new.key.trim().is_empty() || key.len().max(new.reason.len()) > MAX_TEXT_LENGTH {
        return Err(ApiError::bad_request(format!(
            "`key` must not be empty, and it and `reason` hold at most {MAX_TEXT_LENGTH} bytes"
        )));
    }
    let is_known = |name: &String| {
        gateway
            .table()
            .routes
            .iter()
            .flat_map(|route| &route.limiters)
            .any(|rule| rule.name == name)
    };
    if let Some(name) = new.limiter.as_ref().filter(|name| !is_known(name)) {
        return Err(ApiError::bad_request(format!(
            "there is no limiter `{name}`"
        )));
    }
    if protection.bans.is_full() {
        return Err(ApiError::new(
            StatusCode::CONFLICT,
            format!("there are already {} bans", Bans::MAX),
        ));
    }
    let ban = Ban {
        key,
        limiter: new.limiter.map(Into::into),
        until: Timestamp::now() + duration,
        reason: new.reason,
    };
    protection.fleet.publish(FleetEvent::Ban(ban.clone()));
    Ok(Json(Banned {
        ban,
        every_node: protection.fleet.published().await,
    }))
}

/// Lift a client's bans
#[utoipa::path(delete, path = "/api/bans/{*key}", tag = "protection", params(("key" = String, Path)), responses((status = OK, body = Lifted)))]
async fn lift(
    State(gateway): GatewayState,
    Path(text): Path<String>,
) -> Result<Json<Lifted>, ApiError> {
    let protection = &gateway.runtime.protection;
    let key = ban_key(&text, &gateway.table());
    let bans: Vec<_> = protection
        .bans
        .list()
        .into_iter()
        .filter(|ban| ban.key == key)
        .collect();
    if bans.is_empty() {
        return Err(ApiError::not_found("that key is not banned"));
    }
    let lifted = bans.len();
    for ban in bans {
        // With its strikes left, the next refusal would ban the key again.
        if let Some(limiter) = &ban.limiter {
            let strikes = Rule::strikes_id(limiter, &key);
            protection.fleet.publish(FleetEvent::Reset(strikes));
        }
        protection.fleet.publish(FleetEvent::Ban(Ban {
            until: Timestamp::UNIX_EPOCH,
            ..ban
        }));
    }
    Ok(Json(Lifted {
        lifted,
        every_node: protection.fleet.published().await,
    }))
}
