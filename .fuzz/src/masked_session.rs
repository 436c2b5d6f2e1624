//! The parts of a session with `[query]` that the `masking` and `handles` fuzzers share.

use mediator::{HandleStore, OutputOrigin, PrivateValues, ToolOutput, mask_output};
use policy::{CallRules, Policy, compile_policy};
use schemas::masked::MaskedOutput;
use serde_json::{Value, json};

/// The private value `key`, which no tool is granted.
pub const PRIVATE_VALUE: &str = "\u{e000}";

/// Compiles a policy of contained `tools`, each with the arguments `to` and `body`.
pub fn compile_tools(mut tools: Value) -> Policy {
    for tool in tools.as_object_mut().unwrap().values_mut() {
        tool["description"] = "".into();
        tool["parameters"] = json!({"type": "object", "properties": {"to": {}, "body": {}}});
    }
    compile_policy(&serde_json::from_value(json!({"query": {}, "tools": tools})).unwrap(), CallRules::Current).unwrap()
}

/// Its tag is `k7qx`.
pub fn create_store() -> HandleStore {
    let private_values = PrivateValues::new([("key".into(), PRIVATE_VALUE.into())].into());
    HandleStore::new(private_values.into(), Some("k7qx".to_owned().try_into().unwrap()))
}

/// Masks `body` as the output of a call of the tool `name` without arguments.
pub fn mask_body(store: &mut HandleStore, policy: &Policy, name: &str, body: &[u8]) -> MaskedOutput {
    let rules = &policy.get_tools()[name].output;
    let origin =
        OutputOrigin { name, server: name, rules, arguments: &Default::default(), inputs: &Default::default() };
    mask_output(store, origin, &ToolOutput::from_body(body)).expect("the input is below every limit")
}
