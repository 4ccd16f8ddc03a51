//! Cases, and the files in `corpus/` that hold the written ones.

use std::fs::read_to_string;

use serde::Deserialize;
use serde_json::{Value, json};

use super::in_repository;
use super::message::Message;

/// Every request names its case in this header, and every route asks for it. So one file holds many cases.
pub const CASE_HEADER: &str = "X-Case";

/// The cases that one gateway serves.
pub struct Suite {
    pub name: &'static str,
    /// The part of the file that is not routes.
    pub settings: String,
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    /// As in the file. `uri` is the backend unless it is given.
    pub routes: Vec<Value>,
    /// Sent in their order.
    pub requests: Vec<Request>,
    /// Headers whose numbers depend on the clock, and are not compared.
    #[serde(default)]
    pub timed: Vec<String>,
    /// Set if Tidegate does not load these routes.
    pub refused: Option<Refusal>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refusal {
    pub row: String,
    /// A part of what `tidegate check` says.
    pub error: String,
}

#[derive(Deserialize)]
#[serde(from = "WrittenRequest")]
pub struct Request {
    pub message: Message,
    /// The backend's response to each call. The last one repeats.
    pub answers: Vec<String>,
    /// The rows of the table that make Tidegate's outcome another than Spring's.
    pub differs: Vec<String>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum WrittenRequest {
    Short(String),
    Long {
        send: String,
        #[serde(default)]
        answers: Vec<String>,
        #[serde(default)]
        differs: Vec<String>,
    },
}

impl From<WrittenRequest> for Request {
    fn from(written: WrittenRequest) -> Self {
        match written {
            WrittenRequest::Short(send) => Self::new(&send, Vec::new()),
            WrittenRequest::Long {
                send,
                answers,
                differs,
            } => Self {
                differs,
                ..Self::new(&send, answers)
            },
        }
    }
}

impl Request {
    pub fn new(send: &str, answers: Vec<String>) -> Self {
        Self {
            message: Message::parse(send),
            answers,
            differs: Vec::new(),
        }
    }

    pub fn host(&self) -> &str {
        self.message.header("host").unwrap_or("gateway.test")
    }
}

impl Case {
    /// The routes as they stand in the file.
    pub fn definitions(&self) -> Vec<Value> {
        let mut routes = self.routes.clone();
        for (index, route) in routes.iter_mut().enumerate() {
            let route = route.as_object_mut().unwrap();
            route
                .entry("id")
                .or_insert(json!(format!("{}-{index}", self.name)));
            route.entry("uri").or_insert(json!("http://BACKEND"));
            let predicates = route.entry("predicates").or_insert(json!([]));
            let own_case = json!(format!("Header={CASE_HEADER}, {}", self.name));
            predicates.as_array_mut().unwrap().insert(0, own_case);
        }
        routes
    }
}

impl Suite {
    /// The settings of `corpus/NAME/settings.yml`, with these cases.
    pub fn with_cases(name: &'static str, cases: Vec<Case>) -> Self {
        let path = in_repository(&format!("tests/interop/corpus/{name}/settings.yml"));
        Self {
            name,
            settings: read_to_string(path).unwrap(),
            cases,
        }
    }

    /// The cases of all the other files in that folder.
    pub fn written(name: &'static str) -> Self {
        let folder = in_repository("tests/interop/corpus").join(name);
        let entries = std::fs::read_dir(folder).unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| !path.ends_with("settings.yml"));
        paths.sort();
        let cases = paths.iter().flat_map(|path| {
            serde_yaml::from_str::<Vec<Case>>(&read_to_string(path).unwrap())
                .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
        });
        Self::with_cases(name, cases.collect())
    }

    /// The cases that Tidegate loads.
    pub fn served(&self) -> Vec<&Case> {
        let cases = self.cases.iter();
        cases.filter(|case| case.refused.is_none()).collect()
    }
}
