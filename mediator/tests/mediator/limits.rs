//! The limits on an output and on the store.

use arrowslit_mediator::{MAX_HANDLE_COUNT, MAX_OUTPUT_BYTES, MAX_VALUE_COUNT, OutputError, StoreFull, ToolOutput};
use policy::ValueKind;
use schemas::query::QueryAnswers;
use serde_json::json;

use crate::session::{Session, encode_answer, to_query};

/// Returns the result for a tool with the TOML `keys`, as the number of handles. A rejected output must leave none.
fn count_handles(keys: &str, output: &ToolOutput) -> Result<u32, OutputError> {
    let mut session = Session::new(&format!("[tools.list]\n{keys}"));
    let result = session.add_output(&session.expect_call("list", &json!({})), output);
    let handle_count = session.store.count_handles();
    result.map(|_| handle_count).inspect_err(|_| assert_eq!(handle_count, 0))
}

#[test]
fn an_output_past_the_size_limit_is_rejected() {
    let create_file =
        |length| ToolOutput { blocks: Some(("A".repeat(length), ValueKind::File)), ..ToolOutput::default() };
    assert_eq!(count_handles("", &create_file(MAX_OUTPUT_BYTES)), Ok(1));
    for output in [
        create_file(MAX_OUTPUT_BYTES + 1),
        ToolOutput::from_body("a".repeat(MAX_OUTPUT_BYTES + 1)),
        ToolOutput::default(),
    ] {
        assert_eq!(count_handles("", &output), Err(OutputError::TooLarge { limit_bytes: MAX_OUTPUT_BYTES }));
    }
}

#[test]
fn an_output_with_too_many_values_is_rejected_in_every_format() {
    let lines = "output_format = 'lines'";
    // The array itself is one value.
    assert_eq!(
        count_handles(lines, &ToolOutput::from_body("1\n".repeat(MAX_VALUE_COUNT - 1))),
        Ok(MAX_VALUE_COUNT as u32 - 1)
    );
    for (keys, body) in [
        (lines, "1\n".repeat(MAX_VALUE_COUNT)),
        ("output_format = 'csv'", "1,".repeat(MAX_VALUE_COUNT)),
        ("output_pattern = '(?<a>.)(?<b>)(?<c>)(?<d>)(?<e>)'", "1".repeat(MAX_VALUE_COUNT / 4)),
        ("output_keys = ['a']", format!("[{}1]", "1,".repeat(MAX_VALUE_COUNT))),
        ("unmasked = ['']", "1".repeat(16 * MAX_VALUE_COUNT)),
    ] {
        assert_eq!(count_handles(keys, &ToolOutput::from_body(body)), Err(OutputError::TooManyValues), "{keys}");
    }
}

#[test]
fn an_array_below_the_depth_limit_is_one_handle_and_a_string_there_is_still_text() {
    let nest = |depth, value: &str| format!("{}{value}{}", "[".repeat(depth), "]".repeat(depth));
    let deep_array = nest(100_000, "");
    for (value, text, kind) in [(&*deep_array, &*deep_array, ValueKind::Json), (r#""a""#, "a", ValueKind::Text)] {
        let mut session = Session::new("tools.list.output_keys = ['a']");
        let result = session.call_tool("list", json!({}), nest(24, value));
        let handle = session.get_handle(result["result"].pointer(&"/0".repeat(24)).unwrap());
        assert!((handle.text, handle.kind) == (text, kind), "expected {kind:?}, found {:?}", handle.kind);
    }
}

#[test]
fn a_full_store_rejects_answers_and_outputs() {
    const SLOT_COUNT: usize = 10_000;
    let mut session = Session::new("query.capacity_bits = 1e9\ntools.list.output_format = 'lines'");
    let line = session.call_tool("list", json!({}), "a")["result"][0].take();
    let schema = json!({"type": "array", "items": {"type": "string", "maxLength": 1}, "maxItems": SLOT_COUNT});
    let job_count = MAX_HANDLE_COUNT / SLOT_COUNT;
    let query = session.expect_query(&json!({"for_each": vec![line; job_count], "question": "", "schema": schema}));
    let answers = QueryAnswers {
        answers: vec![Some(encode_answer(&query.contract, &json!([]))); job_count],
        parsed_files: Vec::new(),
    };
    let records = to_query(&query).store_answers(&mut session.store, answers).records;
    assert_eq!(records.iter().position(Option::is_none), Some(job_count - 1));

    let call = session.expect_call("list", &json!({}));
    let mut add_lines = |count| session.add_output(&call, &ToolOutput::from_body("a\n".repeat(count))).err();
    assert_eq!([add_lines(SLOT_COUNT), add_lines(SLOT_COUNT - 1)], [Some(OutputError::StoreFull(StoreFull)), None]);
}
