//! Routes that are added through the API. They are one versioned value in the database, which every gateway follows.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;

use super::Gateway;
use crate::api_error::{ApiError, Result};
use crate::config::{Problem, SharedRoutes};
use crate::route::{Compiled, Rejected, count};

const SETTING: &str = "routes";
const LOOK_EVERY: Duration = Duration::from_millis(400);
pub const LARGEST_SHARED_ROUTES: usize = 8 << 20;

/// By id, in the order in which they were first added.
type Definitions = IndexMap<String, Value>;

impl Gateway {
    /// Each definition has an `id`, and takes the place of an earlier one with it.
    pub async fn add_shared_routes(&self, added: Vec<Value>) -> Result<()> {
        let ids = added.iter().map(|route| route["id"].as_str().filter(|id| !id.trim().is_empty()).map(str::to_owned));
        let ids: Vec<_> =
            ids.collect::<Option<_>>().ok_or_else(|| ApiError::bad_request("each route needs an `id`"))?;
        let table = self.table();
        if let Some(id) = ids.iter().find(|id| table.route(id).is_some_and(|route| !route.description.is_shared)) {
            return Err(ApiError::conflict(format!("the route `{id}` is the file's, and can be changed only there")));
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
        self.change_shared_routes(&[], |routes| routes.shift_remove(id).map(drop).ok_or_else(unknown)).await
    }

    /// Stores the change only if the routes with the ids in `checked` compile.
    async fn change_shared_routes(
        &self,
        checked: &[String],
        change: impl Fn(&mut Definitions) -> Result<()>,
    ) -> Result<()> {
        self.runtime.database.check_writable().await?;
        let (store, mut file) = (self.runtime.database.open().await?, self.file.lock().await);
        loop {
            let (version, stored) = store.read().await?.setting(SETTING).await?;
            let listed: Vec<Value> = if version == 0 {
                Vec::new()
            } else {
                serde_json::from_slice(&stored).map_err(std::io::Error::from)?
            };
            let mut routes =
                listed.into_iter().map(|route| (route["id"].as_str().unwrap_or_default().to_owned(), route)).collect();
            change(&mut routes)?;
            let json = serde_json::to_vec_pretty(&routes.values().collect::<Vec<_>>()).map_err(std::io::Error::from)?;
            if json.len() > LARGEST_SHARED_ROUTES {
                return Err(ApiError::bad_request("the routes that are added through the API may take 8 MiB in all"));
            }
            let shared = SharedRoutes { version: version + 1, json: json.into() };
            let compiled =
                self.recompile(shared.clone()).await.map_err(|rejected| ApiError::bad_request(rejected.to_string()))?;
            if let Some(Rejected(problems)) = left_out(&compiled, |id| checked.iter().any(|own| own == id)) {
                return Err(ApiError::bad_request(
                    problems.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
                ));
            }
            let mut session = store.write().await?;
            let is_stored = session.replace_setting(SETTING, version, &shared.json).await?;
            session.commit().await?;
            drop(session);
            if is_stored {
                file.watch_too(&compiled.table.files);
                self.publish(compiled.table).await;
                return Ok(());
            }
        }
    }

    /// Applies what the database holds, if that is news.
    pub async fn load_shared_routes(&self) -> Result<()> {
        let store = self.runtime.database.open().await?;
        if store.read().await?.setting_version(SETTING).await? == self.table().files.shared_routes.version {
            return Ok(());
        }
        let mut file = self.file.lock().await;
        let (version, json) = store.read().await?.setting(SETTING).await?;
        let compiled = self
            .recompile(SharedRoutes { version, json: json.into() })
            .await
            .map_err(|rejected| ApiError::conflict(rejected.to_string()))?;
        left_out(&compiled, |_| true)
            .into_iter()
            .flat_map(|Rejected(problems)| problems)
            .for_each(|problem| log::warn!("{problem}"));
        log::info!(
            "the shared routes are at version {version}: {} in all",
            count(compiled.table.routes.len(), "route")
        );
        file.watch_too(&compiled.table.files);
        self.publish(compiled.table).await;
        Ok(())
    }

    pub async fn follow_shared_routes(&self) {
        let mut last_error = None;
        while self.runtime.database.is_shared() {
            tokio::time::sleep(LOOK_EVERY).await;
            let error = self
                .load_shared_routes()
                .await
                .err()
                .filter(|error| !error.status.is_server_error())
                .map(|error| error.message);
            error
                .iter()
                .filter(|_| error != last_error)
                .for_each(|error| log::warn!("the shared routes stay as they were: {error}"));
            last_error = error;
        }
    }
}

/// A shared route that does not compile here is left out, or the gateway could not even start to have it deleted.
/// Returns why, for those that `matter`.
pub(super) fn left_out(compiled: &Compiled, matters: impl Fn(&str) -> bool) -> Option<Rejected> {
    // The mistake may lie in a file that the route names. A route of the file may also have taken its id.
    let leaves_out = |problem: &&Problem| {
        problem.route.as_deref().filter(|id| matters(id)).is_some_and(|id| {
            compiled
                .table
                .route(id)
                .is_none_or(|route| problem.file == SharedRoutes::NAME && !route.description.is_shared)
        })
    };
    let problems: Vec<_> = compiled.warnings.iter().filter(leaves_out).map(Problem::as_error).collect();
    (!problems.is_empty()).then_some(Rejected(problems))
}
