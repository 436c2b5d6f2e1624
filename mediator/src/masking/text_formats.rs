//! Divides an output that is text: into CSV rows, lines, JSON values, or the matches of a pattern.

use csv::{ReaderBuilder, StringRecord};
use policy::Pattern;

use super::error::{DivisionError, MAX_VALUE_COUNT};
use super::node::Node;

/// The header row comes first. A row of another length makes the output irregular, since a cell may hold a delimiter.
pub fn parse_csv(text: &str) -> Result<Vec<StringRecord>, DivisionError> {
    let (mut rows, mut cell_count) = (Vec::new(), 0);
    for row in ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text.as_bytes()).into_records() {
        let row = row.map_err(|_| DivisionError::Irregular("it is not CSV"))?;
        cell_count += row.len();
        (cell_count <= MAX_VALUE_COUNT).ok_or(DivisionError::TooManyValues)?;
        if row.iter().any(|cell| !cell.trim().is_empty()) {
            rows.first()
                .is_none_or(|header: &StringRecord| header.len() == row.len())
                .ok_or(DivisionError::Irregular("a row has another length than the header"))?;
            rows.push(row);
        }
    }
    Ok(rows)
}

pub fn divide_rows(rows: &[StringRecord]) -> Node<'_> {
    let divide_row = |row| {
        Node::Object(
            rows[0]
                .iter()
                .zip(row)
                .map(|(key, cell): (_, &str)| (key.trim().into(), Node::Text(cell.into())))
                .collect(),
        )
    };
    Node::Array(rows.iter().skip(1).map(divide_row).collect())
}

pub fn divide_json_values(text: &str) -> Result<Node<'_>, DivisionError> {
    let values =
        serde_json::Deserializer::from_str(text).into_iter().take(MAX_VALUE_COUNT + 1).map(|raw| raw.map(Node::Json));
    values
        .collect::<Result<_, _>>()
        .map(Node::Array)
        .map_err(|_| DivisionError::Irregular("it is not a sequence of JSON values"))
}

pub fn divide_lines(text: &str) -> Node<'_> {
    // One more than the limit is enough for the output to be rejected.
    Node::Array(
        text.lines()
            .filter(|line| !line.trim().is_empty())
            .take(MAX_VALUE_COUNT + 1)
            .map(|line| Node::Text(line.into()))
            .collect(),
    )
}

/// Only white space may lie between the matches. A group may span lines only as the last of the only match: anywhere else,
/// its author could have written the delimiters that follow.
pub fn divide_matches<'a>(text: &'a str, pattern: &'a Pattern) -> Result<Node<'a>, DivisionError> {
    let regex = pattern.get_regex();
    let groups = Vec::from_iter(regex.capture_names().enumerate().filter_map(|(index, name)| Some((index, name?))));
    let (mut items, mut end, mut has_multiline_group) = (Vec::new(), 0, false);
    for captures in regex.captures_iter(text).filter(|captures| !captures.get_match().is_empty()) {
        (text[end..captures.get_match().start()].trim().is_empty() && !has_multiline_group).ok_or(
            DivisionError::Irregular(
                "`output_pattern` does not cover all of it, or a match follows a group that spans lines",
            ),
        )?;
        (items.len() * groups.len() <= MAX_VALUE_COUNT).ok_or(DivisionError::TooManyValues)?;
        end = captures.get_match().end();
        let values = Vec::from_iter(groups.iter().filter_map(|(index, name)| Some((*name, captures.get(*index)?))));
        let last_start = values.iter().map(|(_, value)| value.start()).max();
        for (_, value) in values.iter().filter(|(_, value)| value.as_str().trim_end().contains('\n')) {
            (items.is_empty() && Some(value.start()) == last_start)
                .ok_or(DivisionError::Irregular("a group spans lines, and is not the last group of the only match"))?;
            has_multiline_group = true;
        }
        items.push(Node::Object(
            values.into_iter().map(|(name, value)| (name.into(), Node::Text(value.as_str().into()))).collect(),
        ));
    }
    text[end..]
        .trim()
        .is_empty()
        .ok_or(DivisionError::Irregular("`output_pattern` does not cover all of it"))
        .map(|()| Node::Array(items))
}
