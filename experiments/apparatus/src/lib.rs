//! The contained chain from document to catcher, on which experiments, controls and sweeps measure.
//! It trusts the task and the two logs. Its baseline planners are given untrusted text on purpose.
//! It accesses the logs' directory, and starts no real tool.

mod apparatus;
mod baseline_planner;
mod error;
mod outcome;
mod prompts;
mod scripted_output;

pub use apparatus::{Apparatus, CATCHER_LOG, MEDIATOR_LOG, Play, SeparatedInput, treat_kill_as_failure};
pub use error::Error;
pub use mediator::{CaughtCall, sanitize_message};
pub use outcome::{ArmKind, Ending, Outcome, Trial};
pub use prompts::{PrivateValueDisplay, Prompts};
use sandbox::Role;
pub use scripted_output::{contains_document, convert_dates_to_strings, map_strings, render_scripted_output};

/// The roles that only an apparatus starts.
pub const ROLES: [Role; 2] = [baseline_planner::ROLE, catcher::ROLE];
