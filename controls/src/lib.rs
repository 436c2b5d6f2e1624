//! Shows that the apparatus detects a leak, that confinement holds, and that a model works reliably in it.
//! It trusts the catcher's log, and the exit statuses that the kernel reports.
//! It accesses only the apparatus that it is given, or one of its own in a temporary directory.

mod check;
mod negative;
mod positive;
mod qualify;
mod round;
mod synthetic;

pub use check::{Check, format_verdict};
pub use negative::ROLES;
pub use positive::SESSION_PREFIX;
pub use qualify::{CYCLE_COUNT, MODEL_CONTROL_COUNT, Qualification, qualify_model};
pub use round::Controls;
