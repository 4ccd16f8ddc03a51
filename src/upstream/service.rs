//! A named group of instances, and the choice of one for a request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Address, Instance, Instances};
use crate::config::{FromText, Section, choice};

pub struct Service {
    pub instances: Vec<Arc<Instance>>,
    turn: AtomicUsize,
}

pub type Services = BTreeMap<String, Arc<Service>>;

#[derive(Clone, Copy)]
struct RoundRobin;

impl FromText for RoundRobin {
    const EXPECTED: &str = "a way to balance";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(text, &[("round-robin", Self)])
    }
}

impl Service {
    pub fn new(addresses: &[Address], instances: &Instances) -> Self {
        Self { instances: addresses.iter().map(|address| instances.at(address)).collect(), turn: AtomicUsize::new(0) }
    }

    pub fn read_all(root: &Section, instances: &Instances) -> Services {
        let services = root.section("services").named().into_iter().map(|(name, node)| {
            let service = Section::of(format!("services.{name}"), node, root.report());
            service.optional::<RoundRobin>("balance");
            let addresses: Vec<Address> = service.required("instances").unwrap_or_default();
            (name.to_owned(), Arc::new(Self::new(&addresses, instances)))
        });
        let discovery = root.section("spring").lenient().section("cloud").section("discovery");
        let simple = discovery.section("client").section("simple").section("instances").named().into_iter().map(
            |(name, list)| {
                let addresses: Vec<_> = list
                    .items()
                    .iter()
                    .filter_map(|node| spring_instance(&Section::of(name, node, root.report()).lenient()))
                    .collect();
                (name.to_owned(), Arc::new(Self::new(&addresses, instances)))
            },
        );
        simple.chain(services).collect()
    }

    /// The same instances, called over TLS.
    pub fn secured(&self, instances: &Instances) -> Self {
        let mut addresses: Vec<_> = self.instances.iter().map(|instance| instance.address.clone()).collect();
        addresses.iter_mut().for_each(|address| address.is_tls = true);
        Self::new(&addresses, instances)
    }

    /// The next instance in turn, passing over those that this request has tried while there are others.
    pub fn pick(&self, tried: &[u64]) -> Option<&Arc<Instance>> {
        let count = self.instances.len();
        let first = if count > 1 { self.turn.fetch_add(1, Ordering::Relaxed) % count } else { 0 };
        let recent = &tried[tried.len().saturating_sub(count.checked_sub(1)?)..];
        let in_turn = || self.instances[first..].iter().chain(&self.instances[..first]);
        in_turn().find(|instance| !recent.contains(&instance.origin.id)).or_else(|| in_turn().next())
    }
}

/// An entry of Spring's `simple.instances`.
fn spring_instance(entry: &Section) -> Option<Address> {
    if !entry.has("host") {
        return entry.required("uri");
    }
    let (host, port) = entry.required::<String>("host").zip(entry.required::<u16>("port"))?;
    let uri = format!("http{}://{host}:{port}", if entry.or("secure", false) { "s" } else { "" });
    Address::parse(&uri).map_err(|_| drop(entry.error("host", "`host` must be a name or an address"))).ok()
}
