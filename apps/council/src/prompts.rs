//! The council's prompts. No prompt identifies the author of an answer.

use schemas::UntrustedText;

use crate::fenced_prompt::FencedPrompt;
use crate::question::Question;

/// The labels of the answers in a prompt. Their count is the maximum number of members.
pub const LABELS: [&str; 12] = ["A", "B", "C", "D", "E", "F", "G", "H", "I", "J", "K", "L"];

pub fn build_answer_prompt(question: &Question) -> FencedPrompt<'_> {
    FencedPrompt::new("Answer the user's question accurately and concisely.", question)
}

pub fn build_review_prompt<'a>(question: &'a Question, answers: &[&UntrustedText]) -> FencedPrompt<'a> {
    let mut prompt =
        FencedPrompt::new("You judge anonymous answers to a question by how correct and useful they are.", question);
    prompt.push_literal("\n");
    for (label, answer) in LABELS.into_iter().zip(answers) {
        prompt.push_literal("\nAnswer ").push_literal(label).push_literal(":").push_fenced(answer);
    }
    prompt
        .push_literal("\nRank all ")
        .push_number(answers.len())
        .push_literal(" answers, best first. Use each letter exactly once. ");
    prompt.push_literal(r#"Reply with one JSON object alone, whose "ranking" is the list of letters."#);
    prompt
}

/// Each of `answers` is paired with its rank, or `None` if it is unranked.
pub fn build_synthesis_prompt<'a>(
    question: &'a Question,
    answers: &[(&UntrustedText, Option<usize>)],
) -> FencedPrompt<'a> {
    let mut prompt =
        FencedPrompt::new("You chair a council, and write its final answer from its members' answers.", question);
    prompt.push_literal("\n");
    for (label, (answer, rank)) in LABELS.into_iter().zip(answers) {
        prompt.push_literal("\nAnswer ").push_literal(label);
        match rank {
            Some(rank) => {
                prompt.push_literal(" (place ").push_number(*rank).push_literal(" in the council's ranking):")
            }
            None => prompt.push_literal(" (not ranked):"),
        };
        prompt.push_fenced(answer);
    }
    prompt.push_literal(
        "\nWrite the best answer to the question, in your own words. Where the answers disagree, say so.",
    );
    prompt
}
