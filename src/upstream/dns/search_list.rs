//! Which full names a name may stand for, and in what order, as glibc has it.

use hickory_resolver::proto::rr::Name;
use hickory_resolver::system_conf::read_system_conf;

const MAX_NDOTS: usize = 15;

pub struct SearchList {
    domains: Vec<Name>,
    /// A name with this many dots is first tried as it is.
    ndots: usize,
}

#[derive(Debug, PartialEq)]
pub struct Candidate {
    pub name: Name,
    /// Whether it ends in a domain of the list.
    pub is_searched: bool,
}

impl SearchList {
    /// From resolv.conf, with `LOCALDOMAIN` and `RES_OPTIONS` laid over it.
    pub fn of_system() -> Self {
        let mut list = Self {
            domains: Vec::new(),
            ndots: 1,
        };
        if let Ok((config, options)) = read_system_conf() {
            list.ndots = options.ndots;
            list.domains = config.search().to_vec();
            if list.domains.is_empty() {
                list.domains.extend(config.domain().cloned());
            }
        }
        if let Ok(domains) = std::env::var("LOCALDOMAIN") {
            list.domains = domains
                .split_whitespace()
                .filter_map(|domain| Name::from_ascii(domain).ok())
                .collect();
        }
        let options = std::env::var("RES_OPTIONS").unwrap_or_default();
        let ndots = options
            .split_whitespace()
            .rev()
            .find_map(|option| option.strip_prefix("ndots:")?.parse().ok());
        list.ndots = ndots.unwrap_or(list.ndots).min(MAX_NDOTS);
        list
    }

    pub fn candidates(&self, name: &Name) -> Vec<Candidate> {
        let mut as_it_is = Candidate {
            name: name.clone(),
            is_searched: false,
        };
        as_it_is.name.set_fqdn(true);
        if name.is_fqdn() {
            return vec![as_it_is];
        }
        let searched = self
            .domains
            .iter()
            .filter_map(|domain| name.clone().append_domain(domain).ok());
        let mut candidates: Vec<_> = searched
            .map(|name| Candidate {
                name,
                is_searched: true,
            })
            .collect();
        let dots = name.iter().count().saturating_sub(1);
        let position = if dots >= self.ndots {
            0
        } else {
            candidates.len()
        };
        candidates.insert(position, as_it_is);
        candidates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidates(name: &str) -> Vec<String> {
        let domains = ["a.test", "b.test."].map(|domain| Name::from_ascii(domain).unwrap());
        let list = SearchList {
            domains: domains.into(),
            ndots: 2,
        };
        list.candidates(&Name::from_ascii(name).unwrap())
            .iter()
            .map(|candidate| candidate.name.to_ascii())
            .collect()
    }

    #[test]
    fn the_dots_in_a_name_decide_the_order() {
        assert_eq!(
            candidates("api.prod"),
            ["api.prod.a.test.", "api.prod.b.test.", "api.prod."]
        );
        assert_eq!(
            candidates("x.y.z"),
            ["x.y.z.", "x.y.z.a.test.", "x.y.z.b.test."]
        );
        assert_eq!(candidates("api."), ["api."]);
    }
}
