//! What a gateway remembers on its own disk, as small JSON files in `data/`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::telemetry::OutageLog;

pub const FOLDER: &str = "data";

pub struct StateFile {
    path: PathBuf,
    /// What is lost while the file cannot be written, for the warning.
    contents: &'static str,
    outage: OutageLog,
}

impl StateFile {
    pub fn new(name: &str, contents: &'static str) -> Self {
        Self {
            path: Path::new(FOLDER).join(name),
            contents,
            outage: OutageLog::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `None` if there is no such file yet. It blocks, so call it at a start.
    pub fn read<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        read(&self.path)
    }

    /// Replaces the file, off this thread, and says whether it could. A run of failures is one warning.
    pub async fn write(&self, value: impl Serialize + Send + 'static) -> bool {
        let path = self.path.clone();
        self.run(move || replace(&path, &value)).await
    }

    /// Like [`Self::write`], for a file that the gateways in one folder keep together. They take turns to change it.
    pub async fn update<T>(&self, change: impl FnOnce(&mut T) + Send + 'static) -> bool
    where
        T: Default + Serialize + DeserializeOwned,
    {
        let path = self.path.clone();
        self.run(move || {
            std::fs::create_dir_all(FOLDER)?;
            let folder = std::fs::File::open(FOLDER)?;
            folder.lock()?;
            let mut value = read(&path)?.unwrap_or_default();
            change(&mut value);
            replace(&path, &value)
        })
        .await
    }

    async fn run(&self, write: impl FnOnce() -> io::Result<()> + Send + 'static) -> bool {
        let written = tokio::task::spawn_blocking(write).await;
        let result = written.unwrap_or_else(|error| Err(error.into()));
        let path = self.path.display();
        match &result {
            Ok(()) => self
                .outage
                .succeeded(format_args!("{path} can be written again")),
            Err(error) => self.outage.failed(format_args!(
                "cannot write {path} ({error}), so a restart would forget {}",
                self.contents
            )),
        }
        result.is_ok()
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes)?)),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

/// A crash leaves the old file or the new one, whole. Only the owner can read it.
fn replace(path: &Path, value: &impl Serialize) -> io::Result<()> {
    std::fs::create_dir_all(FOLDER)?;
    let mut file = tempfile::NamedTempFile::new_in(FOLDER)?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
