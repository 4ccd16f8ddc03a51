//! A SQLite file, before it is opened.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Where a file's header says how it is written: 1 without a write-ahead log, and 2 with one.
const WRITE_VERSION_OFFSET: usize = 18;

/// Makes the file if there is none, and returns its lock.
/// A file that another gateway has is refused, unless this one `is_overlapping` with it in a takeover.
pub fn prepare(path: &Path, is_overlapping: bool) -> io::Result<File> {
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    // Made by hand, so that the secret in it is never readable by others.
    File::options().create(true).append(true).mode(0o600).open(path)?;
    let lock = File::create(path.with_added_extension("lock"))?;
    if lock.try_lock().is_ok() {
        set_foreign_log_aside(path)?;
    } else if !is_overlapping {
        // A gateway caches links and follows no changes in a file, so a second one would serve old targets.
        return Err(io::Error::other("another gateway is using it"));
    }
    Ok(lock)
}

/// A crash leaves a log, and SQLite would play it into a backup that has since taken the file's place, which corrupts
/// it. A backup is written without a log, so a log beside one is another file's.
fn set_foreign_log_aside(path: &Path) -> io::Result<()> {
    let mut header = Vec::new();
    File::open(path)?.take(WRITE_VERSION_OFFSET as u64 + 1).read_to_end(&mut header)?;
    let log = with_suffix(path, "-wal");
    if header.get(WRITE_VERSION_OFFSET) == Some(&1) && log.exists() {
        let aside = with_suffix(path, "-wal.old");
        std::fs::rename(&log, &aside)?;
        log::warn!("{} is from before a backup was restored, and is now {}", log.display(), aside.display());
    }
    Ok(())
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
