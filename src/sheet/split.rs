//! From a row's bytes to its cells.

pub struct Splitter {
    parser: csv_core::Reader,
    delimiter: Option<u8>,
}

impl Splitter {
    pub fn new(delimiter: Option<u8>) -> Self {
        let parser = csv_core::ReaderBuilder::new()
            .delimiter(delimiter.unwrap_or(0))
            .terminator(csv_core::Terminator::Any(b'\n'))
            .build();
        Self { parser, delimiter }
    }

    /// The cells of one row. `None` while a quoted cell is still open, since it goes on in the next line.
    pub fn split(&mut self, row: &[u8]) -> Option<Vec<String>> {
        if memchr::memchr(b'"', row).is_none() {
            return Some(self.split_ignoring_quotes(row));
        }
        let row = [row.trim_ascii_end(), b"\n"].concat();
        let mut text = vec![0; row.len()];
        let mut ends = vec![0; row.len()];
        self.parser.reset();
        let (ending, _, _, count) = self.parser.read_record(&row, &mut text, &mut ends);
        let cells = std::iter::once(&0)
            .chain(&ends)
            .zip(&ends[..count])
            .map(|(&start, &end)| cell(&text[start..end]));
        (ending == csv_core::ReadRecordResult::Record).then(|| cells.collect())
    }

    pub fn split_ignoring_quotes(&self, line: &[u8]) -> Vec<String> {
        line.split(|&byte| Some(byte) == self.delimiter)
            .map(cell)
            .collect()
    }

    /// For a line that starts inside a quoted cell: whether the quote that closes it is at the end of a cell.
    /// `None` if the line does not close it.
    pub fn closes_cleanly(&self, line: &[u8]) -> Option<bool> {
        let mut rest = line;
        loop {
            rest = &rest[memchr::memchr(b'"', rest)? + 1..];
            match rest.strip_prefix(b"\"") {
                Some(after_pair) => rest = after_pair,
                None => break,
            }
        }
        let next = rest.iter().find(|byte| !b" \r\n".contains(byte));
        Some(next.is_none_or(|&byte| Some(byte) == self.delimiter))
    }
}

fn cell(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) => text.trim().to_owned(),
        Err(_) => String::from_utf8_lossy(bytes).trim().to_owned(),
    }
}

/// The rows at the top of a file. A line break in quotes ends none, but unless the quotes are `trusted`, only a few
/// lines are joined, so that one stray quote cannot hide the header.
pub fn records(text: &[u8], line_end: u8, trusted: bool) -> Vec<&[u8]> {
    const MAX_LINES_JOINED: usize = 4;
    let lines: Vec<_> = text.split_inclusive(|&byte| byte == line_end).collect();
    let toggles_quote = |line: &&[u8]| memchr::memchr_iter(b'"', line).count() % 2 == 1;
    let reach = if trusted {
        usize::MAX
    } else {
        MAX_LINES_JOINED
    };
    let mut records = Vec::new();
    let mut rest = text;
    let mut next = 0;
    while let Some(line) = lines.get(next) {
        let closing = || lines[next + 1..].iter().take(reach).position(toggles_quote);
        let further = toggles_quote(line).then(closing).flatten();
        let end = next + further.map_or(1, |between| between + 2);
        let size = lines[next..end].iter().map(|line| line.len()).sum();
        let (record, after) = rest.split_at(size);
        records.push(record);
        rest = after;
        next = end;
    }
    records
}
