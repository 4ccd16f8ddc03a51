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
    digest(&SHA256, secret).as_ref().try_into().unwrap_or_default()
}

impl FromText for Proof {
    const EXPECTED: &str = "the secret, `sha256:` and 64 hex digits, or a bcrypt hash";
    const IS_SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, Option<String>> {
        let bcrypt = text.trim().trim_start_matches("{bcrypt}");
        match text.trim().split_once(':').filter(|(kind, _)| kind.eq_ignore_ascii_case("sha256")) {
            Some((_, digits)) => hex::decode_to_array(digits).map(Self::Sha256).map_err(|_| None),
            None if bcrypt.starts_with("$2") => {
                bcrypt.parse::<bcrypt::HashParts>().map(|_| Self::Bcrypt(bcrypt.into())).map_err(|_| None)
            }
            // Taken as it is, the hash of another scheme would itself be the password.
            None if text.trim().is_empty()
                || ["$apr1$", "$argon2", "$5$", "$6$", "{SHA}", "{pbkdf2}", "{noop}"]
                    .iter()
                    .any(|kind| text.starts_with(kind)) =>
            {
                Err(None)
            }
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

/// By the hash of the key, or of the user's name.
pub struct Accounts(AHashMap<Digest, Account>);

impl Accounts {
    /// Reads the entries under `list`, in `file` and in the variable named by `env`. `secret` is `key` or `password`.
    pub fn read(args: &Section, list: &str, secret: &str) -> Self {
        let report = args.report();
        let from_file = args.file("file").zip(args.optional::<String>("file"));
        let from_environment = args.optional::<String>("env").and_then(|name| {
            let text =
                std::env::var(&name).map_err(|_| drop(args.error("env", format!("the variable {name} is not set"))));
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
        for node in args.node(list).into_iter().chain(&documents).flat_map(Node::items) {
            // Whatever else stands here may be a secret, so it is not quoted.
            let is_known = |key: &str| ["name", "plan", secret].iter().any(|known| config::same_name(known, key));
            if !node.entries().is_some_and(|entries| entries.iter().all(|entry| is_known(&entry.key))) {
                report.error(
                    node.line,
                    format!("an entry must be a map of `name`, `{secret}` and, if it has one, `plan`"),
                );
                continue;
            }
            let entry = Section::of("", node, report);
            let claims =
                entry.optional::<String>("plan").map(|plan| ("plan".to_owned(), plan.into())).into_iter().collect();
            let Some((name, proof)) = entry.required::<String>("name").zip(entry.required::<Proof>(secret)) else {
                continue;
            };
            let (index, what) = match (&proof, secret) {
                (Proof::Sha256(key), "key") => (*key, "key"),
                (Proof::Bcrypt(_), "key") => {
                    entry.error(secret, "a key cannot be looked up by a bcrypt hash").hint("use `sha256:`");
                    continue;
                }
                _ => (sha256(name.as_bytes()), "name"),
            };
            let account = Account { principal: Arc::new(Principal { name, claims }), proof, accepted: OnceLock::new() };
            if accounts.insert(index, account).is_some() {
                entry.error(what, format!("an earlier entry has the same {what}"));
            }
        }
        Self(accounts)
    }

    pub fn with_key(&self, key: &[u8]) -> Option<Arc<Principal>> {
        self.0.get(&sha256(key)).map(|account| account.principal.clone())
    }

    pub async fn log_in(&self, name: &[u8], password: &[u8]) -> Result<Arc<Principal>, Failure> {
        let account = self.0.get(&sha256(name)).ok_or(Failure::Unauthenticated)?;
        // These hashes compare in constant time.
        let given = blake3::Hash::from(sha256(password));
        let is_right = match &account.proof {
            Proof::Sha256(expected) => given == *expected,
            Proof::Bcrypt(hash) => {
                if account.accepted.get().is_none() {
                    let _place = WAITING.try_acquire().map_err(|_| Failure::AuthUnavailable)?;
                    let (turn, hash, password) = (HASHING.acquire().await, hash.clone(), password.to_vec());
                    let check = move || bcrypt::verify(password, &hash).is_ok_and(|is_right| is_right && turn.is_ok());
                    if account.accepted.get().is_none() && tokio::task::spawn_blocking(check).await.unwrap_or(false) {
                        account.accepted.get_or_init(|| given);
                    }
                }
                account.accepted.get() == Some(&given)
            }
        };
        is_right.then(|| account.principal.clone()).ok_or(Failure::Unauthenticated)
    }
}
