//! The configuration file and those that it names: when one has changed, and whether its writer has finished.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::open_writes::OpenWrites;
use crate::config::{self, Files, Report, SharedRoutes, Stamp};
use crate::remote::{RemoteSources, Snapshot};
use crate::route::Catalog;

#[derive(Clone)]
pub struct ConfigLocation {
    pub path: PathBuf,
    pub profiles: Vec<String>,
    /// The names that the file may use.
    pub catalog: Arc<Catalog>,
}

impl ConfigLocation {
    /// The main file, and the report for its load. What `files` does not hold yet is read from the disk.
    pub fn read_from(&self, files: Files) -> (Report, io::Result<Vec<u8>>) {
        Report::open(&self.path, files)
    }
}

pub struct ConfigFile {
    pub(super) source: ConfigLocation,
    pub(super) remote_sources: Arc<RemoteSources>,
    /// As they were when last read. Their remote sources are followed even if that load was rejected.
    last_read: Arc<Files>,
    /// At the last poll.
    last_stamps: Vec<(PathBuf, Stamp)>,
    writes: OpenWrites,
}

impl ConfigFile {
    pub fn new(source: ConfigLocation, remote_sources: Arc<RemoteSources>) -> Self {
        Self {
            source,
            remote_sources,
            last_read: Arc::default(),
            last_stamps: Vec::new(),
            writes: OpenWrites::new(),
        }
    }

    /// Whether a file differs from what was last read, and all have been still since the last poll.
    pub fn has_settled_change(&mut self) -> bool {
        let mut has_changed = false;
        let mut stamps = Vec::new();
        for (path, stamp_when_read) in self.last_read.stamps() {
            let stamp = config::stamp(&path);
            has_changed |= stamp != stamp_when_read;
            stamps.push((path, stamp));
        }
        for (glob, listing_when_read) in self.last_read.listings() {
            let listing = glob.list();
            has_changed |= listing != listing_when_read;
            for path in listing.unwrap_or_default() {
                let stamp = config::stamp(&path);
                stamps.push((path, stamp));
            }
        }
        let is_being_written = self.is_being_written();
        let is_still = stamps == self.last_stamps;
        self.last_stamps = stamps;
        has_changed && is_still && !is_being_written
    }

    /// Begins a load from the disk.
    pub fn read(
        &mut self,
        shared_routes: SharedRoutes,
        remote: &Arc<Snapshot>,
    ) -> (Report, io::Result<Vec<u8>>) {
        let was_being_written = self.is_being_written();
        let files = remote.files().with(shared_routes);
        let (report, bytes) = self.source.read_from(files);
        let stamps = report.files.stamps();
        let has_changed = stamps
            .iter()
            .any(|(path, stamp)| config::stamp(path) != *stamp);
        if was_being_written || has_changed {
            let error = io::Error::other("it, or a file that it names, is still being written");
            return (report, Err(error));
        }
        self.last_read = report.files.clone();
        (report, bytes)
    }

    /// For the files that shared routes name.
    pub fn watch_too(&mut self, files: &Files) {
        self.last_read = Arc::new(self.last_read.with_missing_from(files));
    }

    /// The start of a file can be valid by itself, so stillness alone does not show that a writer is done.
    fn is_being_written(&mut self) -> bool {
        let mut files = vec![self.source.path.clone()];
        files.extend(self.last_read.stamps().into_iter().map(|(path, _)| path));
        let mut folders = Vec::new();
        for (glob, _) in self.last_read.listings() {
            // A new file that a pattern matches has not been read yet.
            files.extend(glob.list().unwrap_or_default());
            folders.push(glob.folder);
        }
        self.writes.is_any_open(&files, &folders)
    }
}
