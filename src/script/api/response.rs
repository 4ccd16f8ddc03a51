//! `response`, the methods that it shares with `request`, and the table with which a script answers by itself.

use http::{StatusCode, header};
use indexmap::IndexMap;
use mlua::{IntoLua, Lua, Table, Value};
use smallvec::SmallVec;

use super::tables::{self, Options};
use super::text::{HeaderName, HeaderValue, ShortText, Text};
use super::{Exchange, Library, Limits, error, json};
use crate::message::{AsName, Failure, Headers, Name, Outcome, Response, headers};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Request,
    Response,
}

impl Exchange {
    fn response(&mut self) -> mlua::Result<&mut Response> {
        let response = self.run.response.as_mut();
        response.ok_or_else(|| error("there is no response yet"))
    }

    pub(super) fn check_changeable(&self, side: Side) -> mlua::Result<()> {
        if side == Side::Request && self.run.has_chained {
            return Err(error(
                "the request has been sent; change it before `chain()`",
            ));
        }
        Ok(())
    }

    fn headers(&mut self, side: Side) -> mlua::Result<&mut Headers> {
        match side {
            Side::Request => Ok(&mut self.request.headers),
            Side::Response => Ok(&mut self.response()?.headers),
        }
    }

    /// The client's `Host` is kept apart from the other headers.
    fn lines(&mut self, side: Side, name: &HeaderName) -> mlua::Result<SmallVec<[&[u8]; 2]>> {
        if side == Side::Request
            && Name::of(name) == header::HOST
            && !self.request.headers.contains_key(header::HOST)
        {
            let host = self.request.ctx.host.iter();
            return Ok(host.map(http::HeaderValue::as_bytes).collect());
        }
        let lines = self.headers(side)?.get_all(name);
        Ok(lines.map(|line| line.as_bytes()).collect())
    }

    /// Some backends read `X_User` as `X-User`, so a client's line of that name goes too.
    fn remove_header(&mut self, side: Side, name: &HeaderName) -> mlua::Result<()> {
        self.check_changeable(side)?;
        let name = name.as_str();
        self.headers(side)?.remove_matching(|own| own.is_like(name));
        Ok(())
    }

    fn add_header(&mut self, side: Side, name: &HeaderName, value: &Text) -> mlua::Result<()> {
        self.check_changeable(side)?;
        name.check_writable()?;
        self.run
            .count_written(name.name_bytes().len() + value.bytes().len() + 4)?;
        let value = HeaderValue::of(value);
        if Name::of(name) == header::HOST {
            self.headers(side)?.insert(name, value);
        } else {
            self.headers(side)?.append(name, value);
        }
        Ok(())
    }

    fn set_body(&mut self, side: Side, body: Vec<u8>) -> mlua::Result<()> {
        self.check_changeable(side)?;
        let body = tables::within_budget(body).map_err(|failure| self.run.raise(failure))?;
        match side {
            Side::Request => {
                self.run.request_body = Some(body.clone());
                self.request.body = body.into();
            }
            Side::Response => {
                self.run.uses_response_body = true;
                let response = self.response()?;
                // It has a tunnel in the place of a body.
                if response.status == StatusCode::SWITCHING_PROTOCOLS {
                    return Ok(());
                }
                response.body = body.into();
            }
        }
        let lines = self.headers(side)?;
        headers::forget_body(lines);
        lines.remove_matching(|name| name == header::CONTENT_ENCODING || name == header::ETAG);
        Ok(())
    }
}

pub(super) fn install(response: &Library) -> mlua::Result<()> {
    response.add_fields(|lua, exchange, name| match name {
        "status" => exchange.response()?.status.as_u16().into_lua(lua),
        _ => Err(error(format!("a response has no `{name}`"))),
    })?;
    response.add("set_status", |_, exchange, code: f64| {
        let response = exchange.response()?;
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            return Err(error("the status of a 101 cannot be changed"));
        }
        response.status = status(code)?;
        Ok(())
    })?;
    add_message_methods(response, Side::Response)
}

pub(super) fn add_message_methods(message: &Library, side: Side) -> mlua::Result<()> {
    message.add("header", move |lua, exchange, name: ShortText| {
        let name = HeaderName::new(Text::of_short(name, lua)?)?;
        match exchange.lines(side, &name)?.as_slice() {
            [] => Ok(None),
            [only] => lua.create_string(only).map(Some),
            several => lua.create_string(several.join(&b", "[..])).map(Some),
        }
    })?;
    message.add("header_values", move |lua, exchange, name: HeaderName| {
        let lines = exchange.lines(side, &name)?;
        lua.create_sequence_from(lines.into_iter().map(mlua::BString::from))
    })?;
    message.add("headers", move |lua, exchange, ()| {
        header_table(lua, exchange.headers(side)?)
    })?;
    message.add(
        "set_header",
        move |lua, exchange, (name, value): (ShortText, Option<ShortText>)| {
            let name = HeaderName::new(Text::of_short(name, lua)?)?;
            let value = value.map(|value| Text::of_short(value, lua)).transpose()?;
            name.check_writable()?;
            exchange.remove_header(side, &name)?;
            value.map_or(Ok(()), |value| exchange.add_header(side, &name, &value))
        },
    )?;
    message.add(
        "add_header",
        move |_, exchange, (name, value): (HeaderName, Text)| {
            exchange.add_header(side, &name, &value)
        },
    )?;
    message.add("remove_header", move |_, exchange, name: HeaderName| {
        exchange.remove_header(side, &name)
    })?;
    message.add("set_body", move |_, exchange, body: Text| {
        exchange.set_body(side, body.bytes().to_vec())
    })?;
    message.add("set_json", move |_, exchange, value: Value| {
        exchange.set_body(side, json::encode(&value, exchange.limits.max_text_size())?)?;
        let lines = exchange.headers(side)?;
        if !headers::media_type(lines).ends_with("json") {
            lines.insert("Content-Type", "application/json");
        }
        Ok(())
    })
}

/// By name in lower case. The lines of one name are joined with commas.
pub fn header_table(lua: &Lua, headers: &Headers) -> mlua::Result<Table> {
    let mut joined: IndexMap<String, mlua::BString> = IndexMap::new();
    for (name, value) in headers.iter() {
        let text = joined.entry(name.to_lowercase()).or_default();
        if !text.is_empty() {
            text.extend_from_slice(b", ");
        }
        text.extend_from_slice(value.as_bytes());
    }
    lua.create_table_from(joined)
}

fn status(code: f64) -> mlua::Result<StatusCode> {
    StatusCode::from_u16(code as u16)
        .ok()
        .filter(|_| (200.0..600.0).contains(&code) && code.fract() == 0.0)
        .ok_or_else(|| error("a status is a number from 200 to 599"))
}

/// `{status = 401, json = {…}}`, or `{error = "forbidden"}` for one of the gateway's own refusals.
pub fn own_answer(lua: &Lua, table: &Table, limits: &Limits) -> mlua::Result<Outcome> {
    if let Some(reason) = table.raw_get::<Option<Text>>("error")? {
        Options::read(table, &["error"])?;
        let refusals = [
            Failure::Unauthenticated,
            Failure::Forbidden,
            Failure::AuthUnavailable,
        ];
        let refusal = refusals
            .into_iter()
            .find(|own| own.reason().as_bytes() == reason.bytes());
        return refusal
            .map(Err)
            .ok_or_else(|| error("`error` is unauthenticated, forbidden or auth_unavailable"));
    }
    let options = Options::read(table, &["status", "headers", "body", "json"])?;
    let code = options.get("status")?;
    let status = status(code.ok_or_else(|| error("the table that it returned has no `status`"))?)?;
    let (headers, body) = options.message(lua, limits)?;
    Ok(tables::within_budget(body).map(|body| Response {
        status,
        headers,
        body: body.into(),
    }))
}
