//! One predicate or filter of a route, and how its arguments get their names.

use super::node::{Content, Entry, Node, Text};
use super::{Report, Section, same_name, shown_name};

/// What the pieces of `Name=a, b` mean.
#[derive(Clone, Copy)]
pub enum Shortcut {
    /// Each is the argument of this name.
    InOrder(&'static [&'static str]),
    /// All of them form one list, except that a last `true` or `false` is the flag.
    List {
        /// The argument that gets the list.
        name: &'static str,
        /// The argument that gets the flag, if there is one.
        flag: Option<&'static str>,
    },
}

/// A predicate or a filter, in the shortcut or the expanded form.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    /// For a name that is not known, which may hold a secret.
    pub shown_name: String,
    pub line: u32,
    /// The pieces of a shortcut, or the `_genkey_` arguments.
    positional: Vec<Node>,
    /// A map of the named arguments.
    named: Node,
    /// As it is written.
    pub shown: String,
}

impl Call {
    pub(super) fn read_list(list: Option<&Node>, report: &Report) -> Vec<Self> {
        list.map(Node::items)
            .unwrap_or_default()
            .iter()
            .filter_map(|node| Self::read(node, report))
            .collect()
    }

    fn read(node: &Node, report: &Report) -> Option<Self> {
        let line = node.line;
        if let Some(text) = node.text() {
            let name = text.value.split('=').next().unwrap_or_default();
            let pieces = text.split_commas((name.len() + 1).min(text.value.len()));
            check_for_lost_pattern(name.trim(), text, line, report);
            return Some(Self {
                name: name.trim().to_owned(),
                shown_name: shown_name(text.piece(name.trim()).shown()),
                line,
                positional: pieces.map(|piece| Node::from_text(line, piece)).collect(),
                named: Node {
                    line,
                    content: Content::Null,
                },
                shown: text.shown().to_owned(),
            });
        }
        if let Some([only]) = node.entries().filter(|entries| {
            entries
                .iter()
                .all(|entry| !super::same_name(&entry.key, "name"))
        }) {
            let hint = if only.key.contains('=') {
                "put quotes around a shortcut that holds `: `".to_owned()
            } else {
                format!(
                    "write `{0}=...`, or `name: {0}` with `args:` under it",
                    shown_name(&only.key)
                )
            };
            report
                .error(
                    line,
                    "this is neither a shortcut nor a map with `name` and `args`",
                )
                .hint(hint);
            return None;
        }
        let call = Section::of("", node, report);
        let name = call.required::<String>("name");
        let args = call.node("args");
        if args.is_some_and(|args| args.entries().is_none()) {
            call.error("args", "`args` must be a map of `name: value` lines");
            return None;
        }
        let entries = args
            .and_then(Node::entries)
            .unwrap_or_default()
            .iter()
            .cloned();
        let (positional, named): (Vec<_>, _) =
            entries.partition(|entry| entry.key.starts_with("_genkey_"));
        Some(Self {
            shown: args.map_or_else(
                || name.clone(),
                |args| Some(format!("{} {}", name.as_ref()?, args.shown())),
            )?,
            shown_name: shown_name(name.as_ref()?),
            name: name?,
            line,
            positional: positional.into_iter().map(|entry| entry.value).collect(),
            named: Node {
                line,
                content: Content::Map(named),
            },
        })
    }

    /// The servlet variant orders Retry's shortcut differently, and has its own names for a breaker's arguments.
    pub(super) fn translate_from_mvc(&mut self) {
        let names: &[&str] = match self.name.as_str() {
            "Retry" => &["retries", "series", "methods"],
            "CircuitBreaker" => &["id", "fallbackPath"],
            _ => return,
        };
        let mut entries = self.named.entries().unwrap_or_default().to_vec();
        let pieces = self
            .positional
            .drain(..names.len().min(self.positional.len()));
        entries.extend(
            names
                .iter()
                .zip(pieces)
                .map(|(key, value)| Entry::new(*key, self.line, value)),
        );
        for entry in &mut entries {
            if entry.key == "id" {
                entry.key = "name".to_owned();
            } else if same_name(&entry.key, "fallbackPath") {
                entry.key = "fallbackUri".to_owned();
                entry.value.for_each_text(&mut |_, text| {
                    text.value = format!("forward:{}", text.value.trim_start_matches("forward:"))
                });
            }
        }
        self.named.content = Content::Map(entries);
    }

    /// `Path=/**`.
    pub(super) fn any_path(line: u32) -> Self {
        Self {
            name: "Path".to_owned(),
            shown_name: "Path".to_owned(),
            line,
            positional: vec![Node::from_string(line, "/**".to_owned())],
            named: Node::from_entries(line, Vec::new()),
            shown: "Path=/**".to_owned(),
        }
    }

    /// Puts `base` in front of each pattern of a `Path`.
    pub(super) fn prefix_patterns(&mut self, base: &str) {
        let mut prefix = |_, text: &mut Text| {
            if text.value.trim().starts_with('/') {
                text.value = format!("{base}{}", text.value.trim());
            }
        };
        for piece in &mut self.positional {
            piece.for_each_text(&mut prefix);
        }
        if let Content::Map(entries) = &mut self.named.content {
            for entry in entries {
                if entry
                    .value
                    .text()
                    .is_some_and(|text| text.value.contains('/'))
                {
                    entry.value = Node::from_items(entry.line, list_items(&entry.value));
                }
                entry.value.for_each_text(&mut prefix);
            }
        }
        self.shown += &format!(" (under {base})");
    }

    /// Spring takes all of `name=a` in `CircuitBreaker=name=a, fallbackUri=/b` for the name, and drops the rest.
    pub(super) fn drop_named_pieces(&mut self, report: &Report) {
        let is_named = |piece: &Node| piece.text().is_some_and(|text| text.value.contains('='));
        if same_name(&self.name, "CircuitBreaker")
            && self.positional.len() > 1
            && self.positional.iter().all(is_named)
        {
            self.positional.truncate(1);
            report
                .warning(self.line, "CircuitBreaker: a shortcut has no named values, so as in Spring the first is its name and the rest do nothing")
                .hint("write `name: CircuitBreaker` with `args:` under it");
        }
    }

    /// A copy whose arguments `fill` has rewritten, unless it gave up on one.
    /// It is told whether each is a regular expression, and its line.
    pub(super) fn filled(
        &self,
        fill: &mut impl FnMut(bool, u32, &mut Text) -> bool,
    ) -> Option<Self> {
        let mut call = self.clone();
        let mut is_whole = true;
        let is_named = |names: &[&str]| names.iter().any(|name| same_name(name, &self.name));
        let regex_at = [
            is_named(&["RewritePath"]),
            is_named(&["Header", "Query", "Cookie", "RewriteResponseHeader"]),
        ];
        let positional = call
            .positional
            .iter_mut()
            .enumerate()
            .map(|(at, node)| (regex_at.get(at) == Some(&true), node));
        let entries = if let Content::Map(entries) = &mut call.named.content {
            &mut entries[..]
        } else {
            &mut []
        };
        let named = entries
            .iter_mut()
            .map(|entry| (same_name(&entry.key, "regexp"), &mut entry.value));
        let mut pieces = Vec::new();
        for (is_regex, node) in positional.chain(named) {
            node.for_each_text(&mut |line, text| is_whole &= fill(is_regex, line, text));
            pieces.push(node.shown());
        }
        call.shown = if pieces.is_empty() {
            call.shown
        } else {
            format!("{}={}", self.name, pieces.join(", "))
        };
        is_whole.then_some(call)
    }

    /// A named argument as it is shown. `None` if it is absent.
    pub fn shown_argument(&self, name: &str) -> Option<String> {
        let entry = self
            .named
            .entries()?
            .iter()
            .find(|entry| same_name(&entry.key, name) && !entry.value.is_null())?;
        Some(entry.value.shown())
    }

    pub fn has_shortcut_pieces(&self) -> bool {
        !self.positional.is_empty()
    }

    /// The arguments as Spring's actuator lists them, with placeholders as they were written.
    pub fn shown_arguments(&self) -> serde_json::Map<String, serde_json::Value> {
        let positional = self
            .positional
            .iter()
            .zip(0..)
            .map(|(node, at)| (format!("_genkey_{at}"), node.shown().into()));
        positional
            .chain(
                self.named
                    .entries()
                    .unwrap_or_default()
                    .iter()
                    .map(|entry| (entry.shown_key().to_owned(), entry.value.to_json())),
            )
            .collect()
    }

    /// Gives `read` the arguments by name, whichever form they were written in.
    pub fn with_arguments<T>(
        &self,
        shortcut: Shortcut,
        report: &Report,
        read: impl FnOnce(&Section) -> T,
    ) -> T {
        match shortcut {
            Shortcut::InOrder(names) => {
                let mut arguments = Section::of(&self.name, &self.named, report);
                for (name, piece) in names.iter().zip(&self.positional) {
                    arguments.set(name, piece);
                }
                if self.positional.len() > names.len() {
                    self.report_surplus(names, report);
                }
                read(&arguments)
            }
            Shortcut::List { name, flag } => self.with_list(name, flag, report, read),
        }
    }

    fn report_surplus(&self, names: &[&str], report: &Report) {
        let name = &self.name;
        let form = if names.is_empty() {
            format!("write `{name}` alone, or `name: {name}` with `args:` under it")
        } else {
            let names = names.join(", ");
            format!("the form is `{name}={names}`; a value with a comma needs `name:` and `args:`")
        };
        let given = self.positional.len();
        let max = names.len();
        let message = format!("{name}: the shortcut has {given} values, and takes at most {max}");
        report.error(self.line, message).hint(form);
    }

    /// For a [`Shortcut::List`].
    fn with_list<T>(
        &self,
        name: &str,
        flag: Option<&str>,
        report: &Report,
        read: impl FnOnce(&Section) -> T,
    ) -> T {
        // Spring ignores the key of such a list, and files use the singular as often as the plural.
        let is_list = |entry: &&Entry| {
            same_name(name, &entry.key) || same_name(name.trim_end_matches('s'), &entry.key)
        };
        let named = self.named.entries().unwrap_or_default();
        let (lists, others): (Vec<_>, Vec<_>) = named.iter().partition(is_list);
        let mut items = self.positional.clone();
        for list in lists {
            let mut alone = Section::empty(&self.name, self.line, report);
            alone.set(name, &list.value);
            alone.lenient().refuse_empty_placeholder(name);
            items.extend(list_items(&list.value));
        }
        let is_flag = |item: &mut Node| {
            item.text()
                .is_some_and(|text| matches!(&*text.value.to_lowercase(), "true" | "false"))
        };
        let flag_value = flag.and_then(|_| items.pop_if(is_flag));
        let mut list = Node::from_items(self.line, items);
        if list.items().is_empty() {
            list.content = Content::Null;
        }

        let mut arguments = Section::empty(&self.name, self.line, report);
        for entry in others {
            arguments.set(&entry.key, &entry.value);
        }
        arguments.set(name, &list);
        if let Some((flag, value)) = flag.zip(flag_value.as_ref()) {
            arguments.set(flag, value);
        }
        read(&arguments)
    }
}

/// With an empty `KEY`, `Header=X-Key, ${KEY}` would lose its pattern, and match any value.
fn check_for_lost_pattern(name: &str, text: &Text, line: u32, report: &Report) {
    let has_pattern = |text: &str| {
        text.split(',')
            .skip(1)
            .any(|piece| !piece.trim().is_empty())
    };
    let takes_pattern = ["Header", "Query", "Cookie"]
        .iter()
        .any(|known| same_name(known, name));
    if takes_pattern && has_pattern(text.as_written()) && !has_pattern(&text.value) {
        report
            .error(
                line,
                format!("{name}: a placeholder is empty, so any value would match"),
            )
            .hint("give it a value");
    }
}

/// Text is a list with commas, unless it has braces, where a comma may belong to a regular expression.
fn list_items(node: &Node) -> Vec<Node> {
    match node.text().filter(|text| !text.value.contains('{')) {
        Some(text) => text
            .split_commas(0)
            .map(|piece| Node::from_text(node.line, piece))
            .collect(),
        None => node.items().to_vec(),
    }
}
