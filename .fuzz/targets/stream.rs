//! Arbitrary bytes as the body of a model server's successful response.

#![no_main]

use std::collections::HashSet;
use std::io;
use std::sync::LazyLock;

use arrowslit_fuzz::assert_inert;
use schemas::chat::{Failure, Reply, Request, Sampling};
use tokio::runtime::{Builder, Runtime};

/// The dictionary contains this value and its two halves.
const API_KEY: &str = "sk-fuzz-key";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let unchunked_result = parse_in_chunks(body, usize::MAX);
    assert!(!serde_json::to_string(&unchunked_result).unwrap().contains(API_KEY), "{unchunked_result:?}");
    for chunk_size in [1, 2 + body.len() % 61] {
        // A failure's detail quotes the bytes received so far, so only its kind must be equal.
        let [expected, actual] = [unchunked_result.clone(), parse_in_chunks(body, chunk_size)]
            .map(|result| result.map_err(|failure| failure.kind));
        assert_eq!(expected, actual, "chunk size {chunk_size}");
    }
    match unchunked_result {
        Ok(Reply { turn, .. }) => {
            let mut ids = HashSet::new();
            assert!(turn.tool_calls.iter().all(|call| !call.id.is_empty() && ids.insert(&call.id)), "{turn:?}");
        }
        Err(failure) => assert_inert(failure.detail),
    }
});

fn parse_in_chunks(body: &[u8], chunk_size: usize) -> Result<Reply, Failure> {
    let chunks: Vec<io::Result<_>> = body.chunks(chunk_size).map(|chunk| Ok(chunk.to_vec())).collect();
    let response = http::Response::new(reqwest::Body::wrap_stream(futures_util::stream::iter(chunks)));
    let request = Request { messages: Vec::new(), tools: Vec::new(), sampling: Sampling::default(), seed: 0 };
    RUNTIME.block_on(models_http::parse_response(response.into(), &request, API_KEY))
}
