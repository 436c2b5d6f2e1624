//! Distinguishes a document with text from one whose content is in images.

/// A document with images and fewer visible characters than this is treated as a scan. A received stamp is shorter, and
/// an invoice on a letterhead is longer.
pub const MIN_TEXT_CHARACTERS: usize = 80;
/// The start of the placeholder that replaces an image or other unparsed content in the text.
pub const NOT_READ_PREFIX: &str = "[Not read: ";

pub fn count_visible_characters(text: &str) -> usize {
    text.chars().filter(|character| !character.is_whitespace()).count()
}
