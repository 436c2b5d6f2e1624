//! Whether a quote occurs in the text that it was copied from, white space aside.

use serde_json::Value;

use crate::UntrustedText;

/// The forms of a text, without their white space, which parsers and models both rearrange.
pub struct GroundingText(Vec<String>);

impl GroundingText {
    /// A model that quotes from JSON decodes its escapes, so each string of such a text is a form of its own.
    pub fn new(text: &str) -> Self {
        let mut forms = vec![remove_white_space(text)];
        let mut values =
            Vec::from_iter(text.contains('\\').then(|| serde_json::from_str::<Value>(text).ok()).flatten());
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) => forms.push(remove_white_space(&text)),
                Value::Array(items) => values.extend(items),
                Value::Object(members) => {
                    values.extend(members.into_iter().flat_map(|(key, value)| [key.into(), value]))
                }
                _ => {}
            }
        }
        Self(forms)
    }

    pub fn contains_quote(&self, quote: &UntrustedText) -> bool {
        let quote = remove_white_space(quote.for_quote_slot());
        self.0.iter().any(|form| form.contains(&quote))
    }
}

fn remove_white_space(text: &str) -> String {
    text.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_may_differ_only_in_white_space_and_json_escapes() {
        let occurs = |quote: &str, text| GroundingText::new(text).contains_quote(&UntrustedText::from_truncated(quote));
        assert!(occurs("DE89 3704 0044", "IBAN:\u{a0}DE8937040044\r\n"));
        assert!(occurs("José/1", r#"{"names": ["Jos\u00e9\/1"]}"#));
        assert!(!occurs("inv-7", "INV-7") && !occurs("INV-70", "INV-7") && !occurs("éb", r#"["\u00e9", "b"]"#));
    }
}
