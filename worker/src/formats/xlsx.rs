//! Extracts the text of an Excel workbook cell by cell, so that empty cells use no memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

use calamine::{Data, DataRef, ExcelDateTime, Reader, SheetType, Xlsx};
use quick_xml::events::Event;

use super::error::{ParseError, check_text_length};
use super::layout::TextLayout;
use super::ooxml::{get_attribute, is_true, make_damaged_error};

/// The values of a sheet, by row and then by column.
type Rows = BTreeMap<u32, BTreeMap<u32, String>>;

/// `workbook_xml` is the content of `xl/workbook.xml`.
pub fn extract_text(bytes: &[u8], workbook_xml: &str) -> Result<String, ParseError> {
    let is_uncomputed = needs_recalculation(workbook_xml)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(make_damaged_error)?;
    let mut layout = TextLayout::default();
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.typ != SheetType::WorkSheet {
            continue;
        }
        let rows = read_rows(&mut workbook, &sheet.name, is_uncomputed)?;
        if !rows.is_empty() {
            layout.start_row();
            layout.push_text(&format!("Sheet: {}", sheet.name))?;
            write_rows(&rows, &mut layout)?;
        }
    }
    Ok(layout.into_text())
}

/// Whether the workbook requests that Excel compute its formulas on load.
fn needs_recalculation(workbook_xml: &str) -> Result<bool, ParseError> {
    let mut reader = quick_xml::Reader::from_str(workbook_xml);
    loop {
        match reader.read_event().map_err(make_damaged_error)? {
            Event::Start(element) | Event::Empty(element) if element.local_name().as_ref() == "calcPr" => {
                return Ok(get_attribute(&element, "fullCalcOnLoad").is_some_and(|value| is_true(&value)));
            }
            Event::Eof => return Ok(false),
            _ => {}
        }
    }
}

fn read_rows(workbook: &mut Xlsx<Cursor<&[u8]>>, sheet: &str, is_uncomputed: bool) -> Result<Rows, ParseError> {
    let mut cells = workbook.worksheet_cells_reader(sheet).map_err(make_damaged_error)?;
    let mut rows = Rows::new();
    let mut length = 0;
    while let Some(cell) = cells.next_cell_with_formula().map_err(make_damaged_error)? {
        let value = match (cell.value, cell.formula) {
            // Libraries write formulas without computing them, and some store 0 as the cached value.
            (DataRef::Empty, Some(formula)) => format!("={formula}"),
            (DataRef::Float(0.0), Some(formula)) if is_uncomputed => format!("={formula}"),
            (DataRef::DateTime(date_time), Some(formula)) if is_uncomputed && date_time.as_f64() == 0.0 => {
                format!("={formula}")
            }
            (DataRef::Float(number), _) => format_number(number),
            (DataRef::DateTime(date_time), _) => format_iso_8601(&date_time),
            (value, _) => Data::from(value).to_string(),
        };
        if !value.is_empty() {
            length += value.len();
            check_text_length(length)?;
            let (row, column) = cell.pos;
            rows.entry(row).or_default().insert(column, value);
        }
    }
    Ok(rows)
}

/// Omits columns that are empty in every row. Other empty cells are kept, so that values stay in their columns.
fn write_rows(rows: &Rows, layout: &mut TextLayout) -> Result<(), ParseError> {
    let columns: BTreeSet<u32> = rows.values().flat_map(BTreeMap::keys).copied().collect();
    for row in rows.values() {
        layout.start_row();
        let last_column = row.keys().next_back();
        for column in columns.iter().take_while(|&column| Some(column) <= last_column) {
            layout.start_cell();
            layout.push_text(row.get(column).map_or("", String::as_str))?;
        }
    }
    Ok(())
}

/// Rounds to 15 significant digits, as Excel does, which removes floating-point error.
fn format_number(number: f64) -> String {
    format!("{number:.14e}").parse().unwrap_or(number).to_string()
}

fn format_iso_8601(date_time: &ExcelDateTime) -> String {
    let days = date_time.as_f64();
    if date_time.is_duration() || days < 1.0 {
        let seconds = (days.abs() * 86_400.0).round() as u64;
        let sign = if days < 0.0 { "-" } else { "" };
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match date_time.to_ymd_hms_milli() {
        (year, month, day, 0, 0, 0, _) => format!("{year:04}-{month:02}-{day:02}"),
        (year, month, day, hour, minute, second, _) => {
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}")
        }
    }
}
