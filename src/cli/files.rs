//! Files on their way to a gateway, or from one.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Response;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

/// A request's body, and the bar that follows it. `-` is standard input.
pub async fn upload(path: &Path) -> anyhow::Result<(reqwest::Body, ProgressBar)> {
    let (input, length): (Box<dyn AsyncRead + Send + Unpin>, _) = if path == Path::new("-") {
        (Box::new(tokio::io::stdin()), None)
    } else {
        let file = tokio::fs::File::open(path)
            .await
            .with_context(|| format!("cannot read {}", path.display()))?;
        let length = file.metadata().await?.len();
        (Box::new(file), Some(length))
    };
    let bar = progress(length);
    let counted = bar.clone();
    let chunks = ReaderStream::with_capacity(input, 64 << 10)
        .inspect_ok(move |chunk| counted.inc(chunk.len() as u64));
    Ok((reqwest::Body::wrap_stream(chunks), bar))
}

/// It shows only on a terminal.
fn progress(length: Option<u64>) -> ProgressBar {
    let template = if length.is_some() {
        "{wide_bar} {bytes}/{total_bytes}, {eta} left"
    } else {
        "{spinner} {bytes}"
    };
    let bar = length.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
    bar.with_style(
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}

/// A file appears under its name only once it is whole.
pub enum Destination {
    File(tempfile::NamedTempFile, PathBuf),
    StandardOutput,
}

impl Destination {
    pub fn new(file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(file) = file.filter(|file| *file != Path::new("-")) else {
            return Ok(Self::StandardOutput);
        };
        let beside = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))
            .with_context(|| format!("cannot write {}", file.display()))?;
        Ok(Self::File(beside, file.to_owned()))
    }
}

pub async fn save(mut response: Response, mut destination: Destination) -> anyhow::Result<()> {
    let bar = if matches!(destination, Destination::File(..)) {
        progress(None)
    } else {
        ProgressBar::hidden()
    };
    while let Some(chunk) = response.chunk().await.context("the download broke off")? {
        match &mut destination {
            Destination::File(file, _) => file.write_all(&chunk)?,
            Destination::StandardOutput => match std::io::stdout().write_all(&chunk) {
                Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => break,
                written => written?,
            },
        }
        bar.inc(chunk.len() as u64);
    }
    bar.finish_and_clear();
    if let Destination::File(file, name) = destination {
        file.persist(name)?;
    }
    Ok(())
}
