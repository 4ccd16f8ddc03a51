//! `overrides` gives named keys a limit of their own, or none. `by` picks among them with another key.

use ahash::AHashMap;
use ipnet::IpNet;

use super::Shape;
use crate::config::{Section, same_name};
use crate::filter::Site;
use crate::limit::algorithm::Limit;
use crate::message::{Key, KeySpec, Request, parse_network};

pub struct Overrides<T> {
    by: Option<KeySpec>,
    /// `None` is no limit.
    limits: Vec<Option<T>>,
    /// Positions in `limits`.
    keys: AHashMap<Key, usize>,
    /// The narrowest first.
    networks: Vec<(IpNet, usize)>,
}

impl Overrides<Limit> {
    pub fn read(shape: &Shape, key: &KeySpec, args: &Section, site: &Site) -> Self {
        let mut overrides =
            Self { by: site.key(args, "by"), limits: Vec::new(), keys: AHashMap::new(), networks: Vec::new() };
        let section = args.section("overrides");
        if overrides.by.is_some() && !section.is_present() {
            args.error("by", "`by` picks an override, and there are no `overrides`");
        }
        for (name, node) in section.named() {
            // The name may be a secret, so messages give only its line.
            let mut own = Section::empty("an override", node.line, args.report());
            match node.text() {
                Some(text) if ["none", "unlimited"].iter().any(|word| same_name(word, &text.value)) => {
                    overrides.limits.push(None)
                }
                text => {
                    match text {
                        Some(_) => own.set(shape.inherited[0], node),
                        None => own = Section::of("an override", node, args.report()),
                    }
                    let missing: Vec<_> = shape.inherited.iter().filter(|key| !own.has(key)).collect();
                    missing
                        .into_iter()
                        .filter_map(|key| Some((key, args.at_path(key)?)))
                        .for_each(|(key, node)| own.set(key, node));
                    let Some(limit) = (shape.read)(&own) else { continue };
                    overrides.limits.push(Some(limit));
                }
            }
            let position = overrides.limits.len() - 1;
            match parse_network(name) {
                Some(network) => overrides.networks.push((network, position)),
                None => overrides
                    .keys
                    .extend(overrides.by.as_ref().unwrap_or(key).meanings(name).into_iter().map(|key| (key, position))),
            }
        }
        overrides.networks.sort_by_key(|(network, _)| std::cmp::Reverse(network.prefix_len()));
        overrides
    }
}

impl<T> Overrides<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Overrides<U> {
        let limits = self.limits.into_iter().map(|limit| limit.map(&convert)).collect();
        Overrides { by: self.by, limits, keys: self.keys, networks: self.networks }
    }

    /// The override for a request whose bucket is `key`.
    pub fn of_request(&self, request: &Request, key: &Key) -> Option<&Option<T>> {
        self.limits.first()?;
        let chooser = self.by.as_ref().map_or_else(|| Some(key.clone()), |by| by.find(request))?;
        let ip = request.ctx.client_ip;
        self.find(&chooser, (!self.networks.is_empty() && chooser == KeySpec::of_address(ip)).then_some(ip))
    }

    /// The override for a bucket, where the key alone tells.
    pub fn of_key(&self, key: &Key) -> Option<&Option<T>> {
        self.find(key, parse_network(key).map(|network| network.addr())).filter(|_| self.by.is_none())
    }

    fn find(&self, key: &Key, address: Option<std::net::IpAddr>) -> Option<&Option<T>> {
        let by_network =
            || Some(self.networks.iter().find(|(network, _)| address.is_some_and(|ip| network.contains(&ip)))?.1);
        self.limits.get(self.keys.get(key).copied().or_else(by_network)?)
    }
}
