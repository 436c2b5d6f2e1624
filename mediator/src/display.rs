//! The values of handles, for the log, an approver and the operator. None of it goes to a planner.

use std::collections::BTreeSet;
use std::convert::Infallible;

use policy::{HandleLookup, resolve_handle};
use schemas::UntrustedText;
use schemas::audit::Quotes;
use schemas::mediator::SessionSummary;
use schemas::placeholder::{Placeholder, replace_placeholders};
use serde_json::Value;

use crate::handle_store::HandleStore;

/// The limit on the values in one message. Even when escaped, two such lists fit in a frame.
const MAX_SHOWN_BYTES: usize = 1 << 20;

/// The value of each of `indices` that has one, by placeholder.
pub fn collect_quotes(handles: &HandleStore, indices: impl IntoIterator<Item = u32>) -> Quotes {
    let mut bytes_left = MAX_SHOWN_BYTES;
    let quotes = indices.into_iter().filter_map(|index| {
        let text = limit_text(handles.get_handle(index)?.text, &mut bytes_left);
        Some((
            Placeholder::from_index(handles.get_tag(), index).to_string(),
            text.try_into().expect("the text is within its limit"),
        ))
    });
    quotes.collect()
}

/// In the answer a value is a JSON string inside a marker that it cannot close. A private value stays a placeholder.
/// A session with a tag lists only `used_indices` and the handles of the answer.
pub fn summarize_session(
    handles: &HandleStore,
    mut used_indices: BTreeSet<u32>,
    answer: Option<&str>,
) -> SessionSummary {
    let mut bytes_left = MAX_SHOWN_BYTES;
    let mut mark_value = |placeholder: Placeholder<'_>| {
        Ok::<_, Infallible>(resolve_handle(handles, placeholder).ok().map(|resolved| {
            used_indices.insert(resolved.index);
            format!("[quoted: {}]", Value::from(limit_text(&resolved.text, &mut bytes_left)))
        }))
    };
    let Ok(untrusted_answer) = answer.map(|answer| replace_placeholders(answer, &mut mark_value)).transpose();
    if handles.get_tag().is_none() {
        used_indices.extend(0..handles.count_handles());
    }
    SessionSummary { quotes: collect_quotes(handles, used_indices), untrusted_answer }
}

/// Truncates and escapes a provider's message, so that it may be printed and logged.
pub fn sanitize_message(message: &str) -> String {
    UntrustedText::from_truncated(message).escaped()
}

fn limit_text(text: &str, bytes_left: &mut usize) -> String {
    let (shown, rest) = text.split_at(text.floor_char_boundary(*bytes_left));
    *bytes_left -= shown.len();
    if rest.is_empty() { shown.into() } else { format!("{shown}[{} more bytes are not shown]", rest.len()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::handle_store::tests::{add_quotes, create_store};

    #[test]
    fn an_answer_marks_each_quote_and_keeps_private_placeholders() {
        let mut store = create_store();
        add_quotes(&mut store, 1, &[(0, "\"]")]).unwrap();
        let summary = summarize_session(&store, BTreeSet::new(), Some("{{quote:0}} {{quote:1}} {{pin}}"));
        assert_eq!(summary.untrusted_answer.unwrap(), r#"[quoted: "\"]"] {{quote:1}} {{pin}}"#);
        assert_eq!(Vec::from_iter(summary.quotes.keys()), ["{{quote:0}}"]);
    }

    #[test]
    fn a_truncated_value_says_how_much_is_missing() {
        let bytes_left = &mut 5;
        assert_eq!(
            [limit_text("abc", bytes_left), limit_text("déf", bytes_left)],
            ["abc", "d[3 more bytes are not shown]"]
        );
    }
}
