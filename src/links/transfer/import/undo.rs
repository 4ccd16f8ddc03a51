//! Undoing an import: deleting the links that it made.
//!
//! A deleted link leaves its code behind, and these also keep their row's fingerprint. So importing the same row again
//! brings back the same short URL, and no other row can have it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::links::Links;
use crate::links::error::{LinkError, Result};
use crate::store::{ImportMark, ImportRecord, Link, LinkRef, LinkState, ROWS_AT_ONCE};

#[derive(Clone, Copy, Default, Deserialize, utoipa::IntoParams)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct UndoOptions {
    /// Only count.
    #[serde(default, alias = "dryRun")]
    dry_run: bool,
    /// Also delete the links that have been visited or edited since.
    #[serde(default)]
    all: bool,
}

#[derive(Default, Serialize, utoipa::ToSchema)]
#[schema(as = ImportUndone)]
pub struct Undone {
    deleted: usize,
    /// Kept, because someone has followed them.
    visited: usize,
    /// Kept, because someone has changed them.
    edited: usize,
}

impl Links {
    /// It can be repeated, as after a failure.
    pub async fn undo_import(self: &Arc<Self>, id: i64, options: UndoOptions) -> Result<Undone> {
        let record = self.store.read().await?.import(id).await?;
        let record = record.ok_or(LinkError::UnknownImport)?;
        if options.dry_run {
            return self.delete_links_of(&record, options).await;
        }
        // First, so that an import that is still running either is seen below or sees this.
        self.mark_undone(id, None).await?;
        let undone = self.delete_links_of(&record, options).await?;
        self.mark_undone(id, Some(undone.visited + undone.edited))
            .await?;
        Ok(undone)
    }

    async fn mark_undone(self: &Arc<Self>, id: i64, links_kept: Option<usize>) -> Result<()> {
        self.database.check_writable().await?;
        let store = self.store.clone();
        let mark = async move {
            let mut session = store.write().await?;
            session.mark_import_undone(id, links_kept).await?;
            Ok(session.commit().await?)
        };
        self.database.run_to_completion(mark).await
    }

    async fn delete_links_of(
        self: &Arc<Self>,
        record: &ImportRecord,
        options: UndoOptions,
    ) -> Result<Undone> {
        self.flush_counts().await;
        let is_ours = |link: &Link| {
            let made_by = link.options.import.map(|ImportMark(import, _)| import);
            made_by == Some(record.id) && link.state != LinkState::Deleted
        };
        let mut undone = Undone::default();
        let mut after = record.links_after;
        let until = record.links_until.unwrap_or(i64::MAX);
        loop {
            let mut session = self.store.read().await?;
            let mut links = session.links_between(after, until, ROWS_AT_ONCE).await?;
            let Some(last) = links.last() else {
                return Ok(undone);
            };
            after = last.id;
            links.retain(is_ours);
            if !options.all && !links.is_empty() {
                let references: Vec<_> = links.iter().map(Link::reference).collect();
                let visits = session.visits(&references).await?;
                let is_visited = |link: &mut Link| visits.get(&link.id).is_some_and(|&pv| pv > 0);
                undone.visited += links.extract_if(.., is_visited).count();
                undone.edited += links.extract_if(.., |link| link.version > 0).count();
            }
            drop(session);
            let references: Vec<_> = links.iter().map(Link::reference).collect();
            let deleted = if options.dry_run || links.is_empty() {
                links.len()
            } else {
                self.delete_imported(references, options.all).await?
            };
            undone.deleted += deleted;
            undone.edited += links.len() - deleted;
        }
    }

    /// A link that was edited a moment ago stays, unless `all` are to go.
    async fn delete_imported(self: &Arc<Self>, links: Vec<LinkRef>, all: bool) -> Result<usize> {
        let delete = move |link: &mut Link| {
            if link.version > 0 && !all {
                return Ok(false);
            }
            let mark = link.options.import;
            *link = link.deleted();
            link.options.import = mark;
            Ok(true)
        };
        Ok(self.change_many(links, delete).await?.changed)
    }
}
