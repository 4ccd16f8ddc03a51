//! `server.compression`: zstd, brotli or gzip for responses that the upstream has not compressed.

mod coding;

use http::{Method, StatusCode, header};

use self::coding::{Coding, Compressor};
use crate::config::{Section, Size, WholeMatch, try_any};
use crate::message::{
    Around, BoxFuture, Failure, Filter, Headers, Next, Outcome, Request, Response, headers,
};

/// Spring Boot's.
const DEFAULT_TYPES: &str = "text/html text/xml text/plain text/css text/javascript application/javascript application/json application/xml";

pub struct Compression {
    types: Vec<String>,
    min_size: u64,
    excluded_agents: Vec<WholeMatch>,
}

impl Compression {
    pub fn read(section: &Section) -> Option<Filter> {
        let compression = Self {
            types: section.or(
                "mime-types",
                DEFAULT_TYPES.split(' ').map(str::to_owned).collect(),
            ),
            min_size: section.or("min-response-size", Size(2048)).0 as u64,
            excluded_agents: section.or("excluded-user-agents", Vec::new()),
        };
        section
            .or("enabled", false)
            .then(|| Filter::around(compression))
    }

    fn coding_for(&self, request: &Request) -> Result<Option<Coding>, Failure> {
        let Some(coding) = Coding::preferred_by(&request.headers) else {
            return Ok(None);
        };
        let agent = request
            .headers
            .get(header::USER_AGENT)
            .and_then(|agent| agent.to_str())
            .unwrap_or_default();
        let is_excluded = try_any(&self.excluded_agents, |pattern| {
            pattern.is_match(agent, &request.ctx.regex_budget)
        })?;
        Ok(Some(coding).filter(|_| !is_excluded))
    }

    /// Whether a body with this head and length would be compressed.
    fn is_compressible(&self, head: &Headers, length: Option<u64>) -> bool {
        let kind = headers::media_type(head);
        let is_listed = |listed: &String| {
            listed
                .strip_suffix('*')
                .map_or(*listed == kind, |family| kind.starts_with(family))
        };
        length.is_none_or(|length| length >= self.min_size.max(1))
            && self.types.iter().any(is_listed)
            && !head.contains_key(header::CONTENT_ENCODING)
            && !headers::has_directive(head, &["no-transform"])
    }

    fn compress(&self, response: &mut Response, coding: Option<Coding>, is_head: bool) {
        let has_no_body = is_head && response.body.is_ended();
        let length = if has_no_body {
            stated_length(&response.headers)
        } else {
            response.body.length()
        };
        if !self.is_compressible(&response.headers, length) {
            return;
        }
        add_vary(&mut response.headers);
        let Some(coding) = coding else { return };
        if !has_no_body {
            // With the memory budget used up, the response goes out as it is.
            let Some(mut compressor) = Compressor::new(coding, length) else {
                return;
            };
            response
                .body
                .pipe(None, move |body, cx| compressor.poll_chunk(body, cx));
            response.body.drop_checksum_trailers();
        }
        response.headers.insert("Content-Encoding", coding.name());
        describe_compressed(&mut response.headers);
    }

    /// A 304 repeats the `Vary` and `ETag` of the 200. It seldom names the type, but the client's tag shows what it got.
    fn adjust_not_modified(&self, request: &Request, head: &mut Headers, coding: Option<Coding>) {
        let names_type = head.contains_key(header::CONTENT_TYPE);
        if names_type && !self.is_compressible(head, stated_length(head)) {
            return;
        }
        add_vary(head);
        let tag = head.get(header::ETAG).map(|tag| tag.as_bytes());
        let has_strong_tag =
            headers::items(&request.headers, header::IF_NONE_MATCH).any(|own| Some(own) == tag);
        let has_weak_tag = headers::items(&request.headers, header::IF_NONE_MATCH)
            .any(|own| tag.is_some() && own.strip_prefix(b"W/") == tag);
        if coding.is_some() && (has_weak_tag || (names_type && !has_strong_tag)) {
            describe_compressed(head);
        }
    }
}

fn stated_length(head: &Headers) -> Option<u64> {
    head.get(header::CONTENT_LENGTH)?.to_str()?.parse().ok()
}

fn add_vary(head: &mut Headers) {
    if !headers::items(head, header::VARY).any(|name| name.eq_ignore_ascii_case(b"accept-encoding"))
    {
        head.append("Vary", "Accept-Encoding");
    }
}

/// The bytes differ from the upstream's, so its tag is only a weak one for them.
fn describe_compressed(head: &mut Headers) {
    headers::forget_body(head);
    if let Some(tag) = head
        .get(header::ETAG)
        .filter(|tag| !tag.as_bytes().starts_with(b"W/"))
    {
        let weak = headers::text_value(&format!("W/{}", String::from_utf8_lossy(tag.as_bytes())));
        head.insert("ETag", weak);
    }
}

impl Around for Compression {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            let coding = self.coding_for(request)?;
            let mut response = next.run(request).await?;
            match response.status {
                StatusCode::SWITCHING_PROTOCOLS
                | StatusCode::NO_CONTENT
                | StatusCode::PARTIAL_CONTENT => {}
                StatusCode::NOT_MODIFIED => {
                    self.adjust_not_modified(request, &mut response.headers, coding)
                }
                _ => self.compress(&mut response, coding, request.method == Method::HEAD),
            }
            Ok(response)
        })
    }
}
