//! The arguments that several libraries take: text, header lines and tables of options.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::header;
use mlua::{BorrowedBytes, FromLua, Lua, Table, Value};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::json::{self, LongInteger};
use super::{Limits, error};
use crate::message::memory::{Purpose, Reservation};
use crate::message::{AsName, AsValue, Failure, Headers, Name, headers};

/// A string or a number. Nothing else is turned into text, so that a missing value never passes for one.
pub struct Text(BorrowedBytes);

impl FromLua for Text {
    fn from_lua(value: Value, lua: &Lua) -> mlua::Result<Self> {
        let string = match value {
            Value::String(string) => Some(string),
            Value::UserData(data) => {
                Some(lua.create_string(data.borrow::<LongInteger>()?.0.to_string())?)
            }
            Value::Integer(_) | Value::Number(_) => lua.coerce_string(value)?,
            other => {
                let found = kind_of(&other);
                return Err(error(format!("expected text or a number, got {found}")));
            }
        };
        string
            .map(|string| Self(string.as_bytes()))
            .ok_or_else(|| error("expected text or a number"))
    }
}

impl Text {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn to_str(&self) -> mlua::Result<&str> {
        str::from_utf8(&self.0).map_err(|_| error("the text is not UTF-8"))
    }
}

pub fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::LightUserData(_) => "json.null",
        Value::Integer(_) => "number",
        other => other.type_name(),
    }
}

/// Any value, for the log.
pub fn describe(lua: &Lua, value: Value) -> String {
    let kind = kind_of(&value);
    let text = match value {
        Value::Boolean(_) | Value::Table(_) => json::encode(&value, 16 << 10).ok(),
        _ => Text::from_lua(value, lua).ok().map(|text| text.0.to_vec()),
    };
    text.map_or(kind.to_owned(), |text| {
        String::from_utf8_lossy(&text).into_owned()
    })
}

/// The `request` or `response` before the colon of a call.
pub struct Receiver;

impl FromLua for Receiver {
    fn from_lua(value: Value, _: &Lua) -> mlua::Result<Self> {
        match value {
            Value::Table(_) => Ok(Self),
            _ => Err(error("call it with a colon, as in request:header(name)")),
        }
    }
}

/// A valid name, in the script's own spelling.
pub struct HeaderName(Text);

impl FromLua for HeaderName {
    fn from_lua(value: Value, lua: &Lua) -> mlua::Result<Self> {
        let text = Text::from_lua(value, lua)?;
        let is_allowed =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
        if !(1..=256).contains(&text.0.len()) || !text.0.iter().all(is_allowed) {
            return Err(error("that is not the name of a header"));
        }
        Ok(Self(text))
    }
}

impl AsName for HeaderName {
    fn name_bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl HeaderName {
    pub fn as_str(&self) -> &str {
        self.0.to_str().unwrap_or_default()
    }

    /// Framing is the gateway's alone, or two hops could disagree on where a body ends.
    pub fn check_writable(&self) -> mlua::Result<()> {
        let name = Name::of(self);
        if name == header::CONTENT_LENGTH
            || (headers::is_hop_by_hop(name) && name != header::PROXY_AUTHORIZATION)
        {
            return Err(error(format!(
                "the gateway writes `{}` itself",
                self.as_str()
            )));
        }
        Ok(())
    }
}

/// A header's value that cannot start another line.
pub struct HeaderValue<'a>(Cow<'a, [u8]>);

impl<'a> HeaderValue<'a> {
    /// HTTP drops the spaces around a value, which would turn the user `" admin"` into `admin`.
    pub fn of(text: &'a Text) -> Self {
        const CONTROLS_AND_SPACE: &AsciiSet = &CONTROLS.add(b' ');
        let bytes = text.bytes();
        let escaped = if bytes.starts_with(b" ") || bytes.ends_with(b" ") {
            CONTROLS_AND_SPACE
        } else if bytes.iter().any(u8::is_ascii_control) {
            CONTROLS
        } else {
            return Self(bytes.into());
        };
        Self(
            percent_encode(bytes, escaped)
                .to_string()
                .into_bytes()
                .into(),
        )
    }
}

impl AsValue for HeaderValue<'_> {
    fn value_bytes(&self) -> &[u8] {
        &self.0
    }
}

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
        let name = super::encoding::escape(Text::from_lua(name, lua)?.bytes());
        encoded.push(format!("{name}={}", super::encoding::escape(value.bytes())));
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
