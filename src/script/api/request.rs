//! `request`: its fields, what it can be asked, and how it can be changed.

use std::sync::Arc;

use http::{Method, header};
use mlua::{IntoLua, Lua, Table, Value};

use super::response::{self, Side};
use super::text::Text;
use super::{Exchange, Library, error, json};
use crate::config::FromText;
use crate::message::{Failure, Principal, Variable, path};
use crate::predicate::path::PathPattern;

const MAX_KEPT_PATTERNS: usize = 256;
const MAX_PATTERN_LENGTH: usize = 1024;

pub(super) fn install(request: &Library) -> mlua::Result<()> {
    request.add_fields(field)?;
    response::add_message_methods(request, Side::Request)?;
    add_target_methods(request)?;
    add_caller_methods(request)?;
    request.add("cookie", |lua, exchange, name: Text| {
        let value = exchange.request.cookies(name.to_str()?).next();
        value.map(|value| lua.create_string(value)).transpose()
    })
}

/// A backend would unpack the body, so a script must not take it for one that is not JSON and let it pass.
pub(super) fn refuse_compressed(_: &Lua, exchange: &mut Exchange, (): ()) -> mlua::Result<()> {
    let mut encodings = exchange.request.headers.get_all(header::CONTENT_ENCODING);
    if encodings.any(|encoding| encoding != "identity") {
        return Err(exchange.run.raise(Failure::BadBody));
    }
    Ok(())
}

fn field(lua: &Lua, exchange: &mut Exchange, name: &str) -> mlua::Result<Value> {
    let request = &exchange.request;
    let ctx = &request.ctx;
    match name {
        "method" => request.method.as_str().into_lua(lua),
        "path" => request.path().into_lua(lua),
        "original_path" => ctx.original_uri.path().into_lua(lua),
        "query_string" => request.uri.query().unwrap_or_default().into_lua(lua),
        "host" => ctx.host_name().as_ref().into_lua(lua),
        "scheme" => if ctx.peer.is_tls { "https" } else { "http" }.into_lua(lua),
        "client_ip" => ctx.client_ip.to_string().into_lua(lua),
        "id" => lua.create_string(ctx.id.as_bytes())?.into_lua(lua),
        "route" => exchange.run.route.as_str().into_lua(lua),
        "principal" => ctx
            .principal
            .as_ref()
            .map(|caller| caller.name.as_str())
            .into_lua(lua),
        "claims" => match &ctx.principal {
            Some(caller) => json::to_lua(lua, &caller.claims),
            None => Ok(Value::Nil),
        },
        _ => Err(error(format!("a request has no `{name}`"))),
    }
}

fn add_target_methods(request: &Library) -> mlua::Result<()> {
    request.add("set_method", |_, exchange, name: Text| {
        exchange.check_changeable(Side::Request)?;
        let method = Method::from_bytes(&name.bytes().to_ascii_uppercase()).ok();
        // These change how the connection or the response is framed.
        let is_special = |method: &Method| [Method::CONNECT, Method::HEAD].contains(method);
        exchange.request.method = method
            .filter(|method| !is_special(method) || *method == exchange.request.method)
            .ok_or_else(|| error("a request cannot be given that method"))?;
        exchange.run.count_written(name.bytes().len())
    })?;
    request.add("set_path", |_, exchange, text: Text| {
        exchange.check_changeable(Side::Request)?;
        exchange.run.count_written(text.bytes().len())?;
        let result = match text.to_str() {
            Ok(text) => exchange.request.set_path(&path::encode_written(text)),
            Err(_) => Err(Failure::BadPath),
        };
        result.map_err(|failure| exchange.run.raise(failure))
    })?;
    request.add("query", |lua, exchange, name: Text| {
        let value = exchange.request.query(name.to_str()?).next();
        value.as_deref().into_lua(lua)
    })?;
    request.add("query_values", |lua, exchange, name: Text| {
        let values = exchange.request.query(name.to_str()?);
        lua.create_sequence_from(values.map(String::from))
    })?;
    request.add("queries", |lua, exchange, ()| {
        let query = exchange.request.uri.query().unwrap_or_default();
        super::encoding::decode_form(lua, query.as_bytes())
    })?;
    request.add("set_query", set_query)?;
    request.add("matches", matches)
}

/// The other parameters stay byte for byte.
fn set_query(
    _: &Lua,
    exchange: &mut Exchange,
    (name, value): (Text, Option<Text>),
) -> mlua::Result<()> {
    exchange.check_changeable(Side::Request)?;
    let added = value.map(|value| {
        let [name, value] = [&name, &value].map(|text| super::text::escape(text.bytes()));
        format!("{name}={value}")
    });
    exchange
        .run
        .count_written(added.as_ref().map_or(0, String::len))?;
    let is_other = |pair: &&str| {
        form_urlencoded::parse(pair.as_bytes()).any(|(own, _)| own.as_bytes() != name.bytes())
    };
    let old = exchange.request.uri.query().unwrap_or_default();
    let pairs: Vec<_> = old
        .split('&')
        .filter(is_other)
        .chain(added.as_deref())
        .collect();
    let result = exchange.request.set_query(&pairs.join("&"));
    result.map_err(|failure| exchange.run.raise(failure))
}

/// What the pattern captures, if the path matches it.
fn matches(lua: &Lua, exchange: &mut Exchange, text: Text) -> mlua::Result<Option<Table>> {
    let text = text.to_str()?;
    if !exchange.patterns.contains_key(text) {
        if text.len() > MAX_PATTERN_LENGTH {
            return Err(error("the path pattern is too long"));
        }
        let pattern = PathPattern::parse(text).map_err(|hint| {
            error(format!(
                "`{text}` is not a path pattern: {}",
                hint.unwrap_or_default()
            ))
        })?;
        if exchange.patterns.len() == MAX_KEPT_PATTERNS {
            exchange.patterns.clear();
        }
        exchange.patterns.insert(text.to_owned(), pattern);
    }
    let captures = capture(&exchange.patterns[text], &exchange.request)
        .map_err(|failure| exchange.run.raise(failure))?;
    let as_table = |captures: Vec<Variable>| {
        let pairs = captures
            .iter()
            .map(|own| (own.name.as_str(), own.text().into_owned()));
        lua.create_table_from(pairs)
    };
    captures.map(as_table).transpose()
}

/// Backends differ on whether `%2F` is a slash. Where the answer depends on that, the request is refused.
fn capture(
    pattern: &PathPattern,
    request: &crate::message::Request,
) -> Result<Option<Vec<Variable>>, Failure> {
    let budget = &request.ctx.regex_budget;
    let mut captures = Vec::new();
    let is_match = pattern.matches(request.path(), true, budget, &mut captures)?;
    if let Some(other) = path::with_slashes_unescaped(request.path())
        && pattern.matches(&other, true, budget, &mut Vec::new())? != is_match
    {
        return Err(Failure::BadPath);
    }
    Ok(is_match.then_some(captures))
}

fn add_caller_methods(request: &Library) -> mlua::Result<()> {
    request.add("variable", |lua, exchange, name: Text| {
        let variable = exchange.request.ctx.variable(name.to_str()?);
        variable.map(Variable::text).as_deref().into_lua(lua)
    })?;
    request.add(
        "set_variable",
        |_, exchange, (name, value): (Text, Text)| {
            exchange
                .run
                .count_written(64 + name.bytes().len() + value.bytes().len())?;
            exchange.request.ctx.variables.push(Variable {
                name: name.to_str()?.into(),
                escaped: super::text::escape(value.bytes()).into(),
            });
            Ok(())
        },
    )?;
    request.add("set_principal", set_principal)?;
    request.add("bearer_token", |lua, exchange, ()| {
        let mut lines = exchange.request.headers.get_all(header::AUTHORIZATION);
        // With two lines, the upstream might read the other.
        let line = lines.next().filter(|_| lines.next().is_none());
        line.and_then(|line| line.as_bytes().split_at_checked("Bearer ".len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
            .map(|(_, token)| lua.create_string(token.trim_ascii()))
            .transpose()
    })
}

fn set_principal(
    _: &Lua,
    exchange: &mut Exchange,
    (name, claims): (Text, Option<Table>),
) -> mlua::Result<()> {
    let name = name.to_str()?;
    // A backend would trim `" admin "` to another caller's name.
    if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err(error(
            "a principal's name cannot be empty, padded or hold control characters",
        ));
    }
    let text = match claims {
        Some(claims) => json::encode(&Value::Table(claims), super::MAX_WRITTEN_BYTES)?,
        None => b"{}".to_vec(),
    };
    exchange.run.count_written(name.len() + text.len())?;
    let claims = serde_json::from_slice(&text).map_err(|_| error("claims must have names"))?;
    let ctx = &mut exchange.request.ctx;
    ctx.is_private = true;
    ctx.principal = Some(Arc::new(Principal {
        name: name.to_owned(),
        claims,
    }));
    Ok(())
}
