//! The three tools. An error is a `&'static str`, so that none can carry a document's text or a parser's message.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use runtime::files::FileSource;
use runtime::{
    ExtractionConfig, ExtractionError, FileProblem, GatewayClient, LazyGateway, ModelChoice, ModelSession,
    WorkerLauncher, extract_record, format_diagnostic,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Error;
use crate::root::Root;

const MODEL_UNAVAILABLE: &str = "the model is unavailable; the server's log says why";

pub struct DocumentTools {
    root: Root,
    /// By the contract's name.
    pub(crate) configs: BTreeMap<String, ExtractionConfig>,
    model: ModelChoice,
    launcher: WorkerLauncher,
    gateway: LazyGateway,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadArguments {
    path: String,
    contract: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListArguments {
    offset: Option<usize>,
}

impl DocumentTools {
    pub fn open(root: &Path, contract_directory: &Path, model: ModelChoice) -> Result<Self, Error> {
        let to_error = |path| move |cause| FileProblem::Unreadable(cause).into_error(path);
        let mut configs = BTreeMap::new();
        for entry in contract_directory.read_dir().map_err(to_error(contract_directory))? {
            let path = entry.map_err(to_error(contract_directory))?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
                && !name.starts_with('.')
            {
                configs.insert(name.into_owned(), ExtractionConfig::new(FileSource::Disk.read_contract(&path)?));
            }
        }
        if configs.is_empty() {
            return Err(Error::NoContracts { directory: contract_directory.into() });
        }
        let root = Root::open(root).map_err(to_error(root))?;
        Ok(Self { root, configs, model, launcher: WorkerLauncher::default(), gateway: LazyGateway::default() })
    }

    /// An error is logged in full: it occurs before the gateway has seen any document.
    pub(crate) fn get_gateway(&self) -> Option<Arc<GatewayClient>> {
        let gateway = self.gateway.get_or_start(|| GatewayClient::start(&self.model.resolve_greedy()?));
        gateway.inspect_err(|error| tracing::error!("{}", schemas::escape_lines(&format_diagnostic(error)))).ok()
    }

    pub(crate) fn list_contracts(&self) -> Value {
        let schemas = self.configs.iter().map(|(name, config)| (name.clone(), config.contract.to_record_schema()));
        json!({"contracts": Value::from_iter(schemas)})
    }

    pub(crate) fn list_documents(&self, arguments: Value) -> Result<Value, &'static str> {
        let ListArguments { offset } =
            serde_json::from_value(arguments).map_err(|_| "the only argument is offset, a number")?;
        let (ids, next_offset) = self.root.list_ids(offset.unwrap_or(0)).map_err(|_| "the root cannot be read")?;
        Ok(json!({"documents": ids, "next_offset": next_offset}))
    }

    pub(crate) fn read_document(&self, arguments: Value) -> Result<Value, &'static str> {
        let usage = "give `path` and `contract`, both strings; a contract is named, never sent";
        let ReadArguments { path, contract } = serde_json::from_value(arguments).map_err(|_| usage)?;
        let config = self.configs.get(&contract).ok_or("there is no such contract; see list_contracts")?;
        let (id, document) =
            self.root.open_document(&path).map_err(|_| "there is no such file inside the root; see list_documents")?;
        let gateway = self.get_gateway().ok_or(MODEL_UNAVAILABLE)?;
        // Only the id and the kind are logged. A reason can quote the document, and so can a model server's error.
        match extract_record(&mut ModelSession::new(&self.launcher, &gateway, 0), document, config) {
            Ok(extracted) => Ok(json!({"record": config.contract.render_record(&extracted.record)})),
            Err(ExtractionError::Rejected(rejection)) => {
                tracing::warn!("{id}: rejected ({}); `arrowslit extract` on the root gives the reason", rejection.kind);
                Err("rejected")
            }
            Err(ExtractionError::Failed(failure)) => {
                let status = failure.http_status.map(|status| format!(" {status}")).unwrap_or_default();
                tracing::warn!(
                    "{id}: the model failed ({}{status}); `arrowslit extract` on the root gives the details",
                    failure.kind
                );
                Err(MODEL_UNAVAILABLE)
            }
        }
    }
}
