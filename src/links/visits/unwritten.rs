//! Counts that a database server could not take before a stop. They wait on the gateway's disk for the next start.

use std::io;

use super::batch::Batch;
use crate::links::error::Result;
use crate::state_file::{FOLDER, StateFile};
use crate::store::Store;

const CONTENTS: &str = "the last counts of short links";

fn prefix(store: &Store) -> String {
    format!("counts-{}-", store.file_tag())
}

/// Returns whether it could. Each process has a file of its own, named for its `writer`.
pub async fn save(store: &Store, writer: i64, batches: Vec<Batch>) -> bool {
    StateFile::new(&format!("{}{writer}.json", prefix(store)), CONTENTS)
        .write(batches)
        .await
}

/// Writes what earlier processes saved. A batch counts once, even if two gateways in one folder both write it.
pub async fn write_saved(store: &Store) -> Result<()> {
    let prefix = prefix(store);
    for name in tokio::task::spawn_blocking(move || files_starting_with(&prefix)).await? {
        let file = StateFile::new(&name, CONTENTS);
        let path = file.path().to_owned();
        match tokio::task::spawn_blocking(move || file.read::<Vec<Batch>>()).await? {
            Ok(batches) => {
                for batch in batches.unwrap_or_default() {
                    batch.write(&mut store.write().await?).await?;
                }
                tokio::fs::remove_file(&path).await.ok();
            }
            Err(error) => log::error!("cannot read the counts in {}: {error}", path.display()),
        }
    }
    Ok(())
}

fn files_starting_with(prefix: &str) -> Vec<String> {
    let entries = std::fs::read_dir(FOLDER)
        .into_iter()
        .flatten()
        .filter_map(io::Result::ok);
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| name.starts_with(prefix))
        .collect()
}
