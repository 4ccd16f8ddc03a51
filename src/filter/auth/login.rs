//! `Login`, `TokenRelay` and `SaveSession`: a browser's session, and its access token.

use std::cell::RefCell;
use std::sync::Arc;

use super::CallerUnknown;
use super::common::Common;
use crate::auth::CrossSiteCheck;
use crate::config::{Report, Section, Shortcut, suggest};
use crate::filter::{BuildContext, BuiltFilter, FileSections, FilterFactory, LoadState, Role};
use crate::login::{Client, Registration, Session, Sessions, SpringClients, ask_to_sign_in};
use crate::message::{Around, BoxFuture, Edit, Failure, Filter, Next, Outcome, Request};

/// The id of a registration that is given none.
const DEFAULT_ID: &str = "default";

pub const LOGIN: FilterFactory = FilterFactory {
    name: "Login",
    summary: "[Signs browsers in with OpenID Connect](login.md).",
    example: "{name: Login, args: {issuer-uri: 'https://id.example.com', client-id: shop}}",
    role: Role::ChecksCredentials,
    shortcut: Shortcut::InOrder(&["registration"]),
    build: |args, context| {
        args.describe_default("registration", "the only one, or `default`");
        let common = Common::read(args, context);
        let cross_site = CrossSiteCheck::read(args);
        let client = context.load_state::<Logins>().client(args, context)?;
        Some(common.into_guard(|common| {
            Filter::around(Login {
                client,
                sessions: context.file.sessions.clone(),
                cross_site,
                common,
            })
        }))
    },
};

pub const TOKEN_RELAY: FilterFactory = FilterFactory {
    name: "TokenRelay",
    summary: "[Sends the session's access token to the upstream](login.md#tokenrelay).",
    example: "TokenRelay",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["clientRegistrationId"]),
    build: |args, context| {
        let id = args.optional::<String>("clientRegistrationId");
        let id = id.filter(|id| !id.is_empty());
        if !context.file.is_acknowledged("TokenRelay") {
            let relay = (args.line_of("clientRegistrationId"), id.clone());
            let logins = context.load_state::<Logins>();
            let mut relays = logins.relays.borrow_mut();
            if !context.route.is_shared && !relays.contains(&relay) {
                relays.push(relay);
            }
        }
        BuiltFilter::edit(TokenRelay(id.map(Into::into)))
    },
};

pub const SAVE_SESSION: FilterFactory = FilterFactory {
    name: "SaveSession",
    summary: "Does nothing, since a [session](login.md#sessions) is always stored before its request goes on.",
    example: "SaveSession",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&[]),
    build: |_, _| BuiltFilter::edit(SaveSession),
};

/// The registrations that the routes of one load use.
#[derive(Default)]
pub struct Logins {
    pub clients: RefCell<Vec<Arc<Client>>>,
    /// The line of each `TokenRelay`, and the registration that it names.
    relays: RefCell<Vec<(u32, Option<String>)>>,
}

impl LoadState for Logins {
    fn read(_: &FileSections) -> Self {
        Self::default()
    }
}

impl Logins {
    /// The first `Login` of a registration describes it, and those after it need only name it.
    fn client(&self, args: &Section, context: &BuildContext) -> Option<Arc<Client>> {
        let spring = SpringClients::of(context.file.sections.root);
        let Some(id) = self.registration_id(args, &spring) else {
            // They may be right, and were not read.
            args.unasked();
            return None;
        };
        let mut clients = self.clients.borrow_mut();
        let known = clients
            .iter()
            .find(|client| client.registration.id == id)
            .cloned();
        if known.is_some() && !Registration::is_described_by(args) {
            return known;
        }
        let registration = Registration::read(&id, args, &spring)?;
        if let Some(known) = known {
            if known.registration != registration {
                args.error(
                    "registration",
                    format!("an earlier Login has other settings for the registration `{id}`"),
                )
                .hint(format!(
                    "write `Login={id}` to use those; or give this one another `registration`"
                ));
            }
            return Some(known);
        }
        let client = Arc::new(Client::new(
            registration,
            CrossSiteCheck::read(args),
            context.file_caller(),
        ));
        if let Some(path) = clients
            .iter()
            .chain([&client])
            .find_map(|other| client.clash_with(other))
        {
            args.error(
                "redirect-uri",
                format!("the path `{path}` would have two jobs"),
            )
            .hint("give each registration a `redirect-uri` with a path of its own");
            return None;
        }
        clients.push(client.clone());
        Some(client)
    }

    fn registration_id(&self, args: &Section, spring: &SpringClients) -> Option<String> {
        let named = args
            .optional::<String>("registration")
            .filter(|id| !id.is_empty());
        if args.has("client-id") {
            return Some(named.unwrap_or(DEFAULT_ID.to_owned()));
        }
        let mut known = spring.ids();
        known.extend(self.ids());
        known.sort();
        known.dedup();
        match (named, &known[..]) {
            (Some(id), _) if known.contains(&id) || spring.has(&id) => return Some(id),
            (None, [only]) => return Some(only.clone()),
            (_, []) => args.error("client-id", "`client-id` is missing").hint(
                "give it `issuer-uri`, `client-id` and `client-secret`; or add a registration under `spring.security.oauth2.client`",
            ),
            (Some(id), _) => args
                .error("registration", "there is no such registration")
                .hint(suggest(&id, known.iter().map(String::as_str))),
            (None, [first, ..]) => args
                .error("registration", format!("there are several registrations: {}", known.join(", ")))
                .hint(format!("name one, as in `Login={first}`")),
        };
        None
    }

    fn ids(&self) -> Vec<String> {
        let clients = self.clients.borrow();
        clients
            .iter()
            .map(|client| client.registration.id.clone())
            .collect()
    }

    /// Reports each `TokenRelay` that could never have a token. Call it once all routes are built.
    pub fn check_relays(&self, report: &Report) {
        let ids = self.ids();
        for (line, id) in self.relays.borrow().iter() {
            match id {
                Some(id) if !ids.contains(id) => {
                    report
                        .error(*line, "TokenRelay: no Login signs users in with this registration")
                        .hint("add a `Login` that names it; a `client_credentials` registration is not supported");
                }
                None if ids.is_empty() => {
                    report
                        .warning(*line, "TokenRelay: no route has a Login, so there is no token to relay")
                        .hint("add `Login` to `default-filters`; a token that the client sends goes on without it");
                }
                _ => {}
            }
        }
    }
}

struct Login {
    client: Arc<Client>,
    sessions: Arc<Sessions>,
    cross_site: CrossSiteCheck,
    common: Common,
}

/// In a request's state: its token has expired, and only a new login brings another.
struct NeedsLogin;

impl Login {
    async fn serve_anonymous(&self, request: &mut Request, next: Next<'_>) -> Outcome {
        if self.common.is_optional {
            match next.run(request).await {
                Err(Failure::Unauthenticated) if request.ctx.principal.is_none() => {}
                outcome => return outcome,
            }
        }
        self.client.outbound.note(|| {
            let name = &self.client.cookie_name;
            format!("Login finds no session. To see what follows it, add the header `Cookie: {name}=any`.")
        });
        ask_to_sign_in(&self.client, request)
    }

    fn admit(&self, session: Arc<Session>, request: &mut Request) -> Result<(), Failure> {
        self.common.pass_on(session.principal.clone(), request);
        request.ctx.state.insert(session);
        match request.ctx.state.remove::<TokenRelay>() {
            Some(earlier) => earlier.request(request),
            None => Ok(()),
        }
    }
}

impl Around for Login {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            if self.common.is_exempt(&request.ctx)? {
                return next.run(request).await;
            }
            request.ctx.is_private = true;
            let client = &self.client;
            let Some(cookie) = client.cookie(request) else {
                return Box::pin(self.serve_anonymous(request, next)).await;
            };
            self.cross_site.check(request)?;
            if !client
                .outbound
                .allows(|| "Login would look the session up, so it is skipped here.".to_owned())
            {
                request.ctx.state.insert(CallerUnknown);
                return next.run(request).await;
            }
            let session = match self.sessions.recall(client, cookie, request.ctx.started) {
                Some(known) => Some(known),
                None => Box::pin(self.sessions.find(client, cookie)).await?,
            };
            let Some(session) = session else {
                return Box::pin(self.serve_anonymous(request, next)).await;
            };
            let outcome = match self.admit(session, request) {
                Ok(()) => next.run(request).await,
                Err(failure) => Err(failure),
            };
            if outcome.is_err() && request.ctx.state.remove::<NeedsLogin>().is_some() {
                return ask_to_sign_in(client, request);
            }
            outcome
        })
    }
}

/// With the registration whose token it sends, if it names one.
#[derive(Clone)]
struct TokenRelay(Option<Arc<str>>);

impl Edit for TokenRelay {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        let state = &mut request.ctx.state;
        let is_wanted = |session: &&Arc<Session>| {
            self.0
                .as_deref()
                .is_none_or(|id| id == session.registration)
        };
        let Some(session) = state.get::<Arc<Session>>().filter(is_wanted) else {
            // Spring's order of filters may put it before `Login`, which then runs it.
            state.insert(self.clone());
            return Ok(());
        };
        match session.authorization(request.ctx.started) {
            Some(token) => {
                request.headers.insert("Authorization", token);
                Ok(())
            }
            None if session.has_refresh_token() => Err(session.refresh_failure()),
            None => {
                state.insert(NeedsLogin);
                Err(Failure::Unauthenticated)
            }
        }
    }
}

struct SaveSession;

impl Edit for SaveSession {}
