//! The user's question.

use std::io::Read;
use std::path::Path;

use runtime::FileProblem;

use crate::error::Error;

const MAX_BYTES: u64 = 1 << 20;

/// Trusted text, neither empty nor longer than 1 MiB.
#[derive(Debug)]
pub struct Question(String);

impl Question {
    /// `name` identifies `source` in errors.
    pub fn read(source: impl Read, name: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        source
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)
            .map_err(|cause| FileProblem::Unreadable(cause).into_error(name))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(Error::QuestionTooLong { name: name.into() });
        }
        match runtime::files::decode_text(&bytes).map_err(|problem| problem.into_error(name))?.trim() {
            "" => Err(Error::EmptyQuestion { name: name.into() }),
            text => Ok(Self(text.into())),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}
