//! Neutralizes chat control tokens in message text, which a server would otherwise tokenize as turn boundaries.

/// Tags that are one token, or a boundary, in the templates of Gemma, Llama 2, Qwen, GLM, MiniMax and Seed. Each is
/// matched in its opening and its closing form.
const ANGLE_BRACKET_TAGS: [&str; 23] = [
    "SYS",
    "arg_key",
    "arg_value",
    "bos",
    "end_function_call",
    "end_function_response",
    "end_of_turn",
    "eop",
    "eos",
    "minimax:tool_call",
    "pad",
    "s",
    "seed:bos",
    "seed:eos",
    "sop",
    "start_function_call",
    "start_function_response",
    "start_of_turn",
    "think",
    "tool_call",
    "tool_response",
    "tools",
    "unk",
];

/// The corresponding tags of Mistral and GLM, which use square brackets.
const SQUARE_BRACKET_TAGS: [&str; 10] = [
    "ARGS",
    "AVAILABLE_TOOLS",
    "CALL_ID",
    "INST",
    "SYSTEM_PROMPT",
    "THINK",
    "TOOL_CALLS",
    "TOOL_CONTENT",
    "TOOL_RESULTS",
    "gMASK",
];

/// Inserts a space after the opening bracket of each control token. Some tokenizers would drop a zero-width character.
pub fn neutralize_control_tokens(text: &str) -> String {
    let mut neutralized = String::with_capacity(text.len());
    let mut copied_length = 0;
    for (index, bracket) in text.match_indices(['<', '[']) {
        let suffix = &text[index + 1..];
        let is_control_token = match bracket {
            "<" => is_pipe_delimited_tag(suffix) || is_listed_tag(suffix, &ANGLE_BRACKET_TAGS, '>'),
            _ => is_listed_tag(suffix, &SQUARE_BRACKET_TAGS, ']'),
        };
        if is_control_token {
            neutralized.extend([&text[copied_length..=index], " "]);
            copied_length = index + 1;
        }
    }
    neutralized + &text[copied_length..]
}

/// Whether `suffix`, the text after a `<`, continues a token such as `<|im_start|>`, DeepSeek's `<｜User｜>`, or Gemma's
/// `<|turn>` and `<turn|>`.
fn is_pipe_delimited_tag(suffix: &str) -> bool {
    match suffix.strip_prefix(['|', '｜']) {
        Some(name) => name.starts_with(|first: char| !first.is_whitespace() && first != '>'),
        None => {
            let remainder =
                suffix.trim_start_matches(|character: char| character.is_ascii_lowercase() || character == '_');
            remainder.len() < suffix.len() && remainder.starts_with("|>")
        }
    }
}

fn is_listed_tag(suffix: &str, names: &[&str], closing_bracket: char) -> bool {
    let suffix = suffix.strip_prefix('/').unwrap_or(suffix);
    names.iter().any(|name| suffix.strip_prefix(name).is_some_and(|remainder| remainder.starts_with(closing_bracket)))
}
