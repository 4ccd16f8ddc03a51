//! The source files of the module that a configuration lies in, and of the libraries of the same build.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use walkdir::{DirEntry, WalkDir};

use crate::config::RESOURCES;

const BUILD_FILES: [&str; 3] = ["pom.xml", "build.gradle", "build.gradle.kts"];
const ROOT_FILES: [&str; 3] = ["pom.xml", "settings.gradle", "settings.gradle.kts"];
const GATEWAY_ARTIFACTS: [&str; 2] = ["cloud-starter-gateway", "cloud-gateway"];
/// How the names of Spring Boot's own files start.
const SPRING_FILES: [&str; 2] = ["application", "bootstrap"];
/// The folder of each language under `src/main`, and the extension of its files.
const LANGUAGES: [(&str, &str); 3] = [("java", "java"), ("kotlin", "kt"), ("groovy", "groovy")];
/// No module lies in one of these.
const SKIPPED_FOLDERS: [&str; 4] = ["src", "target", "build", "node_modules"];
const MAX_MODULE_DEPTH: usize = 4;
const MAX_ENTRIES: usize = 50_000;
const MAX_FILE_MIB: usize = 2;
const MAX_TOTAL_MIB: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(20);

/// The folder of the nearest module above `file`. A file that is not Spring's counts only if that module is a gateway.
pub fn module_of(file: &Path) -> Option<PathBuf> {
    let file = file.canonicalize().ok()?;
    if let Some(resources) = file.ancestors().find(|path| path.ends_with(RESOURCES)) {
        let depth = Path::new(RESOURCES).iter().count();
        return resources.ancestors().nth(depth).map(Path::to_owned);
    }
    let mut folders = file.ancestors().skip(1);
    let module = folders.find(|folder| build_file(folder).is_some())?;
    let build = build_text(module);
    let is_gateway = GATEWAY_ARTIFACTS.iter().any(|name| build.contains(name));
    (is_gateway || is_springs(&file)).then(|| module.to_owned())
}

fn is_springs(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    SPRING_FILES.iter().any(|start| name.starts_with(start))
}

pub fn build_file(module: &Path) -> Option<PathBuf> {
    let mut paths = BUILD_FILES.iter().map(|name| module.join(name));
    paths.find(|path| path.is_file())
}

/// With dashes for dots, since Gradle's catalogs write `starter.gateway`.
pub fn build_text(module: &Path) -> String {
    let text = build_file(module).and_then(|file| read(&file).ok());
    text.unwrap_or_default().replace('.', "-")
}

/// Whether it has settings of its own, as a service or another gateway does.
fn is_application(module: &Path) -> bool {
    let Ok(resources) = std::fs::read_dir(module.join(RESOURCES)) else {
        return false;
    };
    resources.flatten().any(|entry| is_springs(&entry.path()))
}

fn read(path: &Path) -> Result<String, String> {
    let cannot_read = |error| format!("cannot read {}: {error}", path.display());
    let max_size = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).map_err(cannot_read)?;
    file.take(max_size as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(cannot_read)?;
    if bytes.len() > max_size {
        return Err(format!(
            "{} is larger than {MAX_FILE_MIB} MiB",
            path.display()
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// One search, with what it has used of its limits. An error says why it could not be finished.
pub struct Search {
    started: Instant,
    entries: usize,
    bytes: usize,
}

impl Search {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            entries: 0,
            bytes: 0,
        }
    }

    /// The other modules of the same build that `module` may depend on. There are too many ways to declare that, so
    /// these are all libraries, and any application that is named by one of them or by `module`.
    pub fn dependencies(&mut self, module: &Path) -> Result<Vec<PathBuf>, String> {
        let has_root_file =
            |folder: &&Path| ROOT_FILES.iter().any(|name| folder.join(name).is_file());
        let above = module.ancestors().take(MAX_MODULE_DEPTH + 1);
        let Some(root) = above.filter(has_root_file).last() else {
            return Ok(Vec::new());
        };
        let mut others = Vec::new();
        let walk = WalkDir::new(root)
            .max_depth(MAX_MODULE_DEPTH)
            .sort_by_file_name();
        for entry in walk.into_iter().filter_entry(may_hold_modules).flatten() {
            self.count_entry()?;
            if entry.path() != module && entry.path().join("src/main").is_dir() {
                others.push(entry.into_path());
            }
        }
        let libraries = others.extract_if(.., |other| !is_application(other));
        let mut dependencies: Vec<_> = libraries.collect();
        let mut pending = dependencies.clone();
        pending.push(module.to_owned());
        while let Some(dependent) = pending.pop() {
            let build = build_text(&dependent);
            for named in others.extract_if(.., |other| names_module(&build, other)) {
                pending.push(named.clone());
                dependencies.push(named);
            }
            self.count_entry()?;
        }
        Ok(dependencies)
    }

    /// Gives `visit` the path and the text of each source file of `module`, but for its tests.
    pub fn read_code(
        &mut self,
        module: &Path,
        mut visit: impl FnMut(&Path, &str),
    ) -> Result<(), String> {
        let main = module.join("src/main");
        if !main.is_dir() {
            return Ok(());
        }
        let is_code = |entry: &DirEntry| {
            entry.depth() != 1
                || LANGUAGES
                    .iter()
                    .any(|(folder, _)| entry.file_name() == *folder)
        };
        let walk = WalkDir::new(main).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(is_code) {
            self.count_entry()?;
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) => return Err(error.to_string()),
            };
            let extension = entry.path().extension().unwrap_or_default();
            if entry.file_type().is_file() && LANGUAGES.iter().any(|(_, known)| extension == *known)
            {
                let code = read(entry.path())?;
                self.bytes += code.len();
                if self.bytes > MAX_TOTAL_MIB << 20 {
                    return Err(format!("it has more than {MAX_TOTAL_MIB} MiB of code"));
                }
                visit(entry.path(), &code);
            }
        }
        Ok(())
    }

    fn count_entry(&mut self) -> Result<(), String> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(format!("it has more than {MAX_ENTRIES} files and folders"));
        }
        if self.started.elapsed() > TIMEOUT {
            return Err(format!("that takes more than {} s", TIMEOUT.as_secs()));
        }
        Ok(())
    }
}

fn may_hold_modules(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_skipped = name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name);
    entry.depth() == 0 || (entry.file_type().is_dir() && !is_skipped)
}

/// Takes a module's name to be that of its folder, as it nearly always is.
fn names_module(build_file: &str, module: &Path) -> bool {
    let name = module.file_name().unwrap_or_default().to_string_lossy();
    let forms = [
        format!("<artifactId>{name}<"),
        format!(":{name}\")"),
        format!(":{name}')"),
    ];
    forms.iter().any(|form| build_file.contains(form))
}
