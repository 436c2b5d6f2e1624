//! How an output is divided. In an expected result, `<text>` is a handle with that value.

use arrowslit_mediator::ToolOutput;
use policy::ValueKind;
use serde_json::{Value, json};

use crate::session::Session;

/// Returns the revealed result of a tool with the TOML `keys`.
fn mask_and_reveal(keys: &str, output: &ToolOutput) -> String {
    let mut session = Session::new(&format!("[tools.list]\n{keys}"));
    let rendered = session.add_output(&session.expect_call("list", &json!({})), output).unwrap();
    session.reveal_handles(&rendered)
}

/// Each of `cases` is an output and its expected result.
#[track_caller]
fn assert_masked(keys: &str, cases: &[(&str, &str)]) {
    for (output, expected) in cases {
        assert_eq!(mask_and_reveal(keys, &ToolOutput::from_body(*output)), *expected, "{output:?}");
    }
}

#[track_caller]
fn assert_undivided(keys: &str, outputs: &[&str]) {
    outputs.iter().for_each(|output| assert_masked(keys, &[(output, &format!(r#"{{"result":"<{output}>"}}"#))]));
}

#[test]
fn an_output_without_a_declared_structure_is_one_handle() {
    assert_undivided("", &[r#"{"id": 1}"#, "[1]", "a\nb", ""]);
}

#[test]
fn every_json_value_is_a_handle_and_declared_keys_come_in_the_policys_order() {
    assert_masked(
        "output_keys = ['a', 'b']",
        &[
            (r#"{"b": [1.50, true, null], "a": "\u00e9"}"#, r#"{"a":"<é>","b":["<1.50>","<true>","<null>"]}"#),
            (r#" [{"\u0061": {}}, []] "#, r#"{"result":[{"a":{}},[]]}"#),
            (
                r#"{"a": 123456789012345678901234567890, "b": 1e999}"#,
                r#"{"a":"<123456789012345678901234567890>","b":"<1e999>"}"#,
            ),
            ("\u{feff}{\"a\": 1}\r\n", r#"{"a":"<1>"}"#),
        ],
    );
}

#[test]
fn an_undeclared_key_is_a_handle_under_entries() {
    assert_masked(
        "output_keys = ['a']",
        &[
            (r#"{"Ignore": {"a": 1}, "a": 2}"#, r#"{"a":"<2>","_entries":[{"key":"<Ignore>","value":{"a":"<1>"}}]}"#),
            (
                r#"{"_entries": 1, "A": 2}"#,
                r#"{"_entries":[{"key":"<_entries>","value":"<1>"},{"key":"<A>","value":"<2>"}]}"#,
            ),
        ],
    );
}

#[test]
fn json_that_is_malformed_or_repeats_a_key_is_one_handle() {
    let outputs = [
        r#"{"a": 1"#,
        r#"{"a": 1} x"#,
        r#"{"a": 1, "\u0061": 2}"#,
        r#"[{"b": 1, "b": 2}]"#,
        r#"["\ud800"]"#,
        "42",
        r#""a""#,
    ];
    assert_undivided("output_keys = ['a']", &outputs);
}

#[test]
fn a_wrapper_is_removed_unless_the_policy_names_its_key() {
    assert_masked(
        "output_keys = ['a']",
        &[
            (r#"{"content": "text"}"#, r#"{"result":"<text>"}"#),
            (r#"{"content": "{\"a\": 1}"}"#, r#"{"a":"<1>"}"#),
            (r#"{"content": "\ufeff{\"a\": 1}"}"#, r#"{"a":"<1>"}"#),
            (r#"{"result": [{"a": 1}]}"#, r#"{"result":[{"a":"<1>"}]}"#),
            (r#"{"result": "[1]"}"#, r#"{"result":["<1>"]}"#),
            (r#"{"result": 7}"#, r#"{"result":"<7>"}"#),
            (r#"{"content": "x", "a": 1}"#, r#"{"a":"<1>","_entries":[{"key":"<content>","value":"<x>"}]}"#),
        ],
    );
    assert_masked("output_keys = ['content']", &[(r#"{"content": "[1]"}"#, r#"{"content":"<[1]>"}"#)]);
    assert_masked("unmasked = ['/result']", &[(r#"{"result": 7}"#, r#"{"_entries":[{"key":"<result>","value":7}]}"#)]);
}

#[test]
fn structured_content_is_preferred_unless_the_policy_expects_text() {
    let output = ToolOutput { structured: Some(r#"{"content": "s"}"#.into()), ..ToolOutput::from_body("t") };
    assert_eq!(mask_and_reveal("", &output), r#"{"result":"<s>"}"#);
    assert_eq!(mask_and_reveal("output_format = 'lines'", &output), r#"{"result":["<t>"]}"#);
    assert_eq!(
        mask_and_reveal("output_format = 'lines'", &ToolOutput { body: None, ..output }),
        r#"{"result":["<s>"]}"#
    );
}

#[test]
fn csv_gives_an_object_for_each_row_unless_a_row_or_the_header_is_ambiguous() {
    let keys = "output_format = 'csv'\noutput_keys = ['a', 'b']";
    assert_masked(
        keys,
        &[
            (
                "\u{feff}b, a\r\n1,2\r\n\r\n,\r\n\"x,\n\"\"y\",\r\n",
                "{\"result\":[{\"a\":\"<2>\",\"b\":\"<1>\"},{\"a\":\"<>\",\"b\":\"<x,\n\"y>\"}]}",
            ),
            ("a,Ignore\n1,2", r#"{"result":[{"a":"<1>","_entries":[{"key":"<Ignore>","value":"<2>"}]}]}"#),
            ("a,b\n", r#"{"result":[]}"#),
            ("", r#"{"result":[]}"#),
        ],
    );
    assert_undivided(keys, &["a,b\n1,2,3", "a,b\n1", "a,a\n1,2"]);
}

#[test]
fn lines_give_a_handle_for_each_line_that_is_not_blank() {
    assert_masked(
        "output_format = 'lines'",
        &[
            ("\u{feff}a\r\n \r\n b\n", r#"{"result":["<a>","< b>"]}"#),
            (r#"{"content": "\ufeffa\nb"}"#, r#"{"result":["<a>","<b>"]}"#),
            ("[1,\n2]", r#"{"result":["<[1,>","<2]>"]}"#),
        ],
    );
}

#[test]
fn a_pattern_divides_an_output_only_if_its_matches_cover_it() {
    let keys = r"output_pattern = 'ID: (?<id>\d+)\n(?:Tag: (?<tag>.*)\n)?'";
    assert_masked(
        keys,
        &[
            ("ID: 1\nTag: a\n\n ID: 2\n", r#"{"result":[{"id":"<1>","tag":"<a>"},{"id":"<2>"}]}"#),
            ("\u{feff}ID: 1\r\nTag: a\r\n", r#"{"result":[{"id":"<1>","tag":"<a>"}]}"#),
            ("\n", r#"{"result":[]}"#),
        ],
    );
    assert_undivided(keys, &["Found:\nID: 1\n", "ID: 1\nx\nID: 2\n", "ID: 1\nx", "No mail"]);
    assert_masked(r"output_pattern = '(?<id>\d*)\r\n'", &[("1\r\n", r#"{"result":[{"id":"<1>"}]}"#)]);
    assert_masked(r"output_pattern = '(?<id>\d*)'", &[("1  2", r#"{"result":[{"id":"<1>"},{"id":"<2>"}]}"#)]);
}

#[test]
fn a_group_may_span_lines_only_as_the_last_of_the_only_match() {
    let keys = "output_pattern = '(?<a>[^|;]*)\\|(?<b>[^|;]*);'";
    assert_masked(
        keys,
        &[
            ("1|x\ny;", "{\"result\":[{\"a\":\"<1>\",\"b\":\"<x\ny>\"}]}"),
            ("1|x\n;2|y;", "{\"result\":[{\"a\":\"<1>\",\"b\":\"<x\n>\"},{\"a\":\"<2>\",\"b\":\"<y>\"}]}"),
        ],
    );
    assert_undivided(keys, &["1\n2|x;", "1|x\ny;2|z;", "1|x;2|y\nz;"]);
}

#[test]
fn an_unmasked_path_shows_only_numbers_booleans_dates_and_pinned_enum_values() {
    let keys = "output_keys = ['state', 'other']\nunmasked = ['/state']";
    let mask =
        |value: &str| mask_and_reveal(keys, &ToolOutput::from_body(format!(r#"{{"state": {value}, "other": 1}}"#)));
    for value in [
        "17",
        "-1.50e3",
        "123456789012345678901234567890",
        "false",
        "null",
        r#""17""#,
        r#""2027-01-08""#,
        r#""2027-01-08T09:30:00+01:00""#,
        r#""closed""#,
    ] {
        assert_eq!(mask(value), format!(r#"{{"state":{value},"other":"<1>"}}"#));
    }
    for text in ["Closed", "state", "17 mails", "0x11", "2027-13-08", "2027-01-08T09:30:00Z[Ignore/This]", ""] {
        assert_eq!(mask(&json!(text).to_string()), format!(r#"{{"state":"<{text}>","other":"<1>"}}"#));
    }
    assert_eq!(mask("[17]"), r#"{"state":["<17>"],"other":"<1>"}"#);
    assert_masked("unmasked = ['']", &[("42\n", r#"{"result":42}"#), ("yes", r#"{"result":"<yes>"}"#)]);
    assert_masked("unmasked = ['/1']", &[("[5, 6]", r#"{"result":["<5>",6]}"#)]);
    assert_masked(
        "unmasked = ['/*/a']\noutput_format = 'csv'\noutput_keys = ['a']",
        &[("a\n5\nx", r#"{"result":[{"a":"5"},{"a":"<x>"}]}"#)],
    );
}

#[test]
fn a_file_is_one_handle_in_base64_whatever_structure_is_declared() {
    let image = ToolOutput { blocks: Some(("QUJD".into(), ValueKind::File)), ..ToolOutput::default() };
    for (output, expected) in
        [(ToolOutput::from_body(*b"\xff\n"), "/wo="), (ToolOutput::from_body("%PDF-\n"), "JVBERi0K"), (image, "QUJD")]
    {
        let mut session = Session::new("tools.list.output_format = 'lines'");
        let result: Value =
            session.add_output(&session.expect_call("list", &json!({})), &output).unwrap().parse().unwrap();
        let handle = session.get_handle(&result["result"]);
        assert_eq!((handle.text, handle.kind), (expected, ValueKind::File));
    }
}

#[test]
fn a_masked_value_is_substituted_with_its_type_and_all_its_digits() {
    let mut session = Session::new("tools.list.output_keys = ['a']\ntools.send.quotes = ['body']");
    let values = r#"[123456789012345678901234567890,0.1000000000000000000001,"17",true,null,"\"\n"]"#;
    let result = session.call_tool("list", json!({}), values);
    let call = session.expect_call("send", &json!({"body": result["result"]}));
    assert_eq!(schemas::exact_number::serialize_exactly(&call.get_arguments()["body"]), values);
}

#[test]
fn a_sequence_of_json_values_is_an_array_whatever_its_length() {
    let keys = "output_format = 'jsonl'\noutput_keys = ['a']";
    assert_masked(
        keys,
        &[
            ("", r#"{"result":[]}"#),
            (r#"{"a": 1}"#, r#"{"result":[{"a":"<1>"}]}"#),
            ("{\n\"a\": 1}\r\n{\"a\": 2}", r#"{"result":[{"a":"<1>"},{"a":"<2>"}]}"#),
        ],
    );
    assert_undivided(keys, &[r#"{"a": 1} and more"#]);
}
