//! Turns a worksheet into CSV, a cell at a time, so that a cell far from the others takes no memory.

use std::borrow::Cow;
use std::io::{self, BufWriter, Read, Seek, Write};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use tempfile::SpooledTempFile;

use super::upload::{Upload, scratch_file};
use super::{MAX_COLUMNS, Result, SheetError, invalid};

/// For the parts of the zip file together, and again for the text of the cells, which may all repeat one string.
const MAX_UNPACKED_SIZE: u64 = 256 << 20;
const MAX_PARTS: usize = 2000;
/// In search of one that is not empty. All may name one huge part, which is then read for each.
const MAX_WORKSHEETS_TRIED: usize = 10;
/// Excel's own limit.
const MAX_ROWS: u32 = 1 << 20;

#[derive(Default)]
pub struct Summary {
    pub worksheets: Vec<String>,
    pub chosen: Option<String>,
    /// Of the widest row.
    pub width: usize,
}

fn unreadable(error: impl std::fmt::Display) -> SheetError {
    let error = error.to_string();
    invalid(format!(
        "the file cannot be read as an .xlsx workbook ({error:.200}); save it again as .xlsx or as CSV"
    ))
}

fn too_large() -> SheetError {
    invalid("the workbook unpacks to more than 256 MiB or 2,000 parts; save it as CSV")
}

pub fn to_csv(mut upload: Upload, wanted: Option<&str>) -> Result<(Upload, Summary)> {
    check_unpacked_size(&mut upload.file)?;
    upload.file.rewind()?;
    let mut workbook = Xlsx::new(upload.file).map_err(unreadable)?;
    let worksheets: Vec<_> = workbook
        .sheets_metadata()
        .iter()
        .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
        .map(|sheet| sheet.name.clone())
        .collect();
    let is_wanted =
        |name: &&String| wanted.is_none_or(|wanted| wanted.to_lowercase() == name.to_lowercase());
    for name in worksheets
        .iter()
        .filter(is_wanted)
        .take(MAX_WORKSHEETS_TRIED)
    {
        let (csv, width) = write_worksheet(&mut workbook, name)?;
        if width > 0 || wanted.is_some() {
            let summary = Summary {
                chosen: Some(name.clone()),
                worksheets: worksheets.clone(),
                width,
            };
            return Ok((Upload::written(csv)?, summary));
        }
    }
    Err(invalid(match wanted {
        Some(name) => format!(
            "the workbook has no worksheet `{name:.60}`; it has {:.500}",
            worksheets.join(", ")
        ),
        None if worksheets.len() > MAX_WORKSHEETS_TRIED => {
            format!("the first {MAX_WORKSHEETS_TRIED} worksheets are empty; name the `worksheet`")
        }
        None => "the workbook is empty".to_owned(),
    }))
}

fn check_unpacked_size(file: &mut SpooledTempFile) -> Result<()> {
    let mut archive = zip::ZipArchive::new(file).map_err(unreadable)?;
    let stated_size = archive.decompressed_size().unwrap_or(0);
    if archive.len() > MAX_PARTS || stated_size > MAX_UNPACKED_SIZE.into() {
        return Err(too_large());
    }
    // The sizes that a file states may be false.
    let mut room = MAX_UNPACKED_SIZE;
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let size = io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(unreadable)?;
        room = room.checked_sub(size).ok_or_else(too_large)?;
    }
    Ok(())
}

/// Empty rows are kept, so that each row keeps its number. Also returns the width of the widest.
fn write_worksheet(
    workbook: &mut Xlsx<SpooledTempFile>,
    name: &str,
) -> Result<(SpooledTempFile, usize)> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
    let mut out = BufWriter::new(scratch_file());
    let mut last = None;
    let mut width = 0;
    let mut size = 0;
    while let Some(cell) = cells.next_cell().map_err(unreadable)? {
        let text = text_of(cell.get_value());
        if text.is_empty() {
            continue;
        }
        let (row, column) = cell.get_position();
        if column as usize >= MAX_COLUMNS || row >= MAX_ROWS {
            return Err(invalid(format!(
                "row {} has a cell in column {}, and a worksheet may have 1,000 columns and 1,048,576 rows",
                u64::from(row) + 1,
                u64::from(column) + 1
            )));
        }
        if last >= Some((row, column)) {
            return Err(unreadable("its cells are out of order"));
        }
        let (last_row, last_column) = last.replace((row, column)).unwrap_or_default();
        let commas = column - if row == last_row { last_column } else { 0 };
        let piece = format!(
            "{}{}\"{}\"",
            "\n".repeat((row - last_row) as usize),
            ",".repeat(commas as usize),
            text.replace('"', "\"\"")
        );
        size += piece.len() as u64;
        if size > MAX_UNPACKED_SIZE {
            return Err(too_large());
        }
        out.write_all(piece.as_bytes())?;
        width = width.max(column as usize + 1);
    }
    out.write_all(b"\n")?;
    let file = out.into_inner().map_err(|error| error.into_error())?;
    Ok((file, width))
}

/// A formula gives the value that was saved with it.
fn text_of<'a>(value: &'a DataRef) -> Cow<'a, str> {
    match value {
        DataRef::Empty => "".into(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.as_str().into()
        }
        DataRef::Int(number) => number.to_string().into(),
        // A spreadsheet shows 15 digits, so 0.1 + 0.2 is 0.3.
        DataRef::Float(number) => {
            let rounded = format!("{number:.14e}").parse().unwrap_or(*number);
            rounded.to_string().into()
        }
        DataRef::Bool(true) => "TRUE".into(),
        DataRef::Bool(false) => "FALSE".into(),
        DataRef::DateTime(time) => time_text(time).into(),
        DataRef::Error(error) => error.to_string().into(),
    }
}

fn time_text(time: &ExcelDateTime) -> String {
    /// The year 10000.
    const END_OF_DATES: f64 = 2_958_466.0;
    let days = time.as_f64();
    if !(0.0..END_OF_DATES).contains(&days) {
        return days.to_string();
    }
    if time.is_duration() || days < 1.0 {
        let seconds = (days * 86_400.0).round() as u64;
        let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
        return format!("{hours:02}:{minutes:02}:{:02}", seconds % 60);
    }
    let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second) {
        (0, 0, 0) => date,
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}"),
    }
}
