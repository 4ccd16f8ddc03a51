//! Rows from a file as people save it: any separator and line ending, a title above the header, blank rows.

use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::columns::{Columns, Field};
use crate::links::error::{LinkError, Result};

/// The header is looked for in this much of the file.
const SAMPLE_BYTES: u64 = 64 << 10;
const MAX_ROW_SIZE: u64 = 256 << 10;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub struct Sheet<R> {
    input: BufReader<std::io::Chain<Cursor<Vec<u8>>, R>>,
    line_end: u8,
    splitter: Splitter,
    /// As a spreadsheet numbers them.
    last_row: u64,
    /// `None` for one column, where a comma is part of the URL.
    pub delimiter: Option<u8>,
    pub header: Vec<String>,
    pub columns: Columns,
}

pub struct Row {
    pub number: u64,
    pub cells: Vec<String>,
    pub flaw: Option<&'static str>,
}

struct Splitter(csv_core::Reader);

impl Splitter {
    fn new(delimiter: Option<u8>) -> Self {
        Self(
            csv_core::ReaderBuilder::new()
                .delimiter(delimiter.unwrap_or(0))
                .terminator(csv_core::Terminator::Any(b'\n'))
                .build(),
        )
    }

    /// The cells of one row. `None` while a quoted cell is still open, since it goes on in the next line.
    fn split(&mut self, row: &[u8]) -> Option<Vec<String>> {
        // The space keeps the parser from skipping an empty row, and is trimmed off again.
        let row = [row.trim_ascii_end(), b" \n"].concat();
        let mut text = vec![0; row.len()];
        let mut ends = vec![0; row.len()];
        self.0.reset();
        let (ending, _, _, count) = self.0.read_record(&row, &mut text, &mut ends);
        let cells = std::iter::once(&0)
            .chain(&ends)
            .zip(&ends[..count])
            .map(|(&start, &end)| String::from_utf8_lossy(&text[start..end]).trim().to_owned());
        (ending == csv_core::ReadRecordResult::Record).then(|| cells.collect())
    }
}

fn has_url(text: &[u8]) -> bool {
    text.windows(3).any(|three| three == b"://")
}

impl Sheet<Box<dyn Read>> {
    pub fn open(input: impl Read + 'static) -> Result<Self> {
        let mut decoded: Box<dyn Read> = Box::new(
            DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(input),
        );
        let mut sample = Vec::new();
        decoded
            .by_ref()
            .take(SAMPLE_BYTES)
            .read_to_end(&mut sample)
            .map_err(cut_short)?;
        let line_end = if sample.contains(&b'\n') {
            b'\n'
        } else {
            b'\r'
        };
        let lines: Vec<_> = sample.split_inclusive(|&byte| byte == line_end).collect();
        let Some(layout) = find_header(&lines).or_else(|| plain_list(&lines)) else {
            let cause = if sample.starts_with(b"PK") {
                "this is a workbook or a zip file; save it as CSV"
            } else {
                "no column of long URLs was found"
            };
            return Err(LinkError::invalid(format!(
                "{cause}. The file needs a header with a column such as `longUrl` or `url`, or only one URL a line"
            )));
        };
        let Layout {
            skipped,
            delimiter,
            header,
            columns,
        } = layout;
        let rest = lines[skipped..].concat();
        Ok(Self {
            input: BufReader::new(Cursor::new(rest).chain(decoded)),
            line_end,
            splitter: Splitter::new(delimiter),
            last_row: skipped as u64,
            delimiter,
            header,
            columns,
        })
    }
}

struct Layout {
    /// The lines above the data.
    skipped: usize,
    delimiter: Option<u8>,
    header: Vec<String>,
    columns: Columns,
}

/// The line with the most known names, among those above the first that starts the data.
fn find_header(lines: &[&[u8]]) -> Option<Layout> {
    let mut best: Option<Layout> = None;
    let mut splitters = DELIMITERS.map(|delimiter| (delimiter, Splitter::new(Some(delimiter))));
    for (line, number) in lines.iter().zip(1..) {
        if best.as_ref().is_some_and(|layout| is_data(line, layout)) {
            break;
        }
        for &mut (delimiter, ref mut splitter) in &mut splitters {
            let Some(header) = splitter.split(line) else {
                continue;
            };
            let Some(columns) = Columns::find(&header) else {
                continue;
            };
            let is_better = best.as_ref().is_none_or(|best| {
                (columns.len(), header.len()) > (best.columns.len(), best.header.len())
            });
            if is_better && !has_url(line) {
                best = Some(Layout {
                    skipped: number,
                    delimiter: (header.len() > 1).then_some(delimiter),
                    header,
                    columns,
                });
            }
        }
    }
    best
}

fn is_data(line: &[u8], layout: &Layout) -> bool {
    let cell = || {
        Splitter::new(layout.delimiter)
            .split(line)?
            .into_iter()
            .nth(layout.columns.position(Field::LongUrl)?)
    };
    has_url(line) && cell().is_none_or(|cell| starts_as_url(cell.as_bytes()))
}

fn starts_as_url(text: &[u8]) -> bool {
    text.get(..4)
        .is_some_and(|start| start.eq_ignore_ascii_case(b"http"))
}

/// One URL a line. If every line has a separator, they may as well be columns, and a header must say.
fn plain_list(lines: &[&[u8]]) -> Option<Layout> {
    let first = lines.iter().position(|line| has_url(line))?;
    let urls = || {
        lines[first..]
            .iter()
            .filter(|line| has_url(line))
            .map(|line| line.trim_ascii())
    };
    let is_alone = |line: &[u8]| starts_as_url(line.strip_prefix(b"\"").unwrap_or(line));
    let is_quoted = |line: &[u8]| {
        line.starts_with(b"\"")
            && line.ends_with(b"\"")
            && line.iter().filter(|&&byte| byte == b'"').count() == 2
    };
    let has_columns = DELIMITERS
        .iter()
        .any(|delimiter| urls().all(|line| line.contains(delimiter) && !is_quoted(line)));
    let header = vec!["longUrl".to_owned()];
    // One line above the list is its title. More, with nothing between, are rows that the import must report.
    let is_title = |line: &&[u8]| line.trim_ascii().contains(&b' ') || !line.contains(&b'.');
    let skipped = lines[..first]
        .iter()
        .take_while(|line| is_title(line))
        .count();
    if has_columns || !urls().any(is_alone) {
        return None;
    }
    Some(Layout {
        skipped,
        delimiter: None,
        columns: Columns::find(&header)?,
        header,
    })
}

fn cut_short(error: std::io::Error) -> LinkError {
    LinkError::invalid(format!("the upload broke off: {error}"))
}

impl<R: Read> Sheet<R> {
    /// The next row that is not blank and does not repeat the header.
    pub fn next_row(&mut self) -> Result<Option<Row>> {
        loop {
            self.last_row += 1;
            let number = self.last_row;
            let mut bytes = Vec::new();
            let mut cells = loop {
                let room = MAX_ROW_SIZE - bytes.len() as u64;
                let read = self
                    .input
                    .by_ref()
                    .take(room)
                    .read_until(self.line_end, &mut bytes)
                    .map_err(cut_short)?;
                // Only a quote can end a cell that the line before left open.
                let may_end = read == bytes.len() || bytes[bytes.len() - read..].contains(&b'"');
                match may_end.then(|| self.splitter.split(&bytes)).flatten() {
                    _ if bytes.is_empty() => return Ok(None),
                    Some(cells) if (read as u64) < room => break cells,
                    None if read > 0 && (read as u64) < room => {}
                    _ => {
                        return Err(LinkError::invalid(format!(
                            "row {number} has a quote that is never closed, or is longer than 256 KiB"
                        )));
                    }
                }
            };
            while cells.len() > self.header.len() && cells.last().is_some_and(String::is_empty) {
                cells.pop();
            }
            let flaw = if str::from_utf8(&bytes).is_err() {
                Some("the row is not UTF-8; save the file as CSV UTF-8")
            } else if cells.len() > self.header.len() {
                Some(
                    "the row has more cells than the header; put quotes around a cell that holds the separator",
                )
            } else {
                None
            };
            if cells.iter().any(|cell| !cell.is_empty()) && cells != self.header {
                return Ok(Some(Row {
                    number,
                    cells,
                    flaw,
                }));
            }
        }
    }
}
