//! Arbitrary bytes as the output of one tool of each format.

#![no_main]

use std::collections::BTreeSet;
use std::sync::LazyLock;

use arrowslit_fuzz::masked_session::{compile_tools, create_store, mask_body};
use mediator::HandleStore;
use policy::{Handle, HandleLookup, Policy, ValueKind, resolve_handle};
use schemas::contract::parse_strict_json;
use schemas::exact_number::{protect_numbers, serialize_exactly};
use schemas::placeholder::parse_whole_placeholder;
use serde_json::{Value, json};

const KEYS: [&str; 3] = ["mails", "id", "body"];

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    compile_tools(json!({
        "json": {"output_keys": KEYS, "item_path": "/mails/*", "item_id": ["/id"], "unmasked": ["/mails/*/id"]},
        "csv": {"output_keys": KEYS, "output_format": "csv", "item_path": "/*", "item_id": ["/id"], "unmasked": ["/*/id"]},
        "jsonl": {"output_keys": KEYS, "output_format": "jsonl", "item_path": "/*", "item_id": ["/id"]},
        "lines": {"output_format": "lines", "item_path": "/*"},
        "pattern": {"output_pattern": r"ID: (?<id>.*)\n(?<body>[^;]*);", "item_path": "/*", "item_id": ["/id"]},
    }))
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for tool in POLICY.get_tools().keys() {
        let mut store = create_store();
        let json = mask_body(&mut store, &POLICY, tool, body).render_json(store.get_tag().unwrap()).unwrap();
        let result = parse_strict_json(&protect_numbers(&json)).expect("the planner gets JSON with distinct keys");
        let value = result.get("result").unwrap_or(&result);
        let handle_count = store.count_handles();
        assert_eq!(list_handles(&store, value, "").len(), handle_count as usize, "{tool}: {json}");

        let rows = if tool == "json" { &value["mails"] } else { value };
        let mut items = BTreeSet::new();
        for row in rows.as_array().into_iter().flatten() {
            let handles = list_handles(&store, row, "");
            let sources = Vec::from_iter(BTreeSet::from_iter(handles.iter().flat_map(|handle| handle.sources)));
            assert!(sources.len() <= 1, "{tool}: {json}");
            assert!(sources.iter().all(|source| !source.is_mixed && items.insert(source.item)), "{tool}: {json}");
        }
        if !value.is_string() {
            assert_no_value_is_lost(
                tool,
                str::from_utf8(body).expect("a file is one handle"),
                &restore_value(&store, value),
            );
        }

        mask_body(&mut store, &POLICY, tool, body);
        assert_eq!(store.count_handles(), 2 * handle_count);
        for index in 0..handle_count {
            let [first, second] = [index, index + handle_count].map(|index| store.get_handle(index).unwrap());
            assert_eq!((first.text, first.sources[0].account), (second.text, second.sources[0].account));
        }
    }
});

fn find_handle<'a>(store: &'a HandleStore, value: &Value) -> Option<Handle<'a>> {
    Some(resolve_handle(store, parse_whole_placeholder(value.as_str()?)?).expect("the handle exists").handle)
}

/// Asserts that `value`, which stands under `key`, and the paths of its handles hold no word of the output.
fn list_handles<'a>(store: &'a HandleStore, value: &Value, key: &str) -> Vec<Handle<'a>> {
    match (value, find_handle(store, value)) {
        (Value::Array(items), _) => items.iter().flat_map(|item| list_handles(store, item, key)).collect(),
        (Value::Object(members), _) => {
            assert!(
                members.keys().all(|key| KEYS.contains(&&**key) || ["_entries", "key", "value"].contains(&&**key)),
                "{value}"
            );
            members.iter().flat_map(|(key, member)| list_handles(store, member, key)).collect()
        }
        (_, Some(handle)) => {
            let mut segments = handle.path.unwrap_or_default().split('/').skip(1);
            assert!(segments.all(|segment| segment == "*" || KEYS.contains(&segment)), "{:?}", handle.path);
            vec![handle]
        }
        (_, None) => {
            let json = serialize_exactly(value);
            let text = json.trim_matches('"');
            let is_wordless = text.chars().all(|character| "0123456789+-.:eETZ ".contains(character));
            assert!(key == "id" && (is_wordless || ["true", "false", "null"].contains(&text)), "{key}: {json}");
            Vec::new()
        }
    }
}

/// The inverse of masking.
fn restore_value(store: &HandleStore, value: &Value) -> Value {
    match (value, find_handle(store, value)) {
        (Value::Array(items), _) => items.iter().map(|item| restore_value(store, item)).collect(),
        (Value::Object(members), _) => {
            let fields = members.iter().filter(|(key, _)| *key != "_entries").map(|(key, field)| (key.as_str(), field));
            let entries = value["_entries"].as_array().into_iter().flatten();
            let entries = entries.map(|entry| (find_handle(store, &entry["key"]).unwrap().text, &entry["value"]));
            fields.chain(entries).map(|(key, member)| (key, restore_value(store, member))).collect()
        }
        (_, Some(Handle { text, kind: ValueKind::Json, .. })) => {
            parse_strict_json(&protect_numbers(text)).unwrap_or_default()
        }
        (_, Some(handle)) => handle.text.into(),
        (_, None) => value.clone(),
    }
}

/// Compares `restored` with an independent reading of `text`, unless that has a wrapper.
fn assert_no_value_is_lost(tool: &str, text: &str, restored: &Value) {
    let text = text.trim_start_matches('\u{feff}');
    let members =
        serde_json::from_str::<std::collections::HashMap<String, serde::de::IgnoredAny>>(text).unwrap_or_default();
    if members.len() == 1 && (members.contains_key("content") || members.contains_key("result")) {
        return;
    }
    match (tool, parse_strict_json(&protect_numbers(text))) {
        ("json", Ok(expected)) => assert_eq!(*restored, expected),
        ("lines", _) => assert_eq!(*restored, Value::from_iter(text.lines().filter(|line| !line.trim().is_empty()))),
        ("pattern", _) => {
            let rows = restored.as_array().unwrap().iter();
            let rebuilt =
                rows.map(|row| format!("ID:{}{};", row["id"].as_str().unwrap(), row["body"].as_str().unwrap()));
            let [rebuilt, expected] =
                [&String::from_iter(rebuilt), text].map(|text| text.replace(char::is_whitespace, ""));
            assert_eq!(rebuilt, expected);
        }
        _ => {}
    }
}
