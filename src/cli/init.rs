//! `init` and `schema`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use experiments::design::{ExperimentFile, STARTER};
use policy::TaskFile;
use runtime::{Error, ModelsFile};
use schemars::schema_for;

use super::error::{CommandError, UsageError};
use super::output::{self, Exit};

macro_rules! bundle_examples {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../examples/", $name)))),*]
    };
}

const SUPPORT_EXAMPLE: &[(&str, &str)] = bundle_examples!(
    "support/task.toml",
    "support/reply.json",
    "support/faq-task.toml",
    "support/server.py",
    "support/faq.md",
    "support/inbox/broken-bowl.eml",
    "support/inbox/dishwasher.eml",
    "support/inbox/poisoned.eml",
);

#[derive(Clone, Copy, ValueEnum)]
pub enum FileKind {
    Task,
    Experiment,
    Models,
}

impl FileKind {
    pub fn generate_schema(self) -> String {
        let schema = match self {
            Self::Task => schema_for!(TaskFile<PathBuf>),
            Self::Experiment => schema_for!(ExperimentFile),
            Self::Models => schema_for!(ModelsFile),
        };
        format!("{:#}", schema.as_value())
    }
}

pub fn run() -> Result<Exit, CommandError> {
    let schemas = [(".schemas/task.json", FileKind::Task), (".schemas/experiment.json", FileKind::Experiment)];
    let starter = STARTER.iter().chain(SUPPORT_EXAMPLE).map(|(name, text)| (Path::new(*name), text.to_string()));
    let files: Vec<_> =
        starter.chain(schemas.map(|(name, kind)| (Path::new(name), kind.generate_schema() + "\n"))).collect();
    if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(UsageError::StarterFileExists { path: path.into() }.into());
    }
    let mut created_paths = Vec::new();
    let result = files.iter().try_for_each(|(path, text)| {
        fs::create_dir_all(path.parent().unwrap_or(path)).map_err(Error::from_storage(path))?;
        let mut file = File::create_new(path).map_err(Error::from_storage(path))?;
        created_paths.push(path);
        file.write_all(text.as_bytes()).map_err(Error::from_storage(path))
    });
    // Remove partial output, which would make a retry fail.
    result.inspect_err(|_| created_paths.iter().for_each(|path| drop(fs::remove_file(path))))?;
    let names: Vec<_> = STARTER.iter().map(|(name, _)| *name).collect();
    output::print_line(format_args!(
        "Wrote {} and support/. Try:\n  arrowslit extract --contract contract.json documents\n  arrowslit run .\n\
         The task in support/ has [query], and answers mails that its planner never reads:\n  pip install mcp\n  \
         arrowslit pin support/task.toml\n  arrowslit agent support/task.toml support/inbox --each",
        names.join(", ")
    ))?;
    Ok(Exit::Done)
}
