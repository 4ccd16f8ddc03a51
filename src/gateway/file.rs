//! The configuration file and those that it names: when one has changed, and whether its writer has finished.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::AHashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::config::{self, Files, Report, SharedRoutes, Stamp};
use crate::route::Catalog;

/// A writer that has not closed the file by then, and has written nothing more, is taken to be done.
const MAX_WRITE_TIME: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub profiles: Vec<String>,
    /// The names that the file may use.
    pub catalog: Arc<Catalog>,
}

impl Source {
    /// The main file, and the report for its load. What `files` does not hold yet is read from the disk.
    pub fn read_from(&self, files: Files) -> (Report, io::Result<Vec<u8>>) {
        Report::open(&self.path, files)
    }
}

pub struct ConfigFile {
    pub(super) source: Source,
    /// As they were when last read, and at the last look.
    read: Arc<Files>,
    seen: Vec<(PathBuf, Stamp)>,
    events: Option<OwnedFd>,
    /// For each file, the last write that no close has followed.
    open_writes: AHashMap<PathBuf, Instant>,
}

impl ConfigFile {
    pub fn new(source: Source) -> Self {
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        Self {
            source,
            read: Arc::default(),
            seen: Vec::new(),
            events,
            open_writes: AHashMap::new(),
        }
    }

    /// Whether a file differs from what was last read, and all have been still since the last look.
    pub fn has_settled_change(&mut self) -> bool {
        let mut has_changed = false;
        let mut now = Vec::new();
        for (path, read) in self.read.stamps() {
            let stamp = config::stamp(&path);
            has_changed |= stamp != read;
            now.push((path, stamp));
        }
        for (glob, listed) in self.read.listings() {
            let listing = glob.list();
            has_changed |= listing != listed;
            now.extend(
                listing
                    .into_iter()
                    .flatten()
                    .map(|path| (path.clone(), config::stamp(&path))),
            );
        }
        let is_being_written = self.is_being_written();
        let is_still = now == self.seen;
        self.seen = now;
        has_changed && is_still && !is_being_written
    }

    pub fn read(&mut self, shared_routes: SharedRoutes) -> (Report, io::Result<Vec<u8>>) {
        let was_being_written = self.is_being_written();
        let (report, bytes) = self.source.read_from(Files::default().with(shared_routes));
        let stamps = report.files.stamps();
        let has_changed = stamps
            .iter()
            .any(|(path, stamp)| config::stamp(path) != *stamp);
        if was_being_written || has_changed {
            return (
                report,
                Err(io::Error::other(
                    "it, or a file that it names, is still being written",
                )),
            );
        }
        self.read = report.files.clone();
        (report, bytes)
    }

    /// For the files that shared routes name.
    pub fn watch_too(&mut self, files: &Files) {
        self.read = Arc::new(self.read.with_missing_from(files));
    }

    /// The start of a file can be valid by itself, so stillness alone does not show that a writer is done.
    fn is_being_written(&mut self) -> bool {
        let Some(events) = &self.events else {
            return false;
        };
        let paths = self
            .read
            .stamps()
            .into_iter()
            .map(|(path, _)| path)
            .chain([self.source.path.clone()]);
        // A new file that a pattern matches has not been read yet.
        let globs: Vec<_> = self
            .read
            .listings()
            .into_iter()
            .map(|(glob, _)| glob)
            .collect();
        let paths = paths.chain(
            globs
                .iter()
                .flat_map(|glob| glob.list().unwrap_or_default()),
        );
        let files: Vec<_> = paths.filter_map(|path| path.canonicalize().ok()).collect();
        let folders: Vec<_> = globs
            .iter()
            .filter_map(|glob| glob.folder.canonicalize().ok())
            .collect();
        // The directory tells of a new file, and the file itself of one that is mounted from elsewhere.
        let flags = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
        let watched: AHashMap<_, _> = files
            .iter()
            .flat_map(|file| file.ancestors().take(2))
            .chain(folders.iter().map(PathBuf::as_path))
            .filter_map(|path| Some((inotify::add_watch(events, path, flags).ok()?, path)))
            .collect();
        let mut space = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut space);
        while let Ok(event) = reader.next() {
            let Some(mut path) = watched.get(&event.wd()).map(|path| path.to_path_buf()) else {
                continue;
            };
            path.extend(
                event
                    .file_name()
                    .map(|name| std::ffi::OsStr::from_bytes(name.to_bytes())),
            );
            match event.events().contains(ReadFlags::MODIFY) {
                true => self.open_writes.insert(path, Instant::now()),
                false => self.open_writes.remove(&path),
            };
        }
        // Other files are remembered too, since one may have been made after the patterns were listed.
        self.open_writes
            .retain(|path, last| path.exists() && last.elapsed() < MAX_WRITE_TIME);
        files.iter().any(|file| self.open_writes.contains_key(file))
    }
}
