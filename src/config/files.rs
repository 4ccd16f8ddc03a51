//! Reading the files that a configuration is made of, and noticing when they change.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

const LARGEST_FILE: u64 = 32 << 20;

/// Differs after an edit, a rename over the file, or a swap of any symlink on the way to it.
pub type Stamp = Option<(u64, u64, u64, i64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    let file = std::fs::metadata(path).ok()?;
    Some((file.dev(), file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// The routes that were added through the API, as a JSON list.
#[derive(Clone, Default)]
pub struct SharedRoutes {
    pub version: i64,
    pub json: bytes::Bytes,
}

impl SharedRoutes {
    /// In the place of a file's name, in messages.
    pub const NAME: &str = "shared routes";
}

/// All that one load has read. It can be compiled again, whatever has become of the files since.
#[derive(Default)]
pub struct Files {
    read: Mutex<BTreeMap<PathBuf, File>>,
    pub shared_routes: SharedRoutes,
}

#[derive(Clone)]
struct File {
    /// From just before it was read.
    stamp: Stamp,
    content: Result<bytes::Bytes, Arc<io::Error>>,
}

fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE { Err(io::Error::other("it is larger than 32 MiB")) } else { Ok(bytes) }
}

impl Files {
    /// The same files, with other shared routes.
    pub fn with(&self, shared_routes: SharedRoutes) -> Self {
        Self { read: self.read.lock().clone().into(), shared_routes }
    }

    pub fn with_missing_from(&self, other: &Self) -> Self {
        let mut read = other.read.lock().clone();
        read.extend(self.read.lock().clone());
        Self { read: read.into(), shared_routes: self.shared_routes.clone() }
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let read = || File { stamp: stamp(path), content: read_whole(path).map(Into::into).map_err(Arc::new) };
        let content = self.read.lock().entry(path.to_owned()).or_insert_with(read).content.clone();
        content.map(Vec::from).map_err(|error| io::Error::new(error.kind(), error))
    }

    pub fn stamps(&self) -> Vec<(PathBuf, Stamp)> {
        self.read.lock().iter().map(|(path, file)| (path.clone(), file.stamp)).collect()
    }

    /// The same for gateways that have read the same contents.
    pub fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        self.read.lock().values().flat_map(|file| &file.content).for_each(|content| _ = hasher.update(content));
        hasher.finalize().to_hex()[..8].to_owned()
    }
}
