//! Rows from a CSV file or an `.xlsx` workbook as people save them, and CSV that is safe to open in a spreadsheet.
//!
//! [`upload`] takes the whole file first, so one that is cut short or over a limit is refused before a row is used.
//! [`workbook`] turns a worksheet into CSV. [`layout`] finds the separator and the header, [`rows`] reads what follows
//! them, and [`mod@write`] writes CSV. Everything here blocks.

mod layout;
mod rows;
mod split;
mod upload;
mod workbook;
mod write;

use std::io::{Cursor, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use self::layout::Layout;
pub use self::layout::{column_key, is_url};
use self::rows::Lines;
pub use self::rows::{Flaw, Row};
use self::split::Splitter;
pub use self::upload::{MAX_FILE_SIZE, scratch_file};
use self::upload::{Progress, Upload};
pub use self::write::{BYTE_ORDER_MARK, defuse_inside, undo_defusing, write_row};

/// The header is looked for in this much of the file.
const SAMPLE_SIZE: u64 = 64 << 10;
const MAX_COLUMNS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum SheetError {
    /// The text says what is wrong with the file.
    #[error("{0}")]
    Invalid(String),
    #[error("the file is not UTF-8; name its `encoding`, such as gbk or windows-1252")]
    NotUnicode,
    /// The gateway's own scratch file failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

type Result<T> = std::result::Result<T, SheetError>;

fn invalid(text: impl Into<String>) -> SheetError {
    SheetError::Invalid(text.into())
}

#[derive(Clone, Copy, Default)]
pub struct SheetOptions<'a> {
    /// Of a CSV file with no byte-order mark, by any name that browsers know.
    pub encoding: Option<&'a str>,
    /// Of a workbook. Otherwise it is the first that is visible and not empty.
    pub worksheet: Option<&'a str>,
}

pub struct Sheet {
    lines: Lines,
    splitter: Splitter,
    progress: Progress,
    /// As a spreadsheet numbers them.
    last_row: u64,
    /// The file was decoded from another encoding, which leaves U+FFFD for what it cannot read.
    is_transcoded: bool,
    /// `None` for one column, where a comma is part of the value.
    pub delimiter: Option<u8>,
    /// One name for each column. All are empty if the file has no header.
    pub header: Vec<String>,
    /// The visible worksheets of a workbook.
    pub worksheets: Vec<String>,
    /// The one of them that is read.
    pub worksheet: Option<String>,
}

impl Sheet {
    /// `known_columns` says how many of a row's cells are names that the caller knows, which tells the header from a title.
    pub fn open(
        input: impl Read,
        options: SheetOptions,
        known_columns: impl Fn(&[String]) -> usize,
    ) -> Result<Self> {
        let mut encoding = options.encoding.map(encoding_named).transpose()?;
        let mut upload = Upload::receive(input)?;
        let mut workbook = None;
        if upload.is_workbook {
            let (csv, summary) = workbook::to_csv(upload, options.worksheet)?;
            upload = csv;
            workbook = Some(summary);
            encoding = None;
        }
        let (file, progress) = upload.with_progress();
        let mut text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        let mut sample = Vec::new();
        text.by_ref().take(SAMPLE_SIZE).read_to_end(&mut sample)?;
        let line_end = if sample.contains(&b'\n') {
            b'\n'
        } else {
            b'\r'
        };
        let is_workbook = workbook.is_some();
        let top = split::records(&sample, line_end, is_workbook);
        let mut layout = Layout::find(&top, is_workbook, known_columns);
        if layout.header.iter().any(|name| name.contains('\u{fffd}')) {
            return Err(SheetError::NotUnicode);
        }
        if layout.header.len() > MAX_COLUMNS {
            return Err(invalid("the file has more than 1,000 columns"));
        }
        let workbook = workbook.unwrap_or_default();
        // A worksheet's columns need no names.
        let width = workbook.width.max(layout.header.len());
        layout.header.resize(width, String::new());
        let rest = Cursor::new(top[layout.skipped..].concat()).chain(text);
        Ok(Self {
            lines: Lines::new(rest, line_end),
            splitter: Splitter::new(layout.delimiter),
            progress,
            last_row: layout.skipped as u64,
            is_transcoded: encoding.is_some(),
            delimiter: layout.delimiter,
            header: layout.header,
            worksheets: workbook.worksheets,
            worksheet: workbook.chosen,
        })
    }

    /// How much of the file has been read, from 0 to 1.
    pub fn progress(&self) -> f64 {
        self.progress.share()
    }
}

fn encoding_named(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        invalid(format!(
            "`{name:.60}` is not an encoding; use a name such as gbk, big5, shift_jis or windows-1252"
        ))
    })
}
