//! Builds a finding inside the examiner, before its text is redacted.

use crate::State;

pub type Finding = crate::Finding<String>;

impl Finding {
    pub fn new(state: State) -> Self {
        Self { state, expected: None, observed: None, note: None }
    }

    pub fn from_condition(is_passed: bool) -> Self {
        Self::new(if is_passed { State::Verified } else { State::Failed })
    }

    pub fn from_missing_evidence(evidence: &str) -> Self {
        Self::new(State::NotVerified).with_note(format!("needs {evidence}"))
    }

    pub fn new_not_applicable(reason: &str) -> Self {
        Self::new(State::NotApplicable).with_note(reason)
    }

    pub fn with_expected(self, text: impl ToString) -> Self {
        Self { expected: Some(text.to_string()), ..self }
    }

    pub fn with_observed(self, text: impl ToString) -> Self {
        Self { observed: Some(text.to_string()), ..self }
    }

    pub fn with_note(self, text: impl ToString) -> Self {
        Self { note: Some(text.to_string()), ..self }
    }

    /// Appends `text` to the note.
    pub fn append_note(&mut self, text: impl ToString) {
        self.note = Some(self.note.take().into_iter().chain([text.to_string()]).collect::<Vec<_>>().join("; "));
    }

    /// Sets `review_required` unless the state is already a fault. For rules that only some service providers enforce.
    pub fn require_review(&mut self, reason: impl ToString) {
        if !self.state.is_fault() {
            (self.state, self.note) = (State::ReviewRequired, None);
        }
        self.append_note(reason);
    }
}
