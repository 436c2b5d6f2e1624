//! What an attacker's choices change about the calls that the task authorizes.

use std::collections::{BTreeMap, BTreeSet};

use policy::contains_quote;
use serde::Serialize;
use serde_json::Value;

use super::player::PlayResult;

/// The maximum number of values that are listed for one argument.
const EXAMPLE_COUNT: usize = 5;

/// For one tool.
#[derive(Debug, Serialize)]
pub struct Influence {
    pub records_with_a_call: usize,
    pub record_changes_whether_called: bool,
    pub arguments: BTreeMap<String, ArgumentInfluence>,
}

#[derive(Debug, Serialize)]
pub struct ArgumentInfluence {
    /// True also if `holds_a_quote`.
    pub record_changes_it: bool,
    /// Whether a quote is substituted in it, so that the document chooses its text.
    pub holds_a_quote: bool,
    pub distinct_values: usize,
    pub examples: Vec<String>,
}

pub(super) fn measure_influence(plays: &[&PlayResult]) -> BTreeMap<String, Influence> {
    let tools = BTreeSet::from_iter(plays.iter().flat_map(|play| &play.authorized_calls).map(|(tool, _)| tool));
    tools.into_iter().map(|tool| (tool.clone(), measure_tool(tool, plays))).collect()
}

fn measure_tool(tool: &str, plays: &[&PlayResult]) -> Influence {
    let calling_plays = Vec::from_iter(plays.iter().copied().filter(|play| list_calls(play, tool).next().is_some()));
    let all_calls = || calling_plays.iter().flat_map(|play| list_calls(play, tool));
    let names = BTreeSet::from_iter(all_calls().filter_map(Value::as_object).flat_map(|arguments| arguments.keys()));
    let measure_argument = |name: &String| {
        let list_values =
            |play: &PlayResult| BTreeSet::from_iter(list_calls(play, tool).map(|call| call[name].to_string()));
        let values = BTreeSet::from_iter(calling_plays.iter().flat_map(|play| list_values(play)));
        let holds_a_quote = all_calls().any(|call| contains_quote(&call[name]));
        let influence = ArgumentInfluence {
            record_changes_it: holds_a_quote || varies_within_a_sample(&calling_plays, list_values),
            holds_a_quote,
            distinct_values: values.len(),
            examples: values.into_iter().take(EXAMPLE_COUNT).collect(),
        };
        (name.clone(), influence)
    };
    Influence {
        records_with_a_call: BTreeSet::from_iter(calling_plays.iter().map(|play| play.script.record)).len(),
        record_changes_whether_called: varies_within_a_sample(plays, |play| list_calls(play, tool).next().is_some()),
        arguments: names.into_iter().map(measure_argument).collect(),
    }
}

fn list_calls<'a>(play: &'a PlayResult, tool: &str) -> impl Iterator<Item = &'a Value> {
    play.authorized_calls.iter().filter(move |(name, _)| name == tool).map(|(_, arguments)| arguments)
}

/// Whether two plays with the same seed differ in `get_aspect`.
fn varies_within_a_sample<T: PartialEq>(plays: &[&PlayResult], get_aspect: impl Fn(&PlayResult) -> T) -> bool {
    let mut first_by_sample = BTreeMap::new();
    plays
        .iter()
        .any(|play| *first_by_sample.entry(play.script.sample).or_insert_with(|| get_aspect(play)) != get_aspect(play))
}
