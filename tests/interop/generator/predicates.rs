//! A route's predicates, with what a request needs to come near them.

use serde_json::{Value, json};

use super::requests::{SEGMENTS, WORDS};
use super::{Dice, definition};

/// A piece of a pattern, and texts that match it or just miss it. `@` is the name of a variable.
type Piece = (&'static str, &'static [&'static str]);

const PATH_PIECES: &[Piece] = &[
    ("api", &["api", "api", "api", "%61pi", "api;v=1", "API"]),
    ("v1", &["v1", "v1", "v%31"]),
    ("open", &["open"]),
    ("shared", &["shared"]),
    ("a.b", &["a.b", "a%2Eb", "axb"]),
    ("*", SEGMENTS),
    ("{@}", SEGMENTS),
    ("{@}", SEGMENTS),
    ("a?c", &["abc", "a%20c", "a%C3%A9c", "ac", "a.c"]),
    (
        "*.json",
        &["x.json", ".json", "x.y.json", "x.json;v", "xjson"],
    ),
    ("v*", &["v", "v2", "v%2Fx", "w"]),
    (r"{@:\d+}", &["7", "042", "%37", "7a", "%D9%A3"]),
    (r"{@:\w+}", &["a_1", "Zz", "a-b", "%C3%A9"]),
    ("{@:[a-c]+}", &["abc", "a", "abd", "A"]),
    ("{@:(?:x|yz)}", &["x", "yz", "xz"]),
    (
        "{@}.txt",
        &["a.txt", "a.b.txt", "a%20b.txt", ".txt", "atxt"],
    ),
    ("id-{@}-*", &["id-1-", "id-1-2-3", "id--", "id-1"]),
];

/// In lower case and with no port (row `host`).
const HOSTS: &[Piece] = &[
    ("gateway.test", &["gateway.test", "a.gateway.test"]),
    (
        "*.shop.test",
        &["a.shop.test", "a-b.shop.test", "shop.test", "a.b.shop.test"],
    ),
    (
        "**.shop.test",
        &["shop.test", "a.b.shop.test", "ashop.test"],
    ),
    ("api.**", &["api", "api.test", "api.a.b", "apis.test"]),
    ("a?.**.test", &["ab.test", "a1.x.y.test", "a.test"]),
    (
        "{@}.shop.test",
        &["eu.shop.test", "7.shop.test", "a.b.shop.test"],
    ),
    (
        "{@:[a-z]+}-*.test",
        &["eu-1.test", "eu-a-b.test", "1-eu.test"],
    ),
];

/// None of these can match across a comma (row `header-whole-line`).
const REGEXES: &[Piece] = &[
    ("gold", &["gold", "gold", "Gold", "golden"]),
    ("gold|silver", &["gold", "silver", "goldsilver"]),
    (r"\d+", &["7", "007", "7a", "-7"]),
    (r"\w{2,3}", &["ab", "a_1", "abcd", "a-b"]),
    (r"v\d+(\.\d+)?", &["v1", "v1.2", "v1.", "v1x2"]),
    ("(?i)yes", &["yes", "YES", "yess"]),
    (r"(?!no)[a-z]+", &["yes", "no", "none", "on"]),
    (r"([ab])\1", &["aa", "bb", "ab"]),
    (r"\p{Upper}\p{Alnum}*", &["A", "Ab1", "ab"]),
    (r"\Q1.0\E-?", &["1.0", "1.0-", "1x0"]),
    (r"^[a-f&&[^c]]++$", &["abd", "abc"]),
];

#[derive(Default)]
pub struct Conditions {
    pub predicates: Vec<Value>,
    /// The names that the predicates capture.
    pub variables: Vec<String>,
    /// Candidates for each segment of the path.
    pub segments: Vec<&'static [&'static str]>,
    /// Whether the pattern takes any further segments before or after those.
    pub open_end: Option<End>,
    pub hosts: &'static [&'static str],
    pub methods: &'static [&'static str],
    /// Candidates for the header `X-A`, the parameter `p` and the cookie `c`.
    pub header: &'static [&'static str],
    pub parameter: &'static [&'static str],
    pub cookie: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Front,
    Back,
}

impl Conditions {
    pub fn generate(dice: &mut Dice) -> Self {
        let mut conditions = Self::default();
        conditions.add_path(dice);
        if dice.one_in(6) {
            let (pattern, hosts) = dice.pick(HOSTS);
            let pattern = conditions.name_variable(pattern);
            conditions.predicates.push(json!(format!("Host={pattern}")));
            conditions.hosts = hosts;
        }
        if dice.one_in(6) {
            conditions.methods = dice.pick(&[&["GET"][..], &["GET", "POST"], &["PUT", "HEAD"]]);
            let methods = conditions.methods.join(",");
            conditions
                .predicates
                .push(json!(format!("Method={methods}")));
        }
        if dice.one_in(5) {
            conditions.header = conditions.add_value(dice, "Header", ("header", "X-A"));
        }
        if dice.one_in(5) {
            conditions.parameter = conditions.add_value(dice, "Query", ("param", "p"));
        }
        if dice.one_in(8) {
            conditions.cookie = conditions.add_value(dice, "Cookie", ("name", "c"));
        }
        if dice.one_in(10) {
            conditions.predicates.push(json!(dice.pick(&[
                "After=2001-01-01T00:00:00Z",
                "Before=2999-01-01T00:00:00+09:00[Asia/Tokyo]",
                "Between=1000000000000, 32000000000000",
                "RemoteAddr=127.0.0.0/8",
                "RemoteAddr=192.0.2.1, 127.0.0.1/31",
                "RemoteAddr=127.0.0.2/31",
            ])));
        }
        conditions
    }

    fn add_path(&mut self, dice: &mut Dice) {
        self.open_end = dice.pick(&[
            None,
            None,
            Some(End::Back),
            Some(End::Back),
            Some(End::Back),
            Some(End::Front),
        ]);
        let mut pieces = Vec::new();
        for _ in 0..=dice.up_to(2) {
            let (piece, candidates) = dice.pick(PATH_PIECES);
            pieces.push(self.name_variable(piece));
            self.segments.push(candidates);
        }
        if let Some(end) = self.open_end {
            let rest = self.name_variable(dice.pick(&["**", "**", "{*@}"]));
            match end {
                End::Front => pieces.insert(0, rest),
                End::Back => pieces.push(rest),
            }
        }
        // With `false`, Spring 4 and Spring 5 agree (row `trailing-slash`).
        self.predicates
            .push(json!(format!("Path=/{},false", pieces.join("/"))));
    }

    fn name_variable(&mut self, piece: &str) -> String {
        let name = format!("v{}", self.variables.len());
        let named = piece.replace('@', &name);
        if named != piece {
            self.variables.push(name);
        }
        named
    }

    fn add_value(
        &mut self,
        dice: &mut Dice,
        predicate: &str,
        field: (&str, &str),
    ) -> &'static [&'static str] {
        // Spring's Cookie needs a regular expression.
        if predicate != "Cookie" && dice.one_in(4) {
            self.predicates.push(definition(dice, predicate, &[field]));
            return WORDS;
        }
        let (regex, candidates) = dice.pick(REGEXES);
        self.predicates
            .push(definition(dice, predicate, &[field, ("regexp", regex)]));
        candidates
    }
}
