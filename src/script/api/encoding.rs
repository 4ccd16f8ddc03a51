//! `base64`, `hex` and `url`. What cannot be decoded gives nil, since it is mostly a client's text.

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use base64::{Engine, alphabet};
use mlua::{BString, Lua, Table};
use percent_encoding::percent_decode;

use super::text::{Text, escape};
use super::{Library, tables};

const ANY_PADDING: GeneralPurposeConfig =
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);

pub(super) fn install_base64(library: &Library) -> mlua::Result<()> {
    library.add("encode", |_, _, data: Text| {
        Ok(BASE64_STANDARD.encode(data.bytes()))
    })?;
    library.add("encode_url", |_, _, data: Text| {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(data.bytes()))
    })?;
    library.add("decode", |_, _, text: Text| {
        let decoded =
            GeneralPurpose::new(&alphabet::STANDARD, ANY_PADDING).decode(unwrapped(&text));
        Ok(decoded.ok().map(BString::from))
    })?;
    library.add("decode_url", |_, _, text: Text| {
        let decoded =
            GeneralPurpose::new(&alphabet::URL_SAFE, ANY_PADDING).decode(unwrapped(&text));
        Ok(decoded.ok().map(BString::from))
    })
}

/// MIME and OpenSSL break base64 into lines.
fn unwrapped(text: &Text) -> Vec<u8> {
    let mut bytes = text.bytes().to_vec();
    bytes.retain(|byte| !b"\r\n".contains(byte));
    bytes
}

pub(super) fn install_hex(library: &Library) -> mlua::Result<()> {
    library.add("encode", |_, _, data: Text| Ok(hex::encode(data.bytes())))?;
    library.add("decode", |_, _, text: Text| {
        Ok(hex::decode(text.bytes()).ok().map(BString::from))
    })
}

pub(super) fn install_url(library: &Library) -> mlua::Result<()> {
    library.add("escape", |_, _, text: Text| Ok(escape(text.bytes())))?;
    library.add("unescape", |_, _, text: Text| {
        Ok(percent_decode(text.bytes()).collect::<BString>())
    })?;
    library.add("encode_form", |lua, exchange, table: Table| {
        tables::form(lua, &table, exchange.limits.max_text_size())
    })?;
    library.add("decode_form", |lua, _, text: Text| {
        decode_form(lua, text.bytes())
    })
}

/// The first value of each name.
pub fn decode_form(lua: &Lua, text: &[u8]) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    for (name, value) in form_urlencoded::parse(text) {
        if !table.contains_key(&*name)? {
            table.raw_set(&*name, &*value)?;
        }
    }
    Ok(table)
}
