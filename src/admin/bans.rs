//! `/api/bans`

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiError, Shared};
use crate::config::FromText;
use crate::filter::limit::Rule;
use crate::limit::{Ban, Bans, Event};

const LONGEST_TEXT: usize = 512;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewBan {
    #[serde(alias = "ip")]
    key: String,
    duration: String,
    limiter: Option<String>,
    #[serde(default)]
    reason: String,
}

pub async fn list(State(gateway): Shared) -> Json<Vec<Ban>> {
    Json(gateway.runtime.protection.bans.list())
}

pub async fn add(State(gateway): Shared, Json(new): Json<NewBan>) -> Result<Json<Value>, ApiError> {
    let protection = &gateway.runtime.protection;
    let duration = Duration::parse(&new.duration).ok().filter(|duration| duration.as_secs() > 0);
    let duration = duration
        .ok_or_else(|| ApiError::bad_request("`duration` must be a second or more, with its unit, such as 10m"))?;
    let key = Bans::key_for(new.key.trim());
    if new.key.trim().is_empty() || key.len().max(new.reason.len()) > LONGEST_TEXT {
        return Err(ApiError::bad_request(format!(
            "`key` must not be empty, and it and `reason` hold at most {LONGEST_TEXT} bytes"
        )));
    }
    let is_known =
        |name: &String| gateway.table().routes.iter().flat_map(|route| &route.limiters).any(|rule| rule.name == name);
    if let Some(name) = new.limiter.as_ref().filter(|name| !is_known(name)) {
        return Err(ApiError::bad_request(format!("there is no limiter `{name}`")));
    }
    if protection.bans.is_full() {
        return Err(ApiError::new(StatusCode::CONFLICT, format!("there are already {} bans", Bans::MOST)));
    }
    let ban = Ban { key, limiter: new.limiter.map(Into::into), until: Timestamp::now() + duration, reason: new.reason };
    let mut answer = json!(ban);
    protection.publish(Event::Ban(ban));
    answer["everyNode"] = protection.published().await.into();
    Ok(Json(answer))
}

pub async fn lift(State(gateway): Shared, Path(text): Path<String>) -> Result<Json<Value>, ApiError> {
    let (protection, key) = (&gateway.runtime.protection, Bans::key_for(&text));
    let bans: Vec<_> = protection.bans.list().into_iter().filter(|ban| ban.key == key).collect();
    if bans.is_empty() {
        return Err(ApiError::not_found("that key is not banned"));
    }
    let lifted = bans.len();
    for ban in bans {
        ban.limiter.iter().for_each(|limiter| protection.publish(Event::Reset(Rule::strike_slot(limiter, &key))));
        protection.publish(Event::Ban(Ban { until: Timestamp::UNIX_EPOCH, ..ban }));
    }
    Ok(Json(json!({"lifted": lifted, "everyNode": protection.published().await})))
}
