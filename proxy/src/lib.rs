//! The MCP server: it lets a client read untrusted files as records, and never shows their text or their names.
//! It trusts the operator's contracts, and neither the files nor the client. A client may show its model our stderr.
//! It accesses stdio, the contracts' directory, and the visible regular files below one root.

mod document_tools;
mod error;
mod root;
mod server;

pub use document_tools::DocumentTools;
pub use error::Error;
pub use server::serve_stdio;
