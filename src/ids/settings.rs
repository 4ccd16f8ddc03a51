//! The `ids` section.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use jiff::Timestamp;

use super::timeline::TIME_BITS;
use crate::config::{FromText, Section};

/// The start of 2025.
const EPOCH: Timestamp = Timestamp::constant(1_735_689_600, 0);

#[derive(Clone, PartialEq)]
pub struct IdSettings {
    pub(super) snowflake: SnowflakeSettings,
    pub(super) ranges: RangeSettings,
}

#[derive(Clone, Copy, PartialEq)]
pub struct SnowflakeSettings {
    pub epoch: Timestamp,
    pub datacenter: i64,
    /// `None` to lease one.
    pub worker: Option<i64>,
}

#[derive(Clone, PartialEq)]
pub struct RangeSettings {
    pub start: i64,
    pub starts: BTreeMap<String, i64>,
    pub offset: i64,
    pub stride: i64,
    pub step: i64,
    /// IDs that a key skips for each second that a restored database may have lost.
    pub restore_skip: i64,
}

struct Start(i64);

impl FromText for Start {
    const EXPECTED: &str = "a whole number from 0 to 9223372036854775807";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim()
            .replace('_', "")
            .parse()
            .ok()
            .filter(|start| *start >= 0)
            .map(Self)
            .ok_or(None)
    }
}

impl IdSettings {
    pub fn read(ids: &Section) -> Self {
        let five_bits = |key| {
            let number = ids.optional::<u32>(key)?;
            if number > 31 {
                ids.error(key, format!("`{key}` must be from 0 to 31"));
            }
            Some(i64::from(number))
        };
        let snowflake = SnowflakeSettings {
            epoch: ids.or("epoch", EPOCH),
            datacenter: five_bits("datacenter").unwrap_or(0),
            worker: five_bits("worker"),
        };
        if !(0..1 << TIME_BITS)
            .contains(&(Timestamp::now().as_millisecond() - snowflake.epoch.as_millisecond()))
        {
            ids.error("epoch", "`epoch` must be within the last 69 years");
        }
        let starts = ids.section("starts");
        let start_of = |(key, node): (&str, _)| {
            if let Err(error) = super::check_key(key) {
                starts.error(key, error.to_string());
                return None;
            }
            starts
                .convert(key, node)
                .map(|Start(start)| (key.to_owned(), start))
        };
        let above_zero = |key, default| {
            ids.optional(key)
                .map_or(default, |number: NonZeroU32| number.get().into())
        };
        let ranges = RangeSettings {
            start: ids.or("start", Start(1)).0,
            starts: starts.named().into_iter().filter_map(start_of).collect(),
            offset: ids.or("offset", 0_u32).into(),
            stride: above_zero("stride", 1),
            step: above_zero("step", 1000),
            restore_skip: ids.or("restore-skip", 1_000_000_u32).into(),
        };
        if ranges.offset >= ranges.stride {
            ids.error("offset", "`offset` must be below `stride`")
                .hint("give each of N databases `stride: N` and its own offset from 0");
        }
        Self { snowflake, ranges }
    }
}
