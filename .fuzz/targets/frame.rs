//! Input: bytes from a compromised worker or planner, used as a raw stream, as one frame's payload, and as indices.

#![no_main]

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;

use arrowslit_fuzz::check_round_trip;
use ipc::{Channel, ChannelError};
use schemas::contract::{Contract, DecodeError, EncodedRecord};
use schemas::gateway::GatewayRequest;
use schemas::mediator::ToolRequest;
use schemas::worker::WorkerReport;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

static CONTRACTS: LazyLock<[Contract; 4]> = LazyLock::new(|| {
    let texts = [
        include_str!("../../examples/invoices/contract.json"),
        include_str!("../../experiments/series/depot/contract.json"),
        include_str!("../../schemas/tests/writers/pydantic.json"),
        include_str!("../../schemas/tests/writers/zod.json"),
    ];
    texts.map(|text| Contract::parse(text).unwrap())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_frame_boundaries(input);

    let frame = [&(input.len() as u32).to_le_bytes(), input].concat();
    receive_message::<GatewayRequest>(&frame);
    receive_message::<ToolRequest>(&frame);
    let (indices, quotes) = match receive_message(&frame) {
        Some(WorkerReport::Record { indices, quotes }) => (indices, quotes),
        _ => (input.to_vec(), Vec::new()),
    };
    let mut untrusted_record = EncodedRecord { indices: Vec::new(), quotes };
    for contract in &*CONTRACTS {
        untrusted_record.indices.clone_from(&indices);
        assert!(indices.len() == contract.get_encoded_width() || contract.decode_record(&indices) == Err(DecodeError));
        untrusted_record.indices.resize(contract.get_encoded_width(), 0);
        check_round_trip(contract, &untrusted_record);
    }
});

/// `bytes` must fit in the socket buffer, since there is no reader yet.
fn make_channel_with_input(bytes: &[u8]) -> Channel {
    let (channel, peer) = Channel::pair().unwrap();
    UnixStream::from(peer).write_all(bytes).unwrap();
    channel
}

fn assert_frame_boundaries(mut wire: &[u8]) {
    let channel = make_channel_with_input(wire);
    while let Some((header, rest)) = wire.split_first_chunk() {
        let length = u32::from_le_bytes(*header) as usize;
        let frame = rest.get(..length).and_then(|frame| serde_json::from_slice::<Value>(frame).ok());
        match (channel.receive::<Value>(), frame) {
            (Ok(value), Some(frame)) => assert_eq!(value, frame),
            (Err(ChannelError::TooLong { .. }), None) => return assert!(length > Channel::MAX_FRAME),
            (Err(ChannelError::Malformed), None) => return,
            (received, frame) => panic!("{received:?} for {frame:?}"),
        }
        wire = &rest[length..];
    }
    assert_eq!(matches!(channel.receive::<Value>(), Err(ChannelError::Closed)), wire.is_empty());
}

/// Returns the message in `frame`, if it is valid, and asserts that forwarding it does not change it.
fn receive_message<T: Serialize + DeserializeOwned>(frame: &[u8]) -> Option<T> {
    let message: T = make_channel_with_input(frame).receive().ok()?;
    let (sender, receiver) = Channel::pair().unwrap();
    sender.send(&message).unwrap();
    let forwarded: T = Channel::from(receiver).receive().unwrap();
    assert_eq!(serde_json::to_value(forwarded).unwrap(), serde_json::to_value(&message).unwrap());
    Some(message)
}
