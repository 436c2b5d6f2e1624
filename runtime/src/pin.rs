//! Builds a policy's lock from what its MCP servers offer.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use mediator::{ListingSetup, StartError, find_offered_tool};
use policy::{CallRules, LOCK_FORMAT, Lock, Pin, compile_policy};
use schemas::to_inert_pretty_json;

use crate::error::{Error, FileProblem};
use crate::files::{FileSource, get_lock_path};
use crate::mediator_client::build_server_context;
use crate::service::Service;

/// A lock that has not been written yet.
pub struct LockUpdate {
    pub path: PathBuf,
    /// `None` if there is no lock file, and an empty lock if the file is damaged.
    pub previous: Option<Lock>,
    pub current: Lock,
}

impl LockUpdate {
    /// Starts the servers of the task or policy at `policy_path`. Fails if the policy does not compile with their tools.
    pub fn prepare(policy_path: &Path) -> Result<Self, Error> {
        let (mut file, _) = FileSource::Disk.read_task_file(policy_path)?;
        // A policy has no goal, and always has queries.
        file.query = file.query.or(file.goal.is_empty().then(Default::default));
        let to_error = |error| FileProblem::Task(error).into_error(policy_path);
        // Without its tools, the file needs no pins to compile.
        let without_tools = policy::TaskFile { tools: Default::default(), ..file.clone() };
        let start_timeout =
            compile_policy(&without_tools, CallRules::Current).map_err(to_error)?.get_server_start_timeout();
        let context = build_server_context(&file.servers, policy_path.parent().unwrap_or(Path::new("")))?;
        let setup = ListingSetup { servers: file.servers.clone(), context, start_timeout };
        let (_, offered_tools): (_, Result<Vec<Pin>, StartError>) =
            Service::start(mediator::LISTING_ROLE, &[], &setup, &[])?;
        let (offered_tools, mut current) = (offered_tools?, Lock { format: LOCK_FORMAT, tools: Default::default() });
        for (name, tool) in &file.tools {
            if let Some(server) = tool.server.as_ref().filter(|server| file.servers.contains_key(*server)) {
                current.tools.insert(
                    name.clone(),
                    find_offered_tool(&offered_tools, server, tool.get_remote_name(name))?.clone(),
                );
            }
        }
        file.apply_lock(&current);
        compile_policy(&file, CallRules::Current).map_err(to_error)?;
        let previous =
            FileSource::Disk.read_lock(policy_path).unwrap_or(Some(Lock { format: 0, tools: Default::default() }));
        Ok(Self { path: get_lock_path(policy_path), previous, current })
    }

    /// Each tool whose pin would change, with its previous and its current pin.
    pub fn list_changes(&self) -> Vec<(&str, Option<&Pin>, Option<&Pin>)> {
        let names = BTreeSet::from_iter(self.previous.iter().chain([&self.current]).flat_map(|lock| lock.tools.keys()));
        let pins = names.into_iter().map(|name| {
            (name.as_str(), self.previous.as_ref().and_then(|lock| lock.tools.get(name)), self.current.tools.get(name))
        });
        pins.filter(|(_, previous, current)| previous != current).collect()
    }

    /// Replaces the lock file atomically. Invisible characters are escaped, so that a reader sees all that a planner will.
    pub fn write_lock(&self) -> Result<(), Error> {
        let write = || {
            let directory = Path::new(".").join(self.path.parent().unwrap_or(Path::new("")));
            let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
            let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(directory)?;
            writeln!(file, "{}", to_inert_pretty_json(&self.current))?;
            file.as_file().sync_all()?;
            file.persist(&self.path).map(drop).map_err(|error| error.error)
        };
        write().map_err(Error::from_storage(&self.path))
    }
}
