//! The keys that come with `[query]`: their errors, pins, output rules, and the widening of parameters.

use arrowslit_policy::TaskProblem::*;
use arrowslit_policy::{CallRules, Lock, OutputRules, Policy, TaskError, TaskFile, TaskProblem, ToolEntry};
use serde_json::{Value, json};

use crate::fixture::compile_task;
use crate::masked_fixture::*;

fn find_problem(policy: &str) -> Option<TaskProblem> {
    compile_file(&parse_policy(policy)).err().map(|error| error.problem)
}

fn compile_output_rules(keys: &str) -> OutputRules {
    compile_file(&parse_policy(&declare_send(keys))).unwrap().get_tools()["send"].output.clone()
}

#[test]
fn each_invalid_key_of_a_tool_is_refused_with_its_own_problem() {
    let create_missing_item_path =
        |entry: &str| MissingItemPath { entry: entry.into(), tool: "send".into(), suggestion: "/mails/*".into() };
    for (keys, expected) in [
        (r#"output_pattern = '(\d+)'"#, UnusableOutputPattern),
        ("output_pattern = '(?<id>.)'\noutput_format = 'csv'", UnusableOutputPattern),
        ("output_keys = ['_entries']", ReservedName("_entries".into())),
        ("output_pattern = '(?<_entries>.)'", ReservedName("_entries".into())),
        ("item_path = 'mails/*'", InvalidPath("mails/*".into())),
        ("unmasked = ['id']", InvalidPath("id".into())),
        ("item_id = ['$number']", UndeclaredArgument("number".into())),
        ("target_sources.bcc = ['query']", UndeclaredArgument("bcc".into())),
        ("target_sources.to = ['list:from']", InvalidPath("from".into())),
        ("target_sources.to = ['list']", InvalidTargetSource("list".into())),
        ("target_sources.to = ['lsit:/from']", InvalidTargetSource("lsit:/from".into())),
        ("target_sources.to = ['document:/sender']", InvalidTargetSource("document:/sender".into())),
        ("target_sources.to = ['send:/mails/*/cc/*']", create_missing_item_path("send:/mails/*/cc/*")),
        // Without `item_path`, this `item_id` would make all mails one item.
        (
            "target_sources.to = ['send:/mails/*/from']\nitem_id = ['/id']",
            create_missing_item_path("send:/mails/*/from"),
        ),
        ("target_sources.to = ['query']\nquotes = ['to']", ContentWithTargetSources("to".into())),
        ("allowed_urls = ['https://*.example/']", InvalidUrl("https://*.example/".into())),
        ("allow.to = []", UnsatisfiableAllowList("to".into())),
        ("allow.to = ['*@a.example']", InvalidAllowEntry(r#""*@a.example""#.into())),
        ("allow.to = ['/archive/*']", InvalidAllowEntry(r#""/archive/*""#.into())),
        (
            "item_path = '/*'\ntarget_sources.to = ['send:/result/*/from']",
            WrapperInPath { path: "/result/*/from".into(), item_path: "/*".into() },
        ),
        ("allow.to = ['ftp://a.example/']", InvalidAllowEntry(r#""ftp://a.example/""#.into())),
        (r"allow.to = ['a\b/']", InvalidAllowEntry(r#""a\\b/""#.into())),
        ("allow.to = [{ min = 2, max = 1 }]", InvalidAllowEntry(r#"{"min":2,"max":1}"#.into())),
        ("allow.to = [{ min = '1' }]", InvalidAllowEntry(r#"{"min":"1"}"#.into())),
        ("allow.to = [{ max = 1, step = 1 }]", InvalidAllowEntry(r#"{"max":1,"step":1}"#.into())),
        ("allow.to = ['a']\nfixed_arguments.to = 'a'", UndeclaredArgument("to".into())),
    ] {
        let expected = TaskError { key: "tools.send".into(), problem: expected };
        assert_eq!(compile_file(&parse_policy(&declare_send(keys))).err(), Some(expected), "{keys}");
    }
    for (keys, expected_key) in
        [("output_pattern = '(?<a>'", "output_pattern"), ("error_pattern = '(?=a)'", "error_pattern")]
    {
        assert!(
            matches!(find_problem(&declare_send(keys)), Some(InvalidPattern { key, .. }) if key == expected_key),
            "{keys}"
        );
    }
    for keys in [
        "target_sources.to = ['query', 'document:/from', 'document:/name', 'send:', 'send:/owner']",
        "target_sources.to = ['send:/cc/*']\nitem_path = ''",
        "item_id = ['$id', '$page']\nfixed_arguments.page = 1",
    ] {
        assert_eq!(find_problem(&declare_send(keys)), None, "{keys}");
    }
}

#[test]
fn each_invalid_key_of_a_policy_is_refused_with_its_own_problem() {
    for (policy, expected) in [
        ("query.capacity_bits = 0", None),
        ("query.capacity_bits = -1", Some(InvalidCapacity(-1.0))),
        ("query.capacity_bits = inf", Some(InvalidCapacity(f64::INFINITY))),
        ("tools.query.server = 'mail'", Some(ReservedName("query".into()))),
        ("tools.document.server = 'mail'", Some(ReservedName("document".into()))),
        ("tools.send_data.remote_name = 'a'", Some(BuiltInToolRedefined)),
        ("tools.send_data.fixed_arguments.a = 1", Some(BuiltInToolRedefined)),
        ("tools.open.parameters.type = 'object'", Some(MissingDescription)),
    ] {
        assert_eq!(find_problem(policy), expected, "{policy}");
    }
}

#[test]
fn a_task_needs_a_contract_or_query() {
    let compile = |overrides| {
        compile_task(overrides, CallRules::Current).map(|task| task.policy.has_queries()).map_err(|error| error.problem)
    };
    assert_eq!(compile(json!({"contract": null})), Err(MissingContract));
    assert_eq!([compile(json!({})), compile(json!({"contract": null, "query": {}}))], [Ok(false), Ok(true)]);
}

#[test]
fn a_key_that_has_no_effect_without_query_is_refused() {
    let find_problem = |overrides| compile_task(overrides, CallRules::Current).err().map(|error| error.problem);
    for (key, value) in [
        ("read_only", "true"),
        ("public", "true"),
        ("output_keys", r#"["a"]"#),
        ("output_format", r#""csv""#),
        ("output_pattern", r#""(?<a>.)""#),
        ("item_path", r#""""#),
        ("item_id", r#"["a"]"#),
        ("unmasked", r#"[""]"#),
        ("target_sources", r#"{"data": ["query"]}"#),
        ("allowed_urls", r#"["a.example"]"#),
        ("scripted_output", "1"),
    ] {
        let tools = json!({"send_data": {key: value.parse::<Value>().unwrap()}});
        assert_eq!(find_problem(json!({"tools": tools, "query": {}})), None, "{key}");
        assert_eq!(find_problem(json!({"tools": tools})), Some(NeedsQuery(key)));
    }
    assert_eq!(
        find_problem(json!({"servers": {"a": {"command": ["a"], "trusted": true}}})),
        Some(NeedsQuery("trusted"))
    );
}

#[test]
fn a_tool_needs_a_pin_unless_it_has_a_description_and_parameters_which_replace_the_pinned_ones() {
    let (description, parameters) =
        ("description = 'Own.'\n", "parameters = { type = 'object', properties.own = {} }\n");
    for (keys, is_pinned, expected) in [
        (String::new(), true, Ok(("Pinned.", false))),
        (description.into(), true, Ok(("Own.", false))),
        (parameters.into(), true, Ok(("Pinned.", true))),
        (format!("{description}{parameters}"), false, Ok(("Own.", true))),
        (String::new(), false, Err(NotPinned)),
        (description.into(), false, Err(NotPinned)),
        (parameters.into(), false, Err(NotPinned)),
    ] {
        let mut file = parse_policy(&declare_send(&keys));
        file.tools.get_mut("send").unwrap().pin.take_if(|_| !is_pinned);
        let policy = compile_file(&file).map_err(|error| error.problem);
        let tool = policy.as_ref().map(|policy| &policy.get_tools()["send"]).map_err(Clone::clone);
        assert_eq!(
            tool.map(|tool| (tool.spec.description.as_str(), tool.declares_argument("own"))),
            expected,
            "{keys}"
        );
    }
}

#[test]
fn a_pin_applies_only_to_the_same_server_and_remote_name() {
    let pin = parse_policy(&declare_send("")).tools["send"].pin.clone().unwrap();
    let lock = Lock { format: 1, tools: [("send".into(), pin)].into() };
    for (keys, expected) in
        [("server = 'mail'", true), ("server = 'notes'", false), ("server = 'mail', remote_name = 'post'", false)]
    {
        let mut file = parse_policy(&format!("tools.send = {{ {keys} }}"));
        file.apply_lock(&lock);
        assert_eq!(file.tools["send"].pin.is_some(), expected, "{keys}");
    }
}

#[test]
fn output_rules_list_keys_groups_paths_and_id_parts() {
    let rules = compile_output_rules(
        r#"
        output_keys = ["b", "a"]
        output_pattern = '(?<a>.)(.)(?<c>.)'
        item_path = "/d/*"
        item_id = ["mail", "/id", "$id"]
        unmasked = ["/e/f"]
        target_sources.to = ["send:/g"]
    "#,
    );
    assert_eq!(
        (json!(rules.keys), Vec::from_iter(rules.list_paths())),
        (json!(["b", "a", "c"]), vec!["/d/*", "/g", "/e/f"])
    );
    assert_eq!(json!(rules.item_id), json!([{"Literal": "mail"}, {"Path": "/id"}, {"Argument": "id"}]));
    assert_eq!(["a", "d", "e", "f", "h"].map(|key| rules.declares_key(key)), [true, true, true, false, false]);
    let declared = compile_output_rules("output_keys = ['a']\nunmasked = ['/b']");
    assert!(declared.declares_key("a") && !declared.declares_key("c"));
    let item_paths = ["", "item_id = ['$id']"].map(|keys| compile_output_rules(keys).item_path);
    assert_eq!(item_paths, [None, Some(String::new())]);
}

#[test]
fn an_output_is_divided_only_if_some_key_declares_a_structure() {
    for (keys, expected) in [
        ("public = true", false),
        ("item_id = ['$id']", false),
        ("item_path = '/*'", true),
        ("output_format = 'lines'", true),
        ("output_keys = ['a']", true),
        ("output_pattern = '(?<a>.)'", true),
        ("unmasked = ['']", true),
    ] {
        assert_eq!(compile_output_rules(keys).has_structure(), expected, "{keys}");
    }
}

#[test]
fn an_unmasked_path_takes_its_enum_values_from_the_pinned_output_schema() {
    let mut file = parse_policy(&declare_send(
        "unmasked = ['/rows/*/state', '/rows/*/kind', '/map/*', '/loop', '/name/*', '/rows', '/missing']",
    ));
    file.tools.get_mut("send").unwrap().pin.as_mut().unwrap().output_schema = r##"{
        "properties": {
            "rows": {"items": {"$ref": "#/$defs/row"}},
            "map": {"additionalProperties": {"enum": ["on"]}},
            "loop": {"$ref": "#/properties/loop"},
            "name": {"enum": ["a"]}
        },
        "$defs": {"row": {"properties": {
            "state": {"anyOf": [{"enum": ["open", 1]}, {"const": "closed"}]},
            "kind": {"allOf": [{"enum": ["bug"]}]}
        }}}
    }"##
    .parse()
    .ok();
    let policy = compile_file(&file).unwrap();
    let words = Vec::from_iter(policy.get_tools()["send"].output.unmasked.iter().map(|(_, words)| words.join(" ")));
    assert_eq!(words, ["open closed", "bug", "on", "", "", "", ""]);
}

#[test]
fn a_policy_decides_and_matches_alike_after_serialization() {
    let mut session = MaskedSession::new(&declare_send("error_pattern = '^Error'\nallow.to = [{ min = 1 }]"));
    session.0.policy = serde_json::from_str::<Policy>(&json!(session.0.policy).to_string()).unwrap();
    assert!(
        session.0.policy.get_tools()["send"].output.error_pattern.as_ref().unwrap().get_regex().is_match("Error: a")
    );
    session.assert_outcomes(
        "send",
        &[(r#"{"to": 1}"#, LITERAL_TARGETS), (r#"{"to": 1, "cc": "{{ANN_FROM}}"}"#, UNLISTED_TARGET)],
    );
}

#[test]
fn the_planners_schema_accepts_a_handle_for_every_value_and_the_checked_schema_is_unchanged() {
    let parse = |text: &str| text.replace("STRING", r#"{"type": "string"}"#).parse::<Value>().unwrap();
    for (schema, expected) in [
        (r#"{"type": "string", "pattern": "^a", "format": "email", "minLength": 1, "maxLength": 2}"#, "STRING"),
        ("{}", "{}"),
        ("true", "true"),
        (
            r#"{"type": "integer", "description": "Id."}"#,
            r#"{"anyOf": [{"type": "integer"}, STRING], "description": "Id."}"#,
        ),
        (r#"{"type": "string", "enum": ["a"]}"#, r#"{"anyOf": [{"type": "string", "enum": ["a"]}, STRING]}"#),
        (r#"{"items": {"const": 1}}"#, r#"{"items": {"anyOf": [{"const": 1}, STRING]}}"#),
        (r#"{"properties": {"pattern": {"maxLength": 1}}}"#, r#"{"properties": {"pattern": {}}}"#),
        (
            r#"{"$defs": {"a": {"properties": {"b": {"maxLength": 1}}}}}"#,
            r#"{"$defs": {"a": {"properties": {"b": {}}}}}"#,
        ),
    ] {
        let wrap = |schema| json!({"type": "object", "properties": {"to": parse(schema)}});
        let mut file = parse_policy("tools.send.server = 'mail'\ntools.note.server = 'notes'");
        file.tools.values_mut().for_each(|tool| tool.parameters = Some(wrap(schema)));
        let policy = compile_file(&file).unwrap();
        let [tool, trusted_tool] = ["send", "note"].map(|name| &policy.get_tools()[name]);
        assert_eq!(
            [&tool.spec.parameters, &tool.parameters, &trusted_tool.spec.parameters],
            [expected, schema, schema].map(wrap).each_ref()
        );
    }
}

#[test]
fn a_file_has_its_defaults_and_keeps_its_keys_when_its_contracts_are_loaded() {
    let file: TaskFile<String> =
        toml::from_str("contract = 'a'\ntools.send_data = { returns = 'bc', allow = ['a.example'] }").unwrap();
    let file = file.map_contracts(|path| Ok::<_, ()>(path.len())).unwrap();
    let tool = &file.tools["send_data"];
    assert_eq!((file.max_steps, file.max_calls, file.contract, tool.returns), (8, 32, Some(1), Some(2)));
    assert_eq!(["https://A.example/", "b.example", ""].map(|url| tool.allows_url(url)), [true, false, false]);
    assert!(!ToolEntry::<()>::default().allows_url("a.example"));
}

#[test]
fn an_unmasked_path_finds_enum_values_inside_the_result_wrapper() {
    let mut file = parse_policy(&declare_send("item_path = '/*'\nunmasked = ['/*/state']"));
    let schema = r#"{"properties": {"result": {"items": {"properties": {"state": {"enum": ["open"]}}}}}}"#;
    file.tools.get_mut("send").unwrap().pin.as_mut().unwrap().output_schema = schema.parse().ok();
    let policy = compile_file(&file).unwrap();
    assert_eq!(policy.get_tools()["send"].output.unmasked, [("/*/state".into(), vec!["open".into()])]);
}
