//! Reading the files that a configuration is made of, and noticing when they change.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

const LARGEST_FILE: u64 = 32 << 20;

/// Differs after an edit, a rename over the file, or a swap of any symlink on the way to it.
pub type Stamp = Option<(u64, u64, u64, i64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    let file = std::fs::metadata(path).ok()?;
    Some((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// Every file that one load has tried to read, as it was just before.
#[derive(Default)]
pub struct Files(Mutex<std::collections::BTreeMap<PathBuf, Stamp>>);

impl Files {
    pub fn read(&self, path: &Path) -> std::io::Result<Vec<u8>> {
        self.0.lock().entry(path.to_owned()).or_insert_with(|| stamp(path));
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(std::io::Error::other("it is larger than 32 MiB"));
        }
        Ok(bytes)
    }

    pub fn stamps(&self) -> Vec<(PathBuf, Stamp)> {
        self.0.lock().clone().into_iter().collect()
    }
}
