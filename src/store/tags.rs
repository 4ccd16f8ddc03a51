//! Tags, which are stored as they were typed and found in any letter case.
//!
//! The index of tags is in byte order, and so is the list of all spellings of `ab`: `AB`, `Ab`, `aB`, `ab`. A search
//! leaps between the two. It asks for the first stored tag from `AB` on, gets perhaps `Sale`, and goes on from the
//! first spelling after that, `aB`. So it takes a few steps, however many tags and spellings there are.

use super::sql::sql;
use super::{Result, Session};

pub const MAX_TAG_LENGTH: usize = 100;
const IDS_PER_PAGE: usize = 50_000;

/// The one character that `mapped` is, or else `original`: `ß` does not become `SS`.
fn single(mut mapped: impl ExactSizeIterator<Item = char>, original: char) -> char {
    match mapped.len() {
        1 => mapped.next().unwrap_or(original),
        _ => original,
    }
}

fn fold(character: char) -> char {
    let upper = single(character.to_uppercase(), character);
    single(upper.to_lowercase(), upper)
}

pub fn is_same_tag(one: &str, other: &str) -> bool {
    one.chars().map(fold).eq(other.chars().map(fold))
}

/// The ways to write a character, in order.
fn cases(character: char) -> Vec<char> {
    let lower = fold(character);
    let mut cases = vec![character, lower, single(lower.to_uppercase(), lower)];
    if lower == 'σ' {
        cases.push('ς');
    }
    cases.sort_unstable();
    cases
}

/// The first spelling that sorts after `floor`. `letters` has the [`cases`] of each character.
fn spelling_after(letters: &[Vec<char>], floor: &str) -> Option<String> {
    let floor: Vec<_> = floor.chars().collect();
    let shared = letters
        .iter()
        .zip(&floor)
        .take_while(|(cases, character)| cases.contains(character))
        .count();
    (0..=shared).rev().find_map(|at| {
        let higher = letters
            .get(at)?
            .iter()
            .find(|&case| Some(case) > floor.get(at))?;
        let lowest = letters[at + 1..].iter().map(|cases| &cases[0]);
        Some(floor[..at].iter().chain([higher]).chain(lowest).collect())
    })
}

impl Session {
    /// The spellings of a tag that links have.
    pub(super) async fn spellings(&mut self, tag: &str) -> Result<Vec<String>> {
        let mut found = Vec::new();
        if tag.chars().count() > MAX_TAG_LENGTH {
            return Ok(found);
        }
        let letters: Vec<_> = tag.chars().map(cases).collect();
        let mut floor = String::new();
        while let Some(spelling) = spelling_after(&letters, &floor) {
            let first = sql!(
                "SELECT tag FROM link_tags WHERE tag >= ? ORDER BY tag LIMIT 1",
                &spelling
            );
            let Some(stored) = self.all(first, |row| row.get::<String>(0)).await?.pop() else {
                break;
            };
            if is_same_tag(&stored, tag) {
                found.push(stored.clone());
            }
            floor = stored;
        }
        Ok(found)
    }

    /// In order. On a server, a create that was cut short may have left the id of no link.
    pub async fn tagged_ids(&mut self, tag: &str) -> Result<Vec<i64>> {
        let page = format!(
            "SELECT link_id FROM link_tags WHERE tag = ? AND link_id > ? ORDER BY link_id LIMIT {IDS_PER_PAGE}"
        );
        let mut ids = Vec::new();
        for spelling in self.spellings(tag).await? {
            let mut after = 0;
            loop {
                let found = self.ids(sql!(&page, &spelling, after)).await?;
                ids.extend_from_slice(&found);
                match found.iter().max() {
                    Some(&last) if found.len() == IDS_PER_PAGE => after = last,
                    _ => break,
                }
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }
}
