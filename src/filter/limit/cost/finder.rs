//! Finds the values at a few paths in JSON that arrives in pieces. Its memory does not grow with the document.
//!
//! It follows only the objects and arrays that lie on a path, and counts the brackets of the others. With the path
//! `usage.total`, `{"data":[{"usage":1}],"usage":{"total":7}}` gives `7`. It does not check that the JSON is valid.

use std::sync::Arc;

use crate::filter::json_text::plain_string_length;

/// A longer name or value is passed over.
const MAX_KEPT: usize = 8 << 10;
const MAX_STEPS: usize = 32;

/// At most eight, each a list of members' names and of positions in arrays.
#[derive(Clone, Default)]
pub struct Paths(Arc<[Vec<String>]>);

impl Paths {
    /// Each is written as `a.b[0].c` or `a.b.0.c`, and may begin with `$.`.
    pub fn parse(texts: &[&str]) -> Option<Self> {
        let steps = |text: &&str| {
            let dotted = text.replace('[', ".").replace(']', "");
            let dotted = dotted
                .strip_prefix("$.")
                .or(dotted.strip_prefix('.'))
                .unwrap_or(&dotted);
            let steps: Vec<_> = dotted.split('.').map(str::to_owned).collect();
            let is_name = |step: &String| !step.is_empty() && !step.contains(['*', '?', '\'', '"']);
            (steps.len() <= MAX_STEPS && steps.iter().all(is_name)).then_some(steps)
        };
        texts.iter().map(steps).collect::<Option<_>>().map(Self)
    }
}

/// An object or an array that lies on a path.
struct Container {
    /// A bit for each path that leads here.
    paths: u8,
    /// In an array: the position of the present item.
    position: Option<usize>,
}

#[derive(Default)]
pub struct Finder {
    paths: Paths,
    open: Vec<Container>,
    /// The depth within a value that is not followed.
    unfollowed: usize,
    /// A bit for each path that leads into the present value.
    ahead: u8,
    /// The path that ends at the present value.
    found: Option<usize>,
    is_at_name: bool,
    is_in_string: bool,
    is_escaped: bool,
    /// The name that is being read, or the value that was found.
    kept: Vec<u8>,
}

impl Finder {
    pub fn new(paths: Paths) -> Self {
        Self {
            paths,
            ..Self::default()
        }
    }

    /// For the next document, whatever became of the last.
    pub fn reset(&mut self) {
        self.open.clear();
        self.unfollowed = 0;
        self.found = None;
        self.is_at_name = false;
        self.is_in_string = false;
        self.is_escaped = false;
    }

    /// Reports each value that ends in `bytes` as it is written, with the position of its path.
    pub fn read(&mut self, mut bytes: &[u8], mut report: impl FnMut(usize, &[u8])) {
        while let Some(&byte) = bytes.first() {
            let length = if self.is_in_string {
                self.read_string(bytes)
            } else if self.unfollowed > 0 {
                self.read_unfollowed(bytes)
            } else if let Some(length) = self.read_plain_names(bytes) {
                bytes = &bytes[length..];
                continue;
            } else if matches!(byte, b',' | b':' | b'}' | b']') {
                self.read_separator(byte, &mut report);
                bytes = &bytes[1..];
                continue;
            } else if matches!(byte, b'{' | b'[') && self.try_open(byte) {
                bytes = &bytes[1..];
                continue;
            } else {
                self.note_sign(byte);
                let is_scalar = !self.is_in_string && self.unfollowed == 0;
                if is_scalar { scalar_length(bytes) } else { 1 }
            };
            let (read, rest) = bytes.split_at(length);
            if self.found.is_some() || self.is_at_name {
                let room = (MAX_KEPT + 1).saturating_sub(self.kept.len());
                self.kept.extend_from_slice(&read[..length.min(room)]);
            }
            bytes = rest;
        }
    }

    /// The usual name has no escape and arrives with its colon, so it needs no copy. Most lie on no path and have a
    /// plain value, and those members are passed over whole. Returns how much it has read.
    fn read_plain_names(&mut self, bytes: &[u8]) -> Option<usize> {
        if !self.is_at_name || !self.kept.is_empty() {
            return None;
        }
        let mut rest = bytes;
        while let Some(length) = plain_string_length(rest)
            && let [b':', value @ ..] = &rest[length..]
        {
            self.enter(&rest[1..length - 1]);
            let is_on_path = self.ahead != 0 || self.found.is_some();
            if !is_on_path && let Some(next_member) = after_plain_value(value) {
                rest = next_member;
            } else {
                self.is_at_name = false;
                rest = value;
                break;
            }
        }
        Some(bytes.len() - rest.len()).filter(|length| *length > 0)
    }

    /// Returns how much it has read, as the next does.
    fn read_string(&mut self, bytes: &[u8]) -> usize {
        if std::mem::take(&mut self.is_escaped) {
            return 1;
        }
        let Some(at) = memchr::memchr2(b'"', b'\\', bytes) else {
            return bytes.len();
        };
        self.is_escaped = bytes[at] == b'\\';
        self.is_in_string = self.is_escaped;
        at + 1
    }

    fn read_unfollowed(&mut self, bytes: &[u8]) -> usize {
        let is_sign = |byte: &u8| matches!(byte, b'"' | b'{' | b'[' | b'}' | b']');
        let Some(at) = bytes.iter().position(is_sign) else {
            return bytes.len();
        };
        self.note_sign(bytes[at]);
        at + 1
    }

    fn note_sign(&mut self, byte: u8) {
        match byte {
            b'"' => self.is_in_string = true,
            b'{' | b'[' => self.unfollowed += 1,
            b'}' | b']' => self.unfollowed -= 1,
            _ => {}
        }
    }

    /// Returns whether the object or the array is followed.
    fn try_open(&mut self, bracket: u8) -> bool {
        let paths = if self.open.is_empty() {
            u8::MAX
        } else {
            self.ahead
        };
        if paths == 0 || self.found.is_some() {
            return false;
        }
        let position = (bracket == b'[').then_some(0);
        self.open.push(Container { paths, position });
        self.begin_item();
        true
    }

    fn read_separator(&mut self, separator: u8, report: &mut impl FnMut(usize, &[u8])) {
        if separator == b':' {
            if std::mem::take(&mut self.is_at_name) {
                let name = std::mem::take(&mut self.kept);
                self.enter(&unquoted(&name));
                self.kept = name;
                self.kept.clear();
            }
            return;
        }
        if let Some(path) = self.found.take()
            && self.kept.len() <= MAX_KEPT
        {
            report(path, self.kept.trim_ascii());
        }
        self.ahead = 0;
        self.is_at_name = false;
        if separator != b',' {
            self.open.pop();
        } else if let Some(container) = self.open.last_mut() {
            container.position = container.position.map(|position| position + 1);
            self.begin_item();
        }
    }

    fn begin_item(&mut self) {
        self.kept.clear();
        self.ahead = 0;
        let position = self.open.last().and_then(|container| container.position);
        self.is_at_name = position.is_none();
        if let Some(position) = position {
            self.enter(itoa::Buffer::new().format(position).as_bytes());
        }
    }

    /// Works out which paths lead into the value that has this name or position, and which one ends there.
    fn enter(&mut self, step: &[u8]) {
        let Some(container) = self.open.last() else {
            return;
        };
        let depth = self.open.len();
        for (index, path) in self.paths.0.iter().enumerate() {
            let bit = 1 << index;
            // The first byte tells most names apart, and is cheaper than comparing them.
            let is_step =
                |own: &String| own.as_bytes().first() == step.first() && own.as_bytes() == step;
            if container.paths & bit == 0 || !path.get(depth - 1).is_some_and(is_step) {
                continue;
            }
            if path.len() == depth {
                self.found = Some(index);
            } else {
                self.ahead |= bit;
            }
        }
    }
}

/// Of a number, a word or a space: its first byte, and the letters and digits after that.
fn scalar_length(bytes: &[u8]) -> usize {
    let rest = bytes.iter().skip(1);
    1 + rest.take_while(|byte| byte.is_ascii_alphanumeric()).count()
}

/// What follows a plain string, a number or a word, and the comma after it.
fn after_plain_value(value: &[u8]) -> Option<&[u8]> {
    let length = match value.first()? {
        b'"' => plain_string_length(value)?,
        first if first.is_ascii_alphanumeric() => scalar_length(value),
        _ => return None,
    };
    value[length..].strip_prefix(b",")
}

fn unquoted(name: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    match name.trim_ascii() {
        [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => plain.into(),
        escaped => {
            let text = serde_json::from_slice::<String>(escaped);
            text.unwrap_or_default().into_bytes().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    use serde_json::Value;

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            (0..99_u8).prop_map(Value::from),
            r#"[a\\"{}\[\],:é]{0,5}"#.prop_map(Value::from),
        ];
        leaf.prop_recursive(4, 40, 4, |inner| {
            let members = prop::collection::vec((r#"[ab0"]"#, inner.clone()), 0..4);
            prop_oneof![
                1 => prop::collection::vec(inner, 0..4).prop_map(Value::from),
                3 => members.prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn it_finds_what_a_whole_parse_finds_however_the_text_is_cut() {
        let texts = ["a.a", "a.b.0", "b", "0.1"];
        let config = Config {
            cases: 3000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let cases = (any_json(), any::<bool>(), 1..30_usize);
        let result = TestRunner::new(config).run(&cases, |(json, is_pretty, size)| {
            let text = if is_pretty {
                format!("{json:#}")
            } else {
                json.to_string()
            };
            let mut finder = Finder::new(Paths::parse(&texts).unwrap());
            let mut found = [const { None::<Value> }; 4];
            for piece in text.as_bytes().chunks(size) {
                finder.read(piece, |path, value| {
                    found[path] = serde_json::from_slice(value).ok()
                });
            }
            let at = |path: &str| {
                json.pointer(&format!("/{}", path.replace('.', "/")))
                    .cloned()
            };
            prop_assert_eq!(found, texts.map(at), "{}", text);
            Ok(())
        });
        result.unwrap();
    }
}
