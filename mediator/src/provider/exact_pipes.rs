//! Adapts an MCP server's pipes, so that numbers of any size survive the MCP library's JSON values in both directions.

use std::borrow::Cow;

use schemas::exact_number::{protect_numbers, restore_numbers};
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};

use crate::masking::MAX_OUTPUT_BYTES;

/// A result may hold its output twice, as JSON and as escaped text.
pub const MAX_LINE_BYTES: usize = 3 * MAX_OUTPUT_BYTES;
const BUFFER_BYTES: usize = 64 << 10;

/// Returns the ends that the MCP library reads and writes.
pub fn adapt_pipes(
    server_output: impl AsyncRead + Send + Unpin + 'static,
    server_input: impl AsyncWrite + Send + Unpin + 'static,
) -> (DuplexStream, DuplexStream) {
    let ((reader, from_server), (writer, to_server)) = (io::duplex(BUFFER_BYTES), io::duplex(BUFFER_BYTES));
    tokio::spawn(copy_lines(server_output, from_server, protect_numbers));
    tokio::spawn(copy_lines(to_server, server_input, restore_numbers));
    (reader, writer)
}

/// A longer line is copied in parts, and the MCP library discards it.
async fn copy_lines(
    source: impl AsyncRead + Unpin,
    mut destination: impl AsyncWrite + Unpin,
    convert: fn(&str) -> Cow<'_, str>,
) -> io::Result<()> {
    let mut source = BufReader::with_capacity(BUFFER_BYTES, source);
    loop {
        let mut line = Vec::new();
        if (&mut source).take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line).await? == 0 {
            return Ok(());
        }
        let converted = str::from_utf8(&line).map(convert);
        destination.write_all(converted.as_ref().map_or(&line, |text| text.as_bytes())).await?;
    }
}
