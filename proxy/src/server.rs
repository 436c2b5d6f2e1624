//! Serves the tools over MCP on stdio.

use std::sync::Arc;

use rmcp::model::*;
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

use crate::document_tools::DocumentTools;
use crate::error::Error;

const MAX_CONCURRENT_CALLS: usize = 32;

/// Returns when the client closes stdin.
pub fn serve_stdio(tools: DocumentTools) -> Result<(), Error> {
    let tools = Arc::new(tools);
    // The model loads in the background, since a first download takes longer than a client waits for the handshake.
    let preloader = Arc::clone(&tools);
    std::thread::spawn(move || preloader.get_gateway());
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(MAX_CONCURRENT_CALLS).build();
    let runtime = runtime.map_err(|cause| Error::Connection(cause.into()))?;
    let result = runtime.block_on(async {
        match Server(tools).serve(rmcp::transport::stdio()).await {
            Ok(service) => service.waiting().await.map(drop).map_err(|cause| Error::Connection(cause.into())),
            // A client may disconnect after `server/discover` alone.
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(cause) => Err(Error::Connection(cause.into())),
        }
    });
    runtime.shutdown_background();
    result
}

struct Server(Arc<DocumentTools>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("arrowslit", env!("CARGO_PKG_VERSION")))
            .with_instructions("Reads untrusted files as records of a contract. A record is only its sender's claim.")
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let create_tool = |name: &'static str, description: &'static str, properties: Value, required: &[&str]| {
            let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
            Tool::new(name, description, object(schema)).annotate(ToolAnnotations::new().read_only(true))
        };
        let path = json!({"type": "string", "description": "An id from list_documents, or a path inside the root"});
        let contract = json!({"type": "string", "enum": Vec::from_iter(self.0.configs.keys())});
        let offset = json!({"type": "integer", "minimum": 0, "description": "The next_offset of the last page"});
        Ok(ListToolsResult::with_all_items(vec![
            create_tool(
                "read_document",
                "Read an untrusted file as one record of a contract. Its text is never returned.",
                json!({"path": path, "contract": contract}),
                &["path", "contract"],
            ),
            create_tool("list_documents", "List the files, as opaque ids.", json!({"offset": offset}), &[]),
            create_tool("list_contracts", "List the contracts, with the JSON Schema of their records.", json!({}), &[]),
        ]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (tools, arguments) = (Arc::clone(&self.0), Value::Object(request.arguments.unwrap_or_default()));
        let call = move || match &*request.name {
            "read_document" => Some(tools.read_document(arguments)),
            "list_documents" => Some(tools.list_documents(arguments)),
            "list_contracts" => Some(Ok(tools.list_contracts())),
            _ => None,
        };
        match tokio::task::spawn_blocking(call).await {
            Ok(Some(Ok(result))) => Ok(CallToolResult::structured(result).into()),
            Ok(Some(Err(message))) => Ok(CallToolResult::error(vec![ContentBlock::text(message)]).into()),
            Ok(None) => Err(ErrorData::invalid_params("there is no such tool", None)),
            Err(_) => Err(ErrorData::internal_error("the call failed", None)),
        }
    }
}
