//! Files on their way to a gateway.

use std::path::Path;

use anyhow::Context;
use futures_util::TryStreamExt;
use indicatif::ProgressBar;
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

use super::links::progress;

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
