//! One spelling for each path, so that the path that is matched is the path that is sent.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Failure;

/// All but what RFC 3986 allows in a segment. `;` is escaped too, since servlets read it as a parameter.
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',')
    .remove(b'=')
    .remove(b':')
    .remove(b'@');

/// A path as an operator writes it: its slashes, parameters and escapes are meant.
const WRITTEN_PATH: &AsciiSet = &SEGMENT.remove(b'/').remove(b';').remove(b'%');

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Resolves `.` and `..`, escaped or not, and merges runs of `/`. Every other byte stays.
/// Refuses what one backend would read as a traversal and another would not.
pub fn normalize(path: &str) -> Result<Cow<'_, str>, Failure> {
    let Some(rest) = path.strip_prefix('/') else {
        return Err(Failure::BadPath);
    };
    let may_need_work =
        |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.'] | [_, b'%' | b';' | b'\\']);
    if !path.as_bytes().windows(2).any(may_need_work) {
        return Ok(Cow::Borrowed(path));
    }
    let mut normal = String::with_capacity(path.len());
    let mut segments = rest.split('/').peekable();
    while let Some(segment) = segments.next() {
        let is_last = segments.peek().is_none();
        match &*decode(segment) {
            ".." => normal.truncate(normal.rfind('/').unwrap_or(0)),
            "" | "." => {}
            decoded => {
                let reads_as_empty = segment.starts_with(';') && !is_last;
                if reads_as_empty
                    || segment.contains('\\')
                    || decoded.contains('\0')
                    || hides_dots(decoded)
                {
                    return Err(Failure::BadPath);
                }
                normal.push('/');
                normal.push_str(segment);
                continue;
            }
        }
        if is_last {
            normal.push('/');
        }
    }
    Ok(if normal == path {
        Cow::Borrowed(path)
    } else {
        Cow::Owned(normal)
    })
}

fn hides_dots(decoded: &str) -> bool {
    decoded
        .split(['/', '\\'])
        .any(|piece| matches!(without_parameters(piece), "." | ".."))
}

pub fn has_dot_segment(path: &str) -> bool {
    path.contains(['.', '%']) && path.split('/').any(|segment| hides_dots(&decode(segment)))
}

/// The path as it is read by backends that take `%2F` and `%5C` for `/`. `None` if it has neither.
pub fn with_slashes_unescaped(path: &str) -> Option<String> {
    if !path.contains('%') {
        return None;
    }
    let unescaped = ["%2F", "%2f", "%5C", "%5c"]
        .iter()
        .fold(path.to_owned(), |path, slash| path.replace(slash, "/"));
    (unescaped != path).then_some(unescaped)
}

/// The segments of a normalised path, still escaped but without their `;parameters`.
pub fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').skip(1).map(without_parameters)
}

fn without_parameters(segment: &str) -> &str {
    segment
        .bytes()
        .position(|byte| byte == b';')
        .map_or(segment, |end| &segment[..end])
}

pub fn decode(text: &str) -> Cow<'_, str> {
    if text.as_bytes().contains(&b'%') {
        percent_decode_str(text).decode_utf8_lossy()
    } else {
        Cow::Borrowed(text)
    }
}

/// A segment as the most lenient backend compares it: decoded, cut at a `;`, and in one letter case.
pub fn fold(segment: &str) -> Cow<'_, str> {
    let is_folded =
        |byte: u8| byte.is_ascii() && !byte.is_ascii_uppercase() && !b"%;".contains(&byte);
    if segment.bytes().all(is_folded) {
        return Cow::Borrowed(segment);
    }
    // Through upper case, as Java does, which takes the long s and the dotless i for `s` and `i`.
    let fold_letter = |letter: char| letter.to_uppercase().next()?.to_lowercase().next();
    without_parameters(&decode(segment))
        .chars()
        .filter_map(fold_letter)
        .collect()
}

pub fn encode_segment(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, SEGMENT).into()
}

/// A request's target.
pub fn with_query(path: &str, query: Option<&str>) -> String {
    query.map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"))
}

/// Safe in any part of a URL.
pub fn encode_strictly(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, RESERVED).into()
}

/// For a piece of a client's path in a URL of ours. Its slashes and escapes stay, and it can name no scheme or host.
pub fn encode_captured(escaped: &str) -> Cow<'_, str> {
    const CAPTURED: &AsciiSet = &RESERVED.remove(b'/').remove(b'%');
    utf8_percent_encode(escaped, CAPTURED).into()
}

pub fn encode_written(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, WRITTEN_PATH).into()
}

/// The same text for all the spellings that match the same routes: no parameters and no needless escapes.
pub fn canonical(path: &str) -> Cow<'_, str> {
    if path
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte))
    {
        return Cow::Borrowed(path);
    }
    segments(path)
        .map(|segment| format!("/{}", encode_segment(&decode(segment))))
        .collect()
}

/// Without path parameters, which hold session ids.
pub fn for_logs(path: &str) -> Cow<'_, str> {
    if path.contains(';') {
        canonical(path)
    } else {
        Cow::Borrowed(path)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn dots_and_empty_segments_are_resolved() {
        for (path, normal) in [
            ("/a/../b", "/b"),
            ("/a/%2e%2E/b", "/b"),
            ("/a/.%2e/b/", "/b/"),
            ("//a///b", "/a/b"),
            ("/a/./b/.", "/a/b/"),
            ("/a/b/..", "/a/"),
            ("/../..", "/"),
            ("/.well-known/a%2Fb;v=1/%61", "/.well-known/a%2Fb;v=1/%61"),
            ("/a/;jsessionid=1", "/a/;jsessionid=1"),
            ("/100%", "/100%"),
        ] {
            assert_eq!(normalize(path).as_deref(), Ok(normal), "{path}");
        }
    }

    #[test]
    fn disguised_traversals_are_refused() {
        for path in [
            "/a/..;/b",
            "/a/.;x/b",
            "/a/..%2fb",
            "/a%2f..",
            "/a/..%5cb",
            "/a\\b",
            "/;x/a",
            "/a%00",
            "/%2e%2e%3b/a",
            "a",
        ] {
            assert_eq!(normalize(path), Err(Failure::BadPath), "{path}");
        }
    }

    proptest! {
        #[test]
        fn a_normal_path_stays_as_it_is(path in r"/(/|\.|%2e|%2f|%5c|;|a|%|é){0,12}") {
            if let Ok(normal) = normalize(&path) {
                prop_assert!(!has_dot_segment(&normal) && !normal.contains("//"));
                prop_assert_eq!(normalize(&normal), Ok(Cow::Borrowed(&*normal)));
            }
        }
    }
}
