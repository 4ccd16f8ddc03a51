//! What a filter can know about the route and the file that it is built for.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use compact_str::CompactString;

use http::{HeaderName, header};

use super::limit::{KnownCallers, Limiters};
use super::state::{FileSections, LoadState, TypeMap};
use crate::auth::{Accounts, Verifier, VerifierSettings};
use crate::config::{Report, RequestSettings, RouteSpec, Section};
use crate::login::Sessions;
use crate::message::{KeySpec, Template};
use crate::protection::Protection;
use crate::retained::{Retained, RetainedByType};
use crate::telemetry::RouteMeter;
use crate::upstream::{CallSettings, Dialer, FixedUrl, Proxy, ServiceResolver, UrlClient};

pub type Verifiers = Retained<VerifierSettings, Verifier>;

pub struct LoadContext<'a> {
    pub report: &'a Report,
    pub settings: &'a RequestSettings,
    pub protection: &'a Arc<Protection>,
    /// `None` where no call may leave the process.
    pub ids: Option<Arc<crate::ids::Ids>>,
    /// `None` there too.
    pub consumers: Option<Arc<crate::consumers::Consumers>>,
    /// Some `ApiKey` has no list of its own.
    pub takes_consumer_keys: std::cell::Cell<bool>,
    pub acknowledged: Vec<String>,
    /// The line and path of each fixed `forward:`, to be checked once all routes are known.
    pub forwards: RefCell<Vec<(u32, String)>>,
    /// The headers that tell upstreams who the caller is.
    pub identity_headers: RefCell<ahash::AHashSet<HeaderName>>,
    /// The list of each `ApiKey` filter.
    pub api_keys: RefCell<Vec<Arc<Accounts>>>,
    /// Those lists, and each `BasicAuth` filter's.
    pub accounts: RefCell<Vec<Arc<Accounts>>>,
    pub limiters: Arc<Limiters>,
    pub(super) dialer: Arc<Dialer>,
    services: &'a ServiceResolver<'a>,
    pub(super) verifiers: &'a Verifiers,
    pub(super) sessions: &'a Arc<Sessions>,
    retained: &'a RetainedByType,
    pub(super) sections: FileSections<'a>,
    state: TypeMap,
}

impl<'a> LoadContext<'a> {
    #[expect(
        clippy::too_many_arguments,
        reason = "each is a part of the runtime, which this module cannot see"
    )]
    pub fn read(
        root: &'a Section<'a>,
        gateway: &'a Section<'a>,
        settings: &'a RequestSettings,
        protection: &'a Arc<Protection>,
        verifiers: &'a Verifiers,
        sessions: &'a Arc<Sessions>,
        retained: &'a RetainedByType,
        services: &'a ServiceResolver<'a>,
    ) -> Self {
        let filter = gateway.section("filter");
        filter.section("request-rate-limiter").lenient();
        Self {
            identity_headers: RefCell::default(),
            api_keys: RefCell::default(),
            accounts: RefCell::default(),
            limiters: Arc::new(Limiters::new(protection.clone())),
            dialer: services.dialer.clone(),
            services,
            verifiers,
            sessions,
            retained,
            sections: FileSections {
                root,
                gateway,
                filter,
            },
            state: TypeMap::default(),
            report: root.report(),
            settings,
            protection,
            ids: None,
            consumers: None,
            takes_consumer_keys: false.into(),
            acknowledged: root.or("acknowledge", Vec::new()),
            forwards: RefCell::default(),
        }
    }

    /// The load's one value of this type, which is read at its first use.
    pub fn state<T: LoadState>(&self) -> Rc<T> {
        self.state.get_or_insert_with(|| T::read(&self.sections))
    }

    pub fn is_acknowledged(&self, name: &str) -> bool {
        self.acknowledged
            .iter()
            .any(|known| crate::config::same_name(known, name))
    }
}

/// What a filter can know about the route and the file that it is built for.
pub struct BuildContext<'a> {
    pub(crate) route: &'a RouteSpec,
    pub(crate) file: &'a LoadContext<'a>,
    pub(crate) meter: Arc<RouteMeter>,
    /// `None` when they are not all known, as when a predicate has a mistake.
    variables: RefCell<Option<Vec<CompactString>>>,
    /// Whether the route's predicates ask for more than a URL.
    pub(super) depends_on_caller: bool,
    state: TypeMap,
}

impl<'a> BuildContext<'a> {
    pub(crate) fn new(
        route: &'a RouteSpec,
        variables: Option<Vec<CompactString>>,
        depends_on_caller: bool,
        meter: Arc<RouteMeter>,
        file: &'a LoadContext<'a>,
    ) -> Self {
        Self {
            route,
            file,
            meter,
            variables: RefCell::new(variables),
            depends_on_caller,
            state: TypeMap::default(),
        }
    }

    /// The `id` of the route.
    pub fn route_id(&self) -> &str {
        &self.route.id
    }

    /// Whether the filter is built for `explain` or a [`TestGateway`](crate::TestGateway), and so must call nothing outside
    /// the process.
    pub fn is_dry_run(&self) -> bool {
        self.file.dialer.outbound.is_dry_run()
    }

    /// The value of this type that all filters of this load share.
    pub fn load_state<T: LoadState>(&self) -> Rc<T> {
        self.file.state()
    }

    /// The route's value of this type, which outlives a reload for as long as a filter of a route with this `id` holds it.
    pub fn retained_state<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        self.file.retained.get_or_default(&self.route.id)
    }

    /// The value of this type that the filters of this route share while it is built.
    pub fn route_build_state<T: Default + 'static>(&self) -> Rc<RefCell<T>> {
        self.state.get_or_insert_with(RefCell::default)
    }

    /// Lets an operator find these callers by name.
    pub(super) fn note_accounts(&self, accounts: &Arc<Accounts>) {
        self.file.accounts.borrow_mut().push(accounts.clone());
        let callers = self.route_build_state::<KnownCallers>();
        callers.borrow_mut().lists.push(accounts.clone());
    }

    pub(super) fn note_consumer_keys(&self) {
        self.file.takes_consumer_keys.set(true);
        let callers = self.route_build_state::<KnownCallers>();
        callers.borrow_mut().has_consumers = true;
    }

    /// How this route calls its upstream.
    pub(crate) fn caller(&self) -> CallSettings {
        let uses_http2 = self.route.uses_http2.unwrap_or(self.file.dialer.uses_http2);
        CallSettings {
            timeouts: self.route.timeouts,
            uses_http2,
            ..self.file_caller()
        }
    }

    /// A way to the service or the host that `key` names.
    pub(crate) fn proxy(&self, args: &Section, key: &str) -> Option<Proxy> {
        let upstream = self.file.services.upstream(args, key)?;
        self.check_variables(
            upstream.keys().into_iter().flat_map(KeySpec::variables),
            args,
            key,
        );
        Some(Proxy {
            upstream,
            caller: self.caller(),
        })
    }

    /// The keys by which the route's own service picks a shard or a subset.
    pub(super) fn steering_keys(&self) -> Vec<KeySpec> {
        let uri = self
            .route
            .uri
            .as_ref()
            .and_then(|uri| self.file.services.named_by(&uri.text()?.value, uri.line));
        uri.map(|upstream| upstream.steering_keys().into_iter().cloned().collect())
            .unwrap_or_default()
    }

    /// For calls to other services than the route's own.
    pub(super) fn file_caller(&self) -> CallSettings {
        CallSettings {
            dialer: self.file.dialer.clone(),
            timeouts: self.file.dialer.timeouts,
            uses_http2: false,
        }
    }

    /// Removes these headers from what clients send, on every route, so that an upstream can trust them.
    /// `Authorization` and `Cookie` are exempt.
    pub fn reserve_headers<'n>(&self, names: impl IntoIterator<Item = &'n HeaderName>) {
        let reserved = names
            .into_iter()
            .filter(|name| ![header::AUTHORIZATION, header::COOKIE].contains(name));
        self.file
            .identity_headers
            .borrow_mut()
            .extend(reserved.cloned());
    }

    /// For a filter that sets variables, which those after it may then use.
    pub(super) fn add_variables(&self, names: &[String]) {
        if let Some(known) = &mut *self.variables.borrow_mut() {
            known.extend(names.iter().map(CompactString::from));
        }
    }

    pub(super) fn allow_any_variable(&self) {
        self.variables.take();
    }

    pub(super) fn fixed_url(&self, args: &Section, key: &str) -> Option<FixedUrl> {
        self.file.services.fixed_url(args, key, self.file_caller())
    }

    pub(super) fn url_client(&self) -> UrlClient {
        self.file.services.url_client(self.file_caller())
    }

    pub(super) fn check_variables<'n>(
        &self,
        names: impl Iterator<Item = &'n str>,
        args: &Section,
        key: &str,
    ) {
        let variables = self.variables.borrow();
        let Some(known) = &*variables else { return };
        for name in names.filter(|name| !known.iter().any(|known| known == name)) {
            let hint = if known.is_empty() {
                format!("capture it, as in `Path=/users/{{{name}}}`")
            } else {
                crate::config::suggest(name, known.iter().map(CompactString::as_str))
            };
            args.error(
                key,
                format!("`{key}` uses `{name}`, which not every Path or Host pattern captures"),
            )
            .hint(hint);
        }
    }

    pub(super) fn template(
        &self,
        args: &Section,
        key: &str,
        make: fn(&str) -> Template,
    ) -> Option<Template> {
        let text: String = args.required(key)?;
        if self.route.under_spring && text.starts_with("#{") && text.ends_with('}') {
            args.error(
                key,
                format!("`{key}` is an expression, which Spring would evaluate"),
            )
            .hint("write its result, or use a `${placeholder}`");
        }
        let template = make(&text);
        self.check_variables(template.holes(), args, key);
        Some(template)
    }

    pub(super) fn key(&self, args: &Section, key: &str) -> Option<KeySpec> {
        let spec: KeySpec = args.optional(key)?;
        self.check_variables(spec.variables(), args, key);
        Some(self.resolve_client(spec))
    }

    pub(super) fn resolve_client(&self, spec: KeySpec) -> KeySpec {
        spec.with_client_header(self.file.settings.client_id_header.as_ref())
    }
}
