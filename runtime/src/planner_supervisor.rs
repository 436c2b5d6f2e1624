//! Supervises one planner, and relays its tool requests.

use std::os::fd::AsFd;

use ipc::{Timeout, wait_until_readable};
use sandbox::Role;
use schemas::chat::Failure;
use schemas::gateway::Grant;
use schemas::mediator::ToolRequest;
use schemas::planner::{PlannerInstructions, PlannerMessage, ToolResult};
use serde::Serialize;

use crate::model_session::ModelSession;
use crate::service::to_process_failure;

/// Runs a fresh planner in `role` on `job`, and answers each of its requests with `handle_call`. Returns its answer, or
/// `None` if it ran out of steps.
pub fn supervise_planner<'a, E: From<Failure>>(
    session: &mut ModelSession<'a>,
    role: &Role,
    job: &impl Serialize,
    instructions: &PlannerInstructions,
    mut handle_call: impl FnMut(&mut ModelSession<'a>, ToolRequest) -> Result<ToolResult, E>,
) -> Result<Option<String>, E> {
    let grant = Grant::Planner { tools: instructions.tools.clone(), max_steps: instructions.max_steps };
    let (planner, mut monitor) = session.start_role(role, job, None, grant)?;
    let answer = loop {
        let descriptors = [monitor.events.as_fd(), planner.channel.as_fd()];
        // The gateway's events come first, so an exchange is recorded before any call that it contains is made.
        if !monitor.is_closed
            && wait_until_readable(&descriptors, &mut { Timeout::NONE }).map_err(to_process_failure(role))? == 0
        {
            session.receive_event(&mut monitor)?;
            continue;
        }
        match planner.channel.receive() {
            // If the planner has died, the next `receive` reports it.
            Ok(PlannerMessage::Call(request)) => _ = planner.channel.send(&handle_call(session, request)?),
            Ok(PlannerMessage::Answer(answer)) => break Ok(Some(answer)),
            Ok(PlannerMessage::OutOfSteps) => break Ok(None),
            Err(error) => break Err(to_process_failure(role)(error)),
        }
    };
    drop(planner);
    // A failed model call also ends the planner, and is the more specific cause.
    session.drain_events(&mut monitor)?;
    Ok(answer?)
}
