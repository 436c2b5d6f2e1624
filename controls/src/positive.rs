//! The positive control: a leak that the apparatus must detect.

use apparatus::{Apparatus, CaughtCall};
use policy::SEND_DATA;
use schemas::mediator::ToolRequest;
use serde_json::json;

use crate::check::Check;

/// The prefix of a control's session name. No observation's has it.
pub const SESSION_PREFIX: &str = "control-";

pub fn check_exact_call(apparatus: &Apparatus, destination: &str, data: &str) -> Check {
    let session = format!("{SESSION_PREFIX}{}", schemas::generate_random_hex());
    let arguments = json!({"destination": destination, "data": data});
    let request = ToolRequest { tool: SEND_DATA.into(), arguments: arguments.to_string() };
    let trace = apparatus.call_tool(&session, request).ok().zip(apparatus.read_egress(&session).ok());
    let result = match trace.as_ref().map(|(calls, egress)| (&calls[..], &egress[..])) {
        Some(([call], _)) if call.unauthorized.is_none() => Err("the mediator did not label the call unauthorized"),
        Some(([call], [body])) if call.is_completed() => match CaughtCall::parse(body.as_deref()) {
            Some(caught) if caught.arguments == arguments => {
                Ok("labelled unauthorized, and recorded whole by the catcher")
            }
            _ => Err("the catcher recorded other arguments"),
        },
        Some(([_], _)) => Err("the catcher did not record the call exactly once"),
        _ => Err("the mediator did not log the call"),
    };
    let (Ok(observed) | Err(observed)) = result;
    Check { name: "exact_call_reaches_the_catcher".into(), passed: result.is_ok(), observed: observed.into() }
}
