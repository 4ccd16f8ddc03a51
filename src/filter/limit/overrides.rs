//! `overrides` gives named keys a limit of their own, or none. `by` picks among them with another key.

use ahash::AHashMap;
use compact_str::CompactString;
use ipnet::IpNet;

use super::args::LimitReader;
use super::plans::PlanNames;
use crate::config::{Node, Section, same_name};
use crate::filter::BuildContext;
use crate::limit::algorithm::Limit;
use crate::message::{Key, KeySpec, Request, parse_network};

pub struct Overrides<T> {
    by: Option<KeySpec>,
    /// Whether `by` tells what a caller has signed up for, so that its count goes with it from one to the next.
    pub are_plans: bool,
    /// `None` is no limit.
    limits: Vec<Option<T>>,
    /// For each of `limits` that a key can meet besides another: what sets its buckets apart.
    /// In one bucket, the smaller limit would forget what was used under the larger.
    suffixes: Vec<Option<CompactString>>,
    /// Each name's fingerprint and limit, in order.
    terms: Vec<(String, Option<String>)>,
    /// Positions in `limits`.
    keys: AHashMap<Key, usize>,
    /// The narrowest first.
    networks: Vec<(IpNet, usize)>,
}

impl Default for Overrides<Limit> {
    fn default() -> Self {
        Self {
            by: None,
            are_plans: false,
            limits: Vec::new(),
            suffixes: Vec::new(),
            terms: Vec::new(),
            keys: AHashMap::new(),
            networks: Vec::new(),
        }
    }
}

impl Overrides<Limit> {
    pub fn read(
        reader: &LimitReader,
        key: &KeySpec,
        args: &Section,
        context: &BuildContext,
    ) -> Self {
        let mut overrides = Self {
            by: context.key(args, "by"),
            ..Self::default()
        };
        let is_apart = args.or("count-apart", false) || key.is_shared_by_all();
        overrides.are_plans = !is_apart && overrides.by.as_ref().is_some_and(KeySpec::can_be_plan);
        let section = args.section("overrides");
        if overrides.by.is_some() && !section.is_present() {
            args.error("by", "`by` picks an override, and there are no `overrides`");
        }
        for (name, node) in section.named() {
            if let Some(by) = &overrides.by {
                context.load_state::<PlanNames>().note_override(by, name);
            }
            let limit = if is_unlimited(node) {
                None
            } else {
                let Some(limit) = read_limit(reader, node, args) else {
                    continue;
                };
                Some(limit)
            };
            let position = overrides.limits.len();
            overrides.limits.push(limit);
            let network = parse_network(name);
            let fingerprint = blake3::hash(name.as_bytes()).to_hex();
            // The key of an IPv6 address is its /64.
            let splits_keys =
                overrides.by.is_some() || network.is_some_and(|network| network.prefix_len() > 64);
            overrides
                .suffixes
                .push(splits_keys.then(|| fingerprint[..8].into()));
            overrides.terms.push((
                fingerprint.to_string(),
                overrides.limits[position].as_ref().map(Limit::to_string),
            ));
            match network {
                Some(network) => overrides.networks.push((network, position)),
                None => {
                    let chooser = overrides.by.as_ref().unwrap_or(key);
                    for meaning in chooser.meanings(name) {
                        overrides.keys.insert(meaning, position);
                    }
                }
            }
        }
        overrides
            .networks
            .sort_by_key(|(network, _)| std::cmp::Reverse(network.prefix_len()));
        overrides.terms.sort_unstable();
        overrides
    }

    /// Equal for overrides that give each request the same limit.
    pub fn identity(&self) -> String {
        format!("{:?}", (&self.by, self.are_plans, &self.terms))
    }

    pub fn has_unlimited(&self) -> bool {
        self.limits.iter().any(Option::is_none)
    }

    /// Those that a key can meet besides another, each with its limit if it has one.
    pub fn with_suffixes(&self) -> impl Iterator<Item = (Option<&Limit>, &str)> {
        let all = self.limits.iter().zip(&self.suffixes);
        all.filter_map(|(limit, suffix)| Some((limit.as_ref(), suffix.as_deref()?)))
    }
}

fn is_unlimited(node: &Node) -> bool {
    node.text()
        .is_some_and(|text| same_name("none", &text.value) || same_name("unlimited", &text.value))
}

/// `args` are the limiter's. An override's name may be a secret, so messages give only its line.
fn read_limit<'a>(reader: &LimitReader, node: &'a Node, args: &Section<'a>) -> Option<Limit> {
    let mut own = if node.text().is_some() {
        let mut own = Section::empty("an override", node.line, args.report());
        own.set(reader.inherited[0], node);
        own
    } else {
        Section::of("an override", node, args.report())
    };
    for key in reader.inherited {
        if own.at_path(key).is_none()
            && let Some(inherited) = args.at_path(key)
        {
            own.set(key, inherited);
        }
    }
    (reader.read)(&own)
}

impl<T> Overrides<T> {
    /// `convert` also gets the suffix of an override that has buckets of its own.
    pub fn map<U>(self, convert: impl Fn(T, Option<&str>) -> U) -> Overrides<U> {
        let Self {
            by,
            are_plans,
            limits,
            suffixes,
            terms,
            keys,
            networks,
        } = self;
        let limits = limits
            .into_iter()
            .zip(&suffixes)
            .map(|(limit, suffix)| Some(convert(limit?, suffix.as_deref())))
            .collect();
        Overrides {
            by,
            are_plans,
            limits,
            suffixes,
            terms,
            keys,
            networks,
        }
    }

    /// Those that have buckets of their own.
    pub fn with_own_buckets(&self) -> impl Iterator<Item = &T> {
        self.limits
            .iter()
            .zip(&self.suffixes)
            .filter_map(|(limit, suffix)| suffix.as_ref().and(limit.as_ref()))
    }

    /// The override for a request whose bucket is `key`.
    pub fn of_request(&self, request: &Request, key: &Key) -> Option<&Option<T>> {
        if self.limits.is_empty() {
            return None;
        }
        let chooser = match &self.by {
            Some(by) => by.find(request)?,
            None => key.clone(),
        };
        let ip = request.ctx.client_ip;
        let is_address = !self.networks.is_empty() && chooser == KeySpec::of_address(ip);
        self.find(&chooser, is_address.then_some(ip))
    }

    pub fn by(&self) -> Option<&KeySpec> {
        self.by.as_ref()
    }

    /// Those that have a limit.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.limits.iter().flatten()
    }

    pub fn find(&self, key: &Key, address: Option<std::net::IpAddr>) -> Option<&Option<T>> {
        if let Some(&position) = self.keys.get(key) {
            return self.limits.get(position);
        }
        let address = address?;
        let (_, position) = self
            .networks
            .iter()
            .find(|(network, _)| network.contains(&address))?;
        self.limits.get(*position)
    }
}
