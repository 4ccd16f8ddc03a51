//! Reading the files that a configuration is made of, and noticing when they change.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::RemoteConfig;
use super::java::Scan;

const MAX_FILE_SIZE: u64 = 32 << 20;

/// Differs after an edit, a rename over the file, or a swap of any symlink on the way to it.
pub type Stamp = Option<(u64, u64, u64, i64, i64)>;

pub fn stamp(path: &Path) -> Stamp {
    let file = std::fs::metadata(path).ok()?;
    Some((
        file.dev(),
        file.ino(),
        file.size(),
        file.ctime(),
        file.ctime_nsec(),
    ))
}

/// The routes that were added through the API, as a JSON list.
#[derive(Clone, Default, PartialEq)]
pub struct SharedRoutes {
    pub version: i64,
    pub json: bytes::Bytes,
    pub provenance: Provenance,
}

/// Where a gateway got its shared routes.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Provenance {
    #[default]
    Database,
    /// Its last copy, since the database has been out of reach from the start, or has lost them.
    Disk,
    /// Neither had them.
    None,
}

impl SharedRoutes {
    /// In the place of a file's name, in messages.
    pub const NAME: &str = "shared routes";
}

/// The files that a pattern matches, in the order of their names, or why they cannot be listed.
pub type Listing = Result<Vec<PathBuf>, String>;

/// A pattern of file names, such as `teams/*.yaml`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Glob {
    /// What stands before the first wildcard.
    pub folder: PathBuf,
    rest: PathBuf,
}

impl Glob {
    pub(super) fn has_wildcards(pattern: &str) -> bool {
        pattern.contains(['*', '?', '['])
    }

    pub(super) fn new(base: &Path, pattern: &str) -> Self {
        let parts: Vec<_> = Path::new(pattern).iter().collect();
        let fixed = parts
            .iter()
            .take_while(|part| !Self::has_wildcards(&part.to_string_lossy()))
            .count();
        let folder = base.join(parts[..fixed].iter().collect::<PathBuf>());
        let folder = if folder.as_os_str().is_empty() {
            ".".into()
        } else {
            folder
        };
        Self {
            folder,
            rest: parts[fixed..].iter().collect(),
        }
    }

    pub fn list(&self) -> Listing {
        // A folder that is not mounted must not pass for one with no routes in it.
        std::fs::read_dir(&self.folder)
            .map_err(|error| format!("{}: {error}", self.folder.display()))?;
        let pattern =
            Path::new(&glob::Pattern::escape(&self.folder.to_string_lossy())).join(&self.rest);
        // Editors and Kubernetes keep copies under names that start with a dot.
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let paths = glob::glob_with(&pattern.to_string_lossy(), options)
            .map_err(|error| error.msg.to_owned())?;
        let paths: Vec<_> = paths
            .collect::<Result<_, _>>()
            .map_err(|error| error.to_string())?;
        Ok(paths.into_iter().filter(|path| !path.is_dir()).collect())
    }
}

/// All that one load has read. It can be compiled again, whatever has become of the files since.
#[derive(Default)]
pub struct Files {
    read: Mutex<BTreeMap<PathBuf, File>>,
    listed: Mutex<BTreeMap<Glob, Listing>>,
    /// Whether each path is a folder.
    folders: Mutex<BTreeMap<PathBuf, bool>>,
    /// What the code of the project around the files holds.
    pub(super) java: Arc<OnceLock<Scan>>,
    pub shared_routes: SharedRoutes,
    /// With none, an import from a server is not read.
    pub remote: Option<Arc<dyn RemoteConfig>>,
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

#[derive(Clone)]
struct File {
    /// From just before it was read.
    stamp: Stamp,
    real_path: PathBuf,
    content: Result<bytes::Bytes, Arc<io::Error>>,
}

fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(MAX_FILE_SIZE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_SIZE {
        Err(io::Error::other("it is larger than 32 MiB"))
    } else {
        Ok(bytes)
    }
}

impl Files {
    /// The same files, with other shared routes.
    pub fn with(&self, shared_routes: SharedRoutes) -> Self {
        Self {
            read: self.read.lock().clone().into(),
            listed: self.listed.lock().clone().into(),
            folders: self.folders.lock().clone().into(),
            java: self.java.clone(),
            shared_routes,
            remote: self.remote.clone(),
        }
    }

    /// Whether the shared routes or a required remote document are lacking.
    pub fn is_incomplete(&self) -> bool {
        let lacks_document = self
            .remote
            .as_ref()
            .is_some_and(|remote| remote.is_incomplete());
        lacks_document || self.shared_routes.provenance == Provenance::None
    }

    pub fn with_missing_from(&self, other: &Self) -> Self {
        let mut read = other.read.lock().clone();
        read.extend(self.read.lock().clone());
        Self {
            read: read.into(),
            ..self.with(self.shared_routes.clone())
        }
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.file(path)
            .content
            .map(Vec::from)
            .map_err(|error| io::Error::new(error.kind(), error))
    }

    /// True also of a file that cannot be read. One that appears later is noticed.
    pub(super) fn exists(&self, path: &Path) -> bool {
        !self
            .file(path)
            .content
            .is_err_and(|error| is_absent(&error))
    }

    pub(super) fn is_folder(&self, path: &Path) -> bool {
        let mut folders = self.folders.lock();
        *folders
            .entry(path.to_owned())
            .or_insert_with(|| path.is_dir())
    }

    /// The same for every way to one file.
    pub(super) fn real_path(&self, path: &Path) -> PathBuf {
        self.file(path).real_path
    }

    fn file(&self, path: &Path) -> File {
        let read = || File {
            stamp: stamp(path),
            real_path: path.canonicalize().unwrap_or_else(|_| path.to_owned()),
            content: read_whole(path).map(Into::into).map_err(Arc::new),
        };
        self.read
            .lock()
            .entry(path.to_owned())
            .or_insert_with(read)
            .clone()
    }

    pub(super) fn list(&self, glob: Glob) -> Listing {
        self.listed
            .lock()
            .entry(glob)
            .or_insert_with_key(Glob::list)
            .clone()
    }

    /// The folders of the modules whose code was searched.
    pub fn searched_modules(&self) -> &[PathBuf] {
        self.java.get().map_or(&[], |scan| &scan.modules)
    }

    /// Each pattern, with what it matched at this load.
    pub fn listings(&self) -> Vec<(Glob, Listing)> {
        self.listed.lock().clone().into_iter().collect()
    }

    pub fn stamps(&self) -> Vec<(PathBuf, Stamp)> {
        self.read
            .lock()
            .iter()
            .map(|(path, file)| (path.clone(), file.stamp))
            .collect()
    }

    /// The same for gateways that have read the same contents.
    pub fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for content in self.read.lock().values().flat_map(|file| &file.content) {
            hasher.update(content);
        }
        if let Some(remote) = &self.remote {
            remote.fingerprint(&mut hasher);
        }
        hasher.finalize().to_hex()[..8].to_owned()
    }
}
