//! `Version=1.2+`: the API version that a request asks for, found where `spring.webflux.apiversion` or the gateway's `version` says.

use std::borrow::Cow;
use std::sync::Arc;

use http::{HeaderName, header};

use super::{BuiltPredicate, Predicate, PredicateFactory};
use crate::config::{FromText, Section, Shortcut};
use crate::message::{Failure, Request, Variable, headers, path};

pub const VERSION: PredicateFactory = PredicateFactory {
    name: "Version",
    summary: "The request asks for this API version, or with `+` for a later one.",
    example: "Version=1.2+",
    depends_on_caller: false,
    shortcut: Shortcut::InOrder(&["version"]),
    build: |args, context| {
        let VersionSettings {
            header,
            parameter,
            segment,
            media_types,
            ..
        } = &*context.versions;
        if header.is_none() && parameter.is_none() && segment.is_none() && media_types.is_empty() {
            args.error("version", "nothing says where requests carry their version")
                .hint("set `spring.webflux.apiversion.use.header`");
        }
        BuiltPredicate::of(HasVersion(
            args.required("version")?,
            context.versions.clone(),
        ))
    },
};

#[derive(Clone, Copy)]
struct Version {
    numbers: [u32; 3],
    or_later: bool,
}

impl FromText for Version {
    const EXPECTED: &str = "a version such as 1.2, or 1.2+ for that and later ones";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let digits = text
            .trim()
            .trim_start_matches(|first: char| !first.is_ascii_digit());
        let mut numbers = [0; 3];
        for (at, part) in digits.trim_end_matches('+').split('.').enumerate() {
            *numbers.get_mut(at).ok_or(None)? = part.parse().map_err(|_| None)?;
        }
        Ok(Self {
            numbers,
            or_later: digits.ends_with('+'),
        })
    }
}

#[derive(Default)]
pub struct VersionSettings {
    header: Option<HeaderName>,
    parameter: Option<String>,
    segment: Option<u32>,
    /// Each with the name of its parameter.
    media_types: Vec<(String, String)>,
    default: Option<Version>,
    is_required: bool,
}

impl VersionSettings {
    /// The gateway's own keys win over those of Spring Boot's `apiversion`.
    pub fn read(own: &Section, boot: &Section) -> Self {
        let places = boot.section("use");
        let parameter_name = own.or("media-type-param-name", "version".to_owned());
        let own_media_type = own.optional("media-type").zip(Some(parameter_name));
        let by_media_type = places.section("media-type-parameter");
        let mut media_types = Vec::from_iter(own_media_type);
        for (kind, name) in by_media_type.named() {
            let kind = kind.trim_matches(['[', ']']).to_owned();
            let name = by_media_type.convert(&kind, name);
            media_types.extend(Some(kind).zip(name));
        }
        Self {
            header: own.optional("header-name").or(places.optional("header")),
            parameter: own
                .optional("request-param-name")
                .or(places.optional("query-parameter")),
            segment: own
                .optional("path-segment")
                .or(places.optional("path-segment")),
            media_types,
            default: own.optional("default-version").or(boot.optional("default")),
            is_required: own.or("required", boot.or("required", false)),
        }
    }

    fn find<'a>(&'a self, request: &'a Request) -> Option<Cow<'a, str>> {
        let in_media_type = |(kind, name): &'a (String, String)| {
            let items = [header::ACCEPT, header::CONTENT_TYPE]
                .into_iter()
                .flat_map(|name| headers::items(&request.headers, name));
            let mut parameters = items
                .filter_map(|item| str::from_utf8(item).ok()?.strip_prefix(kind))
                .flat_map(|rest| rest.split(';'));
            parameters.find_map(|parameter| {
                Some(
                    parameter
                        .trim()
                        .strip_prefix(name)?
                        .strip_prefix('=')?
                        .trim_matches('"')
                        .into(),
                )
            })
        };
        let in_header = self
            .header
            .as_ref()
            .and_then(|name| request.headers.get(name));
        in_header
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .or_else(|| request.query(self.parameter.as_ref()?).next())
            .or_else(|| self.media_types.iter().find_map(in_media_type))
            .or_else(|| {
                path::segments(request.path())
                    .nth(self.segment? as usize)
                    .map(path::decode)
            })
    }
}

struct HasVersion(Version, Arc<VersionSettings>);

impl Predicate for HasVersion {
    fn test(&self, request: &Request, _: &mut Vec<Variable>) -> Result<bool, Failure> {
        let Self(wanted, source) = self;
        let fits = |given: Version| {
            given.numbers == wanted.numbers || (wanted.or_later && given.numbers > wanted.numbers)
        };
        Ok(match source.find(request) {
            Some(text) => Version::parse(&text).is_ok_and(fits),
            None => source.default.map_or(!source.is_required, fits),
        })
    }
}
