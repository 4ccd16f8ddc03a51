//! `tidegate schema`, for an editor's completion.

use serde_json::{Map, Value, json};

use super::{Entry, filters, is_shortcut, predicates, survey};
use crate::config::{Node, Report, Survey, Text, WhenAbsent};
use crate::route::Catalog;
use crate::script::{Definition, ScriptStore};

/// Some keys are asked for only beside others.
const SAMPLE: &str = "routes: [{uri: 'no://op', predicates: [Path=/], metadata: {cors: {allowedOrigins: '*'}},
  filters: [{name: Jwt, args: {issuer-uri: 'https://a', audiences: [a]}}]}]
server.ssl.acme: {domains: [example.com]}
redis: {sentinel: {master: m, nodes: 'a:1'}}
admin.tokens: {NAME: {token: example, access: links}}
services:
  NAME: {instances: [{uri: 'http://a'}], balance: consistent-hash, key: ip, health: {path: /}, subset: {metadata: m, key: ip}}
  OTHER: {dns: 'http://a'}
  SHARDED: {key: ip, shards: [{service: NAME, slots: 0-1023}, OTHER], migrate: [{to: OTHER, slots: 0}]}";

/// It is for completion, and refuses little: names are relaxed, and any value may be a placeholder.
pub fn json_schema(catalog: &Catalog) -> anyhow::Result<Value> {
    let survey = survey(SAMPLE.to_owned(), catalog)?;
    let mut schema = keys_of(&survey, "");
    let properties = &mut schema["properties"];
    properties["routes"] = list_of("route");
    properties["default-filters"] = list_of("filter");
    properties["services"] = json!({"additionalProperties": service_schema(&survey)});
    properties["scripts"] =
        json!({"additionalProperties": keys_of(&script_survey(), "scripts.NAME")});
    properties["admin"]["properties"]["tokens"] =
        json!({"additionalProperties": keys_of(&survey, "admin.tokens.NAME")});
    properties["spring"]["properties"]["cloud"]["properties"]["gateway"] =
        json!({"properties": {"routes": list_of("route"), "default-filters": list_of("filter")}});
    Ok(json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Tidegate",
        "type": "object",
        "properties": properties,
        "definitions": {
            "route": route_schema(&survey, catalog),
            "predicate": call_schema(&predicates(catalog)?),
            "filter": call_schema(&filters(catalog)?),
        },
    }))
}

/// A script cannot be part of the sample, which has no files.
fn script_survey() -> Survey {
    let report = Report::surveying();
    let node = Node::from_text(0, Text::default());
    Definition::read("NAME", &node, &report, &ScriptStore::new(None));
    report
        .survey
        .map(|survey| survey.take())
        .unwrap_or_default()
}

fn list_of(definition: &str) -> Value {
    json!({"items": {"$ref": format!("#/definitions/{definition}")}})
}

fn route_schema(survey: &Survey, catalog: &Catalog) -> Value {
    let uris: Vec<_> = catalog
        .targets
        .iter()
        .flat_map(|target| target.examples)
        .collect();
    json!({"required": ["uri", "predicates"], "properties": {
        "id": {"description": "Names the route in metrics, logs and limits"},
        "uri": {"examples": uris},
        "predicates": list_of("predicate"),
        "filters": list_of("filter"),
        "order": {"description": "Lower ones are tried first"},
        "enabled": {"examples": [true, false]},
        "metadata": keys_of(survey, "metadata"),
    }})
}

/// The keys of a plain service and of a sharded one. Where both have a key, the fuller description counts.
fn service_schema(survey: &Survey) -> Value {
    let mut service = keys_of(survey, "services.NAME");
    let sharded = keys_of(survey, "services.SHARDED");
    for (key, described) in sharded["properties"].as_object().into_iter().flatten() {
        let known = &mut service["properties"][key];
        if known.is_null() || described.to_string().len() > known.to_string().len() {
            *known = described.clone();
        }
    }
    service
}

/// The keys of the section with this title.
fn keys_of(survey: &Survey, title: &str) -> Value {
    let Some(keys) = survey.get(title) else {
        return json!({});
    };
    let mut properties = Map::new();
    for (key, surveyed) in keys {
        let mut described = keys_of(survey, format!("{title}.{key}").trim_start_matches('.'));
        if let Some(expected) = &surveyed.expected {
            if let Some(choices) = choices_in(expected) {
                described["examples"] = choices;
            }
            described["description"] = match &surveyed.when_absent {
                WhenAbsent::Mistake => format!("{expected}; required"),
                WhenAbsent::Described(default) => format!("{expected}; by default {default}"),
                WhenAbsent::Value(_) | WhenAbsent::Unset => expected.clone(),
            }
            .into();
            if let WhenAbsent::Value(default) = &surveyed.when_absent {
                described["default"] = to_json(default);
            }
        } else if ["instances", "shards", "migrate"].contains(&key.as_str()) {
            described = json!({"description": "a list", "items": described});
        }
        properties.insert(key.clone(), described);
    }
    json!({"properties": properties})
}

/// The words of a description such as `ip, header or true`.
fn choices_in(expected: &str) -> Option<Value> {
    let choices: Vec<_> = expected
        .split(", ")
        .flat_map(|part| part.split(" or "))
        .collect();
    if choices.len() < 2 || choices.iter().any(|choice| choice.contains(' ')) {
        return None;
    }
    Some(choices.into_iter().map(to_json).collect())
}

/// Numbers, `true` and `false` are not text.
fn to_json(value: &str) -> Value {
    value.parse().unwrap_or_else(|_| json!(value))
}

/// A shortcut, or a name with its arguments.
fn call_schema(entries: &[Entry]) -> Value {
    let examples = entries.iter().map(|entry| entry.example);
    let shortcuts: Vec<_> = examples.filter(|example| is_shortcut(example)).collect();
    let names: Vec<_> = entries.iter().map(|entry| entry.name).collect();
    let with_arguments = |entry: &Entry| {
        let example = entry.demo.as_deref().unwrap_or(entry.example);
        json!({
            "if": {"required": ["name"], "properties": {"name": {"const": entry.name}}},
            "then": {
                "description": format!("{}\n\n{example}", entry.summary),
                "properties": {"args": keys_of(&entry.survey, entry.name)},
            },
        })
    };
    let expanded = json!({
        "type": "object",
        "required": ["name"],
        "properties": {"name": {"examples": names}, "args": {}},
        "allOf": entries.iter().map(with_arguments).collect::<Value>(),
    });
    json!({"anyOf": [{"type": "string", "examples": shortcuts}, expanded]})
}
