//! A Spring project as it is: its files, their order, and its Java.

mod formats;
mod java;
mod precedence;
mod settings;

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

const ROUTES: &str =
    "spring.cloud.gateway.routes: [{id: a, uri: 'http://127.0.0.1:9', predicates: [Path=/a/**]}]\n";

/// A folder of files, and the variables that commands on it get.
struct Project {
    directory: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    fn of(files: &[(&str, &str)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        write(directory.path(), files);
        Self {
            directory,
            variables: Vec::new(),
        }
    }

    fn with_application(yaml: &str) -> Self {
        Self::of(&[("application.yml", yaml)])
    }

    fn env(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Runs a command on the folder, unless `words` has a `--config` of its own.
    fn run(&self, words: &str) -> Output {
        let output = Command::new(binary())
            .current_dir(self.directory.path())
            .args(words.split(' '))
            .env("TIDEGATE_CONFIG", ".")
            .envs(self.variables.clone())
            .output()
            .unwrap();
        Output {
            code: output.status.code().unwrap(),
            text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        }
    }

    #[track_caller]
    fn expect(&self, words: &str, code: i32, expected: &str) -> String {
        let output = self.run(words);
        assert!(
            output.code == code && output.text.contains(expected),
            "{expected}\n{}",
            output.text
        );
        output.text
    }

    #[track_caller]
    fn prints(&self, words: &str, expected: &str) -> String {
        self.expect(words, 0, expected)
    }

    #[track_caller]
    fn is_refused(&self, expected: &str) -> String {
        self.expect("check", 2, expected)
    }
}

fn write(directory: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = directory.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
}
