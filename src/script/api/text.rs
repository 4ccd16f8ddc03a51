//! The arguments that are text: strings, numbers, and the names and values of headers.

use std::borrow::Cow;

use compact_str::CompactString;
use http::header;
use mlua::{
    BString, BorrowedBytes, Either, FromLua, Lua, MetaMethod, UserData, UserDataMethods, Value,
};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use super::error;
use crate::message::{AsName, AsValue, Name, headers};

/// A string or a number. Nothing else is turned into text, so that a missing value never passes for one.
pub struct Text(Either<BString, BorrowedBytes>);

/// For the arguments of the commonest calls. mlua copies a short string off the stack faster than it lends one.
pub type ShortText = Either<BString, Value>;

impl FromLua for Text {
    fn from_lua(value: Value, lua: &Lua) -> mlua::Result<Self> {
        let string = match value {
            Value::String(string) => Some(string),
            Value::UserData(data) => {
                Some(lua.create_string(data.borrow::<ExactNumber>()?.0.as_bytes())?)
            }
            Value::Integer(_) | Value::Number(_) => lua.coerce_string(value)?,
            other => {
                let found = kind_of(&other);
                return Err(error(format!("expected text or a number, got {found}")));
            }
        };
        string
            .map(|string| Self(Either::Right(string.as_bytes())))
            .ok_or_else(|| error("expected text or a number"))
    }
}

impl Text {
    pub fn of_short(text: ShortText, lua: &Lua) -> mlua::Result<Self> {
        match text {
            Either::Left(copy) => Ok(Self(Either::Left(copy))),
            Either::Right(other) => Self::from_lua(other, lua),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Either::Left(copy) => copy,
            Either::Right(borrowed) => borrowed,
        }
    }

    pub fn to_str(&self) -> mlua::Result<&str> {
        str::from_utf8(self.bytes()).map_err(|_| error("the text is not UTF-8"))
    }
}

pub fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::LightUserData(_) => "json.null",
        Value::Integer(_) => "number",
        other => other.type_name(),
    }
}

/// A valid name, in the script's own spelling.
pub struct HeaderName(Text);

impl FromLua for HeaderName {
    fn from_lua(value: Value, lua: &Lua) -> mlua::Result<Self> {
        Self::new(Text::from_lua(value, lua)?)
    }
}

impl AsName for HeaderName {
    fn name_bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl HeaderName {
    pub fn new(text: Text) -> mlua::Result<Self> {
        let is_allowed =
            |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.!#$%&'*+^`|~".contains(byte);
        if !(1..=256).contains(&text.bytes().len()) || !text.bytes().iter().all(is_allowed) {
            return Err(error("that is not the name of a header"));
        }
        Ok(Self(text))
    }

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

/// Safe in any part of a URL.
pub fn escape(text: &[u8]) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    percent_encode(text, RESERVED).to_string()
}

/// A number with more digits than a double holds, as JSON writes it.
pub struct ExactNumber(pub CompactString);

impl UserData for ExactNumber {
    fn add_methods<M: UserDataMethods<Self>>(methods: &mut M) {
        methods.add_meta_method(MetaMethod::ToString, |_, own, ()| Ok(own.0.to_string()));
        methods.add_meta_function(MetaMethod::Eq, |_, (a, b): (Text, Text)| {
            Ok(a.bytes() == b.bytes())
        });
        methods.add_meta_function(MetaMethod::Concat, |lua, (a, b): (Text, Text)| {
            lua.create_string([a.bytes(), b.bytes()].concat())
        });
    }
}
