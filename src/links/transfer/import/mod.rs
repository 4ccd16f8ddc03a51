//! Imports links from CSV as it streams in. Bad rows are reported, and the rest go in.

mod columns;
mod row;
mod sheet;

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::sync::Arc;

use ahash::AHashMap;
use serde::{Deserialize, Serialize};

use self::row::RowReader;
use self::sheet::{Row, Sheet};
use super::export;
use crate::links::dates::DateOrder;
use crate::links::error::{LinkError, Result};
use crate::links::manage::Created;
use crate::links::manage::draft;

use crate::links::views::Format;
use crate::links::{CreateSource, Links, Policy};
use crate::store::Link;

/// Rows in one transaction, on SQLite. Larger ones are faster, and keep other changes waiting for longer.
const MAX_BATCH_ROWS: usize = 20_000;
const MAX_BATCH_BYTES: usize = 16 << 20;
const MAX_ERRORS_LISTED: usize = 1000;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct ImportOptions {
    #[serde(default, alias = "dryRun")]
    dry_run: bool,
    #[serde(default)]
    reuse: bool,
    #[serde(alias = "dateOrder")]
    #[param(inline)]
    date_order: Option<DateOrder>,
    /// For the rows that name none.
    domain: Option<String>,
    /// Added to every link.
    tag: Option<String>,
    /// `csv` answers with the input's rows, each with its short URL or its error.
    #[param(inline)]
    format: Option<Format>,
}

#[derive(Default, Serialize, utoipa::ToSchema)]
#[schema(as = ImportReport)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub dry_run: bool,
    pub imported: u64,
    /// Rows whose link was already there.
    pub existing: u64,
    pub failed: u64,
    /// What each recognised column was taken for.
    columns: std::collections::BTreeMap<String, String>,
    errors: Vec<RowError>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct RowError {
    row: u64,
    error: String,
}

impl Links {
    /// With `format=csv`, also returns the input's rows with `shortUrl` and `error` added.
    pub async fn import(
        self: &Arc<Self>,
        policy: Arc<Policy>,
        options: ImportOptions,
        input: impl Read + Send + 'static,
    ) -> Result<(Report, Option<File>)> {
        let links = self.clone();
        self.blocking(move || {
            draft::domain(options.domain.as_deref(), &policy)?;
            let mut sheet = Sheet::open(input)?;
            let mut import = Import::new(&links, &policy, &options, &sheet)?;
            loop {
                match import.batch(&mut sheet) {
                    Ok(true) => {}
                    Ok(false) => return import.finish(),
                    Err(error) => return Err(import.stopped(error)),
                }
            }
        })
        .await
    }
}

struct Import<'a> {
    links: &'a Arc<Links>,
    policy: &'a Arc<Policy>,
    reader: RowReader<'a>,
    report: Report,
    /// On disk, since a client does not read its answer until it has sent everything.
    answer: Option<csv::Writer<File>>,
    width: usize,
    /// A dry run stores nothing, so it remembers the hashes of what its earlier batches would have claimed.
    claimed: AHashMap<u64, u64>,
}

impl<'a> Import<'a> {
    fn new(
        links: &'a Arc<Links>,
        policy: &'a Arc<Policy>,
        options: &'a ImportOptions,
        sheet: &Sheet<impl Read>,
    ) -> Result<Self> {
        let mut answer = None;
        if options.format == Some(Format::Csv) {
            let mut file = tempfile::tempfile()?;
            file.write_all(export::BYTE_ORDER_MARK.as_bytes())?;
            let out = answer.insert(
                csv::WriterBuilder::new()
                    .delimiter(sheet.delimiter.unwrap_or(b','))
                    .from_writer(file),
            );
            export::write_row(
                out,
                sheet
                    .header
                    .iter()
                    .map(String::as_str)
                    .chain(["shortUrl", "error"]),
            )?;
        }
        let report = Report {
            dry_run: options.dry_run,
            columns: sheet.columns.describe(&sheet.header),
            ..Report::default()
        };
        let reader = RowReader::new(sheet.columns.clone(), policy, options);
        Ok(Self {
            links,
            policy,
            reader,
            report,
            answer,
            width: sheet.header.len(),
            claimed: AHashMap::new(),
        })
    }

    /// Returns whether there were any rows.
    fn batch(&mut self, sheet: &mut Sheet<impl Read>) -> Result<bool> {
        let mut rows = Vec::new();
        let mut drafts = Vec::new();
        let mut bytes = 0;
        while rows.len() < MAX_BATCH_ROWS
            && bytes < MAX_BATCH_BYTES
            && let Some(row) = sheet.next_row()?
        {
            let links = match self.reader.read(&row) {
                Ok(links) => links.into_iter().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            };
            bytes += row
                .cells
                .iter()
                .map(|cell| cell.len() + size_of::<String>())
                .sum::<usize>();
            rows.push((row, links.len()));
            drafts.extend(links);
        }
        if rows.is_empty() {
            return Ok(false);
        }
        let has_own_code: Vec<_> = drafts
            .iter()
            .map(|draft| draft.as_ref().is_ok_and(|link| !link.code.is_empty()))
            .collect();
        let create = self.links.create(
            self.policy,
            drafts,
            CreateSource::Import,
            self.report.dry_run,
        );
        let created = tokio::runtime::Handle::current().block_on(create)?;
        let mut results = created.into_iter().zip(has_own_code);
        for (row, count) in rows {
            let own: Vec<_> = results
                .by_ref()
                .take(count)
                .map(|(result, has_own_code)| self.check_dry_run(result?, has_own_code))
                .collect();
            self.record(&row, own)?;
        }
        Ok(true)
    }

    /// In a dry run, gives a link the outcome that it would have had if the earlier rows had been stored.
    fn check_dry_run(&mut self, mut created: Created, has_own_code: bool) -> Result<Created> {
        if !self.report.dry_run || !created.is_new {
            return Ok(created);
        }
        let Link {
            code,
            domain,
            url,
            external_id,
            reuse_key,
            ..
        } = &created.link;
        let hasher = self.claimed.hasher().clone();
        let url = hasher.hash_one(url);
        // The numbers keep the three sorts of claim apart.
        if has_own_code {
            let code_taken = LinkError::CodeTaken(code.clone());
            created.is_new &= self.claim(hasher.hash_one((0, domain, code)), url, code_taken)?;
        }
        if let Some(id) = external_id {
            created.is_new &=
                self.claim(hasher.hash_one((1, id)), url, LinkError::ExternalIdTaken)?;
        }
        if let Some(key) = reuse_key {
            created.is_new &=
                self.claim(hasher.hash_one((2, key)), url, LinkError::ExternalIdTaken)?;
        }
        // A code that would be made is not known yet.
        if !has_own_code {
            created.link.code.clear();
        }
        Ok(created)
    }

    /// Returns whether no earlier row has the claim. If one has it for another URL, that is `conflict`.
    fn claim(&mut self, claim: u64, url: u64, conflict: LinkError) -> Result<bool> {
        match self.claimed.get(&claim) {
            Some(&earlier) if earlier == url => Ok(false),
            Some(_) => Err(conflict),
            None => {
                self.claimed.insert(claim, url);
                Ok(true)
            }
        }
    }

    fn record(&mut self, row: &Row, results: Vec<Result<Created>>) -> Result<()> {
        let error = results
            .iter()
            .find_map(|result| result.as_ref().err())
            .map(LinkError::to_string);
        let report = &mut self.report;
        match &error {
            Some(error) => {
                report.failed += 1;
                if report.errors.len() < MAX_ERRORS_LISTED {
                    report.errors.push(RowError {
                        row: row.number,
                        error: error.clone(),
                    });
                }
            }
            None if results.iter().flatten().any(|created| created.is_new) => report.imported += 1,
            None => report.existing += 1,
        }
        let Some(out) = &mut self.answer else {
            return Ok(());
        };
        let link = results
            .first()
            .and_then(|result| result.as_ref().ok())
            .map(|created| &created.link)
            .filter(|link| !link.code.is_empty());
        let short_url = link
            .map(|link| self.policy.short_url(&link.domain, &link.code))
            .unwrap_or_default();
        let cells = row
            .cells
            .iter()
            .map(|cell| export::undo_defusing(cell))
            .chain(std::iter::repeat(""))
            .take(self.width);
        Ok(export::write_row(
            out,
            cells.chain([&*short_url, error.as_deref().unwrap_or_default()]),
        )?)
    }

    /// Says how far the import had come, since those rows stay.
    fn stopped(&self, error: LinkError) -> LinkError {
        let Report {
            imported,
            existing,
            failed,
            dry_run,
            ..
        } = self.report;
        let done = imported + existing + failed;
        // A server has no transaction around a batch, so one that failed in storing may be there in part.
        let is_bad_input = matches!(error, LinkError::Invalid(_));
        let progress = if self.links.store.is_shared() && !is_bad_input && !dry_run {
            format!(
                "the first {done} rows were handled, and some of the next {MAX_BATCH_ROWS} may have been"
            )
        } else if done == 0 || dry_run {
            "nothing was imported".to_owned()
        } else {
            format!("only the first {done} rows were handled")
        };
        LinkError::ImportStopped {
            cause: Box::new(error),
            progress,
        }
    }

    fn finish(self) -> Result<(Report, Option<File>)> {
        let Some(answer) = self.answer else {
            return Ok((self.report, None));
        };
        let mut file = answer.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        Ok((self.report, Some(file)))
    }
}
