//! Sends the user's question, and other models' text, to a model without tools.

use runtime::{
    Document, Extracted, ExtractionConfig, ExtractionError, ModelSession, read_record, read_text_as, worker,
};
use schemas::chat::{Failure, FailureKind};
use schemas::contract::Contract;
use schemas::gateway::{Grant, WorkerPrompt};
use schemas::{Fence, Nonce, UntrustedText};

use crate::question::Question;

/// One prompt, with a nonce of its own: it cannot be cloned, and sending it consumes it.
///
/// After the question it accepts only text that is compiled into the program, numbers, and text that it fences itself.
///
/// ```
/// fn append_answer(prompt: &mut arrowslit_council::FencedPrompt, answer: &schemas::UntrustedText) {
///     prompt.push_literal("Answer:").push_fenced(answer);
/// }
/// ```
///
/// ```compile_fail,E0521
/// fn append_answer(prompt: &mut arrowslit_council::FencedPrompt, answer: &schemas::UntrustedText) {
///     prompt.push_literal("Answer:").push_literal(answer.for_gateway());
/// }
/// ```
pub struct FencedPrompt<'a> {
    system: &'static str,
    question: &'a Question,
    suffix: String,
    nonce: Nonce,
}

impl<'a> FencedPrompt<'a> {
    pub fn new(system: &'static str, question: &'a Question) -> Self {
        Self { system, question, suffix: String::new(), nonce: Nonce::generate() }
    }

    pub fn push_literal(&mut self, text: &'static str) -> &mut Self {
        self.suffix += text;
        self
    }

    pub fn push_number(&mut self, number: usize) -> &mut Self {
        self.suffix += &number.to_string();
        self
    }

    /// The fence and `text` are on lines of their own.
    pub fn push_fenced(&mut self, text: &UntrustedText) -> &mut Self {
        self.suffix += &format!("\n{}\n", text.wrap_in_fence(&Fence::default(), &self.nonce));
        self
    }

    /// Has a fresh worker request a prose reply.
    pub fn request_text(self, session: &mut ModelSession<'_>) -> Result<UntrustedText, ExtractionError> {
        let (document, prompt) = self.into_parts()?;
        read_text_as(session, &worker::WRITER, document, Grant::Writer { prompt })
    }

    /// Has a fresh worker request a record of `contract`.
    pub fn request_record(
        self,
        session: &mut ModelSession<'_>,
        contract: &Contract,
    ) -> Result<Extracted, ExtractionError> {
        let (document, prompt) = self.into_parts()?;
        read_record(
            session,
            document,
            &ExtractionConfig { contract: contract.clone(), prompt, constrained: true, grounds_quotes: true },
        )
    }

    /// The worker holds only the question, and the gateway adds the rest, so no worker learns a nonce that is in use.
    fn into_parts(self) -> Result<(Document, WorkerPrompt), Failure> {
        let document = Document::from_text(&format!("Question:\n{}", self.question.as_str()))
            .map_err(|error| Failure::new(FailureKind::ProcessDied, error))?;
        Ok((document, WorkerPrompt { system: self.system.into(), before: String::new(), after: self.suffix }))
    }
}
