//! `overrides` gives named keys a limit of their own, or none. `by` picks among them with another key.

use ahash::AHashMap;
use compact_str::CompactString;
use ipnet::IpNet;

use super::Shape;
use crate::config::{Section, same_name};
use crate::filter::BuildContext;
use crate::limit::algorithm::Limit;
use crate::message::{Key, KeySpec, Request, parse_network};

pub struct Overrides<T> {
    by: Option<KeySpec>,
    /// `None` is no limit.
    limits: Vec<Option<T>>,
    /// For each of `limits` that a key can meet besides another: what sets its buckets apart.
    /// In one bucket, the smaller limit would forget what was used under the larger.
    marks: Vec<Option<CompactString>>,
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
            limits: Vec::new(),
            marks: Vec::new(),
            terms: Vec::new(),
            keys: AHashMap::new(),
            networks: Vec::new(),
        }
    }
}

impl Overrides<Limit> {
    pub fn read(shape: &Shape, key: &KeySpec, args: &Section, context: &BuildContext) -> Self {
        let mut overrides = Self {
            by: context.key(args, "by"),
            ..Self::default()
        };
        let section = args.section("overrides");
        if overrides.by.is_some() && !section.is_present() {
            args.error("by", "`by` picks an override, and there are no `overrides`");
        }
        for (name, node) in section.named() {
            // The name may be a secret, so messages give only its line.
            let mut own = Section::empty("an override", node.line, args.report());
            match node.text() {
                Some(text)
                    if ["none", "unlimited"]
                        .iter()
                        .any(|word| same_name(word, &text.value)) =>
                {
                    overrides.limits.push(None)
                }
                text => {
                    match text {
                        Some(_) => own.set(shape.inherited[0], node),
                        None => own = Section::of("an override", node, args.report()),
                    }
                    for key in shape.inherited {
                        if let (None, Some(inherited)) = (own.at_path(key), args.at_path(key)) {
                            own.set(key, inherited);
                        }
                    }
                    let Some(limit) = (shape.read)(&own) else {
                        continue;
                    };
                    overrides.limits.push(Some(limit));
                }
            }
            let position = overrides.limits.len() - 1;
            let network = parse_network(name);
            let fingerprint = blake3::hash(name.as_bytes()).to_hex();
            // The key of an IPv6 address is its /64.
            let splits_keys =
                overrides.by.is_some() || network.is_some_and(|network| network.prefix_len() > 64);
            overrides
                .marks
                .push(splits_keys.then(|| fingerprint[..8].into()));
            overrides.terms.push((
                fingerprint.to_string(),
                overrides.limits[position].as_ref().map(Limit::to_string),
            ));
            match network {
                Some(network) => overrides.networks.push((network, position)),
                None => overrides.keys.extend(
                    overrides
                        .by
                        .as_ref()
                        .unwrap_or(key)
                        .meanings(name)
                        .into_iter()
                        .map(|key| (key, position)),
                ),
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
        format!("{:?}", (&self.by, &self.terms))
    }
}

impl<T> Overrides<T> {
    /// `convert` also gets the mark of an override that has buckets of its own.
    pub fn map<U>(self, convert: impl Fn(T, Option<&str>) -> U) -> Overrides<U> {
        let Self {
            by,
            limits,
            marks,
            terms,
            keys,
            networks,
        } = self;
        let limits = limits
            .into_iter()
            .zip(&marks)
            .map(|(limit, mark)| Some(convert(limit?, mark.as_deref())))
            .collect();
        Overrides {
            by,
            limits,
            marks,
            terms,
            keys,
            networks,
        }
    }

    /// Those that have buckets of their own.
    pub fn apart(&self) -> impl Iterator<Item = &T> {
        self.limits
            .iter()
            .zip(&self.marks)
            .filter_map(|(limit, mark)| mark.as_ref().and(limit.as_ref()))
    }

    /// The override for a request whose bucket is `key`.
    pub fn of_request(&self, request: &Request, key: &Key) -> Option<&Option<T>> {
        self.limits.first()?;
        let chooser = self
            .by
            .as_ref()
            .map_or_else(|| Some(key.clone()), |by| by.find(request))?;
        let ip = request.ctx.client_ip;
        self.find(
            &chooser,
            (!self.networks.is_empty() && chooser == KeySpec::of_address(ip)).then_some(ip),
        )
    }

    /// The override for a bucket, where the key alone tells.
    pub fn of_key(&self, key: &Key) -> Option<&Option<T>> {
        self.find(key, parse_network(key).map(|network| network.addr()))
            .filter(|_| self.by.is_none())
    }

    fn find(&self, key: &Key, address: Option<std::net::IpAddr>) -> Option<&Option<T>> {
        let by_network = || {
            Some(
                self.networks
                    .iter()
                    .find(|(network, _)| address.is_some_and(|ip| network.contains(&ip)))?
                    .1,
            )
        };
        self.limits
            .get(self.keys.get(key).copied().or_else(by_network)?)
    }
}
