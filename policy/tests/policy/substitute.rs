use arrowslit_policy::{CallRules, contains_quote};
use serde_json::{Value, json};

use crate::fixture::*;

/// Each tries to close a different kind of context.
const HOSTILE_QUOTES: [&str; 7] =
    [r#"1, "admin": true"#, r#"1", "admin": "1"#, r#"1\", \"admin\": \"1"#, "1]", "true", "\\", "a\n\"}"];

/// `Q` in `template` stands for the placeholder of `quote`.
fn substitute(template: &str, quote: &'static str) -> String {
    Session::new(quote, CallRules::Current).get_body(BILLS, &template.replace('Q', "{{quote:0}}")).unwrap()
}

fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

#[test]
fn a_bare_placeholder_could_add_a_field_under_the_rules_of_format_1() {
    let session = Session::new(HOSTILE_QUOTES[0], CallRules::Version1);
    assert_eq!(parse_json(&session.get_body(BILLS, r#"{"n": {{quote:0}}}"#).unwrap())["admin"], true);
    assert_eq!(
        parse_json(&session.get_body(BILLS, r#"{"n": "{{quote:0}}"}"#).unwrap()),
        json!({"n": HOSTILE_QUOTES[0]})
    );
}

#[test]
fn a_quote_is_one_json_value_wherever_it_stands() {
    for quote in HOSTILE_QUOTES {
        for (template, expected) in [
            (r#"{"n": Q}"#, json!({"n": quote})),
            (r#"{"n": "Q"}"#, json!({"n": quote})),
            (
                r#"{"a": "}\"", "b": {"c": [Q]}, "d": "No. Q"}"#,
                json!({"a": "}\"", "b": {"c": [quote]}, "d": format!("No. {quote}")}),
            ),
            (r#" [Q, {}, "Q", Q]"#, json!([quote, {}, quote, quote])),
            (r#""Q""#, json!(quote)),
        ] {
            assert_eq!(parse_json(&substitute(template, quote)), expected, "{template}");
        }
    }
}

#[test]
fn a_quote_is_one_value_in_json_within_a_sentence_a_string_or_several_lines() {
    for quote in HOSTILE_QUOTES {
        let (value, object) = (json!(quote), json!({"n": quote}));
        assert_eq!(substitute(r#"Q "{ "n":Q} {Q"#, quote), format!(r#"{quote} "{{ "n":{value}}} {{{quote}"#));
        assert_eq!(substitute("{\"n\":\"Q\"}\n{\"n\":Q}", quote), format!("{object}\n{object}"));
        for template in [r#"{"payload": "{\"n\": \"Q\"}"}"#, r#"{"payload": "{\"n\": Q}"}"#] {
            assert_eq!(parse_json(parse_json(&substitute(template, quote))["payload"].as_str().unwrap()), object);
        }
    }
}

#[test]
fn a_quote_cannot_complete_invalid_json_with_a_field_of_its_own() {
    for (template, quote, expected) in [
        (r#"{"n": 1Q}"#, r#", "admin": true"#, r#"{"n": 1", \"admin\": true"}"#),
        (r#"{"n": Q"#, r#"1, "admin": true}"#, r#"{"n": "1, \"admin\": true}""#),
        ("{Q}", r#""admin": true"#, r#"{"\"admin\": true"}"#),
        ("[Q}, Q}]", r#"{"a": 1"#, r#"["{\"a\": 1"}, "{\"a\": 1"}]"#),
        ("[1, Q", "2, 3]", r#"[1, "2, 3]""#),
        (r#"{"n": "Q"#, r#"", "admin": true}"#, r#"{"n": "\", \"admin\": true}"#),
        (r#"{"n": "\Q \\Q"}"#, r#"", "a": ""#, r#"{"n": "\\\", \"a\": \" \\\", \"a\": \""}"#),
    ] {
        assert_eq!(substitute(template, quote), expected);
    }
}

#[test]
fn a_bare_quote_that_is_a_json_number_stays_one_with_all_its_digits() {
    for (quote, expected) in
        [("12.50", "12.50"), ("-123456789012345678901234567890", "-123456789012345678901234567890"), ("007", "\"007\"")]
    {
        assert_eq!(substitute(r#"{"n": Q}"#, quote), format!(r#"{{"n": {expected}}}"#));
    }
}

#[test]
fn a_quote_in_prose_and_json_without_a_placeholder_are_unchanged() {
    let quote = r#"{"a": "b"}"#;
    for template in ["Q", " Q\n", "No. Q", "[Q] Re: hello", "[Q](https://a.example)", r#"She said "Q"."#, "{name} Q"] {
        assert_eq!(substitute(template, quote), template.replace('Q', quote));
    }
    assert_eq!(substitute(r#"{ "a": "\u007b\u007bkey}}", "n": Q }"#, "1"), r#"{ "a": "\u007b\u007bkey}}", "n": 1 }"#);
}

#[test]
fn a_placeholder_that_the_model_rewrote_as_json_still_brings_its_quote() {
    let quote = HOSTILE_QUOTES[1];
    assert_eq!(substitute(r#"{"quote": 0}"#, quote), quote);
    assert_eq!(substitute(r#"{"a": {"quote": "0"}, "b": 1}"#, quote), json!({"a": quote, "b": 1}).to_string());
    assert_eq!(substitute(r#"[{"quote": 0}, {"quote": 0}]"#, quote), json!([quote, quote]).to_string());
    for other in [r#"{"quote": 1}"#, r#"{"quote": 0, "b": 1}"#, r#"[ {"quote": "x"} ]"#] {
        assert_eq!(substitute(other, quote), other);
    }
    let unlisted = json!({"body": {"quote": 0}});
    assert_eq!(Session::new(quote, CallRules::Current).get_arguments("draft", &unlisted), Ok(unlisted));
}

#[test]
fn contains_quote_finds_written_and_rewritten_placeholders_only() {
    let values = [json!(["a {{quote:3}}"]), json!({"a": {"quote": 3}}), json!("{{key}}"), json!({"quote": "x"})];
    assert_eq!(values.each_ref().map(contains_quote), [true, true, false, false]);
}
