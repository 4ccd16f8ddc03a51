//! The members of a JSON object with their places, so that one can be changed while the rest stays as it was written.

use std::borrow::Cow;
use std::ops::Range;

use crate::filter::json_text::{skip, take_name, take_value};

pub struct Member<'a> {
    pub name: Cow<'a, str>,
    pub value: &'a str,
    /// From the name's opening quote to the end of the value.
    pub place: Range<usize>,
}

/// It ends at the first that is not valid JSON.
pub fn members(json: &str) -> impl Iterator<Item = Member<'_>> {
    read_members(json, json, '{')
}

/// The member that follows the comma at `position`, if it belongs to the outermost object. It reads only what comes
/// after the comma.
pub fn outer_member_at(json: &str, position: usize) -> Option<Member<'_>> {
    let mut members = read_members(json, json.get(position..)?, ',');
    let member = members.next()?;
    let end = members
        .last()
        .map_or(member.place.end, |last| last.place.end);
    (json[end..].trim_ascii() == "}").then_some(member)
}

fn read_members<'a>(
    json: &'a str,
    mut rest: &'a str,
    mut separator: char,
) -> impl Iterator<Item = Member<'a>> {
    let next = move || {
        skip(&mut rest, std::mem::replace(&mut separator, ',')).then_some(())?;
        let start = json.len() - rest.len();
        let (_, name) = take_name(&mut rest)?;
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
