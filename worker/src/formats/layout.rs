//! The text layout shared by HTML, .docx and .xlsx: one line for each paragraph or table row, with ` | ` between cells.

use super::error::{ParseError, check_text_length};

/// Merged cells are tracked only up to this column, which bounds the cost of a malicious table.
const MAX_COLUMNS: usize = 100;

/// Separators are deferred until the next word, so that empty paragraphs, rows and trailing cells produce no output.
#[derive(Default)]
pub struct TextLayout {
    text: String,
    separator: Separator,
    row_has_cell: bool,
    pending_cell_count: usize,
    /// The open tables, innermost last.
    tables: Vec<Table>,
}

/// Tracks merged cells, so that the following cells stay in their columns.
#[derive(Default)]
struct Table {
    row: usize,
    next_column: usize,
    /// For each column, the first row that no merged cell covers.
    first_free_rows: Vec<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Separator {
    #[default]
    None,
    Space,
    Paragraph,
    Row,
}

impl TextLayout {
    /// Appends `text` to the current line. A sequence of ASCII whitespace becomes one space.
    pub fn push_text(&mut self, text: &str) -> Result<(), ParseError> {
        for (index, word) in text.split(|character: char| character.is_ascii_whitespace()).enumerate() {
            if index > 0 {
                self.separator = self.separator.max(Separator::Space);
            }
            if !word.is_empty() {
                self.flush_separator();
                self.text.push_str(word);
                check_text_length(self.text.len())?;
            }
        }
        Ok(())
    }

    /// Appends `text`, preserving its line breaks.
    pub fn push_lines(&mut self, text: &str) -> Result<(), ParseError> {
        for (index, line) in text.split('\n').enumerate() {
            if index > 0 {
                self.break_paragraph();
            }
            self.push_text(line)?;
        }
        Ok(())
    }

    /// Inserts a line break, except at a cell boundary.
    pub fn break_paragraph(&mut self) {
        self.separator = self.separator.max(Separator::Paragraph);
    }

    pub fn start_table(&mut self) {
        self.tables.push(Table::default());
        self.end_row();
    }

    pub fn end_table(&mut self) {
        self.tables.pop();
        self.end_row();
    }

    pub fn start_row(&mut self) {
        self.end_row();
        if let Some(table) = self.tables.last_mut() {
            table.row += 1;
            table.next_column = 0;
        }
    }

    pub fn end_row(&mut self) {
        self.separator = Separator::Row;
        self.row_has_cell = false;
        self.pending_cell_count = 0;
    }

    /// Starts the row's next cell.
    pub fn start_cell(&mut self) {
        self.pending_cell_count += usize::from(self.row_has_cell);
        self.row_has_cell = true;
        if let Some(table) = self.tables.last_mut() {
            let merged_count =
                table.first_free_rows.iter().skip(table.next_column).take_while(|&&row| row > table.row).count();
            table.next_column += merged_count + 1;
            self.pending_cell_count += merged_count;
        }
    }

    /// Makes the current cell span `column_count` columns and `row_count` rows.
    pub fn merge_cells(&mut self, column_count: usize, row_count: usize) {
        let Some(table) = self.tables.last_mut() else { return };
        let first = table.next_column.saturating_sub(1);
        let end = first.saturating_add(column_count).min(MAX_COLUMNS);
        table.first_free_rows.resize(table.first_free_rows.len().max(end), 0);
        for first_free_row in table.first_free_rows.iter_mut().take(end).skip(first) {
            *first_free_row = table.row.saturating_add(row_count).max(*first_free_row);
        }
    }

    /// Marks the start or end of strikethrough text, which would otherwise be indistinguishable from valid text.
    pub fn mark_strikethrough(&mut self, is_start: bool) -> Result<(), ParseError> {
        self.push_text(if is_start { " [Struck out: " } else { "] " })
    }

    pub fn push_checkbox(&mut self, is_checked: bool) -> Result<(), ParseError> {
        self.push_text(if is_checked { " [x] " } else { " [ ] " })
    }

    pub fn into_text(self) -> String {
        self.text
    }

    fn flush_separator(&mut self) {
        let cell_count = std::mem::take(&mut self.pending_cell_count);
        let separator = match std::mem::take(&mut self.separator) {
            _ if self.text.is_empty() => "",
            Separator::Row => "\n",
            _ if cell_count > 0 => " ",
            Separator::Paragraph => "\n",
            Separator::Space => " ",
            Separator::None => "",
        };
        self.text.push_str(separator);
        self.text.extend(std::iter::repeat_n("| ", cell_count));
    }
}
