//! A SQLite file as the file system has it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

/// Where a file's header says how it is written: 1 without a write-ahead log, and 2 with one.
const WRITE_VERSION_OFFSET: usize = 18;

pub struct DatabaseFile {
    path: PathBuf,
    inode: u64,
    pub lock: File,
    /// Differs for a copy.
    pub fingerprint: String,
}

impl DatabaseFile {
    /// Makes the file if there is none.
    /// A file that another gateway has is refused, unless this one `is_overlapping` with it in a takeover.
    pub fn prepare(path: &Path, is_overlapping: bool) -> io::Result<Self> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        // Made by hand, so that the secret in it is never readable by others.
        let file = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path)?
            .metadata()?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(path.with_added_extension("lock"))?;
        if lock.try_lock().is_ok() {
            set_foreign_log_aside(path)?;
        } else if !is_overlapping {
            // A gateway caches links and follows no changes in a file, so a second one would serve old targets.
            return Err(io::Error::other("another gateway is using it"));
        }
        // A copy has another inode, or one that was freed and is born again. A copy of the whole folder that is written
        // over the original keeps both, but changes the lock, which we never write.
        let born = file
            .created()
            .ok()
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default();
        let of_lock = lock.metadata()?;
        let fingerprint = format!(
            "{} {born:?} {}.{} ",
            file.ino(),
            of_lock.ctime(),
            of_lock.ctime_nsec()
        );
        Ok(Self {
            path: path.to_owned(),
            inode: file.ino(),
            lock,
            fingerprint,
        })
    }

    /// SQLite would go on writing to the old one, which nobody will read again.
    pub fn is_replaced(&self) -> bool {
        !self
            .path
            .metadata()
            .is_ok_and(|file| file.ino() == self.inode)
    }
}

/// A crash leaves a log, and SQLite would play it into a backup that has since taken the file's place, which corrupts
/// it. A backup is written without a log, so a log beside one is another file's.
fn set_foreign_log_aside(path: &Path) -> io::Result<()> {
    let mut header = Vec::new();
    File::open(path)?
        .take(WRITE_VERSION_OFFSET as u64 + 1)
        .read_to_end(&mut header)?;
    let log = with_suffix(path, "-wal");
    if header.get(WRITE_VERSION_OFFSET) == Some(&1) && log.exists() {
        let aside = with_suffix(path, "-wal.old");
        std::fs::rename(&log, &aside)?;
        log::warn!(
            "{} is from before a backup was restored, and is now {}",
            log.display(),
            aside.display()
        );
    }
    Ok(())
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
