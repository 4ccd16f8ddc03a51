//! The reference page and the JSON Schema. Both tell what the readers of a file ask for, so neither can drift.

use serde_json::{Map, Value, json};

use super::{Catalog, Rejected, load};
use crate::config::{Node, Report, Shortcut, Survey, Text, same_name};
use crate::script::{Definition, ScriptStore};

/// Some keys are asked for only beside others.
const SAMPLE: &str = "routes: [{uri: 'no://op', predicates: [Path=/], metadata: {cors: {allowedOrigins: '*'}},
  filters: [{name: Jwt, args: {issuer-uri: 'https://a', audiences: [a]}}]}]
redis: {sentinel: {master: m, nodes: 'a:1'}}
admin.tokens: {NAME: {token: example, access: links}}
services:
  NAME: {instances: [{uri: 'http://a'}], balance: consistent-hash, key: ip, health: {path: /}, subset: {metadata: m, key: ip}}
  OTHER: {dns: 'http://a'}
  SHARDED: {key: ip, shards: [{service: NAME, slots: 0-1023}, OTHER], migrate: [{to: OTHER, slots: 0}]}";

/// What the catalog's examples need around them.
const SAMPLE_VALUES: &str =
    "spring.cloud.gateway.version.header-name: X-Version\nANN_KEY: sample\nANN_PASSWORD: sample";

/// A predicate or a filter, with the arguments that it asked for when its example was built.
struct Entry<'a> {
    name: &'a str,
    shortcut: Shortcut,
    summary: &'a str,
    example: &'a str,
    survey: Survey,
}

fn survey(file: String, catalog: &Catalog) -> Result<Survey, Rejected> {
    Ok(load(Report::surveying(), Ok(file.into()), &[], catalog, None)?.survey)
}

/// `place` is the route up to the list that takes the example.
fn survey_example(place: &str, example: &str, catalog: &Catalog) -> Result<Survey, Rejected> {
    let item = if is_shortcut(example) {
        json!(example).to_string()
    } else {
        example.to_owned()
    };
    let file = format!("{SAMPLE_VALUES}\nroutes: [{{uri: 'no://op', {place}: [{item}]}}]");
    survey(file, catalog)
}

fn is_shortcut(example: &str) -> bool {
    !example.starts_with('{')
}

fn predicates(catalog: &Catalog) -> Result<Vec<Entry<'_>>, Rejected> {
    let mut entries = Vec::new();
    for factory in &catalog.predicates {
        entries.push(Entry {
            name: factory.name,
            shortcut: factory.shortcut,
            summary: factory.summary,
            example: factory.example,
            survey: survey_example("predicates", factory.example, catalog)?,
        });
    }
    Ok(entries)
}

fn filters(catalog: &Catalog) -> Result<Vec<Entry<'_>>, Rejected> {
    let place = "predicates: ['Path=/{id}'], filters";
    let mut entries = Vec::new();
    for filter in &catalog.filters {
        entries.push(Entry {
            name: &filter.name,
            shortcut: filter.shortcut,
            summary: filter.summary,
            example: filter.example,
            survey: survey_example(place, filter.example, catalog)?,
        });
    }
    Ok(entries)
}

pub fn reference(catalog: &Catalog) -> Result<String, Rejected> {
    let mut page = "# Reference\n\n`tidegate reference` prints this page. Arguments in bold make up the shortcut, in that order.\n".to_owned();
    page += &table_of("Predicates", &predicates(catalog)?);
    page += &table_of("Filters", &filters(catalog)?);
    page += "\n## Targets\n\n| `uri` | Meaning |\n|---|---|\n";
    for target in &catalog.targets {
        page += &format!(
            "| `{}` | {} |\n",
            target.examples.join("`, `"),
            target.summary
        );
    }
    Ok(page)
}

fn table_of(title: &str, entries: &[Entry]) -> String {
    let mut table =
        format!("\n## {title}\n\n| Name | Meaning | Arguments | Example |\n|---|---|---|---|\n");
    for entry in entries {
        let Entry { name, summary, .. } = entry;
        let arguments = arguments_of(entry).join(", ");
        let example = entry.example.replace('|', "\\|");
        table += &format!("| `{name}` | {summary} | {arguments} | `{example}` |\n");
    }
    table
}

/// Those of the shortcut come first, in bold.
fn arguments_of(entry: &Entry) -> Vec<String> {
    let mut seen = match entry.shortcut {
        Shortcut::InOrder(names) => names.to_vec(),
        Shortcut::List { name, flag } => [name].into_iter().chain(flag).collect(),
    };
    let mut arguments: Vec<_> = seen.iter().map(|name| format!("**{name}**")).collect();
    for (argument, _) in entry.survey.get(entry.name).into_iter().flatten() {
        if !seen.iter().any(|known| same_name(known, argument)) {
            seen.push(argument);
            arguments.push(argument.clone());
        }
    }
    arguments
}

/// It is for completion, and refuses little: names are relaxed, and any value may be a placeholder.
pub fn json_schema(catalog: &Catalog) -> Result<Value, Rejected> {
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
    for (key, expected) in keys {
        let mut described = keys_of(survey, format!("{title}.{key}").trim_start_matches('.'));
        if let Some(expected) = expected {
            if let Some(choices) = choices_in(expected) {
                described["examples"] = choices;
            }
            described["description"] = expected.as_str().into();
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
    let to_json = |choice: &str| choice.parse().map_or(json!(choice), Value::Bool);
    Some(choices.into_iter().map(to_json).collect())
}

/// A shortcut, or a name with its arguments.
fn call_schema(entries: &[Entry]) -> Value {
    let examples = entries.iter().map(|entry| entry.example);
    let shortcuts: Vec<_> = examples.filter(|example| is_shortcut(example)).collect();
    let names: Vec<_> = entries.iter().map(|entry| entry.name).collect();
    let with_arguments = |entry: &Entry| {
        json!({
            "if": {"required": ["name"], "properties": {"name": {"const": entry.name}}},
            "then": {
                "description": entry.summary,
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
