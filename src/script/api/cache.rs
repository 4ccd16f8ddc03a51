//! `cache`: the one thing that a script keeps between requests. All workers share it, so it holds copies.

use std::sync::{Arc, OnceLock};

use mlua::{Lua, Value};

use super::tables;
use super::text::Text;
use super::{Exchange, Library, error, json};

/// Roughly what the cache spends on an entry besides its key and value.
const ENTRY_OVERHEAD: usize = 128;
const EXPECTED_ENTRY_SIZE: usize = 512;

type Entries = quick_cache::sync::Cache<Box<[u8]>, Entry, BySize>;

pub struct Cache {
    size: usize,
    entries: OnceLock<Entries>,
}

#[derive(Clone)]
struct Entry {
    content: Arc<[u8]>,
    /// A string is kept as it is, since it need not be UTF-8.
    is_json: bool,
    /// In seconds since 1970.
    expires_at: f64,
}

#[derive(Clone)]
struct BySize;

impl quick_cache::Weighter<Box<[u8]>, Entry> for BySize {
    fn weight(&self, key: &Box<[u8]>, entry: &Entry) -> u64 {
        (ENTRY_OVERHEAD + key.len() + entry.content.len()) as u64
    }
}

impl Cache {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            entries: OnceLock::new(),
        }
    }

    pub fn clear(&self) {
        self.entries().clear();
    }

    fn entries(&self) -> &Entries {
        let count = self.size / EXPECTED_ENTRY_SIZE + 1;
        self.entries
            .get_or_init(|| Entries::with_weighter(count, self.size as u64, BySize))
    }
}

pub(super) fn install(cache: &Library) -> mlua::Result<()> {
    cache.add("get", get)?;
    cache.add("set", set)?;
    cache.add("delete", |_, exchange, key: Text| {
        exchange.cache.entries().remove(key.bytes());
        Ok(())
    })
}

fn get(lua: &Lua, exchange: &mut Exchange, key: Text) -> mlua::Result<Value> {
    let entry = exchange.cache.entries().get(key.bytes());
    match entry.filter(|entry| exchange.run.now() < entry.expires_at) {
        None => Ok(Value::Nil),
        Some(entry) if entry.is_json => json::decode(lua, &entry.content)?.map_err(error),
        Some(entry) => lua.create_string(&entry.content).map(Value::String),
    }
}

fn set(
    _: &Lua,
    exchange: &mut Exchange,
    (key, value, seconds): (Text, Value, Option<f64>),
) -> mlua::Result<()> {
    let seconds =
        seconds.ok_or_else(|| error("give a lifetime: cache.set(key, value, seconds)"))?;
    let lifetime = tables::seconds(seconds.max(0.0))?;
    let entries = exchange.cache.entries();
    let content = match &value {
        Value::Nil => {
            entries.remove(key.bytes());
            return Ok(());
        }
        Value::String(text) => Arc::from(&*text.as_bytes()),
        other => json::encode(other, exchange.limits.max_text_size())?.into(),
    };
    let entry = Entry {
        content,
        is_json: !value.is_string(),
        expires_at: exchange.run.now() + lifetime.as_secs_f64(),
    };
    entries.insert(key.bytes().into(), entry);
    Ok(())
}
