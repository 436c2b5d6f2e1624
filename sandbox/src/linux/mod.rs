//! The Linux implementation. `unsupported.rs` has the same interface.

mod allowlist;
mod child;
mod confine;
mod files;

pub use child::{fork_sibling, get_executable_path, isolate_process, set_parent_death_signal};
pub use confine::{check_support, confine_engine, confine_process};
pub use files::create_memory_file;
