//! `doctor`.

use clap::Args;
use controls::Controls;
use models::embedded::{DEFAULT_MODEL, detect_vector_instructions, list_cached_models};
use runtime::{Error, ModelsFile, format_diagnostic, format_path};
use serde::Serialize;
use serde_json::json;

use super::output::{self, Exit};

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Finding {
    subject: &'static str,
    #[serde(rename = "found")]
    status: String,
    /// The suggested fix. Present only if the check failed.
    #[serde(rename = "cure")]
    help: Option<&'static str>,
}

fn build_finding(subject: &'static str, status: Result<String, String>, help: &'static str) -> Finding {
    let help = status.is_err().then_some(help);
    Finding { subject, status: status.unwrap_or_else(|message| message), help }
}

fn join_names(names: Vec<String>) -> Result<String, String> {
    if names.is_empty() { Err("none".into()) } else { Ok(names.join(", ")) }
}

impl Doctor {
    pub fn run(self) -> Result<Exit, Error> {
        let controls = runtime::check_sandbox()
            .map_err(Into::into)
            .and_then(|()| Controls::run_standalone())
            .map_err(|error| format_diagnostic(&error));
        let can_confine = controls.as_ref().is_ok_and(Controls::has_passed);
        let findings =
            Vec::from_iter(check_confinement(controls).into_iter().chain(check_models()).chain([check_signing_key()]));
        output::print_json_or_text(self.json, &json!({"can_confine": can_confine, "findings": findings}), |_| {
            output::format_table(findings.iter().flat_map(|Finding { subject, status, help }| {
                let lines = status.lines().map(String::from).chain(help.map(|help| format!("help: {help}")));
                lines.enumerate().map(move |(index, line)| [if index == 0 { *subject } else { "" }.to_owned(), line])
            }))
        })?;
        Ok(if can_confine { Exit::Done } else { Exit::Infrastructure })
    }
}

fn check_confinement(controls: Result<Controls, String>) -> Vec<Finding> {
    let (layers, passed) = match controls {
        Ok(controls) => (controls.layers.clone().ok_or("none".into()), controls.has_passed()),
        Err(message) => (Err(message), false),
    };
    let seccomp = layers.clone().map(|layers| format!("default-kill, {} calls allowed", layers.seccomp_allowed_calls));
    let mut findings =
        vec![build_finding("seccomp", seccomp, "only verify, unblind, report, export and contract work without it")];
    if let Ok(layers) = layers {
        let landlock =
            layers.landlock_abi.map(|abi| format!("ABI {abi}")).ok_or("absent; seccomp alone confines".into());
        let limits = format!("{} MiB and {} s of CPU for each worker", layers.memory_mib, layers.cpu_seconds);
        let verdict = if passed { Ok("passed".into()) } else { Err("failed".into()) };
        findings.extend([
            build_finding("Landlock", landlock, "use Linux 5.13 or later, with landlock in the lsm= boot option"),
            Finding { subject: "limits", status: limits, help: None },
            build_finding("controls", verdict, "`arrowslit control` shows which"),
        ]);
    }
    findings
}

fn check_models() -> [Finding; 3] {
    let instructions = join_names(detect_vector_instructions().into_iter().map(String::from).collect());
    let names: Vec<String> = list_cached_models().into_iter().map(|model| model.name).collect();
    let embedded = match (names.iter().any(|name| name == DEFAULT_MODEL), join_names(names)) {
        (true, names) => names,
        (false, Ok(names) | Err(names)) => Err(format!("{names}; {DEFAULT_MODEL} is not cached")),
    };
    let servers = ModelsFile::read(None).map_err(|error| format_diagnostic(&error)).and_then(|file| {
        let path = ModelsFile::get_default_path().unwrap_or_default();
        let find_unset_key_variable =
            |server: &models::Server| server.key_env.clone().filter(|name| std::env::var_os(name).is_none());
        match file.models.iter().find_map(|(name, server)| Some((name, find_unset_key_variable(server)?))) {
            Some((name, variable)) => Err(format!("{name} needs {variable}, which is not set")),
            None => join_names(file.models.into_keys().collect())
                .map_err(|message| format!("{message} in {}", format_path(&path))),
        }
    });
    [
        build_finding(
            "vector instructions",
            instructions,
            "the embedded engine will be slow here; use a server, with --base-url",
        ),
        build_finding("cached models", embedded, "the first command that needs it downloads 3.4 GB and keeps 1.8 GB"),
        build_finding(
            "servers",
            servers,
            "to use a server, name it in models.toml and set its key variable, or pass --base-url",
        ),
    ]
}

fn check_signing_key() -> Finding {
    let key = snapshots::find_operator_public_key()
        .map_err(|error| error.to_string())
        .and_then(|key| key.ok_or("none yet".into()));
    build_finding(
        "public key",
        key.map(|key| key.to_string()),
        "the first run makes one; in CI, set ARROWSLIT_SIGNING_KEY",
    )
}
