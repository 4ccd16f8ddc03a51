//! The callers that `ApiKey` and `BasicAuth` know. Only hashes of their secrets are kept.

use std::sync::{Arc, OnceLock};

use ahash::AHashMap;
use ring::digest::{SHA256, digest};
use tokio::sync::Semaphore;

use crate::config::{self, FromText, Node, Section};
use crate::message::{Failure, Principal};

type Digest = [u8; 32];

/// bcrypt is slow on purpose, so a flood of guesses may use one core and queue this deep.
static HASHING: Semaphore = Semaphore::const_new(1);
static WAITING: Semaphore = Semaphore::const_new(64);

#[derive(Clone)]
enum Proof {
    Sha256(Digest),
    Bcrypt(Arc<str>),
}

fn sha256(secret: &[u8]) -> Digest {
    digest(&SHA256, secret)
        .as_ref()
        .try_into()
        .unwrap_or_default()
}

/// `{scheme}…`, `$scheme$…`, or a well-known scheme's name before `:` or `$`.
fn is_hash(text: &str) -> bool {
    const NAMES: [&str; 10] = [
        "md5", "sha1", "sha2", "sha3", "sha5", "pbkdf2", "scrypt", "bcrypt", "argon2", "scram-",
    ];
    let is_sign = |sign: char| sign.is_ascii_alphanumeric() || "-_.,=@".contains(sign);
    let is_enclosed = |open: char, close: char| {
        let scheme = text
            .strip_prefix(open)
            .and_then(|rest| rest.split_once(close));
        scheme.is_some_and(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(is_sign))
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

impl FromText for Proof {
    const EXPECTED: &str = "the secret, `sha256:` and 64 hex digits, or a bcrypt hash";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let bcrypt = text.trim().trim_start_matches("{bcrypt}");
        match text
            .trim()
            .split_once(':')
            .filter(|(kind, _)| kind.eq_ignore_ascii_case("sha256"))
        {
            Some((_, digits)) => hex::decode_to_array(digits)
                .map(Self::Sha256)
                .map_err(|_| None),
            None if bcrypt.starts_with("$2") => bcrypt
                .parse::<bcrypt::HashParts>()
                .map(|_| Self::Bcrypt(bcrypt.into()))
                .map_err(|_| None),
            // Taken as it is, the hash of another scheme would itself be the password.
            None if is_hash(text.trim()) => Err(Some(
                "this looks like a hash of another kind; if it is the secret itself, use `sha256:`"
                    .into(),
            )),
            None if text.trim().is_empty() => Err(None),
            None => Ok(Self::Sha256(sha256(text.as_bytes()))),
        }
    }
}

struct Account {
    principal: Arc<Principal>,
    proof: Proof,
    /// The password that bcrypt has accepted, so that it runs once.
    accepted: OnceLock<blake3::Hash>,
}

impl Account {
    /// Whether the password is right, as far as that is known without bcrypt. The hashes compare in constant time.
    fn knows(&self, given: blake3::Hash) -> bool {
        match &self.proof {
            Proof::Sha256(expected) => given == *expected,
            Proof::Bcrypt(_) => self.accepted.get() == Some(&given),
        }
    }

    fn bcrypt(&self) -> Option<&Arc<str>> {
        if let Proof::Bcrypt(hash) = &self.proof {
            Some(hash)
        } else {
            None
        }
    }
}

pub struct Accounts {
    /// By the hash of the key, or of the user's name.
    all: AHashMap<Digest, Account>,
    /// The costliest bcrypt hash. A name that has none is checked against it, so the time does not tell who exists.
    decoy: Option<Arc<str>>,
}

impl Accounts {
    /// Reads the entries under `list`, in `file` and in the variable named by `env`. `secret` is `key` or `password`.
    pub fn read(args: &Section, list: &str, secret: &str) -> Self {
        let report = args.report();
        let from_file = args.file("file").zip(args.optional::<String>("file"));
        let from_environment = args.optional::<String>("env").and_then(|name| {
            let text = std::env::var(&name)
                .map_err(|_| drop(args.error("env", format!("the variable {name} is not set"))));
            Some((text.ok()?.into_bytes(), name))
        });
        let documents: Vec<_> = from_file
            .into_iter()
            .chain(from_environment)
            .flat_map(|(bytes, name)| config::parse_other(&name, &bytes, report))
            .collect();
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
            // Whatever else stands here may be a secret, so it is not quoted.
            let is_known = |key: &str| {
                ["name", "plan", secret]
                    .iter()
                    .any(|known| config::same_name(known, key))
            };
            if !node
                .entries()
                .is_some_and(|entries| entries.iter().all(|entry| is_known(&entry.key)))
            {
                report.error(
                    node.line,
                    format!(
                        "an entry must be a map of `name`, `{secret}` and, if it has one, `plan`"
                    ),
                );
                continue;
            }
            let entry = Section::of("", node, report);
            let claims = entry
                .optional::<String>("plan")
                .map(|plan| ("plan".to_owned(), plan.into()))
                .into_iter()
                .collect();
            let Some((name, proof)) = entry
                .required::<String>("name")
                .zip(entry.required::<Proof>(secret))
            else {
                continue;
            };
            let (index, what) = match (&proof, secret) {
                (Proof::Sha256(key), "key") => (*key, "key"),
                (Proof::Bcrypt(_), "key") => {
                    entry
                        .error(secret, "a key cannot be looked up by a bcrypt hash")
                        .hint("use `sha256:`");
                    continue;
                }
                _ => (sha256(name.as_bytes()), "name"),
            };
            let account = Account {
                principal: Arc::new(Principal { name, claims }),
                proof,
                accepted: OnceLock::new(),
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
        }
    }

    pub fn with_key(&self, key: &[u8]) -> Option<Arc<Principal>> {
        self.all
            .get(&sha256(key))
            .map(|account| account.principal.clone())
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
        let _place = WAITING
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
