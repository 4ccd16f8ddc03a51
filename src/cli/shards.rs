//! `tidegate shards diff`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;

use super::Options;
use super::output::say;
use crate::gateway::ConfigLocation;
use crate::upstream::Upstream;
use crate::upstream::shard::{Diff, ShardSpec};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what share of the keys would move, and where to, without opening a socket
    Diff {
        /// The configuration file that is in use
        old: PathBuf,
        /// The one that would take its place
        new: PathBuf,
        /// Judge by these keys, one a line
        #[arg(long, value_name = "FILE")]
        keys: Option<PathBuf>,
    },
}

impl Command {
    pub fn run(self, file: &Options) -> anyhow::Result<()> {
        let Self::Diff { old, new, keys } = self;
        let old = sharded(old, file)?;
        let new = sharded(new, file)?;
        let read = |path: PathBuf| {
            std::fs::read_to_string(&path)
                .with_context(|| format!("cannot read {}", path.display()))
        };
        let text = keys.map(read).transpose()?;
        let lines = text
            .as_ref()
            .map(|text| text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let keys: Option<Vec<_>> = lines.map(|lines| lines.filter(|key| !key.is_empty()).collect());
        let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let mut by_service = BTreeMap::new();
        for name in names {
            let lines = match (old.get(name), new.get(name)) {
                (Some(old), Some(new)) => compare(old, new, keys.as_deref()),
                (Some(_), None) => vec!["has shards only in the old file".to_owned()],
                (None, _) => vec!["has shards only in the new file".to_owned()],
            };
            by_service.insert(name, lines);
        }
        file.print(&by_service, || {
            if by_service.is_empty() {
                return say("neither file has a service with shards");
            }
            for (name, lines) in &by_service {
                say(format!("{name}: {}", lines.join("\n")))?;
            }
            Ok(())
        })
    }
}

fn compare(old: &ShardSpec, new: &ShardSpec, keys: Option<&[&str]>) -> Vec<String> {
    let mut lines = Diff::new(&old.map, &new.map).lines(keys);
    if old.key != new.key {
        lines.push("  `key` has changed too, so any request may move".to_owned());
    }
    lines
}

fn sharded(path: PathBuf, options: &Options) -> anyhow::Result<BTreeMap<String, Arc<ShardSpec>>> {
    let services = super::file::compile(&ConfigLocation {
        path,
        ..options.source()
    })?
    .table
    .services
    .into_iter();
    let spec = |((name, _), service)| {
        if let Upstream::Shards(shards) = service {
            Some((name, shards.spec.clone()))
        } else {
            None
        }
    };
    Ok(services.filter_map(spec).collect())
}
