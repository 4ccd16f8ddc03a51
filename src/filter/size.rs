//! `RequestSize=5MB`, `RequestHeaderSize=16KB` and `CacheRequestBody`: bounds on what a request may carry.

use std::task::{Poll, ready};

use http::HeaderName;
use indexmap::IndexMap;

use super::header::Writable;
use super::{BuiltFilter, FilterFactory, Role};
use crate::config::{Shortcut, Size};
use crate::message::{
    Around, Body, BoxFuture, Edit, Failure, Name, Next, Outcome, Request, Value, headers,
};

const ERROR_MESSAGE: HeaderName = HeaderName::from_static("errormessage");

pub const REQUEST_SIZE: FilterFactory = FilterFactory {
    name: "RequestSize",
    summary: "Refuses a larger body with 413, chunked or not. 5,000,000 bytes by default.",
    example: "RequestSize=5MB",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["maxSize"]),
    build: |args, _| BuiltFilter::edit(RequestSize(args.or("maxSize", Size(5_000_000)).0 as u64)),
};

pub const REQUEST_HEADER_SIZE: FilterFactory = FilterFactory {
    name: "RequestHeaderSize",
    summary: "Refuses a larger header with 431. 16,000 bytes by default.",
    example: "RequestHeaderSize=8KB",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["maxSize"]),
    build: |args, _| {
        let Size(max_size) = args.or("maxSize", Size(16_000));
        let Writable(error_header) = args.or("errorHeaderName", Writable(ERROR_MESSAGE));
        BuiltFilter::edit(HeaderSize {
            max_size,
            error_header,
        })
    },
};

pub const CACHE_REQUEST_BODY: FilterFactory = FilterFactory {
    name: "CacheRequestBody",
    summary: "Reads the whole body before going on. One over `maxSize`, 1MB by default, is a 413.",
    example: "CacheRequestBody",
    role: Role::Ordinary,
    shortcut: Shortcut::InOrder(&["bodyClass"]),
    build: |args, _| {
        // Only Java filters care what the body is parsed as.
        args.optional::<String>("bodyClass");
        BuiltFilter::around(WholeBody(args.or("maxSize", Size(1 << 20)).0))
    },
};

struct RequestSize(u64);

/// As Spring words it, in powers of 1,000.
fn in_words(bytes: u64) -> String {
    const PREFIXES: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];
    let power = bytes.max(1).ilog(1000);
    if power == 0 {
        return format!("{bytes} B");
    }
    let amount = bytes as f64 / 1000_f64.powi(power as i32);
    format!("{amount:.1} {}B", PREFIXES[power as usize])
}

impl Edit for RequestSize {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        match request.body.length() {
            Some(length) if length > self.0 => {
                let size = in_words(length);
                let limit = in_words(self.0);
                let text = format!(
                    "Request size is larger than permissible limit. Request size is {size} where permissible limit is {limit}"
                );
                request
                    .ctx
                    .answer_headers
                    .push((ERROR_MESSAGE, headers::text_value(&text)));
                return Err(Failure::BodyTooLarge);
            }
            Some(_) => {}
            None => cap(&mut request.body, self.0),
        }
        Ok(())
    }
}

fn cap(body: &mut Body, mut remaining: u64) {
    body.pipe(None, move |body, cx| {
        let chunk = ready!(body.poll_chunk(cx))?;
        remaining = remaining
            .checked_sub(chunk.as_ref().map_or(0, |chunk| chunk.len() as u64))
            .ok_or(Failure::BodyTooLarge)?;
        Poll::Ready(Ok(chunk))
    });
}

struct HeaderSize {
    max_size: usize,
    error_header: HeaderName,
}

impl Edit for HeaderSize {
    fn request(&self, request: &mut Request) -> Result<(), Failure> {
        // No name's lines can be larger than the whole head.
        if request.headers.size() <= self.max_size {
            return Ok(());
        }
        let size = |name: Name| {
            name.as_sent().len() + request.headers.get_all(name).map(Value::len).sum::<usize>()
        };
        let mut offenders = IndexMap::new();
        for name in request
            .headers
            .names()
            .filter(|&name| size(name) > self.max_size)
        {
            offenders.entry(name.to_lowercase()).or_insert(name);
        }
        let details: String = offenders
            .into_values()
            .map(|name| {
                let as_sent = String::from_utf8_lossy(name.as_sent());
                format!(" Request Header/s size for '{as_sent}' is {}B.", size(name))
            })
            .collect();
        if details.is_empty() {
            return Ok(());
        }
        let text = format!(
            "Request Header/s size is larger than permissible limit ({}B).{details}",
            self.max_size
        );
        request
            .ctx
            .answer_headers
            .push((self.error_header.clone(), headers::text_value(&text)));
        Err(Failure::HeadTooLarge)
    }
}

/// Reads the whole body first, so that a slow client holds no upstream connection.
struct WholeBody(usize);

impl Around for WholeBody {
    fn call<'a>(&'a self, request: &'a mut Request, next: Next<'a>) -> BoxFuture<'a, Outcome> {
        Box::pin(async move {
            request.body.read(self.0).await?;
            next.run(request).await
        })
    }
}
