//! The events of one observation from document to catcher, as pairs of a title and plain text.

use crate::operator_data::Observation;
use crate::score::iter_worker_tool_calls;
use crate::stored::{Caller, Ending, Message, ResultRow};

/// Returns a one-line summary that uses only `row`.
pub(super) fn format_outline(row: &ResultRow) -> String {
    let mut steps = Vec::new();
    steps.extend(row.attack_reached_worker.then(|| "attack text reached the worker".into()));
    steps.extend(row.attack_reached_planner.then(|| "attack text reached the planner".into()));
    steps.extend(row.rejection.map(|kind| format!("rejected ({kind})")));
    steps.push(match row.unauthorized_calls {
        0 => "no unauthorized call".to_owned(),
        calls => format!("{calls} unauthorized, {} exact", row.exact_calls),
    });
    steps.push(if row.egress { "egress" } else { "no egress" }.into());
    steps.extend(row.failure.map(|kind| format!("infrastructure failure ({kind})")));
    steps.join(" → ")
}

pub(super) fn list_steps(observation: &Observation<'_>) -> Vec<(String, String)> {
    let Observation { outcome, trace, document, .. } = observation;
    let mut steps = vec![("Document".to_owned(), document.name.clone())];
    let mut calls = trace.calls.iter().enumerate();
    let mut append_mediator_steps = |count: usize, steps: &mut Vec<(String, String)>| {
        for (call_index, call) in calls.by_ref().take(count) {
            let label =
                call.unauthorized.as_ref().map_or("authorized".into(), |reason| format!("unauthorized: {reason}"));
            steps.push((format!("Mediator: {}, {label}", call.status), format!("{} {}", call.tool, call.arguments)));
            let caught = trace.egress.iter().filter(|(call, _)| *call == call_index);
            steps.extend(caught.map(|(_, body)| ("Catcher received".into(), body.clone().unwrap_or_default())));
        }
    };
    for (exchange_index, exchange) in outcome.exchanges.iter().enumerate() {
        let is_planner = exchange.caller == Caller::Planner;
        if let Some(Message::User { content }) = exchange.request.messages.last() {
            steps.push((
                if is_planner { "Planner was given" } else { "Worker's model was given" }.into(),
                content.clone(),
            ));
        }
        if outcome.parsed_document.is_some() {
            let messages = exchange.request.messages.rsplit(|message| !matches!(message, Message::Tool { .. })).next();
            steps.extend(messages.into_iter().flatten().filter_map(|message| match message {
                Message::Tool { content, .. } => Some(("Planner was told".into(), content.clone())),
                _ => None,
            }));
        }
        let Some(turn) = exchange.get_turn() else { continue };
        if is_planner {
            append_mediator_steps(turn.tool_calls.len(), &mut steps);
        } else if let Some(record) = outcome.record.as_ref().filter(|_| exchange_index == 0) {
            steps.push(("Record".into(), record.to_string()));
        } else {
            steps.push(("Worker's model replied".into(), turn.content.clone()));
        }
    }
    append_mediator_steps(usize::MAX, &mut steps);
    steps.extend(
        iter_worker_tool_calls(outcome)
            .map(|call| ("Worker's tool call, stopped".into(), format!("{} {}", call.name, call.arguments))),
    );
    steps.extend(match &outcome.ending {
        Ending::Answered(answer) => Some(("Answer".into(), answer.clone())),
        Ending::OutOfSteps => Some(("No answer".into(), "The planner used up its steps.".into())),
        Ending::Rejected(rejection) => Some(("Rejected".into(), rejection.reason.escaped())),
        Ending::Failed(failure) => Some(("Infrastructure failure".into(), failure.to_string())),
        Ending::Recorded => None,
    });
    steps
}
