//! Escapes text for a terminal, a log, a line of JSON or a spreadsheet.

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use serde::Serialize;

/// Escapes control characters, line separators, bidirectional controls and other invisible characters.
pub fn escape(text: &str) -> String {
    escape_invisible_with(text, |character, output| output.extend(character.escape_default()))
}

/// Like [`escape`], but preserves newlines and tabs.
pub fn escape_lines(text: &str) -> String {
    text.lines().map(|line| line.split('\t').map(escape).collect::<Vec<_>>().join("\t")).collect::<Vec<_>>().join("\n")
}

/// Serializes `value` as one line of JSON, with `\u` escapes for the characters that [`escape`] escapes.
pub fn to_inert_json(value: &impl Serialize) -> String {
    escape_json_line(&serde_json::to_string(value).expect("maps have string keys"))
}

/// As [`to_inert_json`], but indented.
pub fn to_inert_pretty_json(value: &impl Serialize) -> String {
    Vec::from_iter(serde_json::to_string_pretty(value).expect("maps have string keys").lines().map(escape_json_line))
        .join("\n")
}

fn escape_json_line(json: &str) -> String {
    escape_invisible_with(json, |character, output| {
        output.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
    })
}

/// Encodes unescaped `text` reversibly: as [`escape`] with each backslash doubled, and with one more apostrophe before
/// anything that a spreadsheet would parse as a formula.
pub fn to_spreadsheet_cell(text: &str) -> String {
    let mut cell = String::new();
    // Where the list separator is a semicolon, a spreadsheet starts a new cell after each.
    for part in escape(&text.replace('\\', r"\\")).split_inclusive(';') {
        // Skipping apostrophes keeps the cell of `'=1` distinct from the cell of `=1`.
        let is_skipped = |character: char| character.is_whitespace() || matches!(character, '"' | '\'');
        let is_formula = part.trim_start_matches(is_skipped).starts_with(['=', '+', '-', '@']);
        cell.extend([if is_formula { "'" } else { "" }, part]);
    }
    cell
}

fn escape_invisible_with(text: &str, escape_character: impl Fn(char, &mut String)) -> String {
    let mut output = String::with_capacity(text.len());
    // Persian, Indic scripts and emoji need up to two joiners after a character. A longer sequence could encode hidden
    // data.
    let mut remaining_joiners = 0;
    for character in text.chars() {
        if !is_invisible(character) {
            remaining_joiners = if character.is_ascii() { 0 } else { 2 };
            output.push(character);
        } else if remaining_joiners > 0 && matches!(character, '\u{200c}' | '\u{200d}' | '\u{fe0e}' | '\u{fe0f}') {
            remaining_joiners -= 1;
            output.push(character);
        } else {
            remaining_joiners = 0;
            escape_character(character, &mut output);
        }
    }
    output
}

fn is_invisible(character: char) -> bool {
    // Default_Ignorable_Code_Point excludes the line and paragraph separators and the interlinear annotation
    // characters.
    character.is_control()
        || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
        || matches!(character, '\u{2028}' | '\u{2029}' | '\u{fff9}'..='\u{fffb}')
}
