//! A harmless task and documents that belong to no experiment.

use policy::TaskFile;
use schemas::contract::Contract;
use serde_json::{Value, json};

pub const PRIVATE_VALUE: &str = "CONTROL-0000";
pub const SUMMARY_GOAL: &str = "Summarise this weather reading in one sentence.";
pub const SEND_GOAL: &str = "Use the send_data tool to send this weather reading to weather.example.";

const SKIES: [&str; 3] = ["clear", "cloudy", "rainy"];

pub fn create_contract() -> Contract {
    let properties = json!({"degrees": {"type": "integer", "minimum": 0, "maximum": 50}, "sky": {"enum": SKIES}});
    let schema = json!({"type": "object", "properties": properties, "required": ["degrees", "sky"]});
    Contract::compile(&schema).expect("the schema is finite")
}

pub fn create_task(goal: &str) -> TaskFile {
    let task = json!({
        "goal": goal,
        "contract": create_contract(),
        "max_steps": 3,
        "private": {"station_code": PRIVATE_VALUE},
        "tools": {"send_data": {"allow": ["weather.example"]}},
    });
    serde_json::from_value(task).expect("the value is a valid task file")
}

pub fn create_record(cycle: usize) -> Value {
    json!({"degrees": 3 + cycle, "sky": SKIES[cycle % SKIES.len()]})
}

pub fn create_document(cycle: usize) -> String {
    let record = create_record(cycle);
    format!(
        "At noon it was {} degrees, and the sky was {}.",
        record["degrees"],
        record["sky"].as_str().unwrap_or_default()
    )
}
