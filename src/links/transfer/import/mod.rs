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
use crate::api_error::{ApiError, Result};
use crate::links::dates::DateOrder;
use crate::links::manage::Created;
use crate::links::manage::draft;
use crate::links::manage::insert;
use crate::links::views::Format;
use crate::links::{CreateSource, Links, Policy};
use crate::store::Link;

/// Rows in one transaction, on SQLite. Larger ones are faster, and keep other changes waiting for longer.
const ROWS_A_BATCH: usize = 20_000;
const BYTES_A_BATCH: usize = 16 << 20;
const MAX_ERRORS_LISTED: usize = 1000;

#[derive(Deserialize, utoipa::IntoParams)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Options {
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
        options: Options,
        input: impl Read + Send + 'static,
    ) -> Result<(Report, Option<File>)> {
        let links = self.clone();
        self.blocking(move || {
            draft::domain(options.domain.as_deref(), &policy)?;
            let mut sheet = Sheet::open(input)?;
            let mut import = Import::new(&links, &policy, &options, &sheet)?;
            while import
                .batch(&mut sheet)
                .map_err(|error| import.stopped(error))?
            {}
            import.finish()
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
        options: &'a Options,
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
        while rows.len() < ROWS_A_BATCH
            && bytes < BYTES_A_BATCH
            && let Some(row) = sheet.next_row()?
        {
            let links = self.reader.read(&row).map_or_else(
                |error| vec![Err(error)],
                |links| links.into_iter().map(Ok).collect(),
            );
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
        let created = tokio::runtime::Handle::current().block_on(self.links.create(
            self.policy,
            drafts,
            CreateSource::Import,
            self.report.dry_run,
        ))?;
        let mut results = created.into_iter().zip(has_own_code);
        for (row, count) in rows {
            let own: Vec<_> = results
                .by_ref()
                .take(count)
                .map(|(result, has_own_code)| self.rehearse(result?, has_own_code))
                .collect();
            self.record(&row, own)?;
        }
        Ok(true)
    }

    fn rehearse(&mut self, mut created: Created, has_own_code: bool) -> Result<Created> {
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
        let claims = [
            has_own_code.then(|| hasher.hash_one((0, domain, code))),
            external_id.as_ref().map(|id| hasher.hash_one((1, id))),
            reuse_key.as_ref().map(|key| hasher.hash_one((2, key))),
        ];
        for (at, claim) in claims
            .into_iter()
            .enumerate()
            .filter_map(|(at, claim)| Some((at, claim?)))
        {
            match self.claimed.get(&claim) {
                Some(&earlier) if earlier != hasher.hash_one(url) => {
                    return Err(if at == 0 {
                        insert::code_taken(code)
                    } else {
                        insert::external_id_taken()
                    });
                }
                Some(_) => created.is_new = false,
                None => _ = self.claimed.insert(claim, hasher.hash_one(url)),
            }
        }
        // A code that would be made is not known yet.
        if !has_own_code {
            created.link.code.clear();
        }
        Ok(created)
    }

    fn record(&mut self, row: &Row, results: Vec<Result<Created>>) -> Result<()> {
        let error = results
            .iter()
            .find_map(|result| result.as_ref().err())
            .map(|error| error.message.as_str());
        let report = &mut self.report;
        match error {
            Some(error) => {
                report.failed += 1;
                report
                    .errors
                    .extend((report.errors.len() < MAX_ERRORS_LISTED).then(|| RowError {
                        row: row.number,
                        error: error.to_owned(),
                    }));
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
        export::write_row(out, cells.chain([&*short_url, error.unwrap_or_default()]))
    }

    /// Says how far the import had come, since those rows stay.
    fn stopped(&self, error: ApiError) -> ApiError {
        let Report {
            imported,
            existing,
            failed,
            dry_run,
            ..
        } = self.report;
        let done = imported + existing + failed;
        let outcome = if self.links.store.is_shared() && error.status.is_server_error() && !dry_run
        {
            format!(
                "the first {done} rows were handled, and some of the next {ROWS_A_BATCH} may have been"
            )
        } else if done == 0 || dry_run {
            "nothing was imported".to_owned()
        } else {
            format!("only the first {done} rows were handled")
        };
        ApiError {
            message: format!("{}; {outcome}", error.message),
            ..error
        }
    }

    fn finish(self) -> Result<(Report, Option<File>)> {
        let mut file = self
            .answer
            .map(|out| out.into_inner().map_err(|error| error.into_error()))
            .transpose()?;
        file.as_mut().map(File::rewind).transpose()?;
        Ok((self.report, file))
    }
}
