//! The members of a JSON object with their places, so that one can be changed while the rest stays as it was written.

use std::borrow::Cow;
use std::ops::Range;

use crate::filter::json::{skip, take_value};

pub struct Member<'a> {
    pub name: Cow<'a, str>,
    pub value: &'a str,
    /// From the name's opening quote to the end of the value.
    pub place: Range<usize>,
}

/// It ends at the first that is not valid JSON.
pub fn members(json: &str) -> impl Iterator<Item = Member<'_>> {
    let mut rest = json;
    let mut separator = '{';
    let next = move || {
        skip(&mut rest, std::mem::replace(&mut separator, ',')).then_some(())?;
        let start = json.len() - rest.len();
        let quoted = take_value(&mut rest)?;
        let name = match serde_json::from_str::<&str>(quoted) {
            Ok(plain) => Cow::Borrowed(plain),
            Err(_) => Cow::Owned(serde_json::from_str(quoted).ok()?),
        };
        skip(&mut rest, ':').then_some(())?;
        let value = take_value(&mut rest)?;
        let place = start..json.len() - rest.len();
        Some(Member { name, value, place })
    };
    std::iter::from_fn(next).fuse()
}

impl Member<'_> {
    /// Its place, with the comma that must go when it does.
    pub fn place_with_comma(&self, json: &str) -> Range<usize> {
        let Range { start, end } = self.place;
        if let Some(before) = json[..start].trim_ascii_end().strip_suffix(',') {
            return before.len()..end;
        }
        let mut after = &json[end..];
        skip(&mut after, ',');
        start..json.len() - after.len()
    }
}
