//! The first rows of a file, what each column would be used for, and what would become of each row.

use std::io::Read;
use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use super::batch::{Importer, Outcome};
use super::columns::Field;
use super::report::RowError;
use super::{ImportOptions, OpenSheet};
use crate::links::error::Result;
use crate::links::{Links, Policy};
use crate::sheet::Row;

#[derive(Serialize, ToSchema)]
#[schema(as = ImportPreview)]
#[serde(rename_all = "camelCase")]
pub struct Preview {
    columns: Vec<PreviewColumn>,
    rows: Vec<PreviewRow>,
    /// Why the file cannot be imported with these columns.
    problem: Option<String>,
    worksheets: Vec<String>,
    worksheet: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PreviewColumn {
    name: String,
    /// `null` for a column that is only handed back.
    field: Option<Field>,
    /// It is the `shortUrl` or the `error` of an earlier import.
    is_result: bool,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PreviewRow {
    row: u64,
    cells: Vec<String>,
    /// Its link is already there.
    exists: bool,
    error: Option<RowError>,
}

impl PreviewRow {
    fn new(row: Row, outcome: Option<Outcome>) -> Self {
        let exists = |outcome: &Outcome| !outcome.is_new && outcome.error.is_none();
        Self {
            row: row.number,
            exists: outcome.as_ref().is_some_and(exists),
            error: outcome.and_then(|outcome| Some(RowError::new(&row, &outcome.error?))),
            cells: row.cells,
        }
    }
}

impl Links {
    pub async fn preview_import(
        self: &Arc<Self>,
        policy: Arc<Policy>,
        options: ImportOptions,
        input: impl Read + Send + 'static,
    ) -> Result<Preview> {
        let links = self.clone();
        self.blocking(move || {
            let OpenSheet {
                sheet,
                first_rows,
                columns,
            } = OpenSheet::new(input, &options, &policy)?;
            let problem = columns.check().err();
            let outcomes = match problem {
                Some(_) => Vec::new(),
                None => {
                    Importer::new(&links, &policy, &options, &columns, None).store(&first_rows)?
                }
            };
            let mut outcomes = outcomes.into_iter();
            let column = |(position, name)| PreviewColumn {
                name,
                field: columns.field_at(position),
                is_result: columns.is_result(position),
            };
            Ok(Preview {
                columns: sheet.header.into_iter().enumerate().map(column).collect(),
                rows: first_rows
                    .into_iter()
                    .map(|row| PreviewRow::new(row, outcomes.next()))
                    .collect(),
                problem: problem.map(|error| error.to_string()),
                worksheets: sheet.worksheets,
                worksheet: sheet.worksheet,
            })
        })
        .await
    }
}
