//! Submits a run to Slurm: a job array of shards, and a job that merges them.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use models::{Model, Source};
use runtime::KEY_VARIABLE;

use super::options::{RunOptions, SlurmOptions};
use super::registered::Registered;
use super::result::{RunResult, SlurmJobs};
use crate::error::{Error, InputError, IoResultExt, SlurmError, UsageError};
use crate::shard::check_division;

/// The only environment variables that sbatch and its jobs inherit, because Slurm writes a job's environment to disk.
const INHERITED_VARIABLES: [&str; 12] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_CACHE_HOME",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CANDLE_NUM_THREADS",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_HINT",
];
const INHERITED_PREFIX: &str = "SBATCH_";

const SIGNING_VARIABLES: [&str; 2] = ["ARROWSLIT_SIGNING_KEY", "ARROWSLIT_SIGNING_PASSWORD"];

/// Rejects an sbatch option that would make the merge an array, or replace a job's script.
pub fn validate_sbatch_option(option: &str) -> Result<(), UsageError> {
    // sbatch also accepts a prefix of a long option's name.
    if ["-a", "--ar", "--wr"].iter().any(|prefix| option.starts_with(prefix)) {
        return Err(UsageError::ReservedSbatchOption { option: option.into() });
    }
    Ok(())
}

/// Rejects a run whose jobs would lack a key that this process has.
pub fn check_keys(models: &[Model], slurm: &SlurmOptions) -> Result<(), UsageError> {
    let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let is_in_key_file =
        |name: &str| slurm.key_file.iter().flat_map(|file| &file.variable_names).any(|key| key == name);
    let server_variables = models.iter().filter_map(|model| match &model.source {
        Source::Server(server) => server.key_env.as_deref().filter(|name| *name != KEY_VARIABLE || is_set(name)),
        _ => None,
    });
    let mut required = server_variables.chain(SIGNING_VARIABLES.into_iter().filter(|name| is_set(name)));
    match required.find(|name| !is_in_key_file(name)) {
        Some(variable) => Err(UsageError::KeyNotInKeyFile { variable: variable.into() }),
        None => Ok(()),
    }
}

pub fn submit_run(run: Registered, slurm: &SlurmOptions, options: &RunOptions) -> Result<RunResult, Error> {
    let (directory, digest, shard_count) =
        (run.operator_data.run_directory.root.clone(), run.digest.clone(), slurm.shard_count);
    check_division(&run.operator_data.run_directory, shard_count)?;
    check_keys(&run.load_models()?.unwrap_or_default(), slurm)?;
    // The shards may start at once, and need the lock.
    drop(run);

    let mut shard_options = vec![format!("--registered={digest}")];
    shard_options.extend(options.jobs.map(|jobs| format!("--jobs={jobs}")));
    let mut merge_options = Vec::from_iter(options.thresholds.iter().map(|threshold| format!("--fail-on={threshold}")));
    merge_options.extend(options.stay_blind.then(|| "--stay-blind".into()));
    merge_options.extend(options.trust.registered.as_ref().map(|_| format!("--registered={digest}")));
    let shard_command = build_command_line("resume", &directory, slurm, shard_options)?;
    let merge_command = build_command_line("merge", &directory, slurm, merge_options)?;
    let shard_command = format!("{shard_command} --shard \"$SLURM_ARRAY_TASK_ID/{shard_count}\"");

    let log_directory = directory.join("slurm");
    std::fs::create_dir_all(&log_directory).or_disk_error(&log_directory)?;
    let sbatch = Sbatch { log_directory: to_absolute_path(&log_directory)?, operator_options: &slurm.sbatch_options };
    let (array_job, merge_job) = sbatch
        .submit_jobs(shard_count, &shard_command, &merge_command)
        .map_err(|cause| Error::Slurm { cause, directory, shard_count })?;
    Ok(RunResult::Submitted(SlurmJobs { digest, shards: shard_count, array_job, merge_job }))
}

/// Returns this program's `subcommand` on `directory`, quoted for a shell.
fn build_command_line(
    subcommand: &str,
    directory: &Path,
    slurm: &SlurmOptions,
    options: Vec<String>,
) -> Result<String, Error> {
    let program = std::env::current_exe().or_disk_error(Path::new("this program"))?;
    let mut arguments = vec![to_absolute_path(&program)?, subcommand.into(), to_absolute_path(directory)?];
    if let Some(key_file) = &slurm.key_file {
        arguments.extend(["--key-file".into(), to_absolute_path(&key_file.path)?]);
    }
    let quoted = arguments.into_iter().chain(options).map(|argument| format!("'{}'", argument.replace('\'', r"'\''")));
    Ok(Vec::from_iter(quoted).join(" "))
}

fn to_absolute_path(path: &Path) -> Result<String, Error> {
    let absolute =
        std::path::absolute(path).map_err(|cause| Error::from_input(path, InputError::InvalidPath(cause)))?;
    absolute.into_os_string().into_string().map_err(|_| Error::from_input(path, InputError::NonUtf8Path))
}

struct Sbatch<'a> {
    log_directory: String,
    operator_options: &'a [String],
}

struct SubmittedJob {
    id: String,
    /// Present if sbatch chose among several clusters.
    cluster: Option<String>,
}

impl Sbatch<'_> {
    /// Returns the ids of the array and of the merge.
    fn submit_jobs(
        &self,
        shard_count: usize,
        shard_command: &str,
        merge_command: &str,
    ) -> Result<(String, String), SlurmError> {
        let array = self.submit_job("shard-%a", &[format!("--array=1-{shard_count}")], shard_command)?;
        // With `afterany`, the merge reports a lost shard and never waits indefinitely.
        let mut dependency = vec![format!("--dependency=afterany:{}", array.id)];
        // A job id is valid only in its own cluster.
        dependency.extend(array.cluster.map(|cluster| format!("--clusters={cluster}")));
        match self.submit_job("merge", &dependency, merge_command) {
            Ok(merge) => Ok((array.id, merge.id)),
            Err(cause) => Err(SlurmError::MergeNotSubmitted { array_job: array.id, cause: cause.into() }),
        }
    }

    /// The last of two options wins, so the operator's come after the defaults and before `fixed_options`.
    fn submit_job(
        &self,
        log_name: &str,
        fixed_options: &[String],
        command_line: &str,
    ) -> Result<SubmittedJob, SlurmError> {
        let is_inherited = |name: &OsString| {
            name.to_str().is_some_and(|name| INHERITED_VARIABLES.contains(&name) || name.starts_with(INHERITED_PREFIX))
        };
        let mut command = Command::new("sbatch");
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
        command.env_remove("SBATCH_ARRAY_INX");
        // The log's name is relative to the working directory, whose own path may contain a `%`.
        command.arg(format!("--chdir={}", self.log_directory)).arg(format!("--output={log_name}.log"));
        // Some sites set SBATCH_EXPORT=NONE, and a job without XDG_CONFIG_HOME would look for another signing key.
        command.args(["--job-name=arrowslit", "--requeue", "--open-mode=append", "--export=ALL"]);
        command.args(self.operator_options).arg("--parsable").args(fixed_options);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = command.spawn().and_then(|mut sbatch| {
            // If sbatch rejects its options it reads no script, and explains on stderr.
            let _ = write!(sbatch.stdin.take().expect("stdin is piped"), "#!/bin/sh\nexec {command_line}\n");
            sbatch.wait_with_output()
        });
        let output = output.map_err(SlurmError::SbatchNotStarted)?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let mut fields = stdout.lines().last().unwrap_or_default().split(';').map(str::to_owned);
        match fields.next().filter(|id| id.parse::<u64>().is_ok() && output.status.success()) {
            Some(id) => Ok(SubmittedJob { id, cluster: fields.next() }),
            None => Err(SlurmError::JobRefused { stderr: String::from_utf8_lossy(&output.stderr).trim().into() }),
        }
    }
}
