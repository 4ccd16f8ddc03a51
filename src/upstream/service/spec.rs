//! The settings of a service, from `services.NAME` and Spring's keys.

use super::balance::Balance;
use super::check_spec::CheckSpec;

use super::health::HealthRules;
use crate::config::{FromText, Node, RequestSettings, Section, same_name};
use crate::message::KeySpec;
use crate::upstream::address::Address;
use crate::upstream::discovery::{Member, Metadata};

/// Other metadata may hold passwords, as Spring Boot Admin's does, so the admin API leaves it out.
const SHOWN_METADATA: [&str; 3] = ["version", "zone", "weight"];

#[derive(Clone)]
pub struct ServiceSpec {
    pub balance: Balance,
    /// For the ring.
    pub key: Option<KeySpec>,
    /// How many times its share of the calls in flight an instance on the ring may have.
    pub max_load: Option<f64>,
    pub subset: Option<Subset>,
    pub health: HealthRules,
    pub weighs_by_metadata: bool,
}

/// A request goes to the instances whose `metadata` has the value of its `key`.
#[derive(Clone)]
pub struct Subset {
    pub metadata: String,
    pub key: KeySpec,
    pub default: Option<String>,
}

pub fn read_key(section: &Section, settings: &RequestSettings) -> Option<KeySpec> {
    section
        .required("key")
        .map(|key: KeySpec| key.with_client_header(settings.client_id_header.as_ref()))
}

impl ServiceSpec {
    /// `balancer` is `spring.cloud.loadbalancer`.
    pub fn read(
        name: &str,
        service: &Section,
        balancer: &Section,
        settings: &RequestSettings,
    ) -> Self {
        let balance = service.optional("balance");
        let is_ring = balance == Some(Balance::ConsistentHash);
        // A misspelt `balance` has been reported already.
        let is_misspelt = balance.is_none() && service.has("balance");
        for key in ["key", "max-load"] {
            if service.node(key).is_some() && !is_ring && !is_misspelt {
                service
                    .error(key, format!("`{key}` needs `balance: consistent-hash`"))
                    .hint("add that, or remove it");
            }
        }
        let max_load = service.optional("max-load");
        if max_load.is_some_and(|factor: f64| factor < 1.0) {
            service
                .error("max-load", "`max-load` must be at least 1")
                .hint("1.25 allows a quarter over the mean");
        }
        let own = balancer
            .section("clients")
            .section(name)
            .optional::<String>("configurations");
        let mode = own
            .or_else(|| balancer.optional("configurations"))
            .unwrap_or_else(|| "default".to_owned());
        if !["default", "health-check", "weighted"]
            .iter()
            .any(|known| same_name(known, &mode))
        {
            let warning = format!("the load balancer configuration `{mode}` is not used");
            let line = balancer.line_of("configurations");
            service
                .report()
                .warning(line, warning)
                .hint("see `balance` and `subset` under `services`");
        }
        let spring_check =
            same_name(&mode, "health-check").then(|| CheckSpec::of_spring(balancer, name));
        Self {
            balance: balance.unwrap_or(Balance::RoundRobin),
            key: is_ring.then(|| read_key(service, settings)).flatten(),
            max_load,
            subset: Subset::read(&service.section("subset"), settings),
            health: HealthRules::read(&service.section("health"), spring_check),
            weighs_by_metadata: same_name(&mode, "weighted"),
        }
    }

    pub fn shows(&self, metadata: &str) -> bool {
        SHOWN_METADATA.contains(&metadata)
            || self
                .subset
                .as_ref()
                .is_some_and(|subset| subset.metadata == metadata)
    }
}

impl Subset {
    fn read(subset: &Section, settings: &RequestSettings) -> Option<Self> {
        if !subset.is_present() {
            return None;
        }
        let metadata = subset.required("metadata");
        let key = read_key(subset, settings);
        let default = subset.optional("default");
        Some(Self {
            metadata: metadata?,
            key: key?,
            default,
        })
    }
}

pub struct Weight(pub f64);

impl FromText for Weight {
    const EXPECTED: &str = "a weight from 0 to 65535";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        Member::valid_weight(f64::parse(text)?)
            .map(Self)
            .ok_or(None)
    }
}

/// The `instances` of a service: URIs, or maps with a `uri`.
pub fn listed_members(name: &str, service: &Section, list: &Node) -> Vec<Member> {
    let member = |node: &Node| match node.entries() {
        Some(_) => {
            let entry = Section::of(format!("services.{name}.instances"), node, service.report());
            let weight = entry.or("weight", Weight(1.0)).0;
            described(&entry, entry.required("uri")).map(|member| vec![Member { weight, ..member }])
        }
        None => service
            .convert::<Vec<Address>>("instances", node)
            .map(|all| all.into_iter().map(Member::at).collect()),
    };
    let mut members = Vec::<Member>::new();
    // Listing an instance again gives it a further share.
    for member in list.items().iter().filter_map(member).flatten() {
        match members
            .iter_mut()
            .find(|known| known.address == member.address)
        {
            Some(known) => known.weight += member.weight,
            None => members.push(member),
        }
    }
    members
}

/// An entry of Spring's `simple.instances`.
pub fn spring_member(entry: &Section) -> Option<Member> {
    if !entry.has("host") {
        return described(entry, entry.required("uri"));
    }
    let (host, port) = entry
        .required::<String>("host")
        .zip(entry.required::<u16>("port"))?;
    let address = Address::new(&host, port, entry.or("secure", false));
    if address.is_none() {
        entry.error(
            "host",
            "`host` must be a name or an address, and `port` above 0",
        );
    }
    described(entry, address)
}

fn described(entry: &Section, address: Option<Address>) -> Option<Member> {
    let pairs = entry.section("metadata").named().into_iter();
    let metadata: Metadata = pairs
        .filter_map(|(name, node)| Some((name.to_owned(), node.text()?.value.clone())))
        .collect();
    Some(Member {
        metadata,
        ..Member::at(address?)
    })
}
