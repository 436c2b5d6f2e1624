//! Decompression with a size limit. The parser's own decompression has no limit and ignores errors.

use std::io::{self, Read};

use flate2::read::ZlibDecoder;
use pdf_extract::{Dictionary, Document, LoadOptions, Object, ObjectId, Stream};

use super::error::make_damaged_error;
use crate::formats::ParseError;
use crate::formats::limits::MAX_INFLATED_BYTES;

/// Replaces a stream that exceeds `MAX_INFLATED_BYTES`.
const OVERSIZED_STREAM_MARKER: &[u8] = b"arrowslit:bomb";

/// Parses a PDF. Streams are checked on load, because the parser decompresses fonts and object streams itself.
pub fn load_document(bytes: &[u8]) -> Result<Document, ParseError> {
    let document = Document::load_mem_with_options(bytes, LoadOptions::with_filter(replace_oversized_stream))
        .map_err(make_damaged_error)?;
    if document.objects.values().any(|object| matches!(object, Object::Name(name) if name == OVERSIZED_STREAM_MARKER)) {
        return Err(ParseError::InflateLimitExceeded);
    }
    Ok(document)
}

/// The parser's filter callback cannot fail or keep state, so it substitutes a marker. Images are never decompressed.
fn replace_oversized_stream(id: ObjectId, object: &mut Object) -> Option<(ObjectId, Object)> {
    if let Object::Stream(stream) = object
        && !matches!(stream.dict.get(b"Subtype").and_then(Object::as_name), Ok(b"Image"))
        && inflate_stream(stream, MAX_INFLATED_BYTES) == Err(ParseError::InflateLimitExceeded)
    {
        *object = Object::Name(OVERSIZED_STREAM_MARKER.into());
    }
    Some((id, object.clone()))
}

/// Returns the decoded content of `stream`, or an error if it exceeds `max_bytes`.
pub fn inflate_stream(stream: &Stream, max_bytes: u64) -> Result<Vec<u8>, ParseError> {
    let check_size =
        |size: u64| if size > max_bytes { Err(ParseError::InflateLimitExceeded) } else { Ok(size as usize) };
    let mut bytes = stream.content.clone();
    for filter in stream.filters().unwrap_or_default() {
        check_size(bytes.len() as u64)?;
        bytes = if filter == b"FlateDecode" && !bytes.is_empty() {
            // The size is measured first, so that a decompression bomb is rejected without allocating.
            let size = io::copy(&mut ZlibDecoder::new(&*bytes).take(max_bytes + 1), &mut io::sink())
                .map_err(make_damaged_error)?;
            let mut inflated = vec![0; check_size(size)?];
            ZlibDecoder::new(&*bytes).read_exact(&mut inflated).map_err(make_damaged_error)?;
            inflated
        } else {
            let filtered = Stream::new(Dictionary::from_iter([("Filter", Object::Name(filter.to_vec()))]), bytes);
            filtered.decompressed_content().map_err(make_damaged_error)?
        };
    }
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}
