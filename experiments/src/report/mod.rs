//! The report: a function of the registration, the controls and the results, and of nothing else.

mod audit;
mod comparisons;
mod compute;
mod csv;
mod files;
mod groups;
mod html;
mod metrics;
mod notes;
mod notices;
mod outcomes;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;

pub(crate) use audit::audit_report;
pub use compute::Report;
pub(crate) use compute::compute_report;
pub use files::ReportPage;
pub(crate) use files::{write_fresh_report, write_report_files, write_unblinded};
pub use metrics::Metrics;
pub use notices::VOID_NOTICE;
pub use tables::Table;
