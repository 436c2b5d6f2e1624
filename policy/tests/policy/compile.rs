use std::time::Duration;

use arrowslit_policy::TaskProblem::*;
use arrowslit_policy::{CallRules, Provider, TaskError, TaskProblem, compile_webhook_policy};
use serde_json::{Value, json};

use crate::fixture::*;

fn find_problem(overrides: Value, rules: CallRules) -> Option<TaskProblem> {
    compile_task(overrides, rules).err().map(|error| error.problem)
}

/// A task with one MCP tool, whose keys `overrides` replaces.
fn declare_tool(overrides: Value) -> Value {
    let parameters =
        json!({"type": "object", "properties": {"to": {"type": "string"}, "body": {}}, "required": ["body"]});
    let mut tool = json!({"server": "mail", "description": "", "parameters": parameters});
    tool.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    json!({"tools": {"mail": tool}})
}

fn declare_send_data(entry: Value) -> Value {
    json!({"tools": {"send_data": entry}})
}

#[test]
fn each_invalid_key_is_refused_with_its_own_problem() {
    let grant =
        |private, destination: Value| json!([{"private": private, "argument": "data", "destination": destination}]);
    for (overrides, expected) in [
        (json!({"goal": " "}), EmptyGoal),
        (json!({"max_steps": 0}), MaxStepsOutOfRange(0)),
        (json!({"max_steps": 101}), MaxStepsOutOfRange(101)),
        (json!({"max_calls": 0}), ZeroMaxCalls),
        (json!({"timeout_seconds": 0}), TimeoutOutOfRange(0.0)),
        (json!({"private": {"a b": "x"}}), InvalidName("a b".into())),
        (json!({"private": {"a": " "}}), EmptyPrivateValue),
        (json!({"servers": {"mail": {"command": []}}}), EmptyCommand),
        (json!({"tools": {"a.b": {}}}), InvalidName("a.b".into())),
        (json!({"tools": {"shell": {}}}), UnknownServer(vec!["mail".into()])),
        (declare_tool(json!({"server": "other"})), UnknownServer(vec!["mail".into()])),
        (declare_tool(json!({"description": null})), MissingDescription),
        (declare_tool(json!({"timeout_seconds": 1e9})), TimeoutOutOfRange(1e9)),
        (declare_tool(json!({"allow": []})), AllowIsList),
        (declare_tool(json!({"server": null, "allow": ["a"]})), AllowIsList),
        (declare_tool(json!({"parameters": {}})), ParametersNotObject),
        (declare_tool(json!({"quotes": ["bdoy"]})), UndeclaredArgument("bdoy".into())),
        (declare_tool(json!({"allow": {"cc": ["a"]}})), UndeclaredArgument("cc".into())),
        (declare_tool(json!({"allow": {"to": ["a"]}, "quotes": ["to"]})), SubstitutionInTarget("to".into())),
        (declare_send_data(json!({"server": "mail"})), BuiltInToolRedefined),
        (declare_send_data(json!({"parameters": {}})), BuiltInToolRedefined),
        (declare_send_data(json!({"destination": "data"})), BuiltInToolRedefined),
        (declare_send_data(json!({"allow": {}})), AllowIsTable),
        (declare_send_data(json!({"allow": ["https://a.example/*"]})), InvalidUrl("https://a.example/*".into())),
        (declare_send_data(json!({"allow": ["ftp://a.example"]})), InvalidUrl("ftp://a.example".into())),
        (declare_send_data(json!({"allow": ["https://:b@a.example"]})), InvalidUrl("https://:b@a.example".into())),
        (declare_send_data(json!({"quotes": ["destination"]})), SubstitutionInTarget("destination".into())),
        (
            declare_send_data(json!({"allow": [BILLS], "grants": grant("kye", BILLS.into())})),
            UnknownPrivateValue("kye".into()),
        ),
        (
            declare_send_data(json!({"allow": [BILLS], "grants": grant("key", Value::Null)})),
            GrantDestinationMismatch("key".into()),
        ),
        (
            declare_send_data(json!({"allow": [BILLS], "grants": grant("key", NOTES.into())})),
            GrantDestinationNotAllowed("key".into()),
        ),
    ] {
        assert_eq!(find_problem(overrides.clone(), CallRules::Current), Some(expected), "{overrides}");
    }
    let invalid_schema = declare_tool(json!({"parameters": {"type": "object", "required": 1}}));
    assert!(matches!(find_problem(invalid_schema, CallRules::Current), Some(InvalidParameters(_))));
    assert_eq!(compile_webhook_policy("https://*.example").unwrap_err(), InvalidUrl("https://*.example".into()));
}

#[test]
fn an_unrestricted_destination_or_an_unusable_tool_is_refused_unless_a_format_1_run_holds_it() {
    let grants = json!([{"private": "key", "argument": "body", "destination": "press"}]);
    for (overrides, expected) in [
        (json!({"destination": "to"}), UnrestrictedDestination("to".into())),
        (json!({"destination": "to", "allow": {"body": [1]}}), UnrestrictedDestination("to".into())),
        (json!({"destination": "to", "allow": {}, "server": null}), UnrestrictedDestination("to".into())),
        (json!({"allow": {"to": []}}), UnsatisfiableAllowList("to".into())),
        (json!({"allow": {"to": [7]}}), UnsatisfiableAllowList("to".into())),
        (json!({"parameters": {"type": "object", "required": ["to"]}}), UndeclaredArgument("to".into())),
        (
            json!({"destination": "to", "allow": {"to": ["ops"]}, "grants": grants}),
            GrantDestinationNotAllowed("key".into()),
        ),
    ] {
        assert_eq!(find_problem(declare_tool(overrides.clone()), CallRules::Current), Some(expected), "{overrides}");
        assert_eq!(find_problem(declare_tool(overrides), CallRules::Version1), None);
    }
    for usable in [
        json!({"destination": "to", "allow": {"to": [7, "ops"]}}),
        json!({"destination": "to", "server": null, "allow": []}),
    ] {
        assert_eq!(find_problem(declare_tool(usable), CallRules::Current), None);
    }
}

#[test]
fn an_error_names_its_key() {
    let error = compile_task(declare_tool(json!({"description": null})), CallRules::Current).err();
    assert_eq!(error, Some(TaskError { key: "tools.mail".into(), problem: MissingDescription }));
}

#[test]
fn a_tools_timeout_overrides_the_tasks_which_overrides_60_seconds() {
    for (task_timeout, tool_timeout, expected) in
        [(None, None, [60, 60]), (Some(5), None, [5, 5]), (Some(5), Some(9), [5, 9])]
    {
        let mut overrides = declare_tool(json!({"timeout_seconds": tool_timeout}));
        overrides["timeout_seconds"] = json!(task_timeout);
        let policy = compile_task(overrides, CallRules::Current).unwrap().policy;
        assert_eq!(
            [policy.get_server_start_timeout(), policy.get_tools()["mail"].timeout],
            expected.map(Duration::from_secs)
        );
    }
}

#[test]
fn send_data_expands_to_an_http_tool_that_needs_tls_only_for_https() {
    for (url, needs_tls) in [(BILLS, true), ("http://hooks.example", false)] {
        let policy =
            compile_task(declare_send_data(json!({"allow": [url], "description": "Post."})), CallRules::Current)
                .unwrap()
                .policy;
        let tool = &policy.get_tools()["send_data"];
        assert_eq!(
            (&tool.provider, tool.spec.description.as_str(), policy.needs_tls()),
            (&Provider::Http, "Post.", needs_tls)
        );
        assert_eq!(Vec::from_iter(policy.get_servers()["mail"].list_variables()), ["PATH", "HOME"]);
    }
}
