//! The last shared routes that a gateway had, kept on its disk for a start while the database is out of reach.

use serde::{Deserialize, Serialize};

use crate::config::{Provenance, SharedRoutes};
use crate::state_file::StateFile;
use crate::store::DatabaseUrl;

pub struct RoutesCopy(StateFile);

#[derive(Serialize, Deserialize)]
struct Saved {
    version: i64,
    json: String,
}

impl RoutesCopy {
    /// `None` for a SQLite file, which is on the same disk.
    pub fn of(database: &DatabaseUrl) -> Option<Self> {
        let DatabaseUrl::Server(_, url) = database else { return None };
        // The user and the parameters may pick the schema. A new password is still the same database.
        let identity = format!("{} {database} {}", url.username(), url.query().unwrap_or_default());
        let name = format!("shared-routes-{}.json", &blake3::hash(identity.as_bytes()).to_hex()[..16]);
        Some(Self(StateFile::new(&name, "changes to the shared routes")))
    }

    pub fn read(&self) -> Option<SharedRoutes> {
        let complain = |error: &_| log::warn!("cannot read {}: {error}", self.0.path().display());
        let saved: Saved = self.0.read().inspect_err(complain).ok()??;
        Some(SharedRoutes { version: saved.version, json: saved.json.into(), provenance: Provenance::Disk })
    }

    pub async fn write(&self, routes: &SharedRoutes) {
        let saved = Saved { version: routes.version, json: String::from_utf8_lossy(&routes.json).into_owned() };
        if !self.0.write(saved).await {
            // An outdated copy may lack a guard. On a full disk it can still be removed.
            tokio::fs::remove_file(self.0.path()).await.ok();
        }
    }
}
