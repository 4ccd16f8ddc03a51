//! From a file, its profiles' files, its imports and the environment to the documents that apply.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::node::{Entry, Node, Text};
use super::{Report, Section, include, placeholder, profiles, siblings, yaml};

/// Variables that start so override the file, as in Spring.
const ENVIRONMENT_PREFIXES: [&str; 3] = ["SERVER_", "SPRING_", "EUREKA_CLIENT_"];

/// The keys that say which documents and files apply.
const SELECTORS: [&[&str]; 2] = [&["spring"], &["config", "profiles"]];

/// The documents that are active, with their placeholders filled. Later ones override earlier ones.
#[derive(Default)]
pub struct Document {
    nodes: Vec<Node>,
    environment: Vec<Entry>,
    /// The line and scheme of each import that is not a YAML file.
    pub(super) foreign_imports: Vec<(u32, String)>,
    /// The names of the files beside the main one that only Spring would read.
    pub(super) unread_siblings: Vec<String>,
    included_routes: Vec<Node>,
    /// The file of each of `nodes` that is not an included one. A profile's file counts as the file that it belongs to.
    origins: Vec<PathBuf>,
}

struct Loader<'a> {
    document: Document,
    report: &'a Report,
    /// `None` until they are known, and only documents with no condition count.
    profiles: Option<Vec<String>>,
    seen: Vec<PathBuf>,
    /// The profiles that a file or a condition is named for.
    known_profiles: BTreeSet<String>,
}

impl Document {
    pub fn parse(bytes: &[u8], asked: &[String], report: &Report) -> Option<Self> {
        let main = parse_text(bytes, report)?;
        // The profiles come from the parts with no condition. Their mistakes show in the second pass.
        let quiet = report.quiet_copy();
        let mut first = Loader::new(None, &quiet);
        first.add(
            main.iter().map(|node| node.only(&SELECTORS[..1])).collect(),
            report.path(),
            &main,
        );
        let profiles = first
            .document
            .peek(&main, &quiet, |root| profiles::active(asked, root));
        let mut loader = Loader::new(Some(profiles.clone()), report);
        loader.add(main.clone(), report.path(), &main);
        loader.add_profile_files(report.path(), &main);
        let Loader {
            mut document,
            mut seen,
            known_profiles,
            ..
        } = loader;
        if !asked.is_empty()
            && !profiles
                .iter()
                .any(|profile| known_profiles.contains(profile))
        {
            report
                .warning(
                    0,
                    format!(
                        "no file or document is for the profile `{}`",
                        asked.join(",")
                    ),
                )
                .hint("check its spelling");
        }
        placeholder::fill_all(&mut document.nodes, &[], report);
        let mut included = Vec::new();
        for (node, path) in document.nodes.iter().zip(&document.origins) {
            included.extend(include::read(
                node,
                path,
                &document.nodes,
                &mut seen,
                report,
            ));
        }
        report
            .secrets
            .borrow_mut()
            .mask(document.nodes.iter_mut().chain(&mut included));
        document.included_routes = include::merge(&mut document.nodes, &included, report);
        document.unread_siblings = siblings::unread(&profiles, &seen, report);
        Some(document)
    }

    pub fn root<'a>(&'a self, report: &'a Report) -> Section<'a> {
        Section::root(&self.nodes, report).with_environment(&self.environment)
    }

    pub(super) fn environment(&self) -> &[Entry] {
        &self.environment
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(super) fn included_routes(&self) -> &[Node] {
        &self.included_routes
    }

    /// Whether two lines are of one file, or of the files of its profiles.
    pub(super) fn have_one_origin(&self, first: u32, second: u32) -> bool {
        let origin = |line| {
            let position = self
                .nodes
                .iter()
                .position(|node| Report::file_number(node.line) == Report::file_number(line));
            self.origins.get(position?)
        };
        origin(first) == origin(second)
    }

    /// Reads the selectors of the documents so far, before their placeholders are filled for good.
    fn peek<T>(&self, main: &[Node], report: &Report, read: impl FnOnce(&Section) -> T) -> T {
        let mut nodes = self
            .nodes
            .iter()
            .map(|node| node.only(&SELECTORS))
            .collect::<Vec<_>>();
        placeholder::fill_all(&mut nodes, &[main, &self.nodes], report);
        read(
            &Section::root(&nodes, report)
                .with_environment(&self.environment)
                .lenient(),
        )
    }
}

impl<'a> Loader<'a> {
    fn new(profiles: Option<Vec<String>>, report: &'a Report) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let overrides = variables.filter(|(name, _)| {
            ENVIRONMENT_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix))
        });
        let entry = |(key, value): (String, String)| {
            if key.starts_with("SPRING_CLOUD_GATEWAY_")
                && key.split('_').any(|part| part.parse::<u32>().is_ok())
            {
                report
                    .error(0, format!("{key} sets an item of a list"))
                    .hint("use a `${NAME}` placeholder in the file");
            }
            report.secrets.borrow_mut().add_variable(&key, &value);
            let text = Text {
                value,
                written: Some(format!("${{{key}}}").into()),
                ..Text::default()
            };
            Entry::new(key, 0, Node::from_text(0, text))
        };
        let document = Document {
            environment: overrides.map(entry).collect(),
            ..Document::default()
        };
        Self {
            document,
            report,
            profiles,
            seen: vec![report.files.real_path(report.path())],
            known_profiles: BTreeSet::new(),
        }
    }

    /// Adds the active documents of the file at `path`, each followed by what it imports.
    fn add(&mut self, nodes: Vec<Node>, path: &Path, main: &[Node]) {
        for node in nodes {
            let mut spring = [node.only(&SELECTORS)];
            placeholder::fill_all(
                &mut spring,
                &[main, std::slice::from_ref(&node)],
                self.report,
            );
            let root = Section::root(&spring, self.report).lenient();
            let condition = profiles::condition(&root);
            let expressions = condition.iter().flat_map(|(_, wanted)| wanted);
            let names = expressions
                .flat_map(|expression| expression.split(|sign: char| "!&|() ".contains(sign)));
            self.known_profiles.extend(names.map(str::to_owned));
            if !condition.is_none_or(|(line, wanted)| self.is_wanted(line, &wanted)) {
                continue;
            }
            self.document.nodes.push(node);
            self.document.origins.push(path.to_owned());
            let config = root.section("spring").section("config");
            // What is not a file may hold placeholders that only the Java application can fill.
            let imports = config
                .node("import")
                .map(Node::items)
                .unwrap_or_default()
                .iter()
                .filter_map(Node::text);
            for import in imports.flat_map(|text| text.split_commas(0)) {
                self.import(&import.value, config.line_of("import"), path, main);
            }
        }
    }

    fn is_wanted(&self, line: u32, wanted: &[String]) -> bool {
        let Some(active) = &self.profiles else {
            return false;
        };
        wanted.iter().any(|expression| {
            profiles::holds(expression, active).unwrap_or_else(|| {
                self.report
                    .error(line, format!("`{expression}` is not a profile expression"))
                    .hint("write it like `prod & !(eu | us)`");
                false
            })
        })
    }

    fn import(&mut self, location: &str, line: u32, importer: &Path, main: &[Node]) {
        let (is_optional, location) = location
            .strip_prefix("optional:")
            .map_or((false, location), |rest| (true, rest));
        let path = match location.split_once(':') {
            Some(("file" | "classpath", _)) => self.report.locate(location),
            Some((scheme, _)) => {
                return self
                    .document
                    .foreign_imports
                    .push((line, scheme.to_owned()));
            }
            None => importer.with_file_name(location),
        };
        let path = if location.ends_with('/') {
            path.join("application.yml")
        } else {
            path
        };
        if !path
            .extension()
            .is_some_and(|extension| extension == "yml" || extension == "yaml")
        {
            return self
                .document
                .foreign_imports
                .push((line, "properties".to_owned()));
        }
        self.add_file(&path, &path, line, is_optional, main);
        self.add_profile_files(&path, main);
    }

    /// `application-prod.yml` beside `application.yml`.
    fn add_profile_files(&mut self, path: &Path, main: &[Node]) {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        for profile in self.profiles.clone().unwrap_or_default() {
            for extension in ["yaml", "yml"] {
                let file = path.with_file_name(format!("{stem}-{profile}.{extension}"));
                if self.report.files.read(&file).is_ok() {
                    self.known_profiles.insert(profile.clone());
                }
                self.add_file(&file, path, 0, true, main);
            }
        }
    }

    /// `origin` is the file itself, or the one of which it is a profile's.
    fn add_file(
        &mut self,
        path: &Path,
        origin: &Path,
        line: u32,
        is_optional: bool,
        main: &[Node],
    ) {
        let real_path = self.report.files.real_path(path);
        match self.report.files.read(path) {
            Ok(_) if self.seen.contains(&real_path) => {}
            Ok(bytes) => {
                self.seen.push(real_path);
                self.add(
                    parse_other(&path.display().to_string(), &bytes, self.report),
                    origin,
                    main,
                );
            }
            Err(error) if is_optional && error.kind() == ErrorKind::NotFound => {}
            Err(error) => drop(
                self.report
                    .error(line, format!("cannot read {}: {error}", path.display())),
            ),
        }
    }
}

fn parse_text(bytes: &[u8], report: &Report) -> Option<Vec<Node>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let line = text
            .lines()
            .position(|line| line.contains(char::REPLACEMENT_CHARACTER))
            .unwrap_or(0)
            + 1;
        report
            .error(line as u32, "this line is not UTF-8")
            .hint("save the file as UTF-8");
        return None;
    }
    let mut nodes = yaml::parse(&text, report)?;
    nodes.iter_mut().for_each(Node::gather_indexed_keys);
    Some(nodes)
}

/// The documents of a further file, whose mistakes are reported under its own name.
pub fn parse_other(name: &str, bytes: &[u8], report: &Report) -> Vec<Node> {
    let own = report.for_other(name);
    let mut nodes = parse_text(bytes, &own).unwrap_or_default();
    let offset = report.include(own);
    nodes.iter_mut().for_each(|node| node.shift_lines(offset));
    nodes
}
