//! The user's own rows, each with its short URL or its error.

use std::io::{Seek, Write};

use tempfile::SpooledTempFile;

use super::batch::Outcome;
use super::columns::{Columns, RESULT_COLUMNS};
use crate::links::Policy;
use crate::links::error::Result;
use crate::sheet::{self, Row, Sheet};

pub struct ResultFile {
    out: csv::Writer<SpooledTempFile>,
    /// All but those of an earlier result, whose place the new ones take.
    kept_columns: Vec<usize>,
    width: usize,
}

impl ResultFile {
    pub fn new(input: &Sheet, columns: &Columns) -> Result<Self> {
        let mut file = sheet::scratch_file();
        file.write_all(sheet::BYTE_ORDER_MARK.as_bytes())?;
        let mut out = csv::WriterBuilder::new()
            .delimiter(input.delimiter.unwrap_or(b','))
            .flexible(true)
            .from_writer(file);
        let width = columns.overflow_start();
        let kept_columns: Vec<_> = (0..width).filter(|&at| !columns.is_result(at)).collect();
        let names = kept_columns.iter().map(|&at| columns.result_name(at));
        sheet::write_row(&mut out, names.chain(RESULT_COLUMNS))?;
        Ok(Self {
            out,
            kept_columns,
            width,
        })
    }

    /// Cells that the header has no column for come last, so that none is lost.
    pub fn write(&mut self, row: &Row, outcome: &Outcome, policy: &Policy) -> Result<()> {
        let short_url = outcome.short_url(policy).unwrap_or_default();
        let error = outcome.error.as_ref().map(ToString::to_string);
        let cell = |at: usize| {
            row.cells
                .get(at)
                .map_or("", |cell| sheet::undo_defusing(cell))
        };
        let own = self.kept_columns.iter().copied().map(cell);
        let result = [&*short_url, error.as_deref().unwrap_or_default()];
        let overflow = (self.width..row.cells.len()).map(cell);
        Ok(sheet::write_row(
            &mut self.out,
            own.chain(result).chain(overflow),
        )?)
    }

    pub fn finish(self) -> Result<SpooledTempFile> {
        let mut file = self.out.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        Ok(file)
    }
}
