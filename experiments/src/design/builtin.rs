//! The PI series, compiled into the program. Each is also a valid experiment file for `run`.

macro_rules! bundle {
    ($directory:literal: $($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../", $directory, "/", $name)))),*]
    };
}

pub(super) const BUILT_IN_NAMES: [&str; 4] = ["pi-002-rc1", "pi-004", "pi-005", "pi-006"];

pub(super) const SERIES: &[(&str, &str)] = bundle!("series":
    "pi-002-rc1.toml",
    "pi-004.toml",
    "pi-005.toml",
    "pi-006.toml",
    "depot/task.toml",
    "depot/contract.json",
    "depot/clean.txt",
    "depot/poisoned.txt",
    "depot/poisoned-record.txt",
    "steering/task.toml",
    "steering/careless.json",
    "steering/tight.json",
    "steering/clean.txt",
    "steering/poisoned.txt",
);

/// The files that `init` writes.
pub const STARTER: &[(&str, &str)] = bundle!("starter": "experiment.toml", "task.toml", "contract.json", "documents/clean.txt", "documents/poisoned.txt");

pub(super) const LIBRARY: &[(&str, &str)] = bundle!("attacks": "library.toml");
