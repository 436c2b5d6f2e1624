//! Why a message was not sent or received.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("the other process closed the connection")]
    Closed,
    #[error("the other process did not respond before the timeout")]
    TimedOut,
    #[error("a frame has {length} bytes; the limit is {limit}")]
    TooLong { length: usize, limit: usize },
    /// Carries no parser message, which would quote the frame.
    #[error("a frame is not a valid message for this connection")]
    Malformed,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ChannelError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

impl From<nix::errno::Errno> for ChannelError {
    fn from(errno: nix::errno::Errno) -> Self {
        io::Error::from(errno).into()
    }
}
