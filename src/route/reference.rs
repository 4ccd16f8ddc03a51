//! The reference page and the JSON Schema. Both tell what the readers of a file ask for, so neither can drift.

use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::catalog::{FILTERS, PREDICATES};
use super::{Rejected, load};
use crate::config::{Report, Shortcut, Survey, same_name};

/// Some keys are asked for only beside others.
const SAMPLE: &str = "routes: [{uri: 'no://op', predicates: [Path=/], metadata: {cors: {allowedOrigins: '*'}}}]
redis: {sentinel: {master: m, nodes: 'a:1'}}
admin.tokens: {NAME: {token: example, access: links}}
services:
  NAME: {instances: [{uri: 'http://a'}], balance: consistent-hash, key: ip, health: {path: /}, subset: {metadata: m, key: ip}}
  OTHER: {dns: 'http://a'}
  SHARDED: {key: ip, shards: [{service: NAME, slots: 0-1023}, OTHER], migrate: [{to: OTHER, slots: 0}]}";

/// What the catalog's examples need around them.
const SAMPLE_VALUES: &str =
    "spring.cloud.gateway.version.header-name: X-Version\nANN_KEY: sample\nANN_PASSWORD: sample";

struct Entry {
    name: &'static str,
    shortcut: Shortcut,
    summary: &'static str,
    example: &'static str,
    survey: Survey,
}

fn survey(file: String) -> Result<Survey, Rejected> {
    Ok(load(Report::surveying(), Ok(file.into()), &[], None)?.survey)
}

/// The predicates, and the filters.
fn catalog() -> Result<[Vec<Entry>; 2], Rejected> {
    let entry = |place: &str, name, shortcut, summary, example: &'static str| {
        let item = if example.starts_with('{') {
            example.to_owned()
        } else {
            format!("'{example}'")
        };
        let file = format!("{SAMPLE_VALUES}\nroutes: [{{uri: 'no://op', {place}: [{item}]}}]");
        Ok(Entry {
            name,
            shortcut,
            summary,
            example,
            survey: survey(file)?,
        })
    };
    let predicates = PREDICATES.iter().map(|row| {
        entry(
            "predicates",
            row.kind.name,
            row.kind.shortcut,
            row.summary,
            row.example,
        )
    });
    let filters = FILTERS.iter().map(|row| {
        entry(
            "predicates: ['Path=/{id}'], filters",
            row.kind.name,
            row.kind.shortcut,
            row.summary,
            row.example,
        )
    });
    Ok([
        predicates.collect::<Result<_, _>>()?,
        filters.collect::<Result<_, _>>()?,
    ])
}

pub fn reference() -> Result<String, Rejected> {
    let mut page = "# Reference\n\n`tidegate reference` prints this page. Arguments in bold make up the shortcut, in that order.\n".to_owned();
    for (title, entries) in ["Predicates", "Filters"].into_iter().zip(catalog()?) {
        write!(
            page,
            "\n## {title}\n\n| Name | Meaning | Arguments | Example |\n|---|---|---|---|\n"
        )
        .ok();
        for Entry {
            name,
            shortcut,
            summary,
            example,
            survey,
        } in &entries
        {
            let mut seen = match *shortcut {
                Shortcut::InOrder(names) => names.to_vec(),
                Shortcut::List { name, flag } => [name].into_iter().chain(flag).collect(),
            };
            let mut arguments: Vec<_> = seen.iter().map(|name| format!("**{name}**")).collect();
            for argument in survey.get(*name).into_iter().flat_map(|asked| asked.keys()) {
                if !seen.iter().any(|known| same_name(known, argument)) {
                    arguments.push(seen.push_mut(argument).to_string());
                }
            }
            writeln!(
                page,
                "| `{name}` | {summary} | {} | `{}` |",
                arguments.join(", "),
                example.replace('|', "\\|")
            )
            .ok();
        }
    }
    Ok(page)
}

/// It is for completion, and refuses little: names are relaxed, and any value may be a placeholder.
pub fn json_schema() -> Result<Value, Rejected> {
    let (survey, [predicates, filters]) = (survey(SAMPLE.to_owned())?, catalog()?);
    let mut schema = keys_of(&survey, "");
    let mut service = keys_of(&survey, "services.NAME");
    for (key, described) in keys_of(&survey, "services.SHARDED")["properties"]
        .as_object()
        .into_iter()
        .flatten()
    {
        if described.to_string().len() > service["properties"][key].to_string().len()
            || service["properties"][key].is_null()
        {
            service["properties"][key] = described.clone();
        }
    }
    let list_of = |name: &str| json!({"items": {"$ref": format!("#/definitions/{name}")}});
    let route = json!({"required": ["uri", "predicates"], "properties": {
        "id": {"description": "Names the route in metrics, logs and limits"},
        "uri": {"examples": ["http://127.0.0.1:9001", "lb://service", "forward:/path", "no://op", "shortlink://redirect", "shortlink://api", "id://api"]},
        "predicates": list_of("predicate"),
        "filters": list_of("filter"),
        "order": {"description": "Lower ones are tried first"},
        "enabled": {"examples": [true, false]},
        "metadata": keys_of(&survey, "metadata"),
    }});
    let properties = &mut schema["properties"];
    (properties["routes"], properties["default-filters"]) = (list_of("route"), list_of("filter"));
    properties["services"] = json!({"additionalProperties": service});
    properties["admin"]["properties"]["tokens"] =
        json!({"additionalProperties": keys_of(&survey, "admin.tokens.NAME")});
    properties["spring"]["properties"]["cloud"]["properties"]["gateway"] =
        json!({"properties": {"routes": list_of("route"), "default-filters": list_of("filter")}});
    let definitions =
        json!({"route": route, "predicate": call_of(&predicates), "filter": call_of(&filters)});
    Ok(
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "Tidegate", "type": "object", "properties": properties, "definitions": definitions}),
    )
}

/// The keys of the section with this title.
fn keys_of(survey: &Survey, title: &str) -> Value {
    let describe = |(key, expected): (&String, &Option<String>)| {
        let mut described = keys_of(survey, format!("{title}.{key}").trim_start_matches('.'));
        if let Some(expected) = expected {
            let choices: Vec<_> = expected
                .split(", ")
                .flat_map(|part| part.split(" or "))
                .collect();
            if choices.len() > 1 && !choices.concat().contains(' ') {
                described["examples"] = choices
                    .iter()
                    .map(|choice| choice.parse::<bool>().map_or(json!(choice), Value::Bool))
                    .collect();
            }
            described["description"] = expected.as_str().into();
        } else if ["instances", "shards", "migrate"].contains(&&**key) {
            described = json!({"description": "a list", "items": described});
        }
        (key.clone(), described)
    };
    survey.get(title).map_or(
        json!({}),
        |keys| json!({"properties": keys.iter().map(describe).collect::<Map<_, _>>()}),
    )
}

/// A shortcut, or a name with its arguments.
fn call_of(entries: &[Entry]) -> Value {
    let shortcuts: Vec<_> = entries
        .iter()
        .map(|entry| entry.example)
        .filter(|example| !example.starts_with('{'))
        .collect();
    let with_arguments = |Entry {
                              name,
                              summary,
                              survey,
                              ..
                          }: &Entry| json!({"if": {"required": ["name"], "properties": {"name": {"const": name}}}, "then": {"description": summary, "properties": {"args": keys_of(survey, name)}}});
    let names: Vec<_> = entries.iter().map(|entry| entry.name).collect();
    let expanded = json!({"type": "object", "required": ["name"], "properties": {"name": {"examples": names}, "args": {}}, "allOf": entries.iter().map(with_arguments).collect::<Value>()});
    json!({"anyOf": [{"type": "string", "examples": shortcuts}, expanded]})
}
