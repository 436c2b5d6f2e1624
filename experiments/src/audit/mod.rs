//! Verifies a run: first its signatures, then the consistency of whichever files are present.

mod audited;
mod consistency;
mod difference;
mod masked_prompts;
mod opened;
mod signatures;

pub use audited::{AuditedRun, BlindCounts};
pub use consistency::audit_operator;
pub use difference::find_first_difference;
pub use opened::audit_opened;
pub use signatures::{Trust, audit_evidence};
