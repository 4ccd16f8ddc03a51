//! Writes small `.xlsx` files.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;

/// A cell is a number, a date as `@46418`, or else text.
pub fn rows(rows: &[&[&str]]) -> String {
    let cell = |cell: &&str| match cell.strip_prefix('@') {
        Some(days) => format!("<c s='1'><v>{days}</v></c>"),
        None if cell.parse::<f64>().is_ok() => format!("<c><v>{cell}</v></c>"),
        None => format!("<c t='inlineStr'><is><t>{cell}</t></is></c>"),
    };
    let row = |cells: &&[&str]| format!("<row>{}</row>", String::from_iter(cells.iter().map(cell)));
    rows.iter().map(row).collect()
}

/// Each worksheet has a name, and rows as XML.
pub fn workbook(worksheets: &[(&str, &str)]) -> Vec<u8> {
    const RELATION: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: String| {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(xml.as_bytes()).unwrap();
    };
    let mut sheets = String::new();
    let mut relations = String::new();
    for (at, (name, rows)) in worksheets.iter().enumerate() {
        sheets += &format!("<sheet name='{name}' r:id='r{at}'/>");
        relations += &format!(
            "<Relationship Id='r{at}' Type='{RELATION}/worksheet' Target='worksheets/{at}.xml'/>"
        );
        add(
            &format!("xl/worksheets/{at}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        );
    }
    add(
        "_rels/.rels",
        format!(
            "<Relationships><Relationship Id='r' Type='{RELATION}/officeDocument' Target='xl/workbook.xml'/></Relationships>"
        ),
    );
    add(
        "xl/_rels/workbook.xml.rels",
        format!("<Relationships>{relations}</Relationships>"),
    );
    add(
        "xl/workbook.xml",
        format!("<workbook xmlns:r='{RELATION}'><sheets>{sheets}</sheets></workbook>"),
    );
    add(
        "xl/styles.xml",
        "<styleSheet><cellXfs><xf numFmtId='0'/><xf numFmtId='22'/></cellXfs></styleSheet>"
            .to_owned(),
    );
    zip.finish().unwrap().into_inner()
}
