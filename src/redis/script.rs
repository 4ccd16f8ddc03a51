//! A Lua script, which is sent whole once and by its hash from then on.

use redis::Cmd;

pub struct Script {
    code: String,
    pub(super) hash: String,
}

impl Script {
    pub fn new(code: &str) -> Self {
        Self {
            code: code.to_owned(),
            hash: redis::Script::new(code).get_hash().to_owned(),
        }
    }

    /// The start of a call. EVAL loads the script as it runs it, so a first call takes one round trip too.
    pub(super) fn command(&self, is_loaded: bool) -> Cmd {
        let mut command = Cmd::new();
        if is_loaded {
            command.arg("EVALSHA").arg(&self.hash);
        } else {
            command.arg("EVAL").arg(&self.code);
        }
        command
    }
}
