//! What a route's `uri` means.

use http::StatusCode;

use crate::config::{Node, Section, suggest};
use crate::filter::Site;
use crate::message::{BoxFuture, Outcome, Request, Response, Router, Target};
use crate::upstream::{Instances, Proxy, Services};

const SCHEMES: [&str; 4] = ["http", "lb", "forward", "no"];

pub fn build(uri: &Node, site: &Site, services: &Services, instances: &Instances) -> Option<Box<dyn Target>> {
    let mut route = Section::empty("", uri.line, site.file.report);
    route.set("uri", uri);
    let text = route.required::<String>("uri")?;
    let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
    let name = rest.trim_start_matches('/').split('/').next().unwrap_or_default();
    let proxy = |service| Some(Box::new(Proxy { service, timeouts: site.route.timeouts }) as Box<dyn Target>);
    match &*scheme.to_ascii_lowercase() {
        "no" => Some(Box::new(NoOp)),
        "forward" => Some(Box::new(site.forward(&route, "uri")?)),
        "lb" if rest.starts_with("//") => {
            if !services.contains_key(name) {
                let add = format!("add `services: {{{name}: {{instances: [http://HOST:PORT]}}}}`");
                let hint = if services.is_empty() {
                    add
                } else {
                    format!("{} Or {add}", suggest(name, services.keys().map(String::as_str)))
                };
                route.error("uri", format!("there is no service `{name}`")).hint(hint);
            }
            proxy(services.get(name)?.clone())
        }
        other if rest.starts_with("//") && !other.starts_with("http") => {
            route.error("uri", format!("`{scheme}://` is not a kind of target")).hint(suggest(scheme, SCHEMES));
            None
        }
        _ => proxy(instances.alone(&route.required("uri")?)),
    }
}

/// `no://op` calls nothing.
struct NoOp;

impl Target for NoOp {
    fn call<'a>(&'a self, _: &'a mut Request, _: &'a dyn Router) -> BoxFuture<'a, Outcome> {
        Box::pin(async { Ok(Response::empty(StatusCode::OK)) })
    }
}
