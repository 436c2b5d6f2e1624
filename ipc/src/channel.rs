//! One end of a connection.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use interprocess::os::unix::uds_local_socket::Stream;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    Shutdown, recvmsg, sendmsg, shutdown,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::ChannelError;
use crate::timeout::{Timeout, wait_until_readable};

/// Size of the ancillary buffer of one message, which carries at most 8 descriptors.
const CONTROL_BUFFER_BYTES: usize = rustix::cmsg_space!(ScmRights(8));

const MESSAGE_FLAGS: (SendFlags, RecvFlags) = cfg_select! {
    target_os = "linux" => (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC),
    _ => (SendFlags::empty(), RecvFlags::empty()),
};

/// One end of a connection. A frame is a little-endian `u32` length, then that many bytes of JSON.
#[derive(Debug)]
pub struct Channel(Stream);

impl Channel {
    /// Large enough for the longest untrusted text with every byte escaped.
    pub const MAX_FRAME: usize = 16 << 20;

    /// A connection, as this end and the descriptor to pass to another process.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (local, remote) = UnixStream::pair()?;
        Ok((Self(local.into()), remote.into()))
    }

    pub fn send(&self, message: &impl Serialize) -> Result<(), ChannelError> {
        Ok((&self.0).write_all(&encode_frame(message)?)?)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<T, ChannelError> {
        self.receive_within(&mut { Timeout::NONE })
    }

    /// The timeout covers the whole frame, so a peer gains nothing by sending it slowly.
    pub fn receive_within<T: DeserializeOwned>(&self, timeout: &mut Timeout) -> Result<T, ChannelError> {
        let mut header = [0; 4];
        match self.fill_buffer(&mut header, timeout)? {
            0 => return Err(ChannelError::Closed),
            4 => {}
            _ => return Err(ChannelError::Malformed),
        }
        let length = u32::from_le_bytes(header) as usize;
        if length > Self::MAX_FRAME {
            return Err(ChannelError::TooLong { length, limit: Channel::MAX_FRAME });
        }
        let mut frame = vec![0; length];
        if self.fill_buffer(&mut frame, timeout)? < length {
            return Err(ChannelError::Malformed);
        }
        serde_json::from_slice(&frame).map_err(|_| ChannelError::Malformed)
    }

    /// Reads until the buffer is full or the peer closes the connection.
    fn fill_buffer(&self, buffer: &mut [u8], timeout: &mut Timeout) -> Result<usize, ChannelError> {
        let mut filled = 0;
        while filled < buffer.len() {
            if timeout.is_finite() {
                wait_until_readable(&[self.as_fd()], timeout)?;
            }
            match (&self.0).read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(filled)
    }

    /// Tells the peer that nothing more will be sent.
    pub fn shut_down_writing(&self) -> Result<(), ChannelError> {
        Ok(shutdown(self, Shutdown::Write).map_err(io::Error::from)?)
    }

    /// Waits for the peer to close its end, and returns whether it has. Unread data makes no difference.
    pub fn is_hung_up(&self, timeout: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.as_fd(), PollFlags::empty())], timeout) == Ok(1)
    }

    /// Sends a message together with descriptors, for [`Channel::receive_with`].
    pub fn send_with(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> Result<(), ChannelError> {
        let mut buffer = [MaybeUninit::uninit(); CONTROL_BUFFER_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut buffer);
        let fits = descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors));
        assert!(fits, "`descriptors` has more than 8 elements");
        // In one call, so that the peer is woken once.
        let bytes = [&[0], &encode_frame(message)?[..]].concat();
        let sent = sendmsg(self, &[IoSlice::new(&bytes)], &mut control, MESSAGE_FLAGS.0).map_err(io::Error::from)?;
        Ok((&self.0).write_all(&bytes[sent..])?)
    }

    /// Receives a message and exactly `N` descriptors. Only for a peer that is trusted.
    pub fn receive_with<T: DeserializeOwned, const N: usize>(&self) -> Result<(T, [OwnedFd; N]), ChannelError> {
        let mut buffer = [MaybeUninit::uninit(); CONTROL_BUFFER_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut buffer);
        let received =
            recvmsg(self, &mut [IoSliceMut::new(&mut [0])], &mut control, MESSAGE_FLAGS.1).map_err(io::Error::from)?;
        if received.bytes == 0 {
            return Err(ChannelError::Closed);
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        Ok((self.receive()?, descriptors.try_into().map_err(|_| ChannelError::Malformed)?))
    }
}

fn encode_frame(message: &impl Serialize) -> Result<Vec<u8>, ChannelError> {
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, message).map_err(|_| ChannelError::Malformed)?;
    let length = frame.len() - 4;
    if length > Channel::MAX_FRAME {
        return Err(ChannelError::TooLong { length, limit: Channel::MAX_FRAME });
    }
    frame[..4].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(frame)
}

impl From<OwnedFd> for Channel {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::time::Duration;

    use super::*;

    fn receive_bytes(bytes: &[u8], close: bool) -> Result<u8, ChannelError> {
        let (channel, other) = Channel::pair().unwrap();
        let mut other = UnixStream::from(other);
        other.write_all(bytes).unwrap();
        let _open_end = (!close).then_some(other);
        channel.receive_within(&mut Timeout::new(Duration::from_millis(200)))
    }

    #[test]
    fn a_frame_past_the_limit_is_refused_from_its_header() {
        assert_eq!(receive_bytes(b"\x01\0\0\x007", false).unwrap(), 7);
        let header = (Channel::MAX_FRAME as u32 + 1).to_le_bytes();
        assert!(matches!(receive_bytes(&header, false), Err(ChannelError::TooLong { .. })));
    }

    #[test]
    fn half_a_frame_is_neither_a_message_nor_a_clean_close() {
        assert!(matches!(receive_bytes(b"", true), Err(ChannelError::Closed)));
        assert!(matches!(receive_bytes(b"\x02\0", true), Err(ChannelError::Malformed)));
        assert!(matches!(receive_bytes(b"\x02\0\0\x007", true), Err(ChannelError::Malformed)));
        assert!(matches!(receive_bytes(b"\x02\0\0\x007", false), Err(ChannelError::TimedOut)));
    }

    #[test]
    fn a_descriptor_arrives_with_its_message() {
        let (sender, receiver) = Channel::pair().unwrap();
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"content").unwrap();
        drop(writer);
        sender.send_with(&"note", &[reader.as_fd()]).unwrap();
        let (note, [file]): (String, _) = Channel::from(receiver).receive_with().unwrap();
        assert_eq!((note.as_str(), io::read_to_string(File::from(file)).unwrap().as_str()), ("note", "content"));
    }
}
