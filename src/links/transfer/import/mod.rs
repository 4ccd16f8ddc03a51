//! Imports links from a sheet. Bad rows are reported, and the rest go in.
//!
//! [`columns`] and [`names`] say what each column is for, and [`row`] and [`places`] make links of a row. [`identity`] gives each the
//! fingerprint by which it is never imported twice, and [`batch`] stores them. [`result_file`] hands the rows back, and
//! [`report`] is the record of an import, from which [`undo`] finds its links. [`preview`] tries the first rows.

mod batch;
mod columns;
mod identity;
mod names;
mod places;
mod preview;
mod report;
mod result_file;
mod row;
mod undo;

use std::io::{self, Read};
use std::sync::Arc;

use serde::Deserialize;
use tempfile::SpooledTempFile;

use self::batch::Importer;
use self::columns::{Columns, Mapping};
pub use self::preview::Preview;
use self::report::ImportState;
pub use self::report::Report;
use self::result_file::ResultFile;
pub use self::undo::{UndoOptions, Undone};
use crate::links::dates::DateOrder;
use crate::links::error::{LinkError, Result};
use crate::links::manage::draft;
use crate::links::views::Format;
use crate::links::{Links, Policy};
use crate::sheet::{Row, Sheet, SheetOptions};

/// Batches grow from here, so that a small import shows progress too.
const FIRST_BATCH_ROWS: usize = 1000;
const BATCH_GROWTH: usize = 4;
/// Rows in one transaction, on SQLite. Larger ones are faster, and keep other changes waiting for longer.
const MAX_BATCH_ROWS: usize = 20_000;
const MAX_BATCH_BYTES: usize = 16 << 20;
/// An import remembers a hash of each row.
const MAX_ROWS: u64 = 20_000_000;
const PREVIEW_ROWS: usize = 10;
const MAX_DISCARDED_SIZE: u64 = 256 << 20;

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
    /// Added to every link. The same row under the same tag is never imported twice.
    tag: Option<String>,
    /// What columns are for, by name or by number: `Landing page=longUrl,3=ignore`.
    columns: Option<String>,
    /// Of a CSV file that is not Unicode, such as `gbk`.
    encoding: Option<String>,
    /// Of a workbook. The default is the first that is not empty.
    worksheet: Option<String>,
    /// The file's codes work in any letter case.
    #[serde(default, alias = "ignoreCase")]
    ignore_case: bool,
    /// What the list of imports calls it, such as the file's name.
    name: Option<String>,
    /// `csv` answers with the input's rows, each with its short URL or its error.
    #[param(inline)]
    format: Option<Format>,
}

/// A sheet whose first rows have been read, since they help to tell what its columns are.
struct OpenSheet {
    sheet: Sheet,
    first_rows: Vec<Row>,
    columns: Columns,
}

impl OpenSheet {
    fn new(mut input: impl Read, options: &ImportOptions, policy: &Policy) -> Result<Self> {
        let opened = Self::read(&mut input, options, policy);
        if opened.is_err() {
            // A browser that is still sending would see a broken connection, and not the reason.
            io::copy(&mut input.take(MAX_DISCARDED_SIZE), &mut io::sink()).ok();
        }
        opened
    }

    fn read(input: impl Read, options: &ImportOptions, policy: &Policy) -> Result<Self> {
        draft::domain(options.domain.as_deref(), policy)?;
        draft::tags(options.tag.iter().cloned().collect())?;
        let mapping = Mapping::parse(options.columns.as_deref().unwrap_or_default())?;
        let format = SheetOptions {
            encoding: options.encoding.as_deref(),
            worksheet: options.worksheet.as_deref(),
        };
        let mut sheet = Sheet::open(input, format, |cells| mapping.known_columns(cells))?;
        let mut first_rows = Vec::new();
        while first_rows.len() < PREVIEW_ROWS
            && let Some(row) = sheet.next_row()?
        {
            first_rows.push(row);
        }
        let columns = mapping.apply(&sheet.header, &first_rows)?;
        Ok(Self {
            sheet,
            first_rows,
            columns,
        })
    }

    fn next_batch(&mut self, size: usize) -> Result<Vec<Row>> {
        let mut rows = std::mem::take(&mut self.first_rows);
        let mut bytes = 0;
        while rows.len() < size
            && bytes < MAX_BATCH_BYTES
            && let Some(row) = self.sheet.next_row()?
        {
            let cell_size = |cell: &String| cell.len() + size_of::<String>();
            bytes += row.cells.iter().map(cell_size).sum::<usize>();
            rows.push(row);
        }
        Ok(rows)
    }
}

/// An import has a thread of its own, on which it waits for the database.
fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(work)
}

impl Links {
    /// With `format=csv`, also returns the input's rows with `shortUrl` and `error` added.
    pub async fn import(
        self: &Arc<Self>,
        policy: Arc<Policy>,
        options: ImportOptions,
        input: impl Read + Send + 'static,
    ) -> Result<(Report, Option<SpooledTempFile>)> {
        let links = self.clone();
        self.blocking(move || {
            let source = OpenSheet::new(input, &options, &policy)?;
            source.columns.check()?;
            let result_file = match options.format {
                Some(Format::Csv) => Some(ResultFile::new(&source.sheet, &source.columns)?),
                _ => None,
            };
            let mut report = Report::new(&options, source.columns.describe());
            block_on(links.begin_import(&mut report))?;
            let importer = Importer::new(&links, &policy, &options, &source.columns, report.id);
            let mut import = Import {
                links: &links,
                policy: &policy,
                source,
                importer,
                report,
                result_file,
            };
            match import.run() {
                Ok(()) => import.finish(),
                Err(error) => Err(import.stop(error)),
            }
        })
        .await
    }
}

struct Import<'a> {
    links: &'a Arc<Links>,
    policy: &'a Policy,
    source: OpenSheet,
    importer: Importer<'a>,
    report: Report,
    result_file: Option<ResultFile>,
}

impl Import<'_> {
    fn run(&mut self) -> Result<()> {
        // Among identical rows of a result, only those of the same batch can keep their links from one above them.
        let mut size = match self.source.columns.earlier_result {
            Some(_) => MAX_BATCH_ROWS,
            None => FIRST_BATCH_ROWS,
        };
        loop {
            let rows = self.source.next_batch(size)?;
            if rows.is_empty() {
                return Ok(());
            }
            if self.report.rows() + rows.len() as u64 > MAX_ROWS {
                return Err(LinkError::invalid("a file may have 20 million rows"));
            }
            for (row, outcome) in rows.iter().zip(self.importer.store(&rows)?) {
                self.report.count(row, &outcome, self.policy);
                if let Some(file) = &mut self.result_file {
                    file.write(row, &outcome, self.policy)?;
                }
            }
            self.report.progress = self.source.sheet.progress();
            self.save()?;
            size = (size * BATCH_GROWTH).min(MAX_BATCH_ROWS);
        }
    }

    /// An undo that began meanwhile may have missed the last batch, so it is repeated.
    fn save(&self) -> Result<()> {
        let Some(id) = self.report.id else {
            return Ok(());
        };
        if block_on(self.links.save_import(id, &self.report))? {
            return Ok(());
        }
        block_on(self.links.undo_import(id, UndoOptions::default()))?;
        Err(LinkError::ImportUndone)
    }

    fn finish(mut self) -> Result<(Report, Option<SpooledTempFile>)> {
        self.report.state = ImportState::Done;
        self.report.progress = 1.0;
        self.save()?;
        let file = self.result_file.map(ResultFile::finish).transpose()?;
        Ok((self.report, file))
    }

    /// Says how far the import had come, since those rows stay.
    fn stop(mut self, error: LinkError) -> LinkError {
        if matches!(error, LinkError::ImportUndone) {
            return error;
        }
        self.report.state = ImportState::Stopped;
        self.save().ok();
        let done = self.report.rows();
        // A server has no transaction around a batch, so one that failed in storing may be there in part.
        let may_be_partial =
            self.links.store.is_shared() && !matches!(error, LinkError::Invalid(_));
        let progress = if self.report.dry_run || (done == 0 && !may_be_partial) {
            "nothing was imported".to_owned()
        } else if done == 0 {
            "some rows may have been imported; import the file again to add the rest".to_owned()
        } else if may_be_partial {
            format!(
                "the first {done} rows were handled, and some of the next {MAX_BATCH_ROWS} may have been; import the file again to add the rest"
            )
        } else {
            format!("only the first {done} rows were handled")
        };
        LinkError::ImportStopped {
            cause: Box::new(error),
            progress,
        }
    }
}
