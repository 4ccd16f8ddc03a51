//! Reads the rows below the header. One that is malformed is still a row, and never takes others with it.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};

use super::{Result, Sheet, is_url};

const MAX_ROW_SIZE: usize = 256 << 10;
/// Of a CSV row whose cells hold line breaks.
const MAX_LINES_PER_ROW: usize = 500;

pub struct Row {
    /// As a spreadsheet shows it.
    pub number: u64,
    /// Trimmed. There may be fewer than the header has, and with a flaw more.
    pub cells: Vec<String>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("the row has a quote that is never closed")]
    UnclosedQuote,
    #[error("the row is longer than 256 KiB")]
    TooLong,
    #[error(
        "the row is not UTF-8, or not in the encoding that was named; name the file's `encoding`, such as gbk or windows-1252"
    )]
    NotUnicode,
    #[error(
        "the row has more cells than the header; put quotes around a cell that holds the separator"
    )]
    TooManyCells,
}

pub struct Lines {
    input: BufReader<Box<dyn Read>>,
    line_end: u8,
    /// Lines that were read in search of a closing quote, and are rows of their own.
    put_back: VecDeque<Vec<u8>>,
}

impl Lines {
    pub fn new(input: impl Read + 'static, line_end: u8) -> Self {
        Self {
            input: BufReader::new(Box::new(input)),
            line_end,
            put_back: VecDeque::new(),
        }
    }

    /// A line that is too long is cut one byte past the limit.
    fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        if let Some(line) = self.put_back.pop_front() {
            return Ok(Some(line));
        }
        let mut line = Vec::new();
        let mut limited = self.input.by_ref().take(MAX_ROW_SIZE as u64 + 1);
        limited.read_until(self.line_end, &mut line)?;
        if line.len() > MAX_ROW_SIZE && line.last() != Some(&self.line_end) {
            self.input.skip_until(self.line_end)?;
        }
        Ok((!line.is_empty()).then_some(line))
    }
}

impl Sheet {
    /// The next row that is not blank and does not repeat the header.
    pub fn next_row(&mut self) -> Result<Option<Row>> {
        while let Some(mut bytes) = self.lines.next()? {
            self.last_row += 1;
            let whole = match self.splitter.split(&bytes) {
                _ if bytes.len() > MAX_ROW_SIZE => Err(Flaw::TooLong),
                Some(cells) => Ok(cells),
                None => self.read_rest(&mut bytes)?,
            };
            let broken = whole.as_ref().err().copied();
            let mut cells = whole.unwrap_or_else(|_| self.splitter.split_ignoring_quotes(&bytes));
            while cells.len() > self.header.len() && cells.last().is_some_and(String::is_empty) {
                cells.pop();
            }
            if cells.iter().all(String::is_empty) || self.is_header(&cells) {
                continue;
            }
            return Ok(Some(Row {
                number: self.last_row,
                flaw: broken.or_else(|| self.flaw_of(&bytes, &cells)),
                cells,
            }));
        }
        Ok(None)
    }

    fn is_header(&self, cells: &[String]) -> bool {
        self.header.starts_with(cells) && self.header[cells.len()..].iter().all(String::is_empty)
    }

    fn flaw_of(&self, bytes: &[u8], cells: &[String]) -> Option<Flaw> {
        let is_garbled = |text: &str| self.is_transcoded && text.contains('\u{fffd}');
        if str::from_utf8(bytes).ok().is_none_or(is_garbled) {
            Some(Flaw::NotUnicode)
        } else {
            (cells.len() > self.header.len()).then_some(Flaw::TooManyCells)
        }
    }

    /// Adds the lines that belong to a row whose first ends inside quotes. If the quote is a stray one, they are put back.
    fn read_rest(
        &mut self,
        row: &mut Vec<u8>,
    ) -> io::Result<std::result::Result<Vec<String>, Flaw>> {
        if self.worksheet.is_some() {
            return self.read_rest_of_worksheet_row(row);
        }
        let first_line = row.len();
        let mut further = Vec::new();
        while further.len() < MAX_LINES_PER_ROW
            && let Some(line) = self.lines.next()?
        {
            let closes_cleanly = self.splitter.closes_cleanly(&line);
            row.extend(&line);
            further.push(line);
            if closes_cleanly == Some(false) || row.len() > MAX_ROW_SIZE {
                break;
            }
            if closes_cleanly.is_some()
                && let Some(cells) = self.splitter.split(row)
            {
                if self.are_rows(&row[..first_line], &further) {
                    break;
                }
                return Ok(Ok(cells));
            }
        }
        row.truncate(first_line);
        for line in further.into_iter().rev() {
            self.lines.put_back.push_front(line);
        }
        Ok(Err(Flaw::UnclosedQuote))
    }

    /// Whether the lines between two quotes look like rows of their own, so that both quotes are stray ones.
    fn are_rows(&self, first: &[u8], further: &[Vec<u8>]) -> bool {
        let first = self.splitter.split_ignoring_quotes(first);
        let url_column = first
            .iter()
            .position(|cell| is_url(cell.trim_start_matches('"')));
        let is_row = |line: &Vec<u8>| {
            let cells = self.splitter.split_ignoring_quotes(line);
            cells.len() == first.len() && url_column.is_none_or(|at| is_url(&cells[at]))
        };
        match url_column {
            Some(_) => further.iter().any(is_row),
            None => first.len() > 1 && further.len() > 1 && further.iter().all(is_row),
        }
    }

    /// Its quotes are our own, and so come in pairs.
    fn read_rest_of_worksheet_row(
        &mut self,
        row: &mut Vec<u8>,
    ) -> io::Result<std::result::Result<Vec<String>, Flaw>> {
        while let Some(line) = self.lines.next()? {
            if row.len() <= MAX_ROW_SIZE {
                row.extend(&line);
            }
            if memchr::memchr_iter(b'"', &line).count() % 2 == 1 {
                break;
            }
        }
        let cells = self.splitter.split(row);
        Ok(cells
            .filter(|_| row.len() <= MAX_ROW_SIZE)
            .ok_or(Flaw::TooLong))
    }
}
