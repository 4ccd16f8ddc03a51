//! The configuration file: when it has changed, and whether its writer has finished.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::config::Document;

/// A writer that has not closed the file by then, and has written nothing more, is taken to be done.
const LONGEST_WRITE: Duration = Duration::from_mins(1);

/// Differs after an edit, a rename over the file, or a swap of any symlink on the way to it.
type Stamp = Option<(u64, u64, u64, i64, i64)>;

pub struct ConfigFile {
    pub path: PathBuf,
    pub profiles: Vec<String>,
    /// As it was when last read, and at the last look.
    read: Stamp,
    seen: Stamp,
    events: Option<OwnedFd>,
    /// The last write that no close has followed.
    open_write: Option<Instant>,
}

impl ConfigFile {
    pub fn new(path: PathBuf, profiles: Vec<String>) -> Self {
        let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        Self { path, profiles, read: None, seen: None, events, open_write: None }
    }

    pub fn name(&self) -> String {
        self.path.display().to_string()
    }

    fn stamp(&self) -> Stamp {
        let file = std::fs::metadata(&self.path).ok()?;
        Some((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
    }

    /// Whether it differs from what was last read, and has been still since the last look.
    pub fn has_settled_change(&mut self) -> bool {
        let (stamp, is_being_written) = (self.stamp(), self.is_being_written());
        std::mem::replace(&mut self.seen, stamp) == stamp && stamp != self.read && !is_being_written
    }

    pub fn read(&mut self) -> io::Result<Vec<u8>> {
        let (before, was_being_written) = (self.stamp(), self.is_being_written());
        let bytes = Document::read_file(&self.path);
        if was_being_written || self.stamp() != before {
            return Err(io::Error::other("it is still being written"));
        }
        self.read = before;
        bytes
    }

    /// The start of a file can be valid by itself, so stillness alone does not show that a writer is done.
    pub fn is_being_written(&mut self) -> bool {
        let (Some(events), Ok(real)) = (&self.events, self.path.canonicalize()) else { return false };
        // The directory tells of a new file, and the file itself of one that is mounted from elsewhere.
        for watched in real.ancestors().take(2) {
            inotify::add_watch(events, watched, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO)
                .ok();
        }
        let mut space = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut space);
        while let Ok(event) = reader.next() {
            if event
                .file_name()
                .is_none_or(|name| real.file_name().is_some_and(|own| own.as_bytes() == name.to_bytes()))
            {
                self.open_write = event.events().contains(ReadFlags::MODIFY).then(Instant::now);
            }
        }
        self.open_write.is_some_and(|last| last.elapsed() < LONGEST_WRITE)
    }
}
