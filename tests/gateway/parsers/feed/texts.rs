//! Short texts, each with a function of its own.

use tidegate::internals::config::{FromText, Language, Rate, WholeMatch, declarations, masked};
use tidegate::internals::message::{KeySpec, RegexBudget};
use tidegate::internals::store::{DatabaseUrl, WordQuery, title_terms};
use tidegate::internals::telemetry::{ClientFilter, parse_statuses};

use super::{Parser, two_parts};

const SECRET: &str = "Zq9-planted-7Xw";

pub const PARSERS: &[Parser] = &[
    Parser {
        name: "rate-and-key",
        seeds: &[
            "100/s",
            "0.1/min",
            "1e3/day",
            "header:X-A|cookie:b",
            "claim:a.b",
        ],
        feed: rate_and_key,
    },
    Parser {
        name: "tail-filter",
        seeds: &["429, 5xx", "655XX", "203.0.113.0/24"],
        feed: tail_filter,
    },
    Parser {
        name: "java-regex",
        seeds: &["(?U)\\d+\\Q.é\\E[^\\w\\h-]\\p{Alpha}\\<\\v(a)\\1\n1.é+b<\naa"],
        feed: java_regex,
    },
    Parser {
        name: "java-code",
        seeds: &[
            "import a.B as C\n@Bean @Order(1) public GlobalFilter a(B<C> b) { return new D('\"'); } // e",
            "/* a /* b */ */ abstract class A<T>(val b: B) : GlobalFilter { val c = \"${\"d\"}\" + \"\"\"e\"\"\" }\nbean<F> { filter(g) }",
        ],
        feed: java_code,
    },
    Parser {
        name: "secrets",
        seeds: &["Bearer ${A} token=é&b /hooks/0123456789012345678901\n/a?key={b}&sig=c, d:e@f"],
        feed: secrets,
    },
    Parser {
        name: "database-url",
        seeds: &[
            "postgres://ann:\n@db:5432/a?sslmode=require&options[a]=b",
            "mysql://db/a?ssl-mode=required&password=\n&useSSL=true",
        ],
        feed: database_url,
    },
    Parser {
        name: "search-words",
        seeds: &["iPhone冬季促销, İß セール 2027"],
        feed: search_words,
    },
];

fn tail_filter(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    ClientFilter::parse(&text);
    for range in parse_statuses(&text).unwrap_or_default() {
        assert!(*range.start() >= 100 && *range.end() < 1000, "{text}");
    }
}

fn rate_and_key(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    assert!(
        Rate::parse(&text).is_ok_and(|rate| rate.interval() > 0.0 && rate.interval().is_finite())
            || Rate::parse(&text).is_err(),
        "{text}"
    );
    for spec in text.parse::<KeySpec>().iter() {
        spec.meanings(&text);
    }
}

/// The input is an expression, and on a second line a text.
fn java_regex(input: &[u8]) {
    let (expression, text) = two_parts(input);
    let matches = |expression: &str, text: &str| {
        let pattern = WholeMatch::parse(expression).ok()?;
        pattern.is_match(text, &RegexBudget::default()).ok()
    };
    matches(&expression, &text);
    if !expression.contains(r"\E") {
        let quoted = format!(r"\Q{expression}\E");
        assert_eq!(matches(&quoted, &expression), Some(true));
        assert_eq!(matches(&quoted, &text), Some(text == expression));
    }
}

fn java_code(input: &[u8]) {
    let code = String::from_utf8_lossy(input);
    let lines: Vec<_> = code.split('\n').collect();
    let commented = format!("//{}", code.replace(['\n', '\r'], "\n//"));
    for language in [Language::Java, Language::Kotlin] {
        // An alias has no line.
        for found in declarations(&code, language) {
            assert!(found.line == 0 || lines[found.line as usize - 1].contains(&found.name));
        }
        assert!(declarations(&commented, language).is_empty());
    }
}

/// The two lines of the input stand around a URL with a password.
fn secrets(input: &[u8]) {
    let (before, after) = two_parts(input);
    let shown = masked(&format!("{before} https://ann:{SECRET}@a.example{after}"));
    assert!(!shown.contains(SECRET) || before.contains(SECRET) || after.contains(SECRET));
}

/// The two lines of the input stand around a secret.
fn database_url(input: &[u8]) {
    let (before, after) = two_parts(input);
    let text = format!("{before}{SECRET}{after}");
    let shown = match DatabaseUrl::parse(&text) {
        Ok(DatabaseUrl::File(_)) => return,
        Ok(url) => url.to_string(),
        Err(why) => why.unwrap_or_default(),
    };
    if url::Url::parse(&text).is_ok_and(|url| url.password() == Some(SECRET)) {
        assert!(!shown.contains(SECRET) || text.matches(SECRET).count() > 1);
    }
}

/// A search for a title's own text finds it in the index.
fn search_words(input: &[u8]) {
    let title = String::from_utf8_lossy(input);
    let indexed = title_terms(&title);
    let query = WordQuery::new(&title);
    let is_found = query
        .title_terms()
        .iter()
        .all(|term| indexed.contains(term));
    assert!(is_found || query.parts.is_empty());
}
