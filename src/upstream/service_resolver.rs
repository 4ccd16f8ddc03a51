//! The services that one file can name: those that it declares, and any other in its registry.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use super::address::{Address, Endpoint, target_of};
use super::call::{CallSettings, Dialer, HttpClient};
use super::discovery::{Discovery, Listing, Member, Metadata, Registry};
use super::fixed_url::{FixedUrl, Server};
use super::proxy::Upstream;
use super::service::{Service, ServiceSpec, spec};
use super::shard::{ShardSpec, Shards};
use super::state::UpstreamState;
use super::url_client::{RegistryServices, UrlClient};
use crate::config::{RequestSettings, Secret, Section, suggest};

/// By name, and by whether `lb:https://` has asked for TLS.
pub type Services = BTreeMap<(String, bool), Upstream>;

const ADD_REGISTRY: &str = "or set the keys of Nacos, Eureka or Consul, such as `spring.cloud.nacos.discovery.server-addr`";

#[derive(Clone)]
enum InstanceSource {
    Listed(Vec<Member>),
    /// With the name that the registry knows it by.
    Discovered(Arc<Registry>, String),
}

enum Declared {
    Balanced(Box<ServiceSpec>, InstanceSource),
    Sharded(Arc<ShardSpec>),
    /// Its mistakes have been reported.
    Broken,
}

pub struct ServiceResolver<'a> {
    root: &'a Section<'a>,
    cloud: Section<'a>,
    settings: &'a RequestSettings,
    pub dialer: Arc<Dialer>,
    state: &'a UpstreamState,
    discovery: Discovery,
    declared: BTreeMap<String, Declared>,
    /// Spring's `simple.instances`.
    simple: BTreeMap<String, Vec<Member>>,
    /// Its keys are read only if something needs it, since a file that lists its services may leave them unset.
    registry: OnceCell<Option<Arc<Registry>>>,
    built: RefCell<Services>,
}

impl<'a> ServiceResolver<'a> {
    pub fn read(
        root: &'a Section<'a>,
        settings: &'a RequestSettings,
        dialer: Arc<Dialer>,
        state: &'a UpstreamState,
    ) -> Self {
        let cloud = root.section("spring").lenient().section("cloud");
        let report = root.report();
        let mut resolver = Self {
            root,
            simple: read_simple_instances(&cloud),
            cloud,
            settings,
            discovery: Discovery {
                dialer: dialer.clone(),
                state: state.discovery.clone(),
            },
            dialer,
            state,
            declared: BTreeMap::new(),
            registry: OnceCell::new(),
            built: RefCell::default(),
        };
        for (name, node) in root.section("services").named() {
            let declared =
                resolver.declare(name, &Section::of(format!("services.{name}"), node, report));
            resolver
                .declared
                .insert(name.to_owned(), declared.unwrap_or(Declared::Broken));
        }
        for name in resolver.declared.keys().chain(resolver.simple.keys()) {
            resolver.find(name, false, 0);
        }
        resolver
    }

    fn declare(&self, name: &str, service: &Section) -> Option<Declared> {
        let sources = ["instances", "dns", "srv", "registered-as", "shards"];
        let given: Vec<_> = sources
            .into_iter()
            .filter(|key| service.node(key).is_some())
            .collect();
        if let [first, second, ..] = given[..] {
            service
                .error(
                    second,
                    format!("`{first}` and `{second}` cannot both be set"),
                )
                .hint("keep one of them");
        }
        if given.contains(&"shards") {
            return ShardSpec::read(name, service, self.settings)
                .map(|spec| Declared::Sharded(Arc::new(spec)));
        }
        let spec = self.spec(name, service);
        let in_dns = |key| {
            let address: Address = service.required(key)?;
            Some(InstanceSource::Discovered(
                self.discovery.in_dns(&address, key == "srv"),
                address.host.to_string(),
            ))
        };
        let source = match given.first().copied() {
            Some("instances") => InstanceSource::Listed(spec::listed_members(
                name,
                service,
                service.node("instances")?,
            )),
            Some(key @ ("dns" | "srv")) => in_dns(key)?,
            _ => self
                .undeclared_source(&service.or("registered-as", name.to_owned()))
                .or_else(|| {
                    let hint = format!(
                        "add `instances: [http://HOST:PORT]`, `dns` or `srv`, {ADD_REGISTRY}"
                    );
                    service
                        .error("instances", "`instances` is missing")
                        .hint(hint);
                    None
                })?,
        };
        Some(Declared::Balanced(Box::new(spec), source))
    }

    fn spec(&self, name: &str, service: &Section) -> ServiceSpec {
        ServiceSpec::read(
            name,
            service,
            &self.cloud.section("loadbalancer"),
            self.settings,
        )
    }

    fn registry(&self) -> Option<&Arc<Registry>> {
        self.registry
            .get_or_init(|| self.discovery.read_registry(self.root, &self.cloud))
            .as_ref()
    }

    fn undeclared_source(&self, name: &str) -> Option<InstanceSource> {
        let listed = self.simple.get(name).cloned().map(InstanceSource::Listed);
        listed.or_else(|| {
            Some(InstanceSource::Discovered(
                self.registry()?.clone(),
                name.to_owned(),
            ))
        })
    }

    /// What `key` names: `lb://service`, or the URI of one host.
    pub fn upstream(&self, section: &Section, key: &str) -> Option<Upstream> {
        let text = section.required::<String>(key)?;
        if split_service_uri(&text).is_none() {
            return Some(Upstream::Host(
                self.dialer.listed_host(&section.required(key)?),
            ));
        }
        self.named_by(&text, section.line_of(key))
    }

    /// The whole URL that `key` names, at a service or at one host.
    pub fn fixed_url(
        &self,
        section: &Section,
        key: &str,
        caller: CallSettings,
    ) -> Option<FixedUrl> {
        let Secret(text) = section.required(key)?;
        if split_service_uri(&text).is_none() {
            let Endpoint { address, target } = section.required(key)?;
            let server = Server::Host(HttpClient::new(caller), address);
            return Some(FixedUrl { server, target });
        }
        let service = self.named_by(&text, section.line_of(key))?;
        let after_name = text.trim().splitn(4, '/').nth(3).unwrap_or_default();
        let uri = format!("/{after_name}").parse().ok();
        let Some(target) = uri.as_ref().and_then(target_of) else {
            section
                .error(key, format!("the path of `{key}` is malformed"))
                .hint("escape it, and leave `.` and `..` out");
            return None;
        };
        let server = Server::Service(service, caller);
        Some(FixedUrl { server, target })
    }

    /// The service, if `uri` is an `lb:` one.
    pub fn named_by(&self, uri: &str, line: u32) -> Option<Upstream> {
        let (name, is_tls) = split_service_uri(uri)?;
        if name.is_empty() {
            self.root
                .report()
                .error(line, "the URI names no service")
                .hint("write it as `lb://NAME`");
            return None;
        }
        self.find(name, is_tls, line)
    }

    /// A service that does not exist is reported on `line`.
    fn find(&self, name: &str, is_tls: bool, line: u32) -> Option<Upstream> {
        let identity = (name.to_owned(), is_tls);
        if let Some(built) = self.built.borrow().get(&identity) {
            return Some(built.clone());
        }
        let built = match self.declared.get(name) {
            Some(Declared::Broken) => return None,
            Some(Declared::Balanced(spec, source)) => {
                self.balanced(name, (**spec).clone(), source.clone(), is_tls)
            }
            Some(Declared::Sharded(spec)) => {
                let part = |name: &str, line| self.part_of_shard(name, is_tls, line);
                Upstream::Shards(Arc::new(Shards::new(
                    name,
                    spec.clone(),
                    &self.state.shards,
                    part,
                )?))
            }
            None => {
                let source = self
                    .undeclared_source(name)
                    .or_else(|| self.report_missing(name, line))?;
                self.balanced(
                    name,
                    self.spec(name, &Section::empty("", line, self.root.report())),
                    source,
                    is_tls,
                )
            }
        };
        self.built.borrow_mut().insert(identity, built.clone());
        Some(built)
    }

    fn balanced(
        &self,
        name: &str,
        spec: ServiceSpec,
        source: InstanceSource,
        is_tls: bool,
    ) -> Upstream {
        let make = |feed| Service::new(name, spec, feed, &self.dialer, &self.state.services);
        let service = match source {
            InstanceSource::Discovered(registry, known_as) => {
                make(Some(registry.feed(&known_as, is_tls)))
            }
            InstanceSource::Listed(mut members) => {
                // These hold each host, with its registered lookup, until the service does.
                let mut hosts = Vec::new();
                for member in &mut members {
                    member.address.is_tls |= is_tls;
                    hosts.push(self.dialer.listed_host(&member.address));
                }
                let service = make(None);
                service.set_members(&members);
                service
            }
        };
        service.register_tasks();
        Upstream::Service(service)
    }

    fn part_of_shard(&self, name: &str, is_tls: bool, line: u32) -> Option<Arc<Service>> {
        if let Some(Declared::Sharded(_)) = self.declared.get(name) {
            let message = format!("`{name}` has shards of its own, so it cannot be one");
            self.root
                .report()
                .error(line, message)
                .hint("name a service that has instances");
            return None;
        }
        if let Upstream::Service(service) = self.find(name, is_tls, line)? {
            Some(service)
        } else {
            None
        }
    }

    fn report_missing(&self, name: &str, line: u32) -> Option<InstanceSource> {
        let add = format!(
            "add `services: {{{name}: {{instances: [http://HOST:PORT]}}}}`, {ADD_REGISTRY}"
        );
        let guess = suggest(
            name,
            self.declared
                .keys()
                .chain(self.simple.keys())
                .map(String::as_str),
        );
        let report = self.root.report();
        let message = format!("there is no service `{name}`");
        if guess.ends_with('?') {
            report
                .error(line, message)
                .hint(format!("{guess} If not, {add}"));
        } else {
            report.error(line, message).hint(add);
            report.group_latest("no registry", name);
        }
        None
    }

    /// A client for any URL, and for any service of the file or of its registry.
    pub fn url_client(&self, caller: CallSettings) -> UrlClient {
        let mut named = BTreeMap::new();
        for ((name, is_tls), upstream) in self.built.borrow().iter() {
            if !is_tls {
                named.insert(name.clone(), upstream.clone());
            }
        }
        UrlClient::new(caller, named, self.registry_services())
    }

    fn registry_services(&self) -> Option<RegistryServices> {
        let registry = self.registry()?.clone();
        let no_keys = Section::empty("", 0, self.root.report());
        let balancer = self.cloud.section("loadbalancer");
        let mut specs = BTreeMap::new();
        for by_service in [
            balancer.section("clients"),
            balancer.section("health-check").section("path"),
        ] {
            for (name, _) in by_service.named() {
                specs.insert(name.to_owned(), self.spec(name, &no_keys));
            }
        }
        let default_spec = self.spec("default", &no_keys);
        Some(RegistryServices::new(
            registry,
            self.state.services.clone(),
            default_spec,
            specs,
        ))
    }

    /// Follows every service of the registry, if there is one.
    pub fn listing(&self) -> Option<Arc<Listing>> {
        self.registry().map(Listing::of)
    }

    /// Spring's static services, with the metadata of each instance.
    pub fn simple_services(&self) -> Vec<(String, Vec<Metadata>)> {
        self.simple
            .iter()
            .map(|(name, members)| (name.clone(), Member::metadata_of(members)))
            .collect()
    }

    /// The services, and the names of the sections under `spring.cloud` that have been put to use.
    pub fn finish(self) -> (Services, Vec<&'static str>) {
        let mut in_use = Vec::new();
        if let Some(Some(registry)) = self.registry.get() {
            in_use.push(registry.kind);
        }
        let balancer = self.cloud.section("loadbalancer");
        if balancer.has("configurations") || balancer.has("clients") {
            in_use.push("loadbalancer");
        }
        (self.built.into_inner(), in_use)
    }
}

/// `spring.cloud.discovery.client.simple.instances`, by service.
fn read_simple_instances(cloud: &Section) -> BTreeMap<String, Vec<Member>> {
    let lists = cloud
        .section("discovery")
        .section("client")
        .section("simple")
        .section("instances");
    let mut services = BTreeMap::new();
    for (name, list) in lists.named() {
        let member = |node| spec::spring_member(&Section::of(name, node, cloud.report()).lenient());
        services.insert(
            name.to_owned(),
            list.items().iter().filter_map(member).collect(),
        );
    }
    services
}

/// The name in `lb://name`, and whether the form `lb:https://name` asks for TLS.
fn split_service_uri(uri: &str) -> Option<(&str, bool)> {
    let (_, rest) = uri
        .trim()
        .split_once(':')
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("lb"))?;
    let (scheme, rest) = rest.split_once("//").unwrap_or_default();
    Some((
        rest.split('/').next()?,
        matches!(&*scheme.to_ascii_lowercase(), "https:" | "wss:"),
    ))
}
