//! Finds the separator and the header, below any title.

use super::split::Splitter;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

pub struct Layout {
    /// The rows above the data.
    pub skipped: usize,
    pub delimiter: Option<u8>,
    pub header: Vec<String>,
}

/// A column's name as it is compared: in lower case, with only its letters and digits.
pub fn column_key(name: &str) -> String {
    name.chars()
        .filter(|character| character.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// A row with such a cell is data, and never a header.
pub fn is_url(cell: &str) -> bool {
    cell.split_once("://").is_some_and(|(scheme, _)| {
        scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
    })
}

fn has_url(cells: &[String]) -> bool {
    cells.iter().any(|cell| is_url(cell))
}

/// Whether it was meant as a URL, as `example.com/offer` and `htp://example.com` were.
fn is_address(cell: &str) -> bool {
    let has_domain = |(host, _): (&str, &str)| host.trim_end_matches('.').contains('.');
    let has_path = cell.split_once('/').is_some_and(has_domain);
    !cell.contains(' ') && (has_path || cell.contains("://") || cell.starts_with("www."))
}

fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.is_empty()).count()
}

/// The top of the file, as one separator would split it.
struct Reading {
    delimiter: u8,
    rows: Vec<Vec<String>>,
}

impl Reading {
    fn new(top: &[&[u8]], delimiter: u8) -> Self {
        let mut splitter = Splitter::new(Some(delimiter));
        let split = |row: &&[u8]| splitter.split(row).unwrap_or_default();
        Self {
            delimiter,
            rows: top.iter().map(split).collect(),
        }
    }

    fn with_header(&self, position: usize) -> Layout {
        let header = self.rows[position].clone();
        Layout {
            skipped: position + 1,
            delimiter: (header.len() > 1).then_some(self.delimiter),
            header,
        }
    }

    /// The row with the most known names, among those above the data.
    fn named_header(&self, known_columns: &impl Fn(&[String]) -> usize) -> Option<(usize, Layout)> {
        let mut best = None;
        let mut best_rank = (0, 0);
        for (position, cells) in self.rows.iter().enumerate() {
            if cells.iter().any(|cell| cell.contains("://")) {
                if best.is_some() && has_url(cells) {
                    break;
                }
                continue;
            }
            let known = known_columns(cells);
            let rank = (known, filled(cells));
            if known > 0 && rank > best_rank {
                best = Some(position);
                best_rank = rank;
            }
        }
        Some((best_rank.0, self.with_header(best?)))
    }

    /// How many rows have several cells, if most do.
    fn rows_with_columns(&self) -> Option<usize> {
        let rows = || self.rows.iter().filter(|cells| filled(cells) > 0);
        let split = rows().filter(|cells| cells.len() > 1).count();
        let urls_are_split = rows().all(|cells| cells.len() > 1 || !has_url(cells));
        (split * 2 >= rows().count().max(1) && urls_are_split).then_some(split)
    }

    /// Whether a row has a URL, or a faulty one where the rows below have theirs.
    fn is_data(&self, position: usize) -> bool {
        let cells = &self.rows[position];
        let has_urls_below = |column: usize| {
            let rows = self.rows[position + 1..].iter();
            rows.filter_map(|row| row.get(column))
                .any(|cell| is_url(cell))
        };
        has_url(cells) || (0..cells.len()).any(|at| is_address(&cells[at]) && has_urls_below(at))
    }

    /// A table starts at the first row that fills most of its columns.
    fn table(&self) -> Option<Layout> {
        let mut counts: Vec<_> = self.rows.iter().map(|cells| filled(cells)).collect();
        counts.retain(|&count| count > 0);
        counts.sort_unstable();
        let usual = *counts.get(counts.len() / 2)?;
        let first = self
            .rows
            .iter()
            .position(|cells| filled(cells) * 2 > usual)?;
        if !self.is_data(first) {
            return Some(self.with_header(first));
        }
        Some(Layout {
            skipped: first,
            delimiter: Some(self.delimiter),
            header: vec![String::new(); self.rows[first].len()],
        })
    }
}

impl Layout {
    pub fn find(
        top: &[&[u8]],
        is_workbook: bool,
        known_columns: impl Fn(&[String]) -> usize,
    ) -> Self {
        let delimiters = if is_workbook { &b","[..] } else { &DELIMITERS };
        // Reversed, since the last of equals is the maximum.
        let readings: Vec<_> = delimiters
            .iter()
            .rev()
            .map(|&delimiter| Reading::new(top, delimiter))
            .collect();
        let named = readings
            .iter()
            .filter_map(|reading| reading.named_header(&known_columns))
            .max_by_key(|(known, layout)| (*known, layout.header.len()))
            .map(|(_, layout)| layout);
        let table = readings
            .iter()
            .filter(|reading| reading.rows_with_columns().is_some())
            .max_by_key(|reading| reading.rows_with_columns())
            .and_then(Reading::table);
        let mut layout = match (named, table) {
            // A title such as "Links" may be a known name too.
            (Some(named), Some(table))
                if filled(&named.header) == 1
                    && filled(&table.header) > 1
                    && table.skipped > named.skipped =>
            {
                table
            }
            (Some(layout), _) | (None, Some(layout)) => layout,
            (None, None) => Self::list(top),
        };
        if is_workbook {
            layout.delimiter = Some(b',');
        }
        layout
    }

    /// One value a line. Above a list of URLs, what could not be an address is a title.
    fn list(top: &[&[u8]]) -> Self {
        let first_url = top
            .iter()
            .position(|line| memchr::memmem::find(line, b"://").is_some());
        let is_title = |line: &&&[u8]| line.trim_ascii().contains(&b' ') || !line.contains(&b'.');
        let above = &top[..first_url.unwrap_or(0)];
        Self {
            skipped: above.iter().take_while(is_title).count(),
            delimiter: None,
            header: vec![String::new()],
        }
    }
}
