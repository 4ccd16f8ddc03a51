//! Makes links findable by tag and by word. SQLite has a full-text index; a server has a row for each word.

use std::collections::BTreeMap;

use super::sql::{Sql, bound, sql};
use super::words::{words_as_text, words_of};
use super::{Link, LinkState, Result, Session};

impl Session {
    pub(super) async fn index(&mut self, links: &[&Link]) -> Result<()> {
        self.index_tags(links).await?;
        self.index_words(links).await
    }

    pub(super) async fn unindex(&mut self, link: &Link) -> Result<()> {
        self.unindex_tags(&[link]).await?;
        self.unindex_words(&[link]).await
    }

    /// Follows edits, each a link as it was and as it is.
    pub(super) async fn reindex(&mut self, edits: &[(&Link, &Link)]) -> Result<()> {
        let (old, new): (Vec<&Link>, Vec<&Link>) = edits
            .iter()
            .copied()
            .filter(|(old, new)| old.options.tags != new.options.tags)
            .unzip();
        self.unindex_tags(&old).await?;
        self.index_tags(&new).await?;

        let (old, mut new): (Vec<&Link>, Vec<&Link>) = edits
            .iter()
            .copied()
            .filter(|(old, new)| old.url != new.url || old.options.title != new.options.title)
            .unzip();
        new.retain(|link| link.state != LinkState::Deleted);
        self.unindex_words(&old).await?;
        self.index_words(&new).await
    }

    async fn index_tags(&mut self, links: &[&Link]) -> Result<()> {
        let mut rows = Vec::new();
        for link in links {
            let tags = &link.options.tags;
            rows.extend(tags.iter().map(|tag| bound![tag, link.id, &link.code]));
        }
        self.insert_missing("link_tags (tag, link_id, code)", rows)
            .await
    }

    async fn index_words(&mut self, links: &[&Link]) -> Result<()> {
        if self.is_shared() {
            let words: Vec<_> = links.iter().map(|link| words_of(link)).collect();
            let mut rows = Vec::new();
            for (link, words) in links.iter().zip(&words) {
                rows.extend(words.iter().map(|word| bound![word, link.id, &link.code]));
            }
            self.insert_missing("link_words (word, link_id, code)", rows)
                .await?;
        } else if !links.is_empty() {
            let texts: Vec<_> = links.iter().map(|link| words_as_text(link)).collect();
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

    async fn unindex_tags(&mut self, links: &[&Link]) -> Result<()> {
        self.remove_entries("link_tags", "tag", links, |link| link.options.tags.clone())
            .await
    }

    async fn unindex_words(&mut self, links: &[&Link]) -> Result<()> {
        if self.is_shared() {
            return self
                .remove_entries("link_words", "word", links, words_of)
                .await;
        }
        if !links.is_empty() {
            let delete = sql!("DELETE FROM link_words WHERE rowid IN ")
                .list(links.iter().map(|link| link.id));
            self.execute(delete).await?;
        }
        Ok(())
    }

    /// One link takes one statement, which names its shard. Several take one for each distinct value.
    async fn remove_entries(
        &mut self,
        table: &str,
        column: &str,
        links: &[&Link],
        values_of: fn(&Link) -> Vec<String>,
    ) -> Result<()> {
        if let [link] = links {
            let values = values_of(link);
            let delete =
                format!("DELETE FROM {table} WHERE code = ? AND link_id = ? AND {column} IN ");
            self.execute(sql!(delete, &link.code, link.id).list(&values))
                .await?;
            return Ok(());
        }
        let mut ids_by_value = BTreeMap::<String, Vec<i64>>::new();
        for link in links {
            for value in values_of(link) {
                ids_by_value.entry(value).or_default().push(link.id);
            }
        }
        let delete = format!("DELETE FROM {table} WHERE {column} = ? AND link_id IN ");
        for (value, ids) in ids_by_value {
            self.execute(sql!(&delete, &value).list(ids)).await?;
        }
        Ok(())
    }
}
