//! The response that a script returns.

use std::io;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use serde_json::{Value, json};

use crate::Received;

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A streamed completion, or any other HTTP response.
#[derive(Clone, Debug)]
pub struct Response {
    content: Content,
    headers: Vec<(String, String)>,
    delay: Duration,
    finish_reason: String,
    prompt_tokens: Option<u64>,
    is_truncated: bool,
}

#[derive(Clone, Debug)]
enum Content {
    Chunks(Vec<Value>),
    Plain(u16, String),
    Disconnect,
}

/// Wraps `delta` in a completion chunk, for [`Response::chunks`].
pub fn delta(delta: Value) -> Value {
    json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

impl Response {
    fn new(content: Content) -> Self {
        let finish_reason = "stop".to_owned();
        Self {
            content,
            headers: Vec::new(),
            delay: Duration::ZERO,
            finish_reason,
            prompt_tokens: None,
            is_truncated: false,
        }
    }

    /// A completion with `text`, streamed in two chunks.
    pub fn text(text: &str) -> Self {
        Self::chunks(split_in_half(text).map(|half| delta(json!({"content": half}))).into())
    }

    /// Tool calls by name and arguments, streamed as OpenAI does.
    pub fn calls(calls: &[(&str, &str)]) -> Self {
        let fragments = calls.iter().enumerate().flat_map(|(index, (name, arguments))| {
            let [first, second] =
                split_in_half(arguments).map(|half| json!({"index": index, "function": {"arguments": half}}));
            let function = json!({"name": name, "arguments": ""});
            [
                json!({"index": index, "id": format!("call_{index}"), "type": "function", "function": function}),
                first,
                second,
            ]
        });
        Self::chunks(fragments.map(|fragment| delta(json!({"tool_calls": [fragment]}))).collect()).finish("tool_calls")
    }

    /// Streams `chunks` unchanged (see [`delta`]), then a finish reason and token counts unless a chunk contains them,
    /// then `[DONE]`.
    pub fn chunks(chunks: Vec<Value>) -> Self {
        Self::new(Content::Chunks(chunks))
    }

    /// A non-streaming response with `status` and `body`.
    pub fn status(status: u16, body: &str) -> Self {
        Self::new(Content::Plain(status, body.to_owned()))
    }

    /// Closes the connection without sending a response.
    pub fn hang_up() -> Self {
        Self::new(Content::Disconnect)
    }

    /// Adds a header.
    pub fn header(mut self, name: impl ToString, value: impl ToString) -> Self {
        self.headers.push((name.to_string(), value.to_string()));
        self
    }

    /// Delays the response by `delay`.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Sets the stream's `finish_reason`.
    pub fn finish(self, reason: &str) -> Self {
        Self { finish_reason: reason.to_owned(), ..self }
    }

    /// Reports `count` as `prompt_tokens`. The default is one token per four bytes of the prompt.
    pub fn prompt_tokens(self, count: u64) -> Self {
        Self { prompt_tokens: Some(count), ..self }
    }

    /// Aborts the connection after the content, before the finish reason and `[DONE]`.
    pub fn cut(self) -> Self {
        Self { is_truncated: true, ..self }
    }

    pub(crate) async fn into_http_response(self, request: &Received) -> io::Result<hyper::Response<Body>> {
        // A zero-length sleep would still wait for the next timer tick.
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        let builder =
            self.headers.iter().fold(hyper::Response::builder(), |builder, (name, value)| builder.header(name, value));
        let (builder, text) = match &self.content {
            Content::Chunks(chunks) => {
                (builder.header("content-type", "text/event-stream"), self.format_events(chunks, request))
            }
            Content::Plain(status, body) => (builder.status(*status), body.clone()),
            Content::Disconnect => return Err(io::ErrorKind::ConnectionAborted.into()),
        };
        let abort = stream::iter(self.is_truncated.then_some(())).then(|()| async {
            // hyper flushes its buffer only when the body returns `Pending`.
            tokio::task::yield_now().await;
            Err(io::ErrorKind::ConnectionAborted.into())
        });
        let frames = stream::iter([Ok(Frame::data(Bytes::from(text)))]).chain(abort);
        builder.body(StreamBody::new(frames).boxed_unsync()).map_err(io::Error::other)
    }

    fn format_events(&self, chunks: &[Value], request: &Received) -> String {
        let mut events: Vec<_> = chunks.iter().map(Value::to_string).collect();
        if !self.is_truncated {
            let model = &request.body["model"];
            if chunks.iter().all(|chunk| chunk["choices"][0]["finish_reason"].is_null()) {
                let choice = json!({"index": 0, "delta": {}, "finish_reason": self.finish_reason});
                events.push(json!({"model": model, "choices": [choice]}).to_string());
            }
            if chunks.iter().all(|chunk| chunk.get("usage").is_none()) {
                let prompt_tokens = self.prompt_tokens.unwrap_or_else(|| request.prompt().len().div_ceil(4) as u64);
                let usage = json!({"prompt_tokens": prompt_tokens, "completion_tokens": chunks.len()});
                events.push(json!({"choices": [], "usage": usage}).to_string());
            }
            events.push("[DONE]".to_owned());
        }
        events.iter().map(|event| format!("data: {event}\n\n")).collect()
    }
}

fn split_in_half(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}
