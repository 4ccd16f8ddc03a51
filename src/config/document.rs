//! A whole configuration: the documents of its files and servers, and the variables that override them.

use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::loader::{Layers, Loader, Walk};
use super::node::{Entry, Node};
use super::parse::{self, Format};
use super::problem::Report;
use super::section::Section;
use super::{include, placeholder, properties, remote_layers};

/// The documents that are active, with their placeholders filled.
pub struct Document {
    layers: Layers,
    environment: Vec<Entry>,
    included_routes: Vec<Node>,
    /// The remote documents that are lists of routes.
    pub(super) route_lists: Vec<Node>,
    /// A remote document has a mistake, and may be the one with the routes.
    pub(super) has_wrong_remote: bool,
    /// The line and scheme of each import that nothing reads.
    pub(super) unread_imports: Vec<(u32, String)>,
    /// The names of the files beside the others that hold settings and are not read.
    pub(super) unread_files: Vec<String>,
}

impl Document {
    /// `bytes` are those of the report's own file. `asked` are the profiles from the command line.
    pub fn parse(bytes: &[u8], asked: &[String], report: &Report) -> Option<Self> {
        let format = Format::of(report.path()).unwrap_or(Format::Yaml);
        let main = parse::documents(bytes, format, report)?;
        report.asked_profiles.replace(asked.to_vec());
        let mut environment = Environment::read(report);
        let variables = environment.entries();
        let (profiles, walk) = Loader::new(main, &variables, report).load(asked)?;
        let Walk {
            mut layers,
            imports,
            mut seen,
            known_profiles,
        } = walk;
        let local_count = layers.nodes.len();
        let mut remote = remote_layers::add(&mut layers, imports, &variables, &profiles, report);
        let is_known = profiles.iter().any(|name| known_profiles.contains(name));
        if !asked.is_empty() && !is_known && layers.nodes.len() == local_count {
            let asked = asked.join(",");
            report
                .warning(
                    0,
                    format!("no file or document is for the profile `{asked}`"),
                )
                .hint("check its spelling");
        }

        placeholder::fill_all(&mut layers.nodes, &[], report);
        placeholder::fill_all(&mut remote.route_lists, &[&layers.nodes], report);
        let lists = std::slice::from_mut(&mut environment.lists);
        placeholder::fill_all(lists, &[&layers.nodes], report);
        let mut included = read_included(&layers, &mut seen, report);
        let documents = layers.nodes.iter_mut().chain(&mut included);
        let documents = documents.chain(&mut remote.route_lists).chain(lists);
        report.secrets.borrow_mut().mask(documents);

        Some(Self {
            included_routes: include::merge(&mut layers.nodes, &included, report),
            layers,
            environment: environment.entries(),
            has_wrong_remote: remote.has_errors,
            route_lists: remote.route_lists,
            unread_imports: remote.unread_imports,
            unread_files: unread_files(&profiles, &seen, report),
        })
    }

    pub fn root<'a>(&'a self, report: &'a Report) -> Section<'a> {
        Section::root(self.nodes(), report).with_environment(&self.environment)
    }

    /// The files that have an active document.
    pub(super) fn files(&self) -> impl Iterator<Item = &Path> {
        self.layers
            .origins
            .iter()
            .filter_map(|origin| origin.file.as_deref())
    }

    pub(super) fn environment(&self) -> &[Entry] {
        &self.environment
    }

    /// Later ones override earlier ones.
    pub(super) fn nodes(&self) -> &[Node] {
        &self.layers.nodes
    }

    pub(super) fn included_routes(&self) -> &[Node] {
        &self.included_routes
    }

    /// Whether no import lies between two lines. The files of a profile count as the file that they belong to.
    pub(super) fn have_one_origin(&self, first: u32, second: u32) -> bool {
        let import_of = |line| {
            let is_in_file =
                |node: &Node| Report::file_number(node.line) == Report::file_number(line);
            let position = self.nodes().iter().position(is_in_file)?;
            Some(&self.layers.origins.get(position)?.import)
        };
        import_of(first) == import_of(second)
    }
}

fn read_included(layers: &Layers, seen: &mut Vec<PathBuf>, report: &Report) -> Vec<Node> {
    let mut included = Vec::new();
    for (node, origin) in layers.nodes.iter().zip(&layers.origins) {
        if let Some(file) = &origin.file {
            included.extend(include::read(node, file, &layers.nodes, seen, report));
            continue;
        }
        let root = Section::root(std::slice::from_ref(node), report).lenient();
        if root.has("include") {
            root.error("include", "only a local file can `include` others");
        }
    }
    included
}

/// `seen` has the real paths of the files that were read.
fn unread_files(profiles: &[String], seen: &[PathBuf], report: &Report) -> Vec<String> {
    let is_setting = |line: &str| !line.trim().is_empty() && !properties::is_comment(line);
    let mut names = Vec::new();
    for path in report.layout.left_out(profiles) {
        let has_settings = match report.files.read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).lines().any(is_setting),
            Err(_) => report.files.exists(&path),
        };
        if has_settings && !seen.contains(&report.files.real_path(&path)) {
            names.extend(path.file_name().map(|name| name.display().to_string()));
        }
    }
    names
}
