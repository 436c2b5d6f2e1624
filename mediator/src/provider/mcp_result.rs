//! Converts what an MCP server sends: a tool's result, and its description of a tool.

use policy::{Pin, ValueKind};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents, Tool};
use schemas::exact_number::{approximate_numbers, serialize_exactly};
use serde_json::{Value, json};

use crate::masking::ToolOutput;

pub fn convert_result(CallToolResult { content, structured_content, .. }: CallToolResult) -> ToolOutput {
    let texts = content.iter().map(|block| match block {
        ContentBlock::Text(part) => Some(part.text.as_str()),
        ContentBlock::Resource(embedded)
            if let ResourceContents::TextResourceContents { text, .. } = &embedded.resource =>
        {
            Some(text.as_str())
        }
        _ => None,
    });
    let texts = texts.collect::<Option<Vec<_>>>();
    let blocks = texts.is_none().then(|| match &content[..] {
        [ContentBlock::Image(image)] => (image.data.clone(), ValueKind::File),
        [ContentBlock::Audio(audio)] => (audio.data.clone(), ValueKind::File),
        [ContentBlock::Resource(embedded)]
            if let ResourceContents::BlobResourceContents { blob, .. } = &embedded.resource =>
        {
            (blob.clone(), ValueKind::File)
        }
        blocks => (serialize_exactly(&json!(blocks)), ValueKind::Json),
    });
    let body =
        texts.filter(|texts| !texts.is_empty() || structured_content.is_none()).map(|texts| texts.join("\n").into());
    ToolOutput { body, structured: structured_content.as_ref().map(serialize_exactly), blocks }
}

pub fn convert_to_pin(server: &str, tool: Tool) -> Pin {
    let convert_schema = |schema: &rmcp::model::JsonObject| {
        let mut schema = Value::from(schema.clone());
        approximate_numbers(&mut schema);
        schema
    };
    Pin {
        server: server.into(),
        remote_name: tool.name.into(),
        description: tool.description.unwrap_or_default().into(),
        input_schema: convert_schema(&tool.input_schema),
        output_schema: tool.output_schema.as_deref().map(convert_schema),
    }
}
