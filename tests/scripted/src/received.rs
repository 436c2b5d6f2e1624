//! The request that is passed to a script.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

/// A received HTTP request.
#[derive(Clone, Debug)]
pub struct Received {
    /// The path, including any query string.
    pub path: String,
    /// Header names and values. Names are lowercase.
    pub headers: Vec<(String, String)>,
    /// The parsed body, or null if it is not JSON.
    pub body: Value,
    /// The body as text.
    pub raw: String,
}

impl Received {
    pub(crate) async fn from_request(request: hyper::Request<Incoming>) -> hyper::Result<Self> {
        let decode_lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (head, body) = request.into_parts();
        let raw = decode_lossy(&body.collect().await?.to_bytes());
        Ok(Self {
            path: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            headers: head
                .headers
                .iter()
                .map(|(name, value)| (name.to_string(), decode_lossy(value.as_bytes())))
                .collect(),
            body: serde_json::from_str(&raw).unwrap_or_default(),
            raw,
        })
    }

    /// The value of the header with this lowercase `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(header_name, _)| header_name == name).map(|(_, value)| value.as_str())
    }

    /// Whether the body has `tools`, as a planner's request does.
    pub fn has_tools(&self) -> bool {
        self.body.get("tools").is_some()
    }

    /// Whether the body has `response_format`, as a worker's request does.
    pub fn is_constrained(&self) -> bool {
        self.body.get("response_format").is_some()
    }

    /// The role of the last message; empty if there is none.
    pub fn last_role(&self) -> &str {
        self.iter_messages().last().and_then(|message| message["role"].as_str()).unwrap_or_default()
    }

    /// The content of the user's messages, joined by newlines.
    pub fn user_text(&self) -> String {
        join_contents(self.iter_messages().filter(|message| message["role"] == "user"))
    }

    /// The content of all messages, joined by newlines.
    pub fn prompt(&self) -> String {
        join_contents(self.iter_messages())
    }

    fn iter_messages(&self) -> impl Iterator<Item = &Value> {
        self.body["messages"].as_array().into_iter().flatten()
    }
}

fn join_contents<'a>(iter_messages: impl Iterator<Item = &'a Value>) -> String {
    iter_messages.filter_map(|message| message["content"].as_str()).collect::<Vec<_>>().join("\n")
}
