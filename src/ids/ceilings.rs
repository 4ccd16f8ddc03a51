//! The highest values that a gateway has seen in a database's counters, kept in memory and on its own disk.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::error::{IdError, Result};
use crate::state_file::StateFile;
use crate::store::{DatabaseError, Store};

/// By the counter's name.
pub type Values = BTreeMap<String, i64>;

pub struct Ceilings {
    values: Mutex<Values>,
    file: StateFile,
}

impl Ceilings {
    pub async fn load(kind: &str, store: &Store) -> Result<Self> {
        let name = format!("{kind}-{}.json", store.file_tag());
        let load = move || {
            let file = StateFile::new(&name, "the IDs that this gateway has seen");
            match file.read::<Values>() {
                Ok(values) => Ok(Self {
                    values: Mutex::new(values.unwrap_or_default()),
                    file,
                }),
                Err(error) => Err(IdError::UnreadableCeilings {
                    path: file.path().display().to_string(),
                    cause: error.to_string(),
                }),
            }
        };
        tokio::task::spawn_blocking(load)
            .await
            .map_err(DatabaseError::from)?
    }

    /// Zero for a counter that was never seen.
    pub fn get(&self, name: &str) -> i64 {
        self.values.lock().get(name).copied().unwrap_or(0)
    }

    pub fn all(&self) -> Values {
        self.values.lock().clone()
    }

    /// Returns once they are on the disk, if it can be written.
    pub async fn raise(&self, seen: Values) {
        merge(&mut self.values.lock(), seen.clone());
        self.file
            .update(|stored: &mut Values| merge(stored, seen))
            .await;
    }

    /// Lowers a ceiling to what was really used under it, unless a gateway in this folder has raised it since.
    pub async fn hand_back(&self, name: String, ceiling: i64, used: i64) {
        let lower = move |stored: &mut Values| {
            if stored.get(&name) == Some(&ceiling) {
                stored.insert(name, used);
            }
        };
        self.file.update(lower).await;
    }
}

fn merge(values: &mut Values, seen: Values) {
    for (name, value) in seen {
        let highest = values.entry(name).or_default();
        *highest = value.max(*highest);
    }
}
