//! Which files have been written to and not yet closed, as inotify tells.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ahash::AHashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

/// A writer that has not closed the file by then, and has written nothing more, is taken to be done.
const MAX_WRITE_TIME: Duration = Duration::from_mins(1);
const EVENT_BUFFER_SIZE: usize = 4096;

pub struct OpenWrites {
    /// `None` if the system has no instance left, and then no write is seen.
    inotify: Option<OwnedFd>,
    /// For each file, the last write that no close has followed.
    last_writes: AHashMap<PathBuf, Instant>,
}

impl OpenWrites {
    pub fn new() -> Self {
        Self {
            inotify: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(),
            last_writes: AHashMap::new(),
        }
    }

    /// `folders` are watched too, since a file that is begun there may be among `files` at a later call.
    pub fn is_any_open(&mut self, files: &[PathBuf], folders: &[PathBuf]) -> bool {
        let files = real_paths(files);
        let folders = real_paths(folders);
        // The directory tells of a new file, and the file itself of one that is mounted from elsewhere.
        let files_and_parents = files.iter().flat_map(|file| file.ancestors().take(2));
        self.read_events(files_and_parents.chain(folders.iter().map(PathBuf::as_path)));
        self.last_writes
            .retain(|path, written| path.exists() && written.elapsed() < MAX_WRITE_TIME);
        files.iter().any(|file| self.last_writes.contains_key(file))
    }

    fn read_events<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) {
        let Some(inotify) = &self.inotify else { return };
        let flags = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO;
        let mut watched = AHashMap::new();
        for path in paths {
            if let Ok(descriptor) = inotify::add_watch(inotify, path, flags) {
                watched.insert(descriptor, path);
            }
        }
        let mut buffer = [MaybeUninit::uninit(); EVENT_BUFFER_SIZE];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let Some(watched_path) = watched.get(&event.wd()) else {
                continue;
            };
            let path = match event.file_name() {
                Some(name) => watched_path.join(OsStr::from_bytes(name.to_bytes())),
                None => watched_path.to_path_buf(),
            };
            if event.events().contains(ReadFlags::MODIFY) {
                self.last_writes.insert(path, Instant::now());
            } else {
                self.last_writes.remove(&path);
            }
        }
    }
}

fn real_paths(paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().flat_map(|path| path.canonicalize()).collect()
}
