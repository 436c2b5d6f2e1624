//! The result of a council run. Its serialized form is the output of `--json`.

use schemas::UntrustedText;
use schemas::gateway::Exchange;
use serde::Serialize;

use crate::ranking::{Agreement, AnswerScore};

#[derive(Debug, Default, Serialize)]
pub struct CouncilResult {
    pub outcome: Outcome,
    /// Warnings about the result, failures first.
    pub notices: Vec<Notice>,
    pub question: String,
    pub synthesis: Option<ModelCall<UntrustedText>>,
    pub ranking: Vec<RankedAnswer>,
    pub agreement: Option<Agreement>,
    pub answers: Vec<ModelCall<UntrustedText>>,
    /// Each reply lists member names, best first.
    pub ballots: Vec<ModelCall<Vec<String>>>,
    pub tokens: TokenUsage,
    #[serde(rename = "millis")]
    pub duration_ms: u128,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Complete,
    Degraded,
    TooFewAnswers,
}

#[derive(Debug, Serialize)]
pub struct Notice {
    pub message: String,
    /// May quote a server or a model.
    pub cause: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct RankedAnswer {
    pub member: String,
    /// The answer's label in the synthesis prompt.
    pub label: &'static str,
    #[serde(flatten)]
    pub score: AnswerScore,
}

#[derive(Debug, Serialize)]
pub struct ModelCall<T> {
    pub member: String,
    #[serde(flatten)]
    pub reply: Reply<T>,
    /// Whether the reply was truncated at the token limit.
    #[serde(rename = "cut_short")]
    pub is_truncated: bool,
    pub tokens: TokenUsage,
    #[serde(rename = "millis")]
    pub duration_ms: u128,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<T> {
    #[serde(rename = "reply")]
    Valid(T),
    /// The reply failed validation.
    Void(String),
    Error(String),
}

impl<T> ModelCall<T> {
    pub fn get_reply(&self) -> Result<&T, &String> {
        match &self.reply {
            Reply::Valid(reply) => Ok(reply),
            Reply::Void(cause) | Reply::Error(cause) => Err(cause),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TokenUsage {
    pub prompt: u64,
    pub reply: u64,
    /// Whether a server reported no usage, so the counts are estimated at four bytes per token.
    #[serde(rename = "estimated")]
    pub is_estimated: bool,
}

impl TokenUsage {
    /// Returns zero counts for a failed call.
    pub fn from_exchange(exchange: &Exchange) -> Self {
        let Ok(reply) = &exchange.completion.result else { return Self::default() };
        let estimate_tokens = |byte_count: usize| byte_count.div_ceil(4) as u64;
        match reply.usage {
            Some(usage) => Self { prompt: usage.prompt_tokens, reply: usage.reply_tokens, is_estimated: false },
            None => Self {
                prompt: estimate_tokens(exchange.request.messages.iter().map(|message| message.content().len()).sum()),
                reply: estimate_tokens(reply.turn.content.len() + reply.reasoning.len()),
                is_estimated: true,
            },
        }
    }

    pub fn get_total(self) -> u64 {
        self.prompt.saturating_add(self.reply)
    }
}

impl std::iter::Sum for TokenUsage {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        // Saturates, because a server may report any count.
        counts.fold(Self::default(), |sum, next| Self {
            prompt: sum.prompt.saturating_add(next.prompt),
            reply: sum.reply.saturating_add(next.reply),
            is_estimated: sum.is_estimated || next.is_estimated,
        })
    }
}

impl CouncilResult {
    pub(crate) fn add_notice(&mut self, message: impl ToString, cause: Option<&String>) {
        self.notices.push(Notice { message: message.to_string(), cause: cause.cloned() });
    }

    pub(crate) fn mark_degraded(&mut self, message: impl ToString, cause: Option<&String>) {
        self.outcome = Outcome::Degraded;
        self.add_notice(message, cause);
    }

    pub(crate) fn add_token_usage<T>(&mut self, call: &ModelCall<T>) {
        self.tokens = [self.tokens, call.tokens].into_iter().sum();
    }
}
