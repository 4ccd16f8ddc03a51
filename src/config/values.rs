//! The types that a setting or an argument can have.

use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroU32, NonZeroU64, NonZeroUsize};

use http::{HeaderName, Method, StatusCode};
use ipnet::IpNet;

use super::node::{Content, Node};
use super::{build_tokens, same_name, suggest};
use crate::message::{KeySpec, Networks, parse_network};

pub struct Mistake {
    pub(super) line: u32,
    pub(super) message: String,
    pub(super) hint: Option<String>,
}

pub trait Value: Sized {
    fn expected() -> String;
    fn read(node: &Node) -> Result<Self, Mistake>;

    fn to_text(&self) -> Option<String> {
        None
    }
}

/// A value that is written as one scalar.
///
/// `String`, `bool`, numbers, `Duration`, `IpAddr`, `HeaderName`, `HeaderValue`, `Method` and `StatusCode` are such values.
pub trait FromText: Sized {
    /// Completes "must be ...".
    const EXPECTED: &str;
    /// Whether `${name}` means something of its own here.
    const KEEPS_PLACEHOLDERS: bool = false;
    /// Whether it may hold a password, and so is left out of messages.
    const IS_SECRET: bool = false;

    /// The error is the fix, if there is more to say than what was expected.
    fn parse(text: &str) -> Result<Self, Option<String>>;

    /// The value as a file would have it. The reference shows a default by this.
    fn to_text(&self) -> Option<String> {
        None
    }
}

/// The message and the hint for a value that needs the placeholder `name`.
pub(super) fn unset_placeholder(name: &str) -> (String, String) {
    match build_tokens::variable_of(name) {
        Some(variable) => (
            format!("uses `{name}`, which only the Java build fills in"),
            format!("write the value out, or set {variable} in the environment"),
        ),
        None => (
            format!("uses `${{{name}}}`, which is not set"),
            format!("set {name} in the environment, or write `${{{name}:default}}`"),
        ),
    }
}

impl<T: FromText> Value for T {
    fn expected() -> String {
        T::EXPECTED.to_owned()
    }

    fn read(node: &Node) -> Result<Self, Mistake> {
        let mistake = |message, hint| Mistake {
            line: node.line,
            message,
            hint,
        };
        let Some(text) = node.text() else {
            let hint = node
                .entries()
                .map(|_| "put quotes around text that holds `: ` or starts with `{`".to_owned());
            return Err(mistake(
                format!("must be {}, not a list or a map", T::EXPECTED),
                hint,
            ));
        };
        if let Some(name) = text.unset.first().filter(|_| !T::KEEPS_PLACEHOLDERS) {
            let (message, hint) = unset_placeholder(name);
            return Err(mistake(message, Some(hint)));
        }
        let found = || {
            if T::IS_SECRET {
                String::new()
            } else {
                format!(", not `{}`", text.shown())
            }
        };
        T::parse(&text.value)
            .map_err(|hint| mistake(format!("must be {}{}", T::EXPECTED, found()), hint))
    }

    fn to_text(&self) -> Option<String> {
        FromText::to_text(self)
    }
}

/// A list, or one text with commas.
impl<T: FromText> Value for Vec<T> {
    fn expected() -> String {
        format!("a list, each {}", T::EXPECTED)
    }

    fn read(node: &Node) -> Result<Self, Mistake> {
        match &node.content {
            Content::Text(text) => text
                .split_commas(0)
                .map(|piece| T::read(&Node::from_text(node.line, piece)))
                .collect(),
            _ => node.items().iter().map(T::read).collect(),
        }
    }

    fn to_text(&self) -> Option<String> {
        let items: Option<Vec<_>> = self.iter().map(FromText::to_text).collect();
        Some(items?.join(", "))
    }
}

/// Picks by name, ignoring case, `-` and `_`.
pub fn choice<T: Copy>(text: &str, options: &[(&str, T)]) -> Result<T, Option<String>> {
    let found = options
        .iter()
        .find(|(name, _)| same_name(name, text.trim()));
    found
        .map(|(_, value)| *value)
        .ok_or_else(|| Some(suggest(text, options.iter().map(|(name, _)| *name))))
}

/// The first name that [`choice`] takes for `value`.
pub fn choice_name<T: PartialEq>(value: &T, options: &[(&str, T)]) -> Option<String> {
    let (name, _) = options.iter().find(|(_, option)| option == value)?;
    Some((*name).to_owned())
}

impl FromText for String {
    const EXPECTED: &str = "text";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        Ok(text.to_owned())
    }

    fn to_text(&self) -> Option<String> {
        Some(self.clone())
    }
}

impl FromText for bool {
    const EXPECTED: &str = "true or false";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[
                ("true", true),
                ("yes", true),
                ("on", true),
                ("false", false),
                ("no", false),
                ("off", false),
            ],
        )
        .map_err(|_| None)
    }

    fn to_text(&self) -> Option<String> {
        Some(self.to_string())
    }
}

macro_rules! whole_numbers {
    ($($number:ty: $expected:literal),* $(,)?) => {
        $(impl FromText for $number {
            const EXPECTED: &str = $expected;

            fn parse(text: &str) -> Result<Self, Option<String>> {
                text.trim().replace('_', "").parse().map_err(|_| None)
            }

            fn to_text(&self) -> Option<String> {
                Some(self.to_string())
            }
        })*
    };
}

whole_numbers! {
    u8: "a whole number from 0 to 255",
    u16: "a whole number from 0 to 65535",
    NonZeroU16: "a whole number from 1 to 65535",
    u32: "a whole number from 0 to 4294967295",
    u64: "a whole number that is not negative",
    usize: "a whole number that is not negative",
    i32: "a whole number",
    i64: "a whole number",
    NonZeroU64: "a whole number above 0",
    NonZeroU32: "a whole number from 1 to 4294967295",
    NonZeroUsize: "a whole number above 0",
}

impl FromText for f64 {
    const EXPECTED: &str = "a number that is not negative";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim()
            .replace('_', "")
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite() && *number >= 0.0)
            .ok_or(None)
    }

    fn to_text(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl FromText for IpAddr {
    const EXPECTED: &str = "an IP address such as 0.0.0.0";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        if text.eq_ignore_ascii_case("localhost") {
            return Ok([127, 0, 0, 1].into());
        }
        text.trim()
            .trim_matches(['[', ']'])
            .parse()
            .map_err(|_| None)
    }

    fn to_text(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl FromText for IpNet {
    const EXPECTED: &str = "an address or a CIDR such as 10.0.0.0/8";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        parse_network(text.trim()).ok_or(None)
    }
}

impl Value for Networks {
    fn expected() -> String {
        Vec::<IpNet>::expected()
    }

    fn read(node: &Node) -> Result<Self, Mistake> {
        Vec::read(node).map(Self::new)
    }
}

impl FromText for HeaderName {
    const EXPECTED: &str = "a header name";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim().parse().map_err(|_| None)
    }

    fn to_text(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl FromText for Method {
    const EXPECTED: &str = "a method such as GET";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim().to_ascii_uppercase().parse().map_err(|_| None)
    }

    fn to_text(&self) -> Option<String> {
        Some(self.to_string())
    }
}

impl FromText for StatusCode {
    const EXPECTED: &str = "a status such as 503 or SERVICE_UNAVAILABLE";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let text = text.trim();
        let is_named = |status: &Self| {
            status
                .canonical_reason()
                .is_some_and(|name| same_name(&name.replace(' ', ""), text))
        };
        let mut all = (200..600).filter_map(|code| Self::from_u16(code).ok());
        all.find(|status| status.as_str() == text || is_named(status))
            .ok_or(None)
    }

    fn to_text(&self) -> Option<String> {
        Some(self.as_str().to_owned())
    }
}

impl FromText for jiff::tz::TimeZone {
    const EXPECTED: &str = "a time zone such as UTC or Asia/Shanghai";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        jiff::fmt::temporal::DateTimeParser::new()
            .parse_time_zone(text.trim())
            .map_err(|_| None)
    }

    fn to_text(&self) -> Option<String> {
        self.iana_name().map(str::to_owned)
    }
}

struct KeyPart(KeySpec);

impl FromText for KeyPart {
    const EXPECTED: &str = "a key such as ip, header:X-Api-Key or route";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let kind = |piece: &str| {
            piece
                .split_inclusive(':')
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        text.parse()
            .map(Self)
            .map_err(|piece: String| Some(suggest(&kind(&piece), KeySpec::NAMES)))
    }
}

impl Value for KeySpec {
    fn expected() -> String {
        KeyPart::EXPECTED.to_owned()
    }

    fn read(node: &Node) -> Result<Self, Mistake> {
        let parts = Vec::<KeyPart>::read(node)?;
        if parts.is_empty() {
            return Err(Mistake {
                line: node.line,
                message: format!("must be {}", KeyPart::EXPECTED),
                hint: None,
            });
        }
        Ok(Self::combine(parts.into_iter().map(|part| part.0)))
    }
}

/// Text that is never shown.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl FromText for Secret {
    const EXPECTED: &str = "text";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        Ok(Self(text.to_owned()))
    }
}

impl FromText for jiff::Timestamp {
    const EXPECTED: &str =
        "a time such as 2031-05-01T08:00:00+02:00[Europe/Rome], or milliseconds since 1970";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let milliseconds = || Self::from_millisecond(text.trim().parse().ok()?).ok();
        text.trim().parse().ok().or_else(milliseconds).ok_or(None)
    }
}

impl FromText for http::HeaderValue {
    const EXPECTED: &str = "one line of text";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        text.trim().parse().map_err(|_| None)
    }

    fn to_text(&self) -> Option<String> {
        self.to_str().ok().map(str::to_owned)
    }
}

pub struct WebUrl(pub url::Url);

impl FromText for WebUrl {
    const EXPECTED: &str = "an http or https URL";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        url::Url::parse(text.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .map(Self)
            .ok_or(None)
    }
}
