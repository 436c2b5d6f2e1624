//! Keeps a prompt's text separate from its control tokens until both are encoded.

use schemas::chat::{Failure, FailureKind};

use super::vocabulary::{Token, Vocabulary};
use crate::candle_error::to_engine_failure;

pub const TURN_START: &str = "<|im_start|>";
pub const TURN_END: &str = "<|im_end|>";

/// Prose has about 4 bytes per token. Encoding megabytes takes seconds, so a prompt that could fit the context only at
/// a higher ratio than this is rejected without being encoded.
const MAX_BYTES_PER_TOKEN: usize = 32;

enum Segment {
    Text(String),
    Control(Token),
}

/// Control tokens are named by `&'static str`, so a message's content cannot supply one.
pub struct PromptBuilder<'v> {
    vocabulary: &'v Vocabulary,
    segments: Vec<Segment>,
}

impl<'v> PromptBuilder<'v> {
    pub fn new(vocabulary: &'v Vocabulary) -> Self {
        Self { vocabulary, segments: Vec::new() }
    }

    pub fn push_text(&mut self, text: &str) -> &mut Self {
        match self.segments.last_mut() {
            Some(Segment::Text(last_text)) => last_text.push_str(text),
            _ => self.segments.push(Segment::Text(text.to_owned())),
        }
        self
    }

    /// Appends the control token `name` if the vocabulary has it, and otherwise `name` as text.
    pub fn push_marker(&mut self, name: &'static str) -> &mut Self {
        let Some(token) = self.vocabulary.find_control_token(name) else { return self.push_text(name) };
        self.segments.push(Segment::Control(token));
        self
    }

    pub fn start_turn(&mut self, role: &'static str) -> &mut Self {
        self.push_marker(TURN_START).push_text(role).push_text("\n")
    }

    pub fn end_turn(&mut self) {
        self.push_marker(TURN_END).push_text("\n");
    }

    /// Encodes and removes all segments. Fails if their tokens and `preceding_count` earlier ones fill
    /// `context_length`.
    pub fn drain_tokens(&mut self, preceding_count: usize, context_length: usize) -> Result<Vec<Token>, Failure> {
        let byte_count: usize =
            self.segments.iter().map(|segment| if let Segment::Text(text) = segment { text.len() } else { 1 }).sum();
        if byte_count > MAX_BYTES_PER_TOKEN * context_length {
            let size = format!("the prompt has over {byte_count} bytes");
            return Err(build_context_overflow_failure(&size, context_length));
        }
        let mut tokens = Vec::new();
        for segment in self.segments.drain(..) {
            match segment {
                Segment::Control(token) => tokens.push(token),
                Segment::Text(text) => {
                    tokens.extend(self.vocabulary.encode_text(&text).map_err(|error| to_engine_failure(&error))?);
                }
            }
        }
        let token_count = preceding_count + tokens.len();
        if token_count >= context_length {
            return Err(build_context_overflow_failure(
                &format!("the prompt has {token_count} tokens"),
                context_length,
            ));
        }
        Ok(tokens)
    }
}

pub fn build_context_overflow_failure(size_description: &str, context_length: usize) -> Failure {
    let help = "shorten or split the document, or use a model with a longer context";
    let detail = format!("{size_description}, and the model's context length is {context_length} tokens; {help}");
    Failure::new(FailureKind::OverlongPrompt, detail)
}

/// Returns the short, fixed prompt prefix on which outlier channels are calibrated.
pub fn encode_calibration_prompt(vocabulary: &Vocabulary) -> candle_core::Result<Vec<Token>> {
    let text_tokens = vocabulary.encode_text("system\nRead the report, then answer: \"Were 2 orders late")?;
    Ok(vocabulary.find_control_token(TURN_START).into_iter().chain(text_tokens).collect())
}
