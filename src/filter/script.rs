//! Makes a filter of each name under `scripts`.

use std::cell::OnceCell;
use std::sync::Arc;

use super::{BuildContext, BuiltFilter, FileSections, LoadState, Role};
use crate::config::{Redactor, Section};
use crate::script::{Args, Definition, Network, ScriptFilter};
use crate::upstream::UrlClient;

/// What the scripts of one load share.
struct SharedByScripts {
    redactor: Arc<Redactor>,
    /// Making it reads the registry's keys, which a file that calls no service may leave unset.
    http: OnceCell<Arc<UrlClient>>,
}

impl LoadState for SharedByScripts {
    fn read(file: &FileSections) -> Self {
        Self {
            redactor: Arc::new(file.root.report().secrets.borrow().for_requests()),
            http: OnceCell::new(),
        }
    }
}

/// Any script may refuse a request, and the arguments of one that authenticates may be secrets.
pub fn role_of(definition: &Definition) -> Role {
    if definition.authenticates {
        Role::ChecksCredentials
    } else {
        Role::Responds
    }
}

pub fn build(
    definition: &Definition,
    args: &Section,
    context: &BuildContext,
) -> Option<BuiltFilter> {
    let args = Args::read(args);
    context.reserve_headers(definition.identity_headers.iter());
    let Some(script) = &definition.script else {
        context.allow_any_variable();
        return None;
    };
    let mentions = &script.program.mentions;
    context.add_variables(&mentions.variables);
    if mentions.sets_any_variable {
        context.allow_any_variable();
    }

    let shared = context.load_state::<SharedByScripts>();
    let http = || {
        shared
            .http
            .get_or_init(|| Arc::new(context.url_client()))
            .clone()
    };
    let network = Network {
        redis: definition.redis.clone(),
        http: mentions.calls_http.then(http),
        outbound: context.file.dialer.outbound.clone(),
        redactor: shared.redactor.clone(),
    };
    let route = context.route;
    BuiltFilter::around(ScriptFilter::new(
        definition,
        &route.id,
        route.timeouts.response,
        args,
        Arc::new(network),
    )?)
}
