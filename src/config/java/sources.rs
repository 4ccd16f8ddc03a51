//! The source files of the module that a configuration lies in, and of the modules that it depends on.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use walkdir::{DirEntry, WalkDir};

use crate::config::RESOURCES;

const BUILD_FILES: [&str; 3] = ["pom.xml", "build.gradle", "build.gradle.kts"];
const ROOT_FILES: [&str; 3] = ["pom.xml", "settings.gradle", "settings.gradle.kts"];
const GATEWAY_ARTIFACTS: [&str; 2] = ["spring-cloud-starter-gateway", "spring-cloud-gateway"];
/// No module lies in one of these.
const SKIPPED_FOLDERS: [&str; 4] = ["src", "target", "build", "node_modules"];
const MAX_MODULE_DEPTH: usize = 4;
const MAX_ENTRIES: usize = 50_000;
const MAX_FILE_MIB: usize = 2;
const MAX_TOTAL_MIB: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(20);

/// The folder of the module that `file` configures. A file outside its resources counts only if the module is a gateway.
pub fn module_of(file: &Path) -> Option<PathBuf> {
    let folder = std::path::absolute(file)
        .ok()?
        .parent()?
        .canonicalize()
        .ok()?;
    if let Some(resources) = folder.ancestors().find(|path| path.ends_with(RESOURCES)) {
        let depth = Path::new(RESOURCES).iter().count();
        return resources.ancestors().nth(depth).map(Path::to_owned);
    }
    let is_gateway = |module: &&Path| {
        let build = build_file(module);
        GATEWAY_ARTIFACTS.iter().any(|name| build.contains(name))
    };
    folder
        .ancestors()
        .take(2)
        .find(is_gateway)
        .map(Path::to_owned)
}

fn build_file(module: &Path) -> String {
    let mut texts = BUILD_FILES.iter().map(|name| read(&module.join(name)));
    texts.find_map(Result::ok).unwrap_or_default()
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

    /// The other modules of the same build that `module` names, and those that they name.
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
        let mut dependencies = Vec::new();
        let mut pending = vec![module.to_owned()];
        while let Some(dependent) = pending.pop() {
            let build = build_file(&dependent);
            for named in others.extract_if(.., |other| names_module(&build, other)) {
                pending.push(named.clone());
                dependencies.push(named);
            }
            self.count_entry()?;
        }
        Ok(dependencies)
    }

    /// Gives `visit` the path and the text of each Java and Kotlin file of `module`, but for its tests.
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
            entry.depth() != 1 || entry.file_name() == "java" || entry.file_name() == "kotlin"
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
            if entry.file_type().is_file() && (extension == "java" || extension == "kt") {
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
