//! `SecureHeaders` adds each browser-protecting header that the response lacks.

use http::{HeaderName, HeaderValue};

use super::response_header::on_response;
use super::{FileSections, FilterFactory, LoadState, Role};
use crate::config::{Section, Shortcut};
use crate::message::headers;

/// The key that sets each header, the header, and Spring's default.
const HEADERS: [(&str, &str, &str); 9] = [
    (
        "xss-protection-header",
        "x-xss-protection",
        "1 ; mode=block",
    ),
    (
        "strict-transport-security",
        "strict-transport-security",
        "max-age=631138519",
    ),
    ("frame-options", "x-frame-options", "DENY"),
    ("content-type-options", "x-content-type-options", "nosniff"),
    ("referrer-policy", "referrer-policy", "no-referrer"),
    (
        "content-security-policy",
        "content-security-policy",
        "default-src 'self' https:; font-src 'self' https: data:; img-src 'self' https: data:; object-src 'none'; \
         script-src https:; style-src 'self' https: 'unsafe-inline'",
    ),
    ("download-options", "x-download-options", "noopen"),
    (
        "permitted-cross-domain-policies",
        "x-permitted-cross-domain-policies",
        "none",
    ),
    (OPT_IN, OPT_IN, ""),
];
/// Spring has other names for a route's arguments than for the global keys. In the order of `HEADERS`.
const SPRING_ARGUMENTS: [&str; HEADERS.len()] = [
    "xss-protection-header-value",
    "strict-transport-security-header-value",
    "frame-options-header-value",
    "content-type-options-header-value",
    "referrer-policy-header-value",
    "content-security-policy-header-value",
    "download-options-header-value",
    "permitted-cross-domain-policies-header-value",
    "permission-policy-header-value",
];
const OPT_IN: &str = "permissions-policy";
const FEATURES: &str = "accelerometer ambient-light-sensor autoplay battery camera cross-origin-isolated display-capture \
    document-domain encrypted-media execution-while-not-rendered execution-while-out-of-viewport fullscreen geolocation \
    gyroscope keyboard-map magnetometer microphone midi navigation-override payment picture-in-picture \
    publickey-credentials-get screen-wake-lock sync-xhr usb web-share xr-spatial-tracking";

pub const SECURE_HEADERS: FilterFactory = FilterFactory {
    name: "SecureHeaders",
    summary: "Adds each browser-protecting header that the answer lacks.",
    example: "SecureHeaders",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[]),
    build: |args, context| {
        let mut chosen = context.load_state::<SecureHeaders>().overridden(args);
        for (line, key) in chosen.0.iter_mut().zip(SPRING_ARGUMENTS) {
            line.value = args.or(key, line.value.clone());
        }
        let lines: Vec<_> = chosen.0.into_iter().filter(|line| line.is_on).collect();
        on_response(move |_, response| {
            for line in &lines {
                response.headers.insert_if_absent(&line.name, &line.value);
            }
        })
    },
};

pub struct SecureHeaders([SecureHeader; HEADERS.len()]);

#[derive(Clone)]
struct SecureHeader {
    key: &'static str,
    name: HeaderName,
    value: HeaderValue,
    is_on: bool,
}

impl LoadState for SecureHeaders {
    fn read(file: &FileSections) -> Self {
        Self::from_section(&file.filter.section("secure-headers"))
    }
}

fn read_names(section: &Section, key: &str) -> Vec<HeaderName> {
    let names: Vec<HeaderName> = section.or(key, Vec::new());
    for name in &names {
        if !HEADERS.iter().any(|(_, known, _)| name == known) {
            section.error(key, format!("`{name}` is not one of the secure headers"));
        }
    }
    names
}

impl SecureHeaders {
    fn from_section(section: &Section) -> Self {
        let denials: Vec<_> = FEATURES
            .split(' ')
            .map(|feature| format!("{feature}=()"))
            .collect();
        let defaults = HEADERS.map(|(key, name, value)| SecureHeader {
            key,
            name: HeaderName::from_static(name),
            value: if key == OPT_IN {
                headers::text_value(&denials.join(", "))
            } else {
                HeaderValue::from_static(value)
            },
            is_on: key != OPT_IN,
        });
        Self(defaults).overridden(section)
    }

    fn overridden(&self, section: &Section) -> Self {
        let enabled = read_names(section, "enable");
        let disabled = read_names(section, "disable");
        let has_lists = ["enable", "disable", OPT_IN]
            .iter()
            .any(|key| section.has(key));
        Self(self.0.clone().map(|line| {
            let is_usual = line.key != OPT_IN || enabled.contains(&line.name);
            let is_on = if has_lists {
                is_usual && !disabled.contains(&line.name)
            } else {
                line.is_on
            };
            SecureHeader {
                value: section.or(line.key, line.value),
                is_on,
                ..line
            }
        }))
    }
}
