//! Collects the documents that apply, in their order of precedence.
//!
//! The files are walked twice. The first walk takes only documents with no condition, and finds the active profiles in
//! them. The second takes all that apply under those profiles. Each document is followed by what it imports. Servers
//! are asked last, since their addresses may stand in any file, and their documents then go where the imports stood.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::environment::JSON_VARIABLE;
use super::files::is_absent;
use super::layout::{self, Candidate};
use super::node::{Entry, Node, Text};
use super::parse::{self, Format};
use super::problem::Report;
use super::remote::Import;
use super::section::Section;
use super::{placeholder, profiles};

/// The keys that say which documents and files apply.
const SELECTORS: [&[&str]; 2] = [&["spring"], &["config", "profiles"]];

/// Where a document came from.
#[derive(Clone, Default)]
pub struct Origin {
    /// `None` for a document that is in no file.
    pub file: Option<PathBuf>,
    /// What was imported to reach it. `None` for the files that are read without being named.
    pub import: Option<String>,
    pub is_bootstrap: bool,
}

/// Documents with their origins. Later ones override earlier ones.
#[derive(Default)]
pub struct Layers {
    pub nodes: Vec<Node>,
    pub origins: Vec<Origin>,
}

impl Layers {
    pub fn insert(&mut self, position: usize, node: Node, origin: Origin) {
        self.nodes.insert(position, node);
        self.origins.insert(position, origin);
    }
}

/// An import that is not a file.
pub struct PendingImport {
    /// How many documents it overrides.
    pub position: usize,
    pub import: Import,
    /// The entry as a whole, which knows its unset placeholders.
    pub text: Text,
}

/// What one walk has found.
#[derive(Default)]
pub struct Walk {
    pub layers: Layers,
    pub imports: Vec<PendingImport>,
    /// The real paths of the files that were read.
    pub seen: Vec<PathBuf>,
    /// The profiles that a file or a condition is named for.
    pub known_profiles: BTreeSet<String>,
}

pub struct Loader<'a> {
    report: &'a Report,
    environment: &'a [Entry],
    /// The documents of each file by its real path, so that its mistakes are reported once. `None` if it has any.
    parsed: BTreeMap<PathBuf, Option<Vec<Node>>>,
    /// The documents with no condition in the files that are always read. The placeholders of an import can read them.
    base: Vec<Node>,
    /// `None` during the first walk.
    profiles: Option<Vec<String>>,
    /// The profiles' files of what has been imported. They wait until the files with no profile have been added.
    variants: Vec<(Candidate, Origin)>,
    walk: Walk,
}

impl<'a> Loader<'a> {
    /// `main` has the documents of the report's own file.
    pub fn new(main: Vec<Node>, environment: &'a [Entry], report: &'a Report) -> Self {
        let mut loader = Self {
            report,
            environment,
            parsed: [(report.files.real_path(report.path()), Some(main))].into(),
            base: Vec::new(),
            profiles: None,
            variants: Vec::new(),
            walk: Walk::default(),
        };
        let quiet = report.quiet_copy();
        let is_unconditional = |node: &Node| {
            let root = Section::root(std::slice::from_ref(node), &quiet).lenient();
            profiles::Condition::read(&root).is_none()
        };
        for candidate in report.layout.candidates(&[], &report.files) {
            let documents = loader.documents_of(&candidate.path, None);
            let documents = documents.into_iter().flatten();
            loader.base.extend(documents.filter(is_unconditional));
        }
        loader
    }

    /// The active profiles, and what applies under them. `None` if a file cannot be parsed, since any other message
    /// might then come only from the lack of it.
    pub fn load(mut self, asked: &[String]) -> Option<(Vec<String>, Walk)> {
        let first = self.walk();
        let selectors = self.selectors(&first.layers.nodes, &[&first.layers.nodes]);
        let root = Section::root(&selectors, self.report).with_environment(self.environment);
        let profiles = profiles::active(asked, &root.lenient());
        self.profiles = Some(profiles.clone());
        let walk = self.walk();
        let is_whole = self.parsed.values().all(Option::is_some);
        is_whole.then_some((profiles, walk))
    }

    fn walk(&mut self) -> Walk {
        let report = self.report;
        for candidate in report.layout.candidates(self.profiles(), &report.files) {
            let origin = Origin {
                is_bootstrap: candidate.is_bootstrap,
                ..Origin::default()
            };
            if candidate.profile.is_some() {
                self.add_variants();
            }
            self.add_candidate(candidate, &origin);
        }
        self.add_variants();
        let variables = Section::root(&[], report).with_environment(self.environment);
        let config = variables.section("spring").section("config");
        for key in ["additional-location", "import"] {
            self.add_imports(&config, key, &Origin::default());
        }
        self.add_variants();
        if let Ok(json) = std::env::var(JSON_VARIABLE) {
            let documents = parse::parse_other(JSON_VARIABLE, json.as_bytes(), report);
            self.add_documents(documents, &Origin::default());
        }
        self.add_variants();
        std::mem::take(&mut self.walk)
    }

    fn add_variants(&mut self) {
        while !self.variants.is_empty() {
            for (candidate, origin) in std::mem::take(&mut self.variants) {
                self.add_candidate(candidate, &origin);
            }
        }
    }

    fn profiles(&self) -> &[String] {
        self.profiles.as_deref().unwrap_or_default()
    }

    /// Copies of the selectors of `documents`, with placeholders filled from `others`.
    fn selectors(&self, documents: &[Node], others: &[&[Node]]) -> Vec<Node> {
        let mut selectors: Vec<_> = documents.iter().map(|node| node.only(&SELECTORS)).collect();
        placeholder::fill_all(&mut selectors, others, self.report);
        selectors
    }

    /// `None` if there is no such file. Its extension gives the format, unless `format` does.
    fn documents_of(&mut self, path: &Path, format: Option<Format>) -> Option<Vec<Node>> {
        let report = self.report;
        let real_path = report.files.real_path(path);
        if !self.parsed.contains_key(&real_path) {
            let name = path.display().to_string();
            let format = format.or(Format::of(path)).unwrap_or(Format::Yaml);
            let documents = match report.files.read(path) {
                Ok(bytes) => {
                    parse::under_name(&name, report, |own| parse::documents(&bytes, format, own))
                }
                Err(error) if is_absent(&error) => return None,
                Err(error) => {
                    report.error(0, format!("cannot read {name}: {error}"));
                    None
                }
            };
            self.parsed.insert(real_path.clone(), documents);
        }
        Some(self.parsed.get(&real_path)?.clone().unwrap_or_default())
    }

    /// Whether the file exists.
    fn add_candidate(&mut self, candidate: Candidate, origin: &Origin) -> bool {
        let exists = self.add_file(&candidate.path, None, origin);
        if exists {
            self.walk.known_profiles.extend(candidate.profile);
        }
        exists
    }

    /// Whether the file exists. It is added once, however often it is named.
    fn add_file(&mut self, path: &Path, format: Option<Format>, origin: &Origin) -> bool {
        let real_path = self.report.files.real_path(path);
        if self.walk.seen.contains(&real_path) {
            return true;
        }
        let Some(documents) = self.documents_of(path, format) else {
            return false;
        };
        self.walk.seen.push(real_path);
        let origin = Origin {
            file: Some(path.to_owned()),
            ..origin.clone()
        };
        self.add_documents(documents, &origin);
        true
    }

    /// Adds those that are active, each followed by what it imports.
    fn add_documents(&mut self, documents: Vec<Node>, origin: &Origin) {
        for node in documents {
            let own = std::slice::from_ref(&node);
            let selectors = self.selectors(own, &[&self.base, &self.walk.layers.nodes, own]);
            let root = Section::root(&selectors, self.report).lenient();
            if let Some(condition) = profiles::Condition::read(&root) {
                self.walk.known_profiles.extend(condition.profile_names());
                if !condition.holds(self.profiles.as_deref(), self.report) {
                    continue;
                }
            }
            let layers = &mut self.walk.layers;
            layers.insert(layers.nodes.len(), node, origin.clone());
            self.add_imports(&root.section("spring").section("config"), "import", origin);
        }
    }

    fn add_imports(&mut self, config: &Section, key: &str, importer: &Origin) {
        for item in config.node(key).map(Node::items).unwrap_or_default() {
            for entry in item.text().iter().flat_map(|text| text.split_commas(0)) {
                self.add_import(entry, item.line, importer);
            }
        }
    }

    fn add_import(&mut self, entry: Text, line: u32, importer: &Origin) {
        let is_optional = entry.value.starts_with("optional:");
        let location = entry.value.trim_start_matches("optional:");
        let (location, hinted_format) = split_format_hint(location);
        let path = match location.split_once(':') {
            Some(("file" | "classpath", _)) => self.report.locate(location),
            Some((scheme, rest)) => {
                let import = Import {
                    is_optional,
                    scheme: scheme.to_owned(),
                    location: rest.to_owned(),
                    line,
                };
                return self.defer(import, entry);
            }
            None => match &importer.file {
                Some(file) => layout::folder_of(file).join(location),
                None => location.into(),
            },
        };
        let origin = Origin {
            import: Some(path.display().to_string()),
            ..importer.clone()
        };
        let mut exists = false;
        if location.ends_with('/') {
            for candidate in layout::applications_in(&path, self.profiles()) {
                exists |= self.add_candidate(candidate, &origin);
            }
        } else if let Some(format) = hinted_format.or(Format::of(&path)) {
            exists = self.add_file(&path, Some(format), &origin);
            for candidate in layout::profile_variants(&path, self.profiles()) {
                self.variants.push((candidate, origin.clone()));
            }
        } else {
            let import = Import {
                is_optional,
                scheme: "a file that is neither YAML nor properties".to_owned(),
                location: location.to_owned(),
                line,
            };
            return self.defer(import, entry);
        }
        if !exists && !is_optional && self.profiles.is_some() {
            self.report
                .error(
                    line,
                    format!("cannot read {}: there is no such file", path.display()),
                )
                .hint("put `optional:` in front of an import that may be missing");
        }
    }

    fn defer(&mut self, import: Import, text: Text) {
        let is_known = |known: &PendingImport| known.text.value == text.value;
        if !self.walk.imports.iter().any(is_known) {
            self.walk.imports.push(PendingImport {
                position: self.walk.layers.nodes.len(),
                import,
                text,
            });
        }
    }
}

/// `/etc/routes[.yaml]` names a file with no extension.
fn split_format_hint(location: &str) -> (&str, Option<Format>) {
    let hinted = location
        .strip_suffix(']')
        .and_then(|rest| rest.rsplit_once("[."));
    match hinted {
        Some((path, "yml" | "yaml")) => (path, Some(Format::Yaml)),
        Some((path, "properties")) => (path, Some(Format::Properties)),
        _ => (location, None),
    }
}
