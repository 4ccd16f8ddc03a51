//! CSV that is safe to open in a spreadsheet.

use std::borrow::Cow;

/// Without it, Excel reads the file in the system's old encoding.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";
const FORMULA_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '\''];

/// Puts an apostrophe before what a spreadsheet would run. A phone number or a negative number is left as it is.
fn defuse(cell: &str) -> Cow<'_, str> {
    let is_number = cell.strip_prefix(['+', '-']).is_some_and(|digits| {
        digits
            .bytes()
            .all(|byte| byte.is_ascii_digit() || b" .".contains(&byte))
    });
    if cell.starts_with(FORMULA_STARTS) && !is_number {
        format!("'{cell}").into()
    } else {
        cell.into()
    }
}

/// A spreadsheet that splits at semicolons or tabs begins cells inside ours. This is not undone, so it is only for a
/// file that is never imported.
pub fn defuse_inside(cell: &str) -> String {
    const CELL_ENDS: [char; 4] = [';', '\t', '\r', '\n'];
    let mut defused = String::with_capacity(cell.len());
    for piece in cell.split_inclusive(CELL_ENDS) {
        let start = piece.trim_start_matches([' ', '"']);
        if !defused.is_empty() && start.starts_with(['=', '+', '-', '@']) {
            defused.push('\'');
        }
        defused.push_str(piece);
    }
    defused
}

pub fn undo_defusing(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|rest| rest.starts_with(FORMULA_STARTS))
        .unwrap_or(cell)
}

pub fn write_row<'a>(
    out: &mut csv::Writer<impl std::io::Write>,
    cells: impl IntoIterator<Item = &'a str>,
) -> std::io::Result<()> {
    let cells: Vec<_> = cells.into_iter().map(defuse).collect();
    Ok(out.write_record(cells.iter().map(|cell| cell.as_bytes()))?)
}
