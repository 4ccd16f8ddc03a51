//! Routes that are added through the API. They are one versioned value in the database, which every gateway follows.
//!
//! Any of them may guard a path that a later route would serve to anyone, so none is ever just left out:
//!
//! | At a start | The gateway |
//! |---|---|
//! | the database answers | serves them, and keeps a copy on its disk |
//! | it is out of reach | serves the copy until the database is back |
//! | and there is no copy | is not ready, and answers 503 to everything |
//!
//! Nothing ever deletes the stored value. So a database that lacks it, when this gateway has seen it, is being restored
//! or was lost, and the gateway keeps what it had.
//!
//! A route that does not compile on this gateway keeps its predicates and answers 503.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

use super::{ConfigFile, Gateway};
use crate::api_error::{ApiError, Result};
use crate::config::{Provenance, SharedRoutes};
use crate::route::{Compiled, Rejected, count, why_shadowed};

const SETTING: &str = "routes";
const POLL_INTERVAL: Duration = Duration::from_millis(400);
/// After a restore the same version can hold other routes, so now and then their text is compared too.
const POLLS_BETWEEN_COMPARISONS: u64 = 25;
pub const MAX_SHARED_ROUTES_SIZE: usize = 8 << 20;

/// By id, in the order in which they were first added.
type Definitions = IndexMap<String, Value>;

impl Gateway {
    /// Each definition has an `id`, and takes the place of an earlier one with it.
    pub async fn add_shared_routes(&self, added: Vec<Value>) -> Result<()> {
        let table = self.table();
        let mut ids = Vec::new();
        for definition in &added {
            let id = id_of(definition);
            if id.trim().is_empty() {
                return Err(ApiError::bad_request("each route needs an `id`"));
            }
            ids.push(id.to_owned());
        }
        for route in table.routes.iter().map(|route| &route.description) {
            let id = &route.route_id;
            if !route.is_shared && ids.contains(id) {
                return Err(ApiError::conflict(format!(
                    "the route `{id}` is the file's, and can be changed only there"
                )));
            }
        }
        self.change_shared_routes(&ids, |routes| {
            routes.extend(ids.iter().cloned().zip(added.iter().cloned()));
            Ok(())
        })
        .await
    }

    pub async fn remove_shared_route(&self, id: &str) -> Result<()> {
        self.change_shared_routes(&[], |routes| match routes.shift_remove(id) {
            Some(_) => Ok(()),
            None => Err(ApiError::not_found(format!(
                "no route `{id}` was added through the API; the file's are changed in the file"
            ))),
        })
        .await
    }

    /// Stores the change only if the routes with the ids in `checked` compile.
    async fn change_shared_routes(
        &self,
        checked: &[String],
        change: impl Fn(&mut Definitions) -> Result<()>,
    ) -> Result<()> {
        if !self.startup.takes_shared_routes {
            return Err(ApiError::conflict(
                "this gateway has `shared-routes: false`",
            ));
        }
        self.runtime.database.check_writable().await?;
        let store = self.runtime.database.open().await?;
        let mut file = self.file.lock().await;
        // Another gateway may store its change first, and then this one starts again from that.
        loop {
            let (version, mut stored) = store.setting(SETTING).await?;
            if version == 0 {
                stored = self.table().files.shared_routes.json.to_vec();
            }
            let mut routes = parse_definitions(&stored)?;
            change(&mut routes)?;
            let shared = SharedRoutes {
                version: version + 1,
                json: serialize_definitions(&routes)?.into(),
                provenance: Provenance::Database,
            };
            let compiled = self
                .recompile(shared.clone())
                .await
                .map_err(|rejected| ApiError::bad_request(rejected.to_string()))?;
            check_added(&compiled, checked)?;
            let mut session = store.write().await?;
            let is_stored = session
                .replace_setting(SETTING, version, &shared.json)
                .await?;
            session.commit().await?;
            drop(session);
            if is_stored {
                self.apply(compiled, &mut file).await;
                return Ok(());
            }
        }
    }

    /// Applies what the database holds, if that differs from what is served.
    pub async fn load_shared_routes(&self) -> Result<()> {
        if !self.startup.takes_shared_routes {
            return Ok(());
        }
        let store = self.runtime.database.open().await?;
        let mut file = self.file.lock().await;
        let (version, json) = store.setting(SETTING).await?;
        let stored = SharedRoutes {
            version,
            json: json.into(),
            provenance: Provenance::Database,
        };
        let before = self.table();
        let known = &before.files.shared_routes;
        if version == 0
            && let Some(kept) = self.last_known(known)
        {
            if kept != *known {
                log::warn!(
                    "the database has lost the shared routes, so those of version {} stay in use",
                    kept.version
                );
                self.compile_and_apply(kept, &mut file).await?;
            }
            return Ok(());
        }
        if stored == *known {
            self.keep_copy(&stored).await;
            return Ok(());
        }
        self.compile_and_apply(stored, &mut file).await?;
        if version < known.version {
            let after = self.table();
            let gone: Vec<_> = before
                .routes
                .iter()
                .filter(|route| route.description.is_shared)
                .map(|route| route.description.route_id.as_str())
                .filter(|id| after.route(id).is_none())
                .collect();
            log::warn!(
                "the shared routes went back from version {} to {version}; gone are {gone:?}",
                known.version
            );
        }
        log::info!(
            "the shared routes are at version {version}: {} in all",
            count(self.table().routes.len(), "route")
        );
        Ok(())
    }

    /// The routes that this gateway has, or else its copy, unless no route was ever shared.
    fn last_known(&self, known: &SharedRoutes) -> Option<SharedRoutes> {
        if known.version > 0 {
            return Some(SharedRoutes {
                provenance: Provenance::Disk,
                ..known.clone()
            });
        }
        self.routes_copy
            .as_ref()?
            .read()
            .filter(|copy| copy.version > 0)
    }

    /// For a start while the database is out of reach.
    pub async fn recall_shared_routes(&self) -> Result<()> {
        if !self.startup.takes_shared_routes {
            return Ok(());
        }
        let copy = self.routes_copy.as_ref().and_then(|copy| copy.read());
        match &copy {
            Some(copy) => log::warn!(
                "serving the shared routes from this gateway's copy of version {}",
                copy.version
            ),
            None => log::warn!(
                "this gateway has no copy of the shared routes, and one of them may guard any path, so it answers 503 \
                 until the database is back. If you use none, set `shared-routes: false`"
            ),
        }
        let routes = copy.unwrap_or(SharedRoutes {
            provenance: Provenance::None,
            ..SharedRoutes::default()
        });
        self.compile_and_apply(routes, &mut *self.file.lock().await)
            .await
    }

    async fn compile_and_apply(&self, routes: SharedRoutes, file: &mut ConfigFile) -> Result<()> {
        let compiled = self
            .recompile(routes)
            .await
            .map_err(|rejected| ApiError::conflict(rejected.to_string()))?;
        if let Some(Rejected(problems)) = mistakes(&compiled, |_| true) {
            for problem in problems {
                log::warn!("a route answers 503 here: {problem}");
            }
        }
        self.apply(compiled, file).await;
        Ok(())
    }

    async fn apply(&self, compiled: Compiled, file: &mut ConfigFile) {
        let files = compiled.table.files.clone();
        file.watch_too(&files);
        self.keep_copy(&files.shared_routes).await;
        self.publish(compiled.table).await;
    }

    async fn keep_copy(&self, routes: &SharedRoutes) {
        if let Some(copy) = &self.routes_copy
            && routes.provenance == Provenance::Database
        {
            copy.write(routes).await;
        }
    }

    pub async fn follow_shared_routes(&self) {
        if !self.startup.takes_shared_routes || !self.runtime.database.is_shared() {
            return;
        }
        let mut last_error: Option<ApiError> = None;
        for poll in 1_u64.. {
            tokio::time::sleep(POLL_INTERVAL).await;
            let compares_text =
                last_error.is_some() || poll.is_multiple_of(POLLS_BETWEEN_COMPARISONS);
            let error = self.poll_shared_routes(compares_text).await.err();
            if let Some(error) = &error
                && !error.status.is_server_error()
                && last_error.is_none_or(|last| last.message != error.message)
            {
                log::warn!("the shared routes stay as they were: {error}");
            }
            last_error = error;
        }
    }

    async fn poll_shared_routes(&self, compares_text: bool) -> Result<()> {
        let store = self.runtime.database.open().await?;
        let version = store.read().await?.setting_version(SETTING).await?;
        let known = self.table().files.shared_routes.clone();
        if compares_text || known.provenance != Provenance::Database || known.version != version {
            self.load_shared_routes().await?;
        }
        Ok(())
    }
}

fn id_of(definition: &Value) -> &str {
    definition["id"].as_str().unwrap_or_default()
}

fn parse_definitions(json: &[u8]) -> Result<Definitions> {
    if json.is_empty() {
        return Ok(Definitions::new());
    }
    let listed: Vec<Value> = serde_json::from_slice(json).map_err(std::io::Error::from)?;
    let with_id = |definition: Value| (id_of(&definition).to_owned(), definition);
    Ok(listed.into_iter().map(with_id).collect())
}

fn serialize_definitions(routes: &Definitions) -> Result<Vec<u8>> {
    let listed: Vec<_> = routes.values().collect();
    let json = serde_json::to_vec_pretty(&listed).map_err(std::io::Error::from)?;
    if json.len() > MAX_SHARED_ROUTES_SIZE {
        return Err(ApiError::bad_request(
            "the routes that are added through the API may take 8 MiB in all",
        ));
    }
    Ok(json)
}

/// Refuses a change whose routes do not compile, or that an earlier route would hide.
fn check_added(compiled: &Compiled, ids: &[String]) -> Result<()> {
    let is_added = |id: &str| ids.iter().any(|added| added == id);
    if let Some(Rejected(problems)) = mistakes(compiled, is_added) {
        let lines: Vec<_> = problems.iter().map(ToString::to_string).collect();
        return Err(ApiError::bad_request(lines.join("\n")));
    }
    match why_shadowed(&compiled.table.routes, is_added) {
        Some(reason) => Err(ApiError::bad_request(reason)),
        None => Ok(()),
    }
}

/// Why the broken routes whose id `matters` do not compile. To the file these are only warnings, or the gateway could
/// not even start to have such a route deleted.
pub(super) fn mistakes(compiled: &Compiled, matters: impl Fn(&str) -> bool) -> Option<Rejected> {
    let broken: ahash::AHashSet<_> = compiled
        .table
        .broken_routes()
        .map(|route| route.description.route_id.as_str())
        .filter(|id| matters(id))
        .collect();
    if broken.is_empty() {
        return None;
    }
    let mut errors = Vec::new();
    for warning in &compiled.warnings {
        if let Some(id) = &warning.route
            && broken.contains(id.as_str())
        {
            errors.push(warning.as_error());
        }
    }
    Some(Rejected(errors))
}
