//! The callers that `ApiKey` and `BasicAuth` know. Only hashes of their secrets are kept.

use std::sync::{Arc, OnceLock};

use ahash::AHashMap;
use aws_lc_rs::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use crate::config::{self, FromText, Node, Section};
use crate::message::{Failure, Principal};

type Digest = [u8; 32];

/// bcrypt is slow on purpose, so a flood of guesses may use one core and queue this deep.
static HASHING: Semaphore = Semaphore::const_new(1);
static WAITING: Semaphore = Semaphore::const_new(MAX_WAITING);
const MAX_WAITING: usize = 64;

#[derive(Clone)]
enum Credential {
    Sha256(Digest),
    Bcrypt(Arc<str>),
}

pub fn sha256(secret: &[u8]) -> Digest {
    digest(&SHA256, secret)
        .as_ref()
        .try_into()
        .unwrap_or_default()
}

/// `{scheme}…`, `$scheme$…`, or a well-known scheme's name before `:` or `$`.
pub fn is_hash(text: &str) -> bool {
    const NAMES: [&str; 10] = [
        "md5", "sha1", "sha2", "sha3", "sha5", "pbkdf2", "scrypt", "bcrypt", "argon2", "scram-",
    ];
    let is_scheme_character =
        |character: char| character.is_ascii_alphanumeric() || "-_.,=@".contains(character);
    let is_enclosed = |open: char, close: char| {
        let scheme = text
            .strip_prefix(open)
            .and_then(|rest| rest.split_once(close));
        scheme.is_some_and(|(scheme, _)| {
            !scheme.is_empty() && scheme.chars().all(is_scheme_character)
        })
    };
    let is_named = |(scheme, _): (&str, _)| {
        NAMES
            .iter()
            .any(|name| scheme.to_lowercase().starts_with(name))
    };
    is_enclosed('{', '}')
        || is_enclosed('$', '$')
        || text.split_once([':', '$']).is_some_and(is_named)
}

impl FromText for Credential {
    const EXPECTED: &str = "the secret, `sha256:` and 64 hex digits, or a bcrypt hash";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let trimmed = text.trim();
        if let Some((scheme, digits)) = trimmed.split_once(':')
            && scheme.eq_ignore_ascii_case("sha256")
        {
            return hex::decode_to_array(digits)
                .map(Self::Sha256)
                .map_err(|_| None);
        }
        let bcrypt = trimmed.trim_start_matches("{bcrypt}");
        if bcrypt.starts_with("$2") {
            bcrypt.parse::<bcrypt::HashParts>().map_err(|_| None)?;
            return Ok(Self::Bcrypt(bcrypt.into()));
        }
        // Taken as it is, the hash of another scheme would itself be the password.
        if is_hash(trimmed) {
            let hint =
                "this looks like a hash of another kind; if it is the secret itself, use `sha256:`";
            return Err(Some(hint.to_owned()));
        }
        if trimmed.is_empty() {
            return Err(None);
        }
        Ok(Self::Sha256(sha256(text.as_bytes())))
    }
}

struct Account {
    principal: Arc<Principal>,
    credential: Credential,
    /// The password that bcrypt has accepted, so that it runs once.
    accepted: OnceLock<blake3::Hash>,
}

impl Account {
    /// `secret` is the name of the entry's `key` or `password`.
    fn read(entry: &Section, secret: &str) -> Option<Self> {
        let mut claims = serde_json::Map::new();
        if let Some(plan) = entry.optional::<String>("plan") {
            claims.insert("plan".to_owned(), plan.into());
        }
        if let Some(roles) = entry.optional::<Vec<String>>("roles") {
            claims.insert("roles".to_owned(), roles.into());
        }
        let name = entry.required("name");
        let credential = entry.required(secret);
        Some(Self {
            principal: Arc::new(Principal {
                name: name?,
                claims,
            }),
            credential: credential?,
            accepted: OnceLock::new(),
        })
    }

    /// Whether the password is right, as far as that is known without bcrypt. The hashes compare in constant time.
    fn knows(&self, given: blake3::Hash) -> bool {
        match &self.credential {
            Credential::Sha256(expected) => given == *expected,
            Credential::Bcrypt(_) => self.accepted.get() == Some(&given),
        }
    }

    fn bcrypt(&self) -> Option<&Arc<str>> {
        if let Credential::Bcrypt(hash) = &self.credential {
            Some(hash)
        } else {
            None
        }
    }
}

fn is_entry(node: &Node, secret: &str) -> bool {
    let is_known = |key: &str| {
        ["name", "plan", "roles", secret]
            .iter()
            .any(|known| config::same_name(known, key))
    };
    node.entries()
        .is_some_and(|entries| entries.iter().all(|entry| is_known(&entry.key)))
}

/// The lists in `file` and in the variable named by `env`.
fn read_documents(args: &Section) -> Vec<Node> {
    let mut documents = Vec::new();
    if let Some(bytes) = args.file("file")
        && let Some(name) = args.optional::<String>("file")
    {
        documents.extend(config::parse_other(&name, &bytes, args.report()));
    }
    if let Some(name) = args.optional::<String>("env") {
        match std::env::var(&name) {
            Ok(text) => {
                documents.extend(config::parse_other(&name, text.as_bytes(), args.report()))
            }
            Err(_) => {
                args.error("env", format!("the variable {name} is not set"));
            }
        }
    }
    documents
}

pub struct Accounts {
    /// By the hash of the key, or of the user's name.
    all: AHashMap<Digest, Account>,
    /// The costliest bcrypt hash. A name that has none is checked against it, so the time does not tell who exists.
    decoy: Option<Arc<str>>,
    /// Made when a name is first looked up.
    by_name: OnceLock<AHashMap<String, Arc<Principal>>>,
}

impl Accounts {
    /// Reads the entries under `list`, in `file` and in the variable named by `env`. `secret` is `key` or `password`.
    pub fn read(args: &Section, list: &str, secret: &str) -> Self {
        let report = args.report();
        let documents = read_documents(args);
        if ![list, "file", "env"].iter().any(|key| args.has(key)) {
            args.error(list, format!("it needs `{list}`, `file` or `env`"))
                .hint(format!("add `{list}: [{{name: NAME, {secret}: SECRET}}]`"));
        }
        let mut accounts = AHashMap::new();
        for node in args
            .node(list)
            .into_iter()
            .chain(&documents)
            .flat_map(Node::items)
        {
            if !is_entry(node, secret) {
                // Whatever else stands here may be a secret, so it is not quoted.
                let message = format!(
                    "an entry must be a map of `name`, `{secret}` and, if it has them, `plan` and `roles`"
                );
                report.error(node.line, message);
                continue;
            }
            let entry = Section::of("", node, report);
            let Some(account) = Account::read(&entry, secret) else {
                continue;
            };
            let (index, what) = match (&account.credential, secret) {
                (Credential::Sha256(key), "key") => (*key, "key"),
                (Credential::Bcrypt(_), "key") => {
                    entry
                        .error(secret, "a key cannot be looked up by a bcrypt hash")
                        .hint("use `sha256:`");
                    continue;
                }
                _ => (sha256(account.principal.name.as_bytes()), "name"),
            };
            if accounts.insert(index, account).is_some() {
                entry.error(what, format!("an earlier entry has the same {what}"));
            }
        }
        let cost = |hash: &&Arc<str>| {
            hash.parse::<bcrypt::HashParts>()
                .map_or(0, |parts| parts.get_cost())
        };
        Self {
            decoy: accounts
                .values()
                .filter_map(Account::bcrypt)
                .max_by_key(cost)
                .cloned(),
            all: accounts,
            by_name: OnceLock::new(),
        }
    }

    /// Each plan that a caller is on, once.
    pub fn plans(&self) -> ahash::AHashSet<String> {
        let principals = self.all.values().map(|account| &account.principal);
        principals
            .filter_map(|principal| Some(principal.claim("plan")?.into_owned()))
            .collect()
    }

    pub fn with_key(&self, key: &[u8]) -> Option<Arc<Principal>> {
        self.all
            .get(&sha256(key))
            .map(|account| account.principal.clone())
    }

    pub fn named(&self, name: &str) -> Option<Arc<Principal>> {
        let by_name = self.by_name.get_or_init(|| {
            let principals = self.all.values().map(|account| &account.principal);
            principals
                .map(|principal| (principal.name.clone(), principal.clone()))
                .collect()
        });
        by_name.get(name).cloned()
    }

    pub async fn log_in(&self, name: &[u8], password: &[u8]) -> Result<Arc<Principal>, Failure> {
        let account = self.all.get(&sha256(name));
        let given = blake3::Hash::from(sha256(password));
        let known = || {
            account
                .filter(|account| account.knows(given))
                .map(|account| account.principal.clone())
        };
        if let Some(principal) = known() {
            return Ok(principal);
        }
        let own = account.and_then(Account::bcrypt);
        let hash = own
            .or(self.decoy.as_ref())
            .ok_or(Failure::Unauthenticated)?
            .clone();
        let _queued = WAITING
            .try_acquire()
            .map_err(|_| Failure::AuthUnavailable)?;
        let turn = HASHING.acquire().await;
        let password = password.to_vec();
        // A request that was ahead in the queue may have brought the same password.
        if let Some(principal) = known() {
            return Ok(principal);
        }
        // The turn comes back with the verdict, so it lasts as long as the work even if the client leaves.
        let check = tokio::task::spawn_blocking(move || {
            (bcrypt::verify(password, &hash).unwrap_or(false), turn)
        });
        let (is_right, _turn) = check.await.map_err(|_| Failure::AuthUnavailable)?;
        let account = account
            .filter(|_| is_right && own.is_some())
            .ok_or(Failure::Unauthenticated)?;
        account.accepted.get_or_init(|| given);
        Ok(account.principal.clone())
    }
}
