//! Requests and responses on one line each, as the corpus and the record write them:
//! `POST /a?b=1 | X-A: 1 | X-A: 2 | | the body` and `404 | X-A: 1`.

use std::fmt;

const SEPARATOR: &str = " | ";
const BEFORE_BODY: &str = " | | ";

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// The method and the target, or the status.
    pub start: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Message {
    pub fn parse(text: &str) -> Self {
        let (head, body) = text.split_once(BEFORE_BODY).unwrap_or((text, ""));
        let mut parts = head.split(SEPARATOR);
        let start = parts.next().unwrap().to_owned();
        let headers = parts.map(|line| {
            let (name, value) = line.split_once(':').unwrap();
            (name.to_owned(), value.trim().to_owned())
        });
        Self {
            start,
            headers: headers.collect(),
            body: body.to_owned(),
        }
    }

    pub fn method(&self) -> &str {
        self.start.split_once(' ').unwrap().0
    }

    pub fn target(&self) -> &str {
        self.start.split_once(' ').unwrap().1
    }

    pub fn path(&self) -> &str {
        self.target().split('?').next().unwrap()
    }

    pub fn query(&self) -> Option<&str> {
        self.target().split_once('?').map(|(_, query)| query)
    }

    pub fn set_target(&mut self, path: &str, query: Option<&str>) {
        self.start = match query {
            Some(query) => format!("{} {path}?{query}", self.method()),
            None => format!("{} {path}", self.method()),
        };
    }

    pub fn values(&self, name: &str) -> Vec<&str> {
        self.headers
            .iter()
            .filter(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
            .collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.values(name).first().copied()
    }

    /// Removes the first line with this name and value, and says whether there was one.
    pub fn remove(&mut self, name: &str, value: &str) -> bool {
        let is_it = |line: &(String, String)| line.0 == name && line.1 == value;
        let position = self.headers.iter().position(is_it);
        position.map(|at| self.headers.remove(at)).is_some()
    }

    /// The start, one fact for each header name with its lines in their order, and the body.
    fn facts(&self) -> Vec<String> {
        let mut facts = vec![self.start.clone()];
        for (name, _) in &self.headers {
            let lines = self.values(name).join(SEPARATOR);
            facts.push(format!("{name}: {lines}").trim_end().to_owned());
        }
        facts.dedup();
        if !self.body.is_empty() {
            facts.push(format!("body {}", self.body));
        }
        facts
    }
}

impl fmt::Display for Message {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.start)?;
        for (name, value) in &self.headers {
            write!(out, "{SEPARATOR}{}", format!("{name}: {value}").trim_end())?;
        }
        if !self.body.is_empty() {
            write!(out, "{BEFORE_BODY}{}", self.body)?;
        }
        Ok(())
    }
}

/// All that came of one request.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// What the backend got. A retry or a fallback makes several.
    pub calls: Vec<Message>,
    /// What the client got.
    pub response: Message,
}

impl Outcome {
    /// Reads what `Display` writes, and skips other lines.
    pub fn parse(text: &str) -> Self {
        let after = |prefix: &'static str| {
            text.lines()
                .filter_map(move |line| line.strip_prefix(prefix))
                .map(Message::parse)
        };
        Self {
            calls: after("backend ").collect(),
            response: after("client ").next().unwrap(),
        }
    }

    /// The facts that only `self` has, after `-`, and those that only `other` has, after `+`.
    pub fn diff(&self, other: &Self) -> Vec<String> {
        let own = self.facts();
        let others = other.facts();
        let lost = own.iter().filter(|fact| !others.contains(fact));
        let gained = others.iter().filter(|fact| !own.contains(fact));
        lost.map(|fact| format!("- {fact}"))
            .chain(gained.map(|fact| format!("+ {fact}")))
            .collect()
    }

    fn facts(&self) -> Vec<String> {
        let mut facts = Vec::new();
        for (number, call) in (1..).zip(&self.calls) {
            let of_call = call.facts().into_iter();
            facts.extend(of_call.map(|fact| format!("call {number}: {fact}")));
        }
        let of_response = self.response.facts().into_iter();
        facts.extend(of_response.map(|fact| format!("response: {fact}")));
        facts
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for call in &self.calls {
            writeln!(out, "backend {call}")?;
        }
        writeln!(out, "client {}", self.response)
    }
}
