//! Formats a council result as Markdown.

use schemas::{UntrustedText, escape, escape_lines};

use crate::ranking::{Agreement, AnswerScore};
use crate::result::{CouncilResult, ModelCall, RankedAnswer, Reply, TokenUsage};

pub fn format_markdown(result: &CouncilResult) -> String {
    let mut blocks = Vec::new();
    for notice in &result.notices {
        blocks.push(format!("**{}**", escape(&notice.message)));
        blocks.extend(notice.cause.as_deref().map(format_code_block));
    }
    blocks.extend(result.synthesis.iter().filter_map(|call| format_reply("# Synthesis, by", call)));
    if !result.ranking.is_empty() {
        let rows: String = result.ranking.iter().map(|ranked| format_ranking_row(result, ranked)).collect();
        blocks.push(format!("# Ranking\n\n| place | answer | member | comparisons won |\n|---|---|---|---|{rows}"));
    }
    blocks.extend(result.agreement.map(|Agreement { upheld_count, preference_count }| {
        format!("Agreement: the ranking upholds {upheld_count} of the reviewers' {preference_count} preferences.")
    }));
    if !result.ballots.is_empty() {
        blocks.push(format!("# Ballots\n\n{}", Vec::from_iter(result.ballots.iter().map(format_ballot)).join("\n")));
    }
    blocks.extend(result.answers.iter().filter_map(|call| format_reply("# Answer of", call)));
    blocks.push(format!("In all: {}.", format_usage(result.tokens, result.duration_ms)));
    blocks.join("\n\n")
}

fn format_ranking_row(
    result: &CouncilResult,
    RankedAnswer { member, label, score: AnswerScore { rank, win_count, comparison_count } }: &RankedAnswer,
) -> String {
    let is_tied = result.ranking.iter().filter(|other| other.score.rank == *rank).count() > 1;
    let rank = rank.map_or("not ranked".into(), |rank| format!("{rank}{}", if is_tied { " (tie)" } else { "" }));
    format!("\n| {rank} | {label} | {} | {win_count} of {comparison_count} |", escape(member).replace('|', r"\|"))
}

fn format_reply(heading: &str, call: &ModelCall<UntrustedText>) -> Option<String> {
    let text = format_code_block(&call.get_reply().ok()?.to_escaped_lines());
    let truncation_note = if call.is_truncated { " Cut short by the token cap: raise --max-tokens." } else { "" };
    Some(format!(
        "{heading} {}\n\n{text}\n\n{}.{truncation_note}",
        escape(&call.member),
        format_usage(call.tokens, call.duration_ms)
    ))
}

fn format_ballot(call: &ModelCall<Vec<String>>) -> String {
    let ranking = match &call.reply {
        Reply::Valid(members) => members.join(" > "),
        Reply::Void(_) => "void".into(),
        Reply::Error(_) => "missing".into(),
    };
    escape(&format!("- {}: {ranking}", call.member))
}

fn format_usage(tokens: TokenUsage, duration_ms: u128) -> String {
    let qualifier = if tokens.is_estimated { "about " } else { "" };
    format!(
        "{qualifier}{} prompt and {} reply tokens, {:.1} s",
        tokens.prompt,
        tokens.reply,
        duration_ms as f64 / 1000.0
    )
}

/// Formats `text` as an indented code block, so that it cannot spoof the report or make a viewer fetch an image.
fn format_code_block(text: &str) -> String {
    Vec::from_iter(escape_lines(text).lines().map(|line| format!("    {line}"))).join("\n")
}
