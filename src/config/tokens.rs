//! `admin.tokens`: further tokens for the admin API, each with a name and a level of access.

use super::{FromText, Secret, Section, choice};

#[derive(Clone, Copy, PartialEq, serde::Serialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    Full,
    ReadOnly,
    Links,
    Consumers,
}

impl FromText for Access {
    const EXPECTED: &str = "read-only, links, consumers or full";

    fn parse(text: &str) -> Result<Self, Option<String>> {
        choice(
            text,
            &[
                ("read-only", Self::ReadOnly),
                ("links", Self::Links),
                ("links-only", Self::Links),
                ("consumers", Self::Consumers),
                ("full", Self::Full),
            ],
        )
    }
}

#[derive(Clone)]
pub struct NamedToken {
    pub name: String,
    pub access: Access,
    hash: blake3::Hash,
}

impl NamedToken {
    pub fn new(name: &str, Secret(token): &Secret, access: Access) -> Self {
        Self {
            name: name.to_owned(),
            access,
            hash: blake3::hash(token.trim().as_bytes()),
        }
    }

    /// Hashes compare in constant time.
    pub fn is(&self, token: &str) -> bool {
        self.hash == blake3::hash(token.trim().as_bytes())
    }

    /// `main` is the admin token, if the file has it.
    pub fn read_all(root: &Section, main: Option<&Secret>) -> Vec<Self> {
        let mut all = Vec::<Self>::new();
        for (name, node) in root.section("admin").lenient().section("tokens").named() {
            let entry = Section::of(format!("admin.tokens.{name}"), node, root.report());
            let token = entry.required::<Secret>("token");
            let access = entry.required("access");
            let Some((token, access)) = token.zip(access) else {
                continue;
            };
            let new = Self::new(name, &token, access);
            if name == "admin" || name.contains(char::is_control) {
                entry.error("token", "the log of changes needs another name for it");
            } else if new.is("")
                || main.is_some_and(|main| new.is(&main.0))
                || all.iter().any(|other| other.hash == new.hash)
            {
                entry.error("token", "`token` must not be blank, or the same as another");
            }
            all.push(new);
        }
        all
    }
}
