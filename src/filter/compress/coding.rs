//! The content codings, and the compressing of a body as it passes.
//!
//! They use the libraries under Pingora's encoders, which cannot flush in mid-stream and never end a brotli stream.

use std::io::{self, Write};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header;

use crate::message::memory::{Purpose, Reservation};
use crate::message::{Body, Chunk, Failure, FailureCause, Headers, headers};

/// Low levels have most of the gain of the higher ones, at a fraction of their cost.
const GZIP_LEVEL: u32 = 2;
const BROTLI_LEVEL: u32 = 2;
const ZSTD_LEVEL: i32 = 1;
/// 128 KiB. The usual windows would take megabytes for each answer.
const WINDOW_BITS: u32 = 17;
/// About what each encoder takes with those settings.
const ENCODER_MEMORY: usize = 768 << 10;
/// So that a large body that is at hand is compressed only as fast as it is read.
const MAX_PIECE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Brotli,
    Zstd,
}

impl Coding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Brotli => "br",
            Self::Zstd => "zstd",
        }
    }

    /// The one that `Accept-Encoding` weighs highest. Among equals zstd comes first, and gzip last.
    pub fn preferred_by(request: &Headers) -> Option<Self> {
        let gzip = weight(request, "gzip").or_else(|| weight(request, "*"));
        let weighed = [
            (Self::Gzip, gzip),
            (Self::Brotli, weight(request, "br")),
            (Self::Zstd, weight(request, "zstd")),
        ];
        let accepted = weighed
            .into_iter()
            .filter_map(|(coding, weight)| Some((coding, weight?)));
        let (best, best_weight) = accepted.max_by(|one, other| one.1.total_cmp(&other.1))?;
        (best_weight > 0.0 && best_weight >= weight(request, "identity").unwrap_or(0.0))
            .then_some(best)
    }

    fn encoder(self, length: Option<u64>) -> io::Result<Box<dyn Encoder>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::write::GzEncoder::new(
                Vec::new(),
                flate2::Compression::new(GZIP_LEVEL),
            )),
            Self::Brotli => Box::new(brotli::CompressorWriter::new(
                Vec::new(),
                4096,
                BROTLI_LEVEL,
                WINDOW_BITS,
            )),
            Self::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?;
                encoder.window_log(WINDOW_BITS)?;
                encoder.set_pledged_src_size(length)?;
                Box::new(encoder)
            }
        })
    }
}

/// What `Accept-Encoding` gives a coding, if it names it.
fn weight(request: &Headers, coding: &str) -> Option<f32> {
    headers::items(request, header::ACCEPT_ENCODING).find_map(|item| {
        let item = str::from_utf8(item).ok()?;
        let (name, weight) = item.split_once(';').unwrap_or((item, ""));
        let weight = || {
            weight
                .trim()
                .trim_start_matches(['q', 'Q', '='])
                .parse()
                .unwrap_or(1.0)
        };
        name.trim().eq_ignore_ascii_case(coding).then(weight)
    })
}

trait Encoder: Write + Send {
    fn output(&mut self) -> &mut Vec<u8>;

    /// Returns the rest of the output.
    fn end(self: Box<Self>) -> io::Result<Vec<u8>>;
}

impl Encoder for flate2::write::GzEncoder<Vec<u8>> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.get_mut()
    }

    fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
        self.finish()
    }
}

impl Encoder for brotli::CompressorWriter<Vec<u8>> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.get_mut()
    }

    fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
        Ok(self.into_inner())
    }
}

impl Encoder for zstd::Encoder<'static, Vec<u8>> {
    fn output(&mut self) -> &mut Vec<u8> {
        self.get_mut()
    }

    fn end(self: Box<Self>) -> io::Result<Vec<u8>> {
        self.finish()
    }
}

pub struct Compressor {
    /// `None` once it has ended.
    encoder: Option<Box<dyn Encoder>>,
    unwritten: Bytes,
    owes_flush: bool,
    _memory: Reservation,
}

impl Compressor {
    /// `None` if there is no memory for it.
    pub fn new(coding: Coding, length: Option<u64>) -> Option<Self> {
        let memory = Reservation::new(Purpose::Optional, ENCODER_MEMORY)?;
        let encoder = coding.encoder(length).ok()?;
        Some(Self {
            encoder: Some(encoder),
            unwritten: Bytes::new(),
            owes_flush: false,
            _memory: memory,
        })
    }

    pub fn poll_chunk(&mut self, body: &mut Body, cx: &mut Context<'_>) -> Poll<Chunk> {
        let broke = |_| Failure::UpstreamBroke(FailureCause::Internal);
        while let Some(encoder) = &mut self.encoder {
            if !encoder.output().is_empty() {
                return Poll::Ready(Ok(Some(std::mem::take(encoder.output()).into())));
            }
            if !self.unwritten.is_empty() {
                let piece = self.unwritten.split_to(self.unwritten.len().min(MAX_PIECE));
                encoder.write_all(&piece).map_err(broke)?;
                self.owes_flush = true;
                continue;
            }
            match body.poll_chunk(cx)? {
                Poll::Ready(Some(chunk)) => self.unwritten = chunk,
                Poll::Ready(None) => break,
                // What has arrived goes out before a wait, so a stream is not held back.
                Poll::Pending if std::mem::take(&mut self.owes_flush) => {
                    encoder.flush().map_err(broke)?
                }
                Poll::Pending => return Poll::Pending,
            }
        }
        let rest = self
            .encoder
            .take()
            .map(Encoder::end)
            .transpose()
            .map_err(broke)?;
        Poll::Ready(Ok(rest.filter(|rest| !rest.is_empty()).map(Bytes::from)))
    }
}
