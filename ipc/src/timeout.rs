//! Timeouts that do not run while this process is suspended.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::error::ChannelError;

/// The longest single `poll`. One that takes longer was interrupted by a suspension, and is charged only this much.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The time that may still be spent waiting. Unlike a deadline, it is not consumed between waits, or by Ctrl-Z, a frozen
/// container or a paused virtual machine.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(Option<Duration>);

impl Timeout {
    pub const NONE: Self = Self(None);

    pub fn new(duration: Duration) -> Self {
        Self(Some(duration))
    }

    pub(crate) fn is_finite(&self) -> bool {
        self.0.is_some()
    }
}

/// Waits until a descriptor has data or is closed, and returns the index of the first such descriptor.
pub fn wait_until_readable(descriptors: &[BorrowedFd<'_>], timeout: &mut Timeout) -> Result<usize, ChannelError> {
    let mut polled = Vec::from_iter(descriptors.iter().map(|descriptor| PollFd::new(*descriptor, PollFlags::POLLIN)));
    loop {
        if timeout.0 == Some(Duration::ZERO) {
            return Err(ChannelError::TimedOut);
        }
        let started_at = Instant::now();
        let interval = timeout.0.map(|remaining| remaining.clamp(Duration::from_millis(1), POLL_INTERVAL));
        match poll(&mut polled, interval.and_then(|interval| interval.try_into().ok()).unwrap_or(PollTimeout::NONE)) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        timeout.0 = timeout.0.map(|remaining| remaining.saturating_sub(started_at.elapsed().min(POLL_INTERVAL)));
        if let Some(index) = polled.iter().position(|descriptor| descriptor.any() != Some(false)) {
            return Ok(index);
        }
    }
}
