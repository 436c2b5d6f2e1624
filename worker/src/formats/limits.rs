//! The resource limits of the parsers.

/// The maximum size of an input file.
pub const MAX_FILE_BYTES: u64 = 32 << 20;
/// The maximum total decompressed size of an Office archive, or of the pages of a PDF.
pub const MAX_INFLATED_BYTES: u64 = 128 << 20;
/// The maximum nesting depth of mail parts, and of form XObjects in a PDF page.
pub const MAX_DEPTH: usize = 16;
