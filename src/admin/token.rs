//! The admin token of a gateway whose file has none.

use std::io::{self, Write};
use std::path::Path;

use crate::config::Secret;

pub const FILE: &str = "data/admin-token";

pub fn read() -> io::Result<Secret> {
    let token = std::fs::read_to_string(FILE)?.trim().to_owned();
    if token.is_empty() {
        Err(io::Error::other("it is empty"))
    } else {
        Ok(Secret(token))
    }
}

/// If none can be kept, nobody knows the token, and the API is locked.
pub(super) fn stored() -> Secret {
    read_or_generate().unwrap_or_else(|error| {
        log::warn!(
            "the admin API is locked: cannot keep a token in {FILE} ({error}); set `admin.token`"
        );
        random()
    })
}

/// Gateways that start together in one directory end up with the same token.
fn read_or_generate() -> io::Result<Secret> {
    if !Path::new(FILE).exists() {
        std::fs::create_dir_all("data")?;
        // A temporary file has mode 0600.
        let mut file = tempfile::NamedTempFile::new_in("data")?;
        writeln!(file, "{}", random().0)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(FILE).ok();
    }
    read()
}

fn random() -> Secret {
    Secret(hex::encode(rand::random::<[u8; 24]>()))
}
