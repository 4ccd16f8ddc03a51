//! The last shared routes that a gateway had, kept on its disk for a start while the database is out of reach.

use serde::{Deserialize, Serialize};

use crate::config::{Provenance, SharedRoutes};
use crate::state_file::StateFile;
use crate::store::DatabaseUrl;

pub struct RoutesCopy {
    file: StateFile,
    /// What this process has last written.
    written: parking_lot::Mutex<Option<SharedRoutes>>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    version: i64,
    json: String,
}

impl RoutesCopy {
    /// `None` for a SQLite file, which is on the same disk.
    pub fn of(database: &DatabaseUrl) -> Option<Self> {
        let DatabaseUrl::Server(_, url) = database else {
            return None;
        };
        // The user and the parameters may pick the schema. A new password is still the same database.
        let identity = format!(
            "{} {database} {}",
            url.username(),
            url.query().unwrap_or_default()
        );
        let name = format!(
            "shared-routes-{}.json",
            &blake3::hash(identity.as_bytes()).to_hex()[..16]
        );
        Some(Self {
            file: StateFile::new(&name, "the shared routes"),
            written: Default::default(),
        })
    }

    pub fn read(&self) -> Option<SharedRoutes> {
        let saved: Saved = match self.file.read() {
            Ok(saved) => saved?,
            Err(error) => {
                log::warn!("cannot read {}: {error}", self.file.path().display());
                return None;
            }
        };
        Some(SharedRoutes {
            version: saved.version,
            json: saved.json.into(),
            provenance: Provenance::Disk,
        })
    }

    pub async fn write(&self, routes: &SharedRoutes) {
        if self.written.lock().as_ref() == Some(routes) {
            return;
        }
        let saved = Saved {
            version: routes.version,
            json: String::from_utf8_lossy(&routes.json).into_owned(),
        };
        let is_written = self.file.write(saved).await;
        *self.written.lock() = is_written.then(|| routes.clone());
        if !is_written {
            // An outdated copy may lack a guard. On a full disk it can still be removed.
            tokio::fs::remove_file(self.file.path()).await.ok();
        }
    }
}
