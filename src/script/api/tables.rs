//! The arguments that are tables: options, header lines, form fields, and whole messages.

use std::time::Duration;

use bytes::Bytes;
use mlua::{FromLua, Lua, Table, Value};

use super::text::{HeaderName, HeaderValue, Text, escape, kind_of};
use super::{Limits, error, json};
use crate::message::memory::{Purpose, Reservation};
use crate::message::{Failure, Headers};

/// The pairs of a table whose values are text, or lists of text. They come in the order of their names.
pub fn pairs(lua: &Lua, table: &Table, max_size: usize) -> mlua::Result<Vec<(Value, Text)>> {
    let mut pairs = Vec::new();
    let mut size = 0;
    table.for_each(|name: mlua::LuaString, value: Value| {
        let mut add = |text: Text| {
            size += name.as_bytes().len() + text.bytes().len() + 64;
            if size > max_size {
                return Err(error("the table is too large"));
            }
            pairs.push((name.clone(), text));
            Ok(())
        };
        match value {
            Value::Table(list) => list.for_each_value(add),
            one => add(Text::from_lua(one, lua)?),
        }
    })?;
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    let as_value = |(name, text)| (Value::String(name), text);
    Ok(pairs.into_iter().map(as_value).collect())
}

pub fn form(lua: &Lua, table: &Table, max_size: usize) -> mlua::Result<String> {
    let mut encoded = Vec::new();
    for (name, value) in pairs(lua, table, max_size)? {
        let name = escape(Text::from_lua(name, lua)?.bytes());
        encoded.push(format!("{name}={}", escape(value.bytes())));
    }
    Ok(encoded.join("&"))
}

/// A table of named arguments.
pub struct Options<'a>(&'a Table);

impl<'a> Options<'a> {
    /// A misspelt option could switch a check off, so it is an error.
    pub fn read(table: &'a Table, known: &[&str]) -> mlua::Result<Self> {
        table.for_each(|key: Text, _: Value| {
            let key = key.to_str()?;
            if known.contains(&key) {
                return Ok(());
            }
            Err(error(format!(
                "`{key}` is not known; use {}",
                known.join(", ")
            )))
        })?;
        Ok(Self(table))
    }

    pub fn get<T: FromLua>(&self, key: &str) -> mlua::Result<Option<T>> {
        self.0.raw_get(key)
    }

    /// The head and the body of a message: from `headers`, and one of `body`, `json` and `form`.
    pub fn message(&self, lua: &Lua, limits: &Limits) -> mlua::Result<(Headers, Vec<u8>)> {
        let mut lines = Headers::with_room();
        if let Some(table) = self.get::<Table>("headers")? {
            for (name, value) in pairs(lua, &table, super::MAX_WRITTEN_BYTES)? {
                let name = HeaderName::from_lua(name, lua)?;
                name.check_writable()?;
                lines.append(name, HeaderValue::of(&value));
            }
        }
        let max_size = limits.max_text_size();
        let (body, media_type) = match (
            self.get::<Text>("body")?,
            self.get::<Value>("json")?,
            self.get::<Table>("form")?,
        ) {
            (None, None, None) => return Ok((lines, Vec::new())),
            (Some(text), None, None) => (text.bytes().to_vec(), "text/plain; charset=utf-8"),
            (None, Some(value), None) => (json::encode(&value, max_size)?, "application/json"),
            (None, None, Some(table)) => (
                form(lua, &table, max_size)?.into_bytes(),
                "application/x-www-form-urlencoded",
            ),
            _ => return Err(error("give only one body")),
        };
        lines.insert_if_absent("Content-Type", media_type);
        Ok((lines, body))
    }
}

/// Counts a body against `server.max-buffer-memory` until it has been sent.
pub fn within_budget(body: Vec<u8>) -> Result<Bytes, Failure> {
    let reservation = Reservation::new(Purpose::WholeBody, body.len());
    Ok(reservation.ok_or(Failure::Overloaded)?.attach(body))
}

pub fn seconds(number: f64) -> mlua::Result<Duration> {
    Duration::try_from_secs_f64(number).map_err(|_| error("expected a number of seconds"))
}

/// Any value, for the log.
pub fn describe(lua: &Lua, value: Value) -> String {
    let kind = kind_of(&value);
    let text = match value {
        Value::Boolean(_) | Value::Table(_) => json::encode(&value, 16 << 10).ok(),
        _ => Text::from_lua(value, lua)
            .ok()
            .map(|text| text.bytes().to_vec()),
    };
    text.map_or(kind.to_owned(), |text| {
        String::from_utf8_lossy(&text).into_owned()
    })
}
