//! Makes links findable by tag and by word. SQLite has a full-text index; a server has a row for each word.

use super::sql::{Sql, bound, sql};
use super::{Link, Result, Session};

const MAX_WORD_LENGTH: usize = 100;

/// The distinct runs of letters and digits, in lower case.
pub(super) fn words(text: &str) -> Vec<String> {
    let mut words: Vec<_> = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect();
    for word in &mut words {
        word.truncate(word.floor_char_boundary(MAX_WORD_LENGTH));
    }
    words.sort_unstable();
    words.dedup();
    words
}

fn words_of(link: &Link) -> Vec<String> {
    let (_scheme, url) = link.url.split_once(':').unwrap_or_default();
    words(&format!("{url} {}", link.options.title))
}

impl Session {
    pub(super) async fn index(&mut self, links: &[&Link]) -> Result<()> {
        let mut tags = Vec::new();
        for link in links {
            tags.extend(
                link.options
                    .tags
                    .iter()
                    .map(|tag| bound![tag, link.id, &link.code]),
            );
        }
        self.insert_missing("link_tags (tag, link_id, code)", tags)
            .await?;
        let words: Vec<_> = links.iter().map(|link| words_of(link)).collect();
        if self.is_shared() {
            let mut rows = Vec::new();
            for (link, words) in links.iter().zip(&words) {
                rows.extend(words.iter().map(|word| bound![word, link.id, &link.code]));
            }
            self.insert_missing("link_words (word, link_id, code)", rows)
                .await?;
        } else if !links.is_empty() {
            let texts: Vec<_> = words.iter().map(|words| words.join(" ")).collect();
            let insert = Sql::insert(
                "link_words (rowid, words)",
                links
                    .iter()
                    .zip(&texts)
                    .map(|(link, text)| bound![link.id, text]),
            );
            self.execute(insert).await?;
        }
        Ok(())
    }

    pub(super) async fn unindex(&mut self, link: &Link) -> Result<()> {
        let delete = |table, column| {
            sql!(
                format!("DELETE FROM {table} WHERE code = ? AND link_id = ? AND {column} IN "),
                &link.code,
                link.id
            )
        };
        let words = words_of(link);
        self.execute(delete("link_tags", "tag").list(&link.options.tags))
            .await?;
        let of_words = if self.is_shared() {
            delete("link_words", "word").list(&words)
        } else {
            sql!("DELETE FROM link_words WHERE rowid = ?", link.id)
        };
        self.execute(of_words).await?;
        Ok(())
    }
}
