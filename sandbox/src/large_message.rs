//! Passes a message that can exceed a frame, in a memory file. Its size has no limit, so both processes must be trusted.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;

use ipc::{Channel, ChannelError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::system::create_memory_file;

pub fn send_large_message(channel: &Channel, message: &impl Serialize) -> Result<(), ChannelError> {
    let json = serde_json::to_vec(message).map_err(io::Error::from)?;
    channel.send_with(&(), &[create_memory_file(&json[..])?.as_fd()])
}

pub fn receive_large_message<T: DeserializeOwned>(channel: &Channel) -> Result<T, ChannelError> {
    let (((), [descriptor]), mut json) = (channel.receive_with()?, Vec::new());
    File::from(descriptor).read_to_end(&mut json)?;
    serde_json::from_slice(&json).map_err(|_| ChannelError::Malformed)
}
