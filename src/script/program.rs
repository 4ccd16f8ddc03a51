//! A script's files, compiled and checked.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::path::Path;

use mlua::chunk::Compiler;

use super::mentions::{Mention, Mentions, first_line_with};
use crate::config::Files;

const MAX_FILE_SIZE: usize = 1 << 20;
/// Goes before each file, on its first line. The compiler turns a call of these globals into an instruction that
/// passes the prelude's versions by, and could catch an exceeded limit.
const PREAMBLE: &[u8] = b"local pcall, xpcall = pcall, xpcall; ";

/// What is wrong with a script, at load or in a run.
#[derive(Debug)]
pub struct ScriptError {
    pub file: String,
    /// Zero if it is not known.
    pub line: u32,
    pub message: String,
}

impl fmt::Display for ScriptError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => write!(out, "{}: {}", self.file, self.message),
            line => write!(out, "{}:{line}: {}", self.file, self.message),
        }
    }
}

impl std::error::Error for ScriptError {}

#[derive(Hash)]
pub struct Chunk {
    pub file: String,
    pub bytecode: Vec<u8>,
    source: String,
    /// The ways in which `require` names it.
    pub names: Vec<String>,
}

pub struct Program {
    pub main: Chunk,
    pub modules: Vec<Chunk>,
    pub mentions: Mentions,
}

impl Program {
    /// Also reads every file that it requires, through `files`, so that all are watched.
    pub fn compile(path: &Path, source: &[u8], files: &Files) -> Result<Self, ScriptError> {
        let mut mentions = Mentions::default();
        let main = Chunk::compile(path, source, &mut mentions)?;
        let mut modules: Vec<Chunk> = Vec::new();
        while let Some(required) = mentions.modules.pop() {
            let relative = module_file(&required.name).ok_or_else(|| {
                required.error("a module must be in the script's folder, or below it".to_owned())
            })?;
            let module_path = path.with_file_name(relative);
            let file = module_path.display().to_string();
            if let Some(known) = modules.iter_mut().find(|known| known.file == file) {
                known.names.push(required.name);
                continue;
            }
            let source = files
                .read(&module_path)
                .map_err(|error| required.error(format!("cannot read {file}: {error}")))?;
            let mut module = Chunk::compile(&module_path, &source, &mut mentions)?;
            module.names.push(required.name);
            modules.push(module);
        }
        Ok(Self {
            main,
            modules,
            mentions,
        })
    }

    /// Zero if no code in that file has the word.
    pub fn first_line_with(&self, file: &str, word: &str) -> u32 {
        let mut chunks = self.modules.iter().chain([&self.main]);
        let chunk = chunks.find(|chunk| chunk.file == file);
        chunk
            .and_then(|chunk| first_line_with(&chunk.source, word))
            .unwrap_or(0)
    }

    pub fn error(&self, message: String) -> ScriptError {
        ScriptError {
            file: self.main.file.clone(),
            line: 0,
            message,
        }
    }
}

impl Hash for Program {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.main.hash(hasher);
        self.modules.hash(hasher);
    }
}

impl Mention {
    pub fn error(&self, message: String) -> ScriptError {
        ScriptError {
            file: self.file.clone(),
            line: self.line,
            message,
        }
    }
}

impl Chunk {
    fn compile(path: &Path, source: &[u8], mentions: &mut Mentions) -> Result<Self, ScriptError> {
        let file = path.display().to_string();
        let error = |line, message: &str| ScriptError {
            file: file.clone(),
            line,
            message: message.to_owned(),
        };
        if source.len() > MAX_FILE_SIZE {
            return Err(error(0, "it is larger than 1 MiB"));
        }
        let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
        let code = [PREAMBLE, source].concat();
        let bytecode = Compiler::new().compile(code).map_err(|cause| {
            let text = match cause {
                mlua::Error::SyntaxError { message, .. } => message,
                other => other.to_string(),
            };
            let (line, message) = text.split_once(": ").unwrap_or(("", &text));
            error(line.parse().unwrap_or(0), message)
        })?;
        let source = String::from_utf8_lossy(source).into_owned();
        mentions.add_file(&file, &source);
        Ok(Self {
            file,
            bytecode,
            source,
            names: Vec::new(),
        })
    }
}

/// `lib.util`, `lib/util` and `./lib/util` are all `lib/util.lua`.
fn module_file(name: &str) -> Option<String> {
    let name = name.strip_prefix("./").unwrap_or(name);
    let parts: Vec<_> = name.split(['.', '/']).collect();
    let is_plain = |part: &&str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_alphanumeric() || "-_".contains(c))
    };
    parts.iter().all(is_plain).then(|| parts.join("/") + ".lua")
}
