//! `server.compression`: gzip for answers that the upstream has not compressed.

use std::io::Write;
use std::task::{Context, Poll};

use flate2::write::GzEncoder;
use http::{HeaderValue, StatusCode, header};

use crate::config::{Section, Size, WholeMatch, try_any};
use crate::message::{Around, Body, BoxFuture, Chunk, Failure, Filter, Next, Outcome, Request, Response, headers};

/// Spring Boot's.
const USUAL_TYPES: &str =
    "text/html text/xml text/plain text/css text/javascript application/javascript application/json application/xml";
/// Most of the gain of the higher levels, at a fraction of their cost.
const LEVEL: u32 = 2;

pub struct Compression {
    types: Vec<String>,
    smallest: u64,
    excluded_agents: Vec<WholeMatch>,
}

impl Compression {
    pub fn read(section: &Section) -> Option<Filter> {
        let compression = Self {
            types: section.or("mime-types", USUAL_TYPES.split(' ').map(str::to_owned).collect()),
            smallest: section.or("min-response-size", Size(2048)).0 as u64,
            excluded_agents: section.or("excluded-user-agents", Vec::new()),
        };
        section.or("enabled", false).then(|| Filter::around(compression))
    }

    fn is_welcome(&self, request: &Request) -> Result<bool, Failure> {
        let is_gzip = |item: &str| {
            let (name, weight) = item.split_once(';').unwrap_or((item, ""));
            name.trim().eq_ignore_ascii_case("gzip")
                && weight.trim().trim_start_matches(['q', 'Q', '=']).parse() != Ok(0.0)
        };
        let agent = || request.headers.get(header::USER_AGENT).and_then(|agent| agent.to_str()).unwrap_or_default();
        let takes_gzip = headers::items(&request.headers, &header::ACCEPT_ENCODING)
            .any(|item| str::from_utf8(item).is_ok_and(is_gzip));
        Ok(takes_gzip
            && !try_any(&self.excluded_agents, |pattern| pattern.is_match(agent(), &request.ctx.regex_budget))?)
    }

    fn suits(&self, response: &Response) -> bool {
        let kind = headers::media_type(&response.headers);
        let is_listed =
            |listed: &String| listed.strip_suffix('*').map_or(*listed == kind, |family| kind.starts_with(family));
        response.body.length().is_none_or(|length| length >= self.smallest.max(1))
            && !matches!(response.status, StatusCode::PARTIAL_CONTENT | StatusCode::SWITCHING_PROTOCOLS)
            && self.types.iter().any(is_listed)
            && !response.headers.contains_key(header::CONTENT_ENCODING)
            && !headers::has_directive(&response.headers, &["no-transform"])
    }
}

impl Around for Compression {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let is_welcome = self.is_welcome(request)?;
            let mut response = next.run(request).await?;
            if !self.suits(&response) {
                return Ok(response);
            }
            response.headers.append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
            if is_welcome {
                let head = &mut response.headers;
                head.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
                head.remove(header::ACCEPT_RANGES);
                if let Some(tag) = head.get(header::ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/")) {
                    let weak = headers::text_value(&format!("W/{}", String::from_utf8_lossy(tag.as_bytes())));
                    head.insert(header::ETAG, weak);
                }
                let encoder = Some(GzEncoder::new(Vec::new(), flate2::Compression::new(LEVEL)));
                let mut gzip = Gzip { encoder, owes_flush: false };
                response.body.pipe(None, move |body, cx| gzip.poll_chunk(body, cx));
            }
            Ok(response)
        })
    }
}

struct Gzip {
    encoder: Option<GzEncoder<Vec<u8>>>,
    owes_flush: bool,
}

impl Gzip {
    fn poll_chunk(&mut self, body: &mut Body, cx: &mut Context<'_>) -> Poll<Chunk> {
        let broke = |_| Failure::UpstreamBroke;
        while let Some(encoder) = &mut self.encoder {
            match body.poll_chunk(cx)? {
                Poll::Ready(Some(chunk)) => {
                    self.owes_flush = encoder.write_all(&chunk).map(|()| true).map_err(broke)?
                }
                Poll::Ready(None) => {
                    return Poll::Ready(
                        self.encoder.take().map(|encoder| Ok(encoder.finish().map_err(broke)?.into())).transpose(),
                    );
                }
                // What has arrived goes out before a wait, so a stream is not held back.
                Poll::Pending if std::mem::take(&mut self.owes_flush) => encoder.flush().map_err(broke)?,
                Poll::Pending => return Poll::Pending,
            }
            if !encoder.get_ref().is_empty() {
                return Poll::Ready(Ok(Some(std::mem::take(encoder.get_mut()).into())));
            }
        }
        Poll::Ready(Ok(None))
    }
}
