//! The `errors` section, at the top level or under a route's `metadata`.

use std::sync::Arc;

use http::StatusCode;

use super::node::{Content, Node, Text};
use super::{Section, shown_name, suggest};
use crate::message::error_format::{ErrorFormat, ErrorVariable, JsonPiece, escape_json};
use crate::message::{Template, TemplatePart};

/// `None` if the section is absent.
pub fn read_error_format(errors: &Section) -> Option<Arc<ErrorFormat>> {
    let status = errors.optional::<StatusCode>("status");
    if status.is_some_and(|status| !can_carry_error(status)) {
        errors
            .error(
                "status",
                "a response with this `status` cannot carry an error's body",
            )
            .hint("use 200 or one from 400 to 599, or remove it to keep each error's own");
    }
    let json = errors.section("json");
    let body = json.is_present().then(|| {
        let mut compiler = BodyCompiler {
            errors,
            pieces: Vec::new(),
        };
        compiler.object(json.named());
        compiler.pieces
    });
    errors
        .is_present()
        .then(|| Arc::new(ErrorFormat { body, status }))
}

fn can_carry_error(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200..=203 | 400..=599)
}

struct BodyCompiler<'a> {
    errors: &'a Section<'a>,
    pieces: Vec<JsonPiece>,
}

impl BodyCompiler<'_> {
    fn push_json(&mut self, json: &str) {
        match self.pieces.last_mut() {
            Some(JsonPiece::Json(last)) => last.push_str(json),
            _ => self.pieces.push(JsonPiece::Json(json.to_owned())),
        }
    }

    fn report(&self, node: &Node, message: String, hint: String) {
        let mut problem = self.errors.error("json", message);
        problem.line = node.line;
        problem.hint = Some(hint);
    }

    fn object(&mut self, entries: Vec<(&str, &Node)>) {
        self.push_json("{");
        for (index, (key, value)) in entries.into_iter().enumerate() {
            if index > 0 {
                self.push_json(",");
            }
            self.push_json(&format!("\"{}\":", escape_json(key)));
            self.value(value);
        }
        self.push_json("}");
    }

    fn value(&mut self, node: &Node) {
        match &node.content {
            Content::Null => self.push_json("null"),
            Content::Text(text) => self.scalar(node, text),
            Content::List(items) => {
                self.push_json("[");
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.push_json(",");
                    }
                    self.value(item);
                }
                self.push_json("]");
            }
            Content::Map(entries) => {
                if let [only] = &entries[..]
                    && only.value.is_null()
                    && ErrorVariable::named(&only.key).is_some()
                {
                    let name = &only.key;
                    let message =
                        format!("`{{{name}}}` without quotes is a map, and not a variable");
                    self.report(node, message, format!("write \"{{{name}}}\""));
                }
                self.object(
                    entries
                        .iter()
                        .map(|entry| (&*entry.key, &entry.value))
                        .collect(),
                );
            }
        }
    }

    fn scalar(&mut self, node: &Node, text: &Text) {
        if let Some(literal) = text.json_literal() {
            self.push_json(literal);
            return;
        }
        // This reports a placeholder that is not set.
        let Some(string) = self.errors.convert::<String>("json", node) else {
            return;
        };
        let template = Template::new(&string);
        let mut pieces = Vec::new();
        for part in template.parts() {
            match part {
                TemplatePart::Text(text) if text.is_empty() => {}
                TemplatePart::Text(text) => pieces.push(JsonPiece::Json(escape_json(text))),
                TemplatePart::Hole(name) => {
                    pieces.extend(self.variable(node, name).map(JsonPiece::Text))
                }
            }
        }
        if let [JsonPiece::Text(only)] = pieces[..] {
            self.pieces.push(JsonPiece::Value(only));
            return;
        }
        self.push_json("\"");
        self.pieces.append(&mut pieces);
        self.push_json("\"");
    }

    fn variable(&self, node: &Node, name: &str) -> Option<ErrorVariable> {
        let variable = ErrorVariable::named(name);
        if variable.is_none() {
            let message = format!("`{{{}}}` is not a variable of errors", shown_name(name));
            let known = ErrorVariable::ALL.map(|(name, _)| name);
            self.report(node, message, suggest(name, known));
        }
        variable
    }
}
