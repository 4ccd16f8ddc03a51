//! `json`. Lua's numbers are doubles, so a number that they cannot hold becomes an [`ExactNumber`], which keeps its digits.

use std::cell::Cell;
use std::fmt;

use compact_str::ToCompactString;
use mlua::{IntoLua, Lua, Table, Value};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::text::{ExactNumber, Text, kind_of};
use super::{Library, error};

/// Up to here a double holds every integer.
const MAX_EXACT_INTEGER: u128 = 1 << 53;
/// As in serde_json's parser. It also ends a table that holds itself.
const MAX_DEPTH: u8 = 128;
/// Of the metatable that marks a list, so that an empty one stays `[]`.
const ARRAY_MARK: &str = "json.array";

pub(super) fn install(json: &Library) -> mlua::Result<()> {
    let mark = json.lua.create_table_from([(ARRAY_MARK, true)])?;
    mark.set_readonly(true);
    json.lua.set_named_registry_value(ARRAY_MARK, mark)?;
    json.table.raw_set("null", Value::NULL)?;
    json.add("array", |lua, _, ()| new_array(lua))?;
    json.add("integer", |lua, _, digits: Text| {
        let digits = digits.to_str()?;
        let number = digits.parse::<i64>().map(i128::from);
        let number = number.or_else(|_| digits.parse::<u64>().map(i128::from));
        integer(
            lua,
            number.map_err(|_| error("that is not a 64-bit integer"))?,
        )
    })?;
    json.add("encode", |lua, exchange, value: Value| {
        lua.create_string(encode(&value, exchange.limits.max_text_size())?)
    })?;
    json.add("decode", |lua, _, text: Text| {
        Ok(match decode(lua, text.bytes())? {
            Ok(value) => (value, None),
            Err(cause) => (Value::Nil, Some(cause.to_string())),
        })
    })
}

pub fn new_array(lua: &Lua) -> mlua::Result<Table> {
    let list = lua.create_table()?;
    list.set_metatable(Some(lua.named_registry_value(ARRAY_MARK)?))?;
    Ok(list)
}

pub fn integer(lua: &Lua, number: i128) -> mlua::Result<Value> {
    if number.unsigned_abs() <= MAX_EXACT_INTEGER {
        return Ok(Value::Number(number as f64));
    }
    ExactNumber(number.to_compact_string()).into_lua(lua)
}

/// For a number with a fraction or an exponent, or with too many digits for 64 bits.
fn decimal(lua: &Lua, text: &str, number: f64) -> mlua::Result<Value> {
    let significant_digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa
            .replace(['-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    let is_long_integer = !text.contains(['.', 'e', 'E']) && number != 0.0;
    if !is_long_integer && significant_digits(text) == significant_digits(&format!("{number:e}")) {
        return Ok(Value::Number(number));
    }
    ExactNumber(text.into()).into_lua(lua)
}

/// Takes the next number off the front of valid JSON, since serde_json does not tell how one was written.
fn take_number<'a>(rest: &Cell<&'a [u8]>) -> &'a str {
    let text = rest.get();
    let mut start = 0;
    let mut is_in_string = false;
    while let Some(byte) = text.get(start) {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => start += 1,
            b'-' | b'0'..=b'9' if !is_in_string => break,
            _ => {}
        }
        start += 1;
    }
    let text = text.get(start..).unwrap_or_default();
    let length = text
        .iter()
        .take_while(|byte| b"0123456789+-.eE".contains(byte))
        .count();
    rest.set(&text[length..]);
    str::from_utf8(&text[..length]).unwrap_or_default()
}

/// The outer error is Lua's, such as a lack of memory, and the inner one the text's.
pub fn decode(lua: &Lua, text: &[u8]) -> mlua::Result<serde_json::Result<Value>> {
    let lua_error = Cell::new(None);
    let rest = Cell::new(text);
    let mut parser = serde_json::Deserializer::from_slice(text);
    let decoder = Decoder {
        lua,
        lua_error: &lua_error,
        rest: &rest,
    };
    let value = decoder.deserialize(&mut parser);
    match lua_error.take() {
        Some(error) => Err(error),
        None => Ok(value.and_then(|value| parser.end().map(|()| value))),
    }
}

pub fn to_lua(lua: &Lua, value: &impl serde::Serialize) -> mlua::Result<Value> {
    decode(lua, &serde_json::to_vec(value).map_err(error)?)?.map_err(error)
}

/// Builds Lua's values as it parses, so that they count against the run's memory from the start.
#[derive(Clone, Copy)]
struct Decoder<'a> {
    lua: &'a Lua,
    lua_error: &'a Cell<Option<mlua::Error>>,
    /// The text after the last number.
    rest: &'a Cell<&'a [u8]>,
}

impl Decoder<'_> {
    fn check<T, E: de::Error>(self, result: mlua::Result<T>) -> Result<T, E> {
        result.map_err(|error| {
            self.lua_error.set(Some(error));
            E::custom("Lua failed")
        })
    }
}

impl<'de> DeserializeSeed<'de> for Decoder<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Decoder<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::NULL)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Boolean(value))
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Value, E> {
        let text = take_number(self.rest);
        // serde_json reports the `0.0` of `0.0.1` before it finds the mistake.
        let number = text.parse().map_err(|_| E::custom("invalid number"))?;
        self.check(decimal(self.lua, text, number))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Value, E> {
        take_number(self.rest);
        self.check(integer(self.lua, number.into()))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        take_number(self.rest);
        self.check(integer(self.lua, number.into()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.check(text.into_lua(self.lua))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let list = self.check(new_array(self.lua))?;
        while let Some(item) = items.next_element_seed(self)? {
            self.check(list.raw_push(item))?;
        }
        Ok(Value::Table(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let table = self.check(self.lua.create_table())?;
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            self.check(table.raw_set(key, value))?;
        }
        Ok(Value::Table(table))
    }
}

/// Keys are sorted, so equal values give equal text.
pub fn encode(value: &Value, max_size: usize) -> mlua::Result<Vec<u8>> {
    let mut encoder = Encoder {
        out: Vec::new(),
        max_size,
    };
    encoder.write(value, 0)?;
    Ok(encoder.out)
}

struct Encoder {
    out: Vec<u8>,
    max_size: usize,
}

impl Encoder {
    fn write(&mut self, value: &Value, depth: u8) -> mlua::Result<()> {
        match value {
            Value::Nil | Value::LightUserData(_) => self.write_plain(&()),
            Value::Boolean(value) => self.write_plain(value),
            Value::Integer(number) => self.write_plain(number),
            Value::Number(number) if number.is_finite() => self.write_plain(number),
            Value::Number(_) => Err(error("JSON cannot hold NaN or infinity")),
            Value::String(text) => self.write_text(&text.as_bytes()),
            Value::UserData(data) => {
                self.out.extend(data.borrow::<ExactNumber>()?.0.bytes());
                Ok(())
            }
            Value::Table(_) if depth == MAX_DEPTH => Err(error("the table is nested too deeply")),
            Value::Table(table) => self.write_table(table, depth + 1),
            other => Err(error(format!("JSON cannot hold a {}", kind_of(other)))),
        }?;
        if self.out.len() > self.max_size {
            return Err(error(format!(
                "the JSON is longer than {} bytes",
                self.max_size
            )));
        }
        Ok(())
    }

    fn write_plain(&mut self, value: &impl serde::Serialize) -> mlua::Result<()> {
        serde_json::to_writer(&mut self.out, value).map_err(error)
    }

    fn write_text(&mut self, text: &[u8]) -> mlua::Result<()> {
        let text = str::from_utf8(text).map_err(|_| error("JSON can hold only UTF-8 text"))?;
        self.write_plain(&text)
    }

    fn write_table(&mut self, table: &Table, depth: u8) -> mlua::Result<()> {
        let length = table.raw_len();
        let mut keys = Vec::new();
        table.for_each(|key: Value, _: Value| {
            match key {
                Value::Integer(index) if (1..=length as i64).contains(&index) => {}
                Value::String(name) if length == 0 => keys.push(name.as_bytes().to_vec()),
                _ => return Err(error("a table must be a list, or have only text as keys")),
            }
            Ok(())
        })?;
        let is_marked = |metatable: Table| metatable.raw_get(ARRAY_MARK).unwrap_or(false);
        if length > 0 || (keys.is_empty() && table.metatable().is_some_and(is_marked)) {
            return self.write_list(table, length, depth);
        }
        keys.sort_unstable();
        self.out.push(b'{');
        for (position, key) in keys.iter().enumerate() {
            if position > 0 {
                self.out.push(b',');
            }
            self.write_text(key)?;
            self.out.push(b':');
            self.write(&table.raw_get(mlua::LuaString::wrap(key))?, depth)?;
        }
        self.out.push(b'}');
        Ok(())
    }

    fn write_list(&mut self, list: &Table, length: usize, depth: u8) -> mlua::Result<()> {
        self.out.push(b'[');
        for index in 1..=length {
            if index > 1 {
                self.out.push(b',');
            }
            self.write(&list.raw_get(index)?, depth)?;
        }
        self.out.push(b']');
        Ok(())
    }
}
