//! The JSON of the calls about consumers.

use compact_str::CompactString;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::store::{Consumer, ConsumerKey};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewConsumer {
    pub name: String,
    pub plan: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub claims: Option<Map<String, Value>>,
    pub enabled: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConsumerEdit {
    /// It cannot change, so it must be the one in the path.
    pub name: Option<String>,
    /// `null` removes the plan.
    #[serde(default, deserialize_with = "even_null")]
    pub plan: Option<Option<String>>,
    /// These take the place of all the old ones.
    #[schema(value_type = Option<Object>)]
    pub claims: Option<Map<String, Value>>,
    pub enabled: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeyExpiry {
    /// A time, a date, or seconds or milliseconds since 1970. `null` is never.
    #[serde(default, deserialize_with = "even_null")]
    pub expire_time: Option<Value>,
}

fn even_null<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ConsumerSearch {
    /// A part of the name or the plan, in any letter case.
    pub q: Option<String>,
    #[param(format = Int64, maximum = 4294967295_u32)]
    pub offset: Option<u32>,
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Consumer)]
pub struct ConsumerView {
    name: String,
    plan: Option<String>,
    /// There if limiters go by plan, and none of them names this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_warning: Option<String>,
    #[schema(value_type = Object)]
    claims: Map<String, Value>,
    enabled: bool,
    created_at: Timestamp,
    /// Expired keys count, and revoked ones do not.
    key_count: i64,
    /// Left out of a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    keys: Option<Vec<KeyView>>,
}

impl ConsumerView {
    pub(super) fn in_list(consumer: Consumer, key_count: i64) -> Self {
        Self {
            claims: serde_json::from_str(&consumer.claims).unwrap_or_default(),
            name: consumer.name,
            plan: consumer.plan,
            plan_warning: None,
            enabled: consumer.is_enabled,
            created_at: consumer.created_at,
            key_count,
            keys: None,
        }
    }

    pub fn check_plan(&mut self, warning: impl Fn(&str) -> Option<String>) {
        self.plan_warning = self.plan.as_deref().and_then(warning);
    }

    pub(super) fn with_keys(consumer: Consumer, keys: Vec<ConsumerKey>) -> Self {
        let listed = Self::in_list(consumer, keys.len() as i64);
        Self {
            keys: Some(keys.into_iter().map(KeyView::new).collect()),
            ..listed
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct ConsumerPage {
    pub consumers: Vec<ConsumerView>,
    /// All that match.
    pub(super) total: i64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ConsumerKey)]
pub struct KeyView {
    #[schema(value_type = String)]
    id: CompactString,
    /// Only in the answer that issues it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<String>,
    /// The key's first characters. It is empty for one that was imported as a hash.
    #[schema(value_type = String)]
    prefix: CompactString,
    created_at: Timestamp,
    expire_time: Option<Timestamp>,
    /// To the minute.
    last_used_at: Option<Timestamp>,
}

impl KeyView {
    pub(super) fn new(key: ConsumerKey) -> Self {
        Self {
            id: key.id,
            key: None,
            prefix: key.prefix,
            created_at: key.created_at,
            expire_time: key.expires_at,
            last_used_at: key.last_used_at,
        }
    }
}
