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
use crate::config::{Problem, Provenance, SharedRoutes};
use crate::route::{Compiled, Rejected, count, why_shadowed};

const SETTING: &str = "routes";
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// After a restore the same version can hold other routes, so now and then their text is compared too.
const LOOKS_BETWEEN_COMPARISONS: u64 = 25;
pub const MAX_SHARED_ROUTES_SIZE: usize = 8 << 20;

/// By id, in the order in which they were first added.
type Definitions = IndexMap<String, Value>;

impl Gateway {
    /// Each definition has an `id`, and takes the place of an earlier one with it.
    pub async fn add_shared_routes(&self, added: Vec<Value>) -> Result<()> {
        let ids = added.iter().map(|route| {
            route["id"]
                .as_str()
                .filter(|id| !id.trim().is_empty())
                .map(str::to_owned)
        });
        let ids: Vec<_> = ids
            .collect::<Option<_>>()
            .ok_or_else(|| ApiError::bad_request("each route needs an `id`"))?;
        let table = self.table();
        let own = table
            .routes
            .iter()
            .map(|route| &route.description)
            .filter(|route| !route.is_shared);
        if let Some(id) = own.map(|route| &route.route_id).find(|id| ids.contains(id)) {
            return Err(ApiError::conflict(format!(
                "the route `{id}` is the file's, and can be changed only there"
            )));
        }
        self.change_shared_routes(&ids, |routes| {
            routes.extend(ids.iter().cloned().zip(added.iter().cloned()));
            Ok(())
        })
        .await
    }

    pub async fn remove_shared_route(&self, id: &str) -> Result<()> {
        let unknown = || {
            ApiError::not_found(format!(
                "no route `{id}` was added through the API; the file's are changed in the file"
            ))
        };
        self.change_shared_routes(&[], |routes| {
            routes.shift_remove(id).map(drop).ok_or_else(unknown)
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
        loop {
            let (version, stored) = store.setting(SETTING).await?;
            let stored = if version == 0 {
                self.table().files.shared_routes.json.to_vec()
            } else {
                stored
            };
            let listed: Vec<Value> = if stored.is_empty() {
                Vec::new()
            } else {
                serde_json::from_slice(&stored).map_err(std::io::Error::from)?
            };
            let mut routes = listed
                .into_iter()
                .map(|route| (route["id"].as_str().unwrap_or_default().to_owned(), route))
                .collect();
            change(&mut routes)?;
            let json = serde_json::to_vec_pretty(&routes.values().collect::<Vec<_>>())
                .map_err(std::io::Error::from)?;
            if json.len() > MAX_SHARED_ROUTES_SIZE {
                return Err(ApiError::bad_request(
                    "the routes that are added through the API may take 8 MiB in all",
                ));
            }
            let shared = SharedRoutes {
                version: version + 1,
                json: json.into(),
                provenance: Provenance::Database,
            };
            let compiled = self
                .recompile(shared.clone())
                .await
                .map_err(|rejected| ApiError::bad_request(rejected.to_string()))?;
            if let Some(Rejected(problems)) =
                mistakes(&compiled, |id| checked.iter().any(|own| own == id))
            {
                return Err(ApiError::bad_request(
                    problems
                        .iter()
                        .map(ToString::to_string)
                        .collect::<Vec<_>>()
                        .join("\n"),
                ));
            }
            if let Some(why) = why_shadowed(&compiled.table.routes, |id| {
                checked.iter().any(|own| own == id)
            }) {
                return Err(ApiError::bad_request(why));
            }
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

    /// Applies what the database holds, if that is news.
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
            let ids = before
                .routes
                .iter()
                .filter(|route| route.description.is_shared)
                .map(|route| &*route.description.route_id);
            let gone: Vec<_> = ids.filter(|id| after.route(id).is_none()).collect();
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
        for problem in mistakes(&compiled, |_| true)
            .iter()
            .flat_map(|rejected| &rejected.0)
        {
            log::warn!("a route answers 503 here: {problem}");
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
        if let Some(copy) = self
            .routes_copy
            .as_ref()
            .filter(|_| routes.provenance == Provenance::Database)
        {
            copy.write(routes).await;
        }
    }

    pub async fn follow_shared_routes(&self) {
        if !self.startup.takes_shared_routes || !self.runtime.database.is_shared() {
            return;
        }
        let mut last_error: Option<ApiError> = None;
        for look in 1_u64.. {
            tokio::time::sleep(LOOK_EVERY).await;
            let compares_text =
                last_error.is_some() || look.is_multiple_of(LOOKS_BETWEEN_COMPARISONS);
            let error = self.look_for_news(compares_text).await.err();
            if let Some(error) = &error
                && !error.status.is_server_error()
                && last_error.is_none_or(|last| last.message != error.message)
            {
                log::warn!("the shared routes stay as they were: {error}");
            }
            last_error = error;
        }
    }

    async fn look_for_news(&self, compares_text: bool) -> Result<()> {
        let version = self
            .runtime
            .database
            .open()
            .await?
            .read()
            .await?
            .setting_version(SETTING)
            .await?;
        let known = self.table().files.shared_routes.clone();
        if compares_text || known.provenance != Provenance::Database || known.version != version {
            self.load_shared_routes().await?;
        }
        Ok(())
    }
}

/// Why the broken routes that `matter` do not compile. To the file these are only warnings, or the gateway could not
/// even start to have such a route deleted.
pub(super) fn mistakes(compiled: &Compiled, matters: impl Fn(&str) -> bool) -> Option<Rejected> {
    let broken = compiled
        .table
        .broken_routes()
        .map(|route| route.description.route_id.as_str());
    let broken: ahash::AHashSet<_> = broken.filter(|id| matters(id)).collect();
    let is_about_one = |problem: &&Problem| {
        problem
            .route
            .as_deref()
            .is_some_and(|id| broken.contains(id))
    };
    let problems = compiled
        .warnings
        .iter()
        .filter(is_about_one)
        .map(Problem::as_error);
    (!broken.is_empty()).then(|| Rejected(problems.collect()))
}
