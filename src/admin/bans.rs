//! `/api/bans`

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{GatewayState, Permission, Routes};
use crate::api_error::{ApiError, Result};
use crate::bans::{Ban, Bans};
use crate::broken_rule::BrokenRule;
use crate::config::FromText;
use crate::filter::limit::Rule;
use crate::fleet::FleetEvent;
use crate::lookup::{ListedBan, MatchedBy, Scope};
use crate::message::{Key, parse_network};

const MAX_TEXT_LENGTH: usize = 512;

pub fn routes() -> Routes {
    Routes::new()
        .route(Permission::Read, routes!(list))
        .route(Permission::Change, routes!(add))
        .route(Permission::Change, routes!(lift))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct BanQuery {
    /// A part of the key, the limiter or the reason, in any letter case, or an address in a banned network.
    q: Option<String>,
    #[param(format = Int64, maximum = 4294967295_u32)]
    offset: Option<u32>,
    /// All by default.
    #[param(maximum = 65535)]
    limit: Option<u16>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewBan {
    /// An address, a network, an API key, a name, the id of a refused request, or any value that a limiter counts.
    #[serde(alias = "ip")]
    #[schema(examples("203.0.113.0/24"))]
    key: String,
    #[schema(examples("10m"))]
    duration: String,
    limiter: Option<String>,
    #[serde(default)]
    reason: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Banned {
    /// The one in force.
    #[serde(flatten)]
    ban: Ban,
    /// With `nobody`, no such client has been seen, and the ban waits for one.
    matched_by: MatchedBy,
    /// It had a longer ban, which stays.
    kept_longer: bool,
    /// False if Redis could not pass it on yet.
    every_node: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct LiftQuery {
    /// Only the ban in this limiter, or if it is empty, only the ban that has none.
    limiter: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Lifted {
    lifted: usize,
    /// The client's other bans, such as that of its network.
    remaining: Vec<ListedBan>,
    every_node: bool,
}

/// The bans in force, the first to end first. `X-Total-Count` says how many match
#[utoipa::path(get, path = "/api/bans", tag = "protection", params(BanQuery), responses((status = OK, body = [ListedBan])))]
async fn list(State(gateway): GatewayState, Query(query): Query<BanQuery>) -> impl IntoResponse {
    let protection = &gateway.runtime.protection;
    let wanted = query.q.unwrap_or_default().trim().to_lowercase();
    let addresses = parse_network(&wanted);
    let found = protection.bans.list_where(|ban| {
        let limiter = ban.limiter.as_deref().unwrap_or_default();
        let texts = [ban.key.as_str(), limiter, &ban.reason];
        let covers =
            |addresses| parse_network(&ban.key).is_some_and(|banned| banned.contains(&addresses));
        texts
            .iter()
            .any(|text| text.to_lowercase().contains(&wanted))
            || addresses.is_some_and(covers)
    });
    let total = [("x-total-count", found.len().to_string())];
    let page: Vec<_> = (found.into_iter())
        .skip(query.offset.unwrap_or(0) as usize)
        .take(query.limit.map_or(usize::MAX, usize::from))
        .map(|ban| ListedBan::new(ban, protection))
        .collect();
    (total, Json(page))
}

/// A bare number would be milliseconds, where seconds are more likely meant.
fn parse_duration(text: &str) -> Result<Duration> {
    let has_unit = text.trim().parse::<f64>().is_err();
    let duration = Duration::parse(text).ok();
    let duration = duration.filter(|duration| has_unit && duration.as_secs() > 0);
    duration.ok_or_else(|| {
        ApiError::bad_request("`duration` must be a second or more, with its unit, such as 10m")
            .breaking(BrokenRule::new("duration", "needs_time_unit"))
    })
}

/// Ban a client
#[utoipa::path(post, path = "/api/bans", tag = "protection", request_body = NewBan, responses((status = OK, body = Banned)))]
async fn add(State(gateway): GatewayState, Json(new): Json<NewBan>) -> Result<Json<Banned>> {
    let protection = &gateway.runtime.protection;
    let duration = parse_duration(&new.duration)?;
    ApiError::check_length("reason", &new.reason, MAX_TEXT_LENGTH)?;
    let table = gateway.table();
    let scope = Scope::new(&table, &gateway.runtime).without_history();
    let lookup = scope.find(&new.key, "key").await?;
    let key = lookup
        .key_to_ban(new.key.trim(), new.limiter.as_deref())
        .await?;
    ApiError::check_length("key", &key, MAX_TEXT_LENGTH)?;

    let ban = Ban {
        key,
        limiter: new.limiter.map(Into::into),
        until: Timestamp::now() + duration,
        reason: new.reason,
    };
    let standing = protection.bans.standing(&ban);
    if standing.is_none() && protection.bans.is_full() {
        let message = format!("there are already {} bans", Bans::MAX);
        return Err(ApiError::conflict(message));
    }
    let longer = standing.filter(|standing| standing.until > ban.until);
    if longer.is_none() {
        protection.fleet.publish(FleetEvent::Ban(ban.clone()));
    }
    Ok(Json(Banned {
        matched_by: lookup.matched_by(),
        kept_longer: longer.is_some(),
        ban: longer.unwrap_or(ban),
        every_node: protection.fleet.published().await,
    }))
}

/// Lift the bans of a key, as the list has it
#[utoipa::path(delete, path = "/api/bans/{*key}", tag = "protection", params(("key" = String, Path), LiftQuery), responses((status = OK, body = Lifted)))]
async fn lift(
    State(gateway): GatewayState,
    Path(text): Path<String>,
    Query(query): Query<LiftQuery>,
) -> Result<Json<Lifted>> {
    let protection = &gateway.runtime.protection;
    let table = gateway.table();
    let scope = Scope::new(&table, &gateway.runtime).without_history();
    let lookup = scope.find(&text, "key").await?;
    let keys: Vec<&Key> = lookup.all_keys().collect();
    let bans = protection.bans.list_where(|ban| {
        let limiter = ban.limiter.as_deref().unwrap_or_default();
        keys.contains(&&ban.key)
            && query
                .limiter
                .as_ref()
                .is_none_or(|picked| picked == limiter)
    });
    if bans.is_empty() {
        let mut message = "that key has no such ban".to_owned();
        if let Some(other) = lookup.listed_bans(&[]).first() {
            message += &format!("; the client is held by the ban on {}", other.ban.key);
        }
        let error = ApiError::not_found(message);
        return Err(error.breaking(BrokenRule::new("key", "not_banned")));
    }
    let lifted = bans.len();
    for ban in bans {
        // With its strikes left, the next refusal would ban the key again.
        if let Some(limiter) = &ban.limiter {
            let strikes = Rule::strikes_id(limiter, &ban.key);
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
        remaining: lookup.listed_bans(&[]),
    }))
}
