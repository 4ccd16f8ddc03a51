//! From the bytes of a file to the documents that apply.

use std::io::Read;
use std::path::Path;

use super::node::Node;
use super::{Report, Section, placeholder, yaml};

const LARGEST_FILE: u64 = 32 << 20;

/// The documents of a file that are active, with their placeholders filled. Later ones override earlier ones.
pub struct Document(Vec<Node>);

impl Document {
    pub fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(std::io::Error::other("it is larger than 32 MiB"));
        }
        Ok(bytes)
    }

    pub fn parse(bytes: &[u8], profiles: &[String], report: &Report) -> Option<Self> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
            report.error(line as u32, "this line is not UTF-8").hint("save the file as UTF-8");
            return None;
        }
        let mut documents = yaml::parse(&text, report)?;
        documents.retain(|document| is_active(document, profiles, report));
        placeholder::fill_all(&mut documents, report);
        Some(Self(documents))
    }

    pub fn root<'a>(&'a self, report: &'a Report) -> Section<'a> {
        Section::root(&self.0, report)
    }
}

/// Whether the document's `on-profile` list, if it has one, names an active profile or negates an inactive one.
fn is_active(document: &Node, profiles: &[String], report: &Report) -> bool {
    let root = Section::root(std::slice::from_ref(document), report).lenient();
    let activation = root.section("spring").section("config").section("activate");
    let Some(wanted) = activation.optional::<Vec<String>>("on-profile") else { return true };
    let is_on =
        |name: &str| profiles.iter().any(|profile| profile == name) || (profiles.is_empty() && name == "default");
    wanted.iter().any(|name| {
        if name.contains(['&', '|', '(']) {
            report
                .error(activation.line_of("on-profile"), "profile expressions are not supported")
                .hint("list the profiles");
        }
        name.strip_prefix('!').map_or_else(|| is_on(name), |name| !is_on(name.trim()))
    })
}
