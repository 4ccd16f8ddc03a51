//! `args`: what the configuration gives a script.

use mlua::{Lua, Table, Value};

use super::json;
use crate::config::{Node, Section, Shortcut};

/// No argument can have this name.
const PIECES: &str = "(pieces)";

/// Every scalar in it is text, as the file spells it.
#[derive(Clone, Default)]
pub struct Args {
    pub positional: Vec<serde_json::Value>,
    pub named: serde_json::Map<String, serde_json::Value>,
}

impl Args {
    pub const SHORTCUT: Shortcut = Shortcut::List {
        name: PIECES,
        flag: None,
    };

    pub fn read(section: &Section) -> Self {
        let mut args = Self::default();
        for (name, node) in section.named() {
            if name == PIECES {
                let pieces = node.items().iter();
                args.positional = pieces
                    .map(|piece| value_of(section, "args", piece))
                    .collect();
            } else {
                args.named
                    .insert(name.to_owned(), value_of(section, name, node));
            }
        }
        args
    }

    /// Takes from `base` the names that it does not have itself.
    pub fn over(mut self, base: &Self) -> Self {
        for (name, value) in &base.named {
            self.named.entry(name).or_insert_with(|| value.clone());
        }
        self
    }

    /// All runs share the table, so it is frozen all the way down.
    pub fn to_table(&self, lua: &Lua) -> mlua::Result<Table> {
        let table = lua.create_table()?;
        for value in &self.positional {
            table.raw_push(json::to_lua(lua, value)?)?;
        }
        for (name, value) in self.named.iter().filter(|(_, value)| !value.is_null()) {
            table.raw_set(name.as_str(), json::to_lua(lua, value)?)?;
        }
        freeze(&table)?;
        Ok(table)
    }
}

/// A placeholder that is not set is reported under `key`.
fn value_of(section: &Section, key: &str, node: &Node) -> serde_json::Value {
    if node.is_null() {
        return serde_json::Value::Null;
    }
    if node.text().is_some() {
        return section.convert::<String>(key, node).into();
    }
    let Some(entries) = node.entries() else {
        let items = node.items().iter();
        return items.map(|item| value_of(section, key, item)).collect();
    };
    entries
        .iter()
        .map(|entry| (entry.key.clone(), value_of(section, key, &entry.value)))
        .collect()
}

fn freeze(table: &Table) -> mlua::Result<()> {
    table.set_readonly(true);
    table.for_each(|_: Value, value: Value| value.as_table().map_or(Ok(()), freeze))
}
