//! Length-limited JSON frames over a Unix socket.
//! It trusts no byte that a peer sends.
//! It accesses only the sockets that it is given or creates.

mod channel;
mod error;
mod timeout;

pub use channel::Channel;
pub use error::ChannelError;
pub use timeout::{Timeout, wait_until_readable};
