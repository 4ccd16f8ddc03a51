//! `shortlink://redirect`: finds the link, counts the visit, and answers with a redirect or one of the [`pages`].

mod lookup;
mod pages;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use http::{HeaderValue, Method, StatusCode, header};
use jiff::Timestamp;

use self::lookup::Wanted;
use crate::links::cache::cached_link::{CachedLink, Destination};
use crate::links::visits::visitor::{self, Device, Visitor};
use crate::links::visits::{Details, Event};

use crate::links::error::Result;
use crate::links::{LinkService, Links, Mount, Policy};
use crate::message::{BoxFuture, Failure, Outcome, Request, Response, Router, Target, headers};
use crate::store::{Click, day_number};
use crate::telemetry::Counters;
use crate::telemetry::metrics::LINK_VISITS;

/// Even a permanent redirect must come back here, or edits and repeat visits would be lost.
const NO_CACHING: HeaderValue = HeaderValue::from_static("no-cache, no-store");

/// Tells the clicks of one millisecond apart. Each gateway starts somewhere else.
static CLICKS: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(rand::random()));

pub struct Redirect {
    service: Arc<LinkService>,
    policy: Arc<Policy>,
    visits: Arc<Counters>,
    /// It answers as it would, and counts nothing.
    is_preview: bool,
}

/// Who is asking. Only a visit uses up one of a link's `maxVisits`.
#[derive(Clone, Copy, PartialEq)]
enum Hit {
    Visit,
    Bot,
    Head,
    Prefetch,
}

impl Hit {
    fn of(request: &Request, visitor: Visitor) -> Self {
        if matches!(request.method, Method::HEAD | Method::OPTIONS) {
            Self::Head
        } else if visitor::is_prefetch(&request.headers) {
            Self::Prefetch
        } else if visitor.device.is_none() {
            Self::Bot
        } else {
            Self::Visit
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Visit => "visit",
            Self::Bot => "bot",
            Self::Head => "head",
            Self::Prefetch => "prefetch",
        }
    }
}

enum Resolution {
    Answered(Response),
    Unknown,
    Gone,
    /// The link would not pass the method on.
    WrongMethod,
}

impl Target for Redirect {
    fn call<'a>(&'a self, request: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            request
                .ctx
                .answer_headers
                .push((header::CACHE_CONTROL, NO_CACHING));
            let visited = self.visit(request).await;
            let failure = match visited.map_err(|_| Failure::DatabaseUnavailable)? {
                Resolution::Answered(response) => return Ok(response),
                Resolution::WrongMethod => return Err(request.refuse_method("GET, HEAD")),
                Resolution::Unknown => Failure::UnknownLink,
                Resolution::Gone => Failure::LinkGone,
            };
            self.visits.with(&[failure.reason()]).inc();
            match &self.policy.not_found_url {
                Some(url) => Ok(redirect(StatusCode::FOUND, url)),
                None => pages::of_failure(failure, &request.headers).ok_or(failure),
            }
        })
    }
}

impl Policy {
    /// What a browser gets in place of JSON, on a redirect route or with no route beside one. `None` for other clients.
    pub fn page_for(
        &self,
        failure: Failure,
        request: &Request,
        is_routed: bool,
    ) -> Option<Response> {
        if !is_routed && !self.mounts.iter().any(|mount| is_under(mount, request)) {
            return None;
        }
        let page = pages::of_failure(failure, &request.headers)?;
        let mut response = match &self.not_found_url {
            Some(url) if failure == Failure::NoRoute => redirect(StatusCode::FOUND, url),
            _ => page,
        };
        response.headers.insert(header::CACHE_CONTROL, &NO_CACHING);
        Some(response)
    }
}

fn is_under(mount: &Mount, request: &Request) -> bool {
    let path = request.ctx.original_uri.path();
    let is_on_host = |host: &String| *host == *request.ctx.host_name();
    (path.starts_with(&mount.prefix) || path == mount.prefix.trim_end_matches('/'))
        && mount.host.as_ref().is_none_or(is_on_host)
}

/// Only 307 and 308 tell the client to send the same method and body to the target.
fn takes_method(link: &CachedLink, method: &Method) -> bool {
    let keeps_method = matches!(
        link.status,
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
    );
    matches!(*method, Method::GET | Method::HEAD) || (keeps_method && link.interstitial.is_none())
}

fn redirect(status: StatusCode, location: &HeaderValue) -> Response {
    let mut response = Response::empty(status);
    response.headers.insert(header::LOCATION, location);
    response
}

impl Redirect {
    pub fn new(service: Arc<LinkService>, policy: Arc<Policy>, route: &str) -> Self {
        let visits = service
            .visits
            .get_or_insert_with(route.to_owned(), || Counters::new(&LINK_VISITS, route));
        Self {
            service,
            policy,
            visits,
            is_preview: false,
        }
    }

    /// For a dry run, in which new counters are not exported.
    pub fn previewing(self) -> Self {
        Self {
            visits: Arc::new(Counters::new(&LINK_VISITS, &self.visits.owner)),
            is_preview: true,
            ..self
        }
    }

    async fn visit(&self, request: &mut Request) -> Result<Resolution> {
        let links = self.service.open().await?;
        let domain = self.domain_of(request);
        let wanted = Wanted::of(request, &self.policy);
        let Some(link) = links.find_wanted(domain, &wanted).await? else {
            return Ok(Resolution::Unknown);
        };
        if !takes_method(&link, &request.method) {
            return Ok(Resolution::WrongMethod);
        }
        let now = Timestamp::now();
        let visitor = Visitor::new(request.ctx.client_ip, &request.headers, &links.visitor_key);
        let Some(destination) = choose(&link, visitor, links) else {
            return Ok(Resolution::Gone);
        };
        let has_ended = link.expires_at.is_some_and(|time| time <= now)
            || link.is_used_up.load(Ordering::Relaxed);
        let blocked = &self.policy.blocked;
        let is_blocked = !blocked.is_empty() && blocked.covers(&destination.host);
        if !link.is_enabled || has_ended || is_blocked {
            return Ok(Resolution::Gone);
        }
        let hit = Hit::of(request, visitor);
        if hit == Hit::Visit
            && link.max_visits.is_some()
            && !Box::pin(self.take_visit(links, &link)).await?
        {
            return Ok(Resolution::Gone);
        }
        self.visits.with(&[hit.label()]).inc();
        if matches!(hit, Hit::Visit | Hit::Bot) && !self.is_preview {
            let day = day_number(self.policy.timezone.to_datetime(now).date());
            let details = visitor
                .device
                .and_then(|device| self.details(request, destination, device, now));
            links.counter.record(Event {
                link: link.link.clone(),
                day,
                visitor: Some(visitor),
                details,
            });
        }
        if hit == Hit::Visit || link.max_visits.is_none() {
            return Ok(Resolution::Answered(self.lead_to(
                &link,
                destination,
                request,
            )));
        }
        // A browser would show a prefetched page in place of the visit, unless it is an error.
        let status = match hit {
            Hit::Prefetch => StatusCode::SERVICE_UNAVAILABLE,
            // A 200 would say that what was sent has arrived.
            _ if !request.method.is_safe() => StatusCode::FORBIDDEN,
            _ => StatusCode::OK,
        };
        let page = pages::WITHHELD.for_visitor(&request.headers);
        Ok(Resolution::Answered(pages::respond(status, page)))
    }

    fn domain_of(&self, request: &Request) -> &str {
        let host = (!self.policy.domains.is_empty()).then(|| request.ctx.host_name());
        host.and_then(|host| self.policy.domains.get(&host))
            .map_or("", |domain| domain.as_str())
    }

    fn details(
        &self,
        request: &Request,
        destination: &Destination,
        device: Device,
        time: Timestamp,
    ) -> Option<Box<Details>> {
        let text =
            |name| String::from_utf8_lossy(visitor::clipped(&request.headers, name)).into_owned();
        let click = self.policy.logs_clicks.then(|| Click {
            number: click_number(time),
            time,
            address: request.ctx.client_ip.to_string(),
            user_agent: text(header::USER_AGENT),
            referrer: text(header::REFERER),
            device: Device::NAMES[device as usize].to_owned(),
        });
        let referrer = visitor::referrer(&request.headers);
        let variant = destination.variant.clone();
        (referrer.is_some() || variant.is_some() || click.is_some()).then(|| {
            Box::new(Details {
                referrer,
                variant,
                click,
            })
        })
    }

    /// Returns whether one of the link's `maxVisits` was left.
    async fn take_visit(&self, links: &Arc<Links>, link: &Arc<CachedLink>) -> Result<bool> {
        if !self.is_preview {
            return use_visit(links, link.clone()).await;
        }
        let mut session = links.store.read().await?;
        let stored = session.links_with_codes(vec![&link.link.code]).await?;
        let own = stored.iter().find(|each| each.id == link.link.id);
        Ok(own.is_some_and(|own| Some(own.visits_used) < link.max_visits))
    }

    fn lead_to(&self, link: &CachedLink, destination: &Destination, request: &Request) -> Response {
        let query = request.uri.query().filter(|_| link.forwards_query);
        let with_query = query.map(|query| headers::with_query(&destination.location, Some(query)));
        let location = with_query.as_ref().unwrap_or(&destination.location);
        let Some(title) = &link.interstitial else {
            return redirect(link.status, location);
        };
        let template = self
            .policy
            .interstitial
            .as_deref()
            .unwrap_or(pages::INTERSTITIAL.for_visitor(&request.headers));
        let values = [
            ("url", location.to_str().unwrap_or_default()),
            ("host", &destination.host),
            ("title", title),
        ];
        pages::respond(StatusCode::OK, pages::fill(template, &values))
    }
}

/// The same visitor always gets the same variant of a link.
fn choose<'a>(link: &'a CachedLink, visitor: Visitor, links: &Links) -> Option<&'a Destination> {
    if let [only] = &link.destinations[..] {
        return Some(only);
    }
    let total = link
        .destinations
        .iter()
        .map(|destination| u64::from(destination.weight))
        .sum();
    let visitor_and_link = u64::from(visitor.identity) ^ (link.link.id as u64).rotate_left(32);
    let hash = links.visitor_key.hash(&visitor_and_link.to_le_bytes());
    let draw = hash.checked_rem(total)?;
    let mut passed = 0;
    link.destinations.iter().find(|destination| {
        passed += u64::from(destination.weight);
        draw < passed
    })
}

/// Returns whether a visit was left. It is stored before the visitor learns the target.
async fn use_visit(links: &Arc<Links>, link: Arc<CachedLink>) -> Result<bool> {
    let store = links.store.clone();
    let max_visits = link.max_visits.unwrap_or(u32::MAX);
    let change = async move {
        let mut session = store.write().await?;
        let was_left = session
            .use_visit(link.link.id, &link.link.code, max_visits)
            .await?;
        session.commit().await?;
        link.is_used_up.fetch_or(!was_left, Ordering::Relaxed);
        Ok(was_left)
    };
    links.database.run_to_completion(change).await
}

/// Rises with the time. The low 20 bits tell the clicks of one millisecond apart.
fn click_number(time: Timestamp) -> i64 {
    let sequence = CLICKS.fetch_add(1, Ordering::Relaxed) % (1 << 20);
    time.as_millisecond() << 20 | i64::from(sequence)
}
