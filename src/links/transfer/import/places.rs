//! The domains and codes that a row names, as another shortener writes them.

use super::columns::Field;
use crate::links::error::{LinkError, Result};
use crate::links::{Policy, codes};
use crate::message::path;

#[derive(PartialEq)]
pub struct Place {
    pub code: String,
    pub domain: Option<String>,
}

pub struct Places<'a> {
    pub policy: &'a Policy,
    /// For the rows that name none.
    pub default_domain: Option<&'a str>,
}

impl Places<'_> {
    /// Each distinct one.
    pub fn of<'c>(
        &self,
        cell: &impl Fn(Field) -> Option<&'c str>,
        ignore_case: bool,
    ) -> Result<Vec<Place>> {
        let custom_links = cell(Field::CustomLinks)
            .unwrap_or_default()
            .split([',', ';', '|', ' '])
            .filter(|link| !link.is_empty())
            .map(|link| split_short_link(link, self.policy));
        let main = match (cell(Field::ShortUrl), cell(Field::ShortCode)) {
            // Beside its URL, a code is as it was issued, with nothing escaped.
            (Some(url), Some(code)) if !code.contains("://") => {
                Some(Ok((split_host(url).0, code.to_owned())))
            }
            (Some(link), _) | (None, Some(link)) => Some(split_short_link(link, self.policy)),
            (None, None) => None,
        };
        let mut places = Vec::new();
        for link in custom_links.chain(main) {
            let (host, code) = link?;
            let place = Place {
                code: codes::foreign(&code, ignore_case)?,
                domain: self.domain(cell(Field::Domain), host),
            };
            if !places.contains(&place) {
                places.push(place);
            }
        }
        Ok(places)
    }

    /// A domain that a row states must be one of ours. The host of an old short link, such as `bit.ly`, need not be.
    pub fn domain(&self, stated: Option<&str>, host: Option<&str>) -> Option<String> {
        let stated = stated.filter(|name| !name.eq_ignore_ascii_case("default"));
        let ours = host.filter(|host| self.policy.domains.get(&host.to_lowercase()).is_some());
        stated.or(ours).or(self.default_domain).map(str::to_owned)
    }
}

/// The host, if there is one, and the code: for `https://a.co/x`, `a.co/x`, `/x/` or `x`.
/// The code is the whole path, less what a redirect route has before its codes.
pub fn split_short_link<'t>(link: &'t str, policy: &Policy) -> Result<(Option<&'t str>, String)> {
    let (host, rest) = split_host(link);
    if host.is_none() && !rest.starts_with('/') {
        return Ok((None, path::decode(rest).into_owned()));
    }
    let (path, _fragment) = rest.split_once('#').unwrap_or((rest, ""));
    if path.contains('?') {
        return Err(LinkError::invalid(
            "the short link has a query, which cannot be part of a code; remove it",
        ));
    }
    let code = policy.after_mount(path).unwrap_or(path);
    Ok((host, path::decode(code).into_owned()))
}

/// `v1.2/notes` has no host, since no top-level domain is a number.
fn split_host(link: &str) -> (Option<&str>, &str) {
    let after_scheme = link.split_once("://").map(|(_, rest)| rest);
    let rest = after_scheme.unwrap_or(link);
    let (first, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let ends_as_domain = first
        .rsplit_once('.')
        .is_some_and(|(_, last)| last.len() > 1 && last.chars().all(char::is_alphabetic));
    let is_host = !path.is_empty() && (ends_as_domain || first.contains(':'));
    if after_scheme.is_some() || is_host {
        (Some(first), path)
    } else {
        (None, link)
    }
}
