//! Checks the signed bags in operator/shards/.

use std::collections::BTreeMap;
use std::fs;

use snapshots::SigningKey;

use crate::error::{CheckError, Error, InputError, IoResultExt, ShardError};
use crate::run_directory::{JOURNAL, OPERATOR, RunDirectory, SHARD_LABEL, SHARDS, format_bag_name};
use crate::stored::{Shard, ShardLabel};

/// Rejects a signed bag at the path of `expected` that is not that shard of this run.
pub fn check_bag_if_signed(
    run_directory: &RunDirectory,
    expected: Shard,
    digest: &str,
    key: &SigningKey,
) -> Result<(), Error> {
    let name = format_bag_name(expected);
    let cause = match snapshots::is_frozen(&run_directory.get_path(&name))
        .then(|| verify_bag(run_directory, &name, digest, key))
    {
        Some(Err(cause)) => cause,
        Some(Ok(shard)) if shard != expected => ShardError::Misplaced { shard, expected_path: format_bag_name(shard) },
        _ => return Ok(()),
    };
    Err(Error::from_check(run_directory.get_path(&name), CheckError::WrongShard { expected, cause: cause.into() }))
}

/// Rejects a second division of a run, which would make some observations twice.
pub fn check_division(run_directory: &RunDirectory, shard_count: usize) -> Result<(), Error> {
    let names = list_bags(run_directory)?;
    let cause = match names.iter().filter_map(|name| parse_bag_name(name)).find(|other| other.count != shard_count) {
        Some(other) => InputError::AlreadyDivided { shard_count: other.count },
        None if has_started_undivided(run_directory) => InputError::AlreadyUndivided,
        None => return Ok(()),
    };
    Err(Error::from_input(&run_directory.root, cause))
}

pub fn has_started_undivided(run_directory: &RunDirectory) -> bool {
    fs::metadata(run_directory.get_path(OPERATOR).join(JOURNAL)).is_ok_and(|journal| journal.len() > 0)
}

/// Returns the number of shards, if the run is divided. The error names each invalid or missing one.
pub fn verify_shards(run_directory: &RunDirectory, digest: &str, key: &SigningKey) -> Result<Option<usize>, Error> {
    let names = list_bags(run_directory)?;
    let mut names_by_division: BTreeMap<usize, usize> = BTreeMap::new();
    for shard in names.iter().filter_map(|name| parse_bag_name(name)) {
        *names_by_division.entry(shard.count).or_default() += 1;
    }
    let (mut errors, mut valid) = (Vec::new(), Vec::new());
    for name in &names {
        match verify_bag(run_directory, name, digest, key) {
            Ok(shard) => valid.push((name, shard)),
            Err(error) => errors.push((run_directory.get_path(name), error)),
        }
    }
    // The division is the one with the most valid shards, and then the one with the most directory names.
    let count_valid = |count: usize| valid.iter().filter(|(_, shard)| shard.count == count).count();
    let division = names_by_division.iter().max_by_key(|(count, name_count)| (count_valid(**count), **name_count));
    let shard_count = division.map(|(count, _)| *count);
    for &(name, shard) in &valid {
        let expected_path = format_bag_name(shard);
        let error = if shard_count.is_some_and(|count| count != shard.count) {
            ShardError::ForeignDivision(shard)
        } else if *name == expected_path {
            continue;
        } else if run_directory.has_entry(&expected_path) {
            ShardError::Duplicate(shard)
        } else {
            ShardError::Misplaced { shard, expected_path }
        };
        errors.push((run_directory.get_path(name), error));
    }
    for shard in Shard::list_all(shard_count.unwrap_or(0)) {
        let name = format_bag_name(shard);
        errors.extend(
            (!run_directory.has_entry(&name)).then(|| (run_directory.get_path(&name), ShardError::Missing(shard))),
        );
    }
    if errors.is_empty() { Ok(shard_count) } else { Err(Error::InvalidShards(errors)) }
}

fn parse_bag_name(name: &str) -> Option<Shard> {
    name.rsplit('/').next()?.replace("-of-", "/").parse().ok().filter(|shard| format_bag_name(*shard) == name)
}

fn list_bags(run_directory: &RunDirectory) -> Result<Vec<String>, Error> {
    if !run_directory.has_entry(SHARDS) {
        return Ok(Vec::new());
    }
    let (directory, mut names) = (run_directory.get_path(SHARDS), Vec::new());
    for entry in fs::read_dir(&directory).or_disk_error(&directory)? {
        names.push(format!("{SHARDS}/{}", entry.or_disk_error(&directory)?.file_name().to_string_lossy()));
    }
    names.sort();
    Ok(names)
}

/// Returns which shard of the run with `digest` the bag `name` contains.
fn verify_bag(run_directory: &RunDirectory, name: &str, digest: &str, key: &SigningKey) -> Result<Shard, ShardError> {
    let shard = parse_bag_name(name);
    if !run_directory.get_path(name).is_dir() {
        return Err(ShardError::NotDirectory);
    }
    if !snapshots::is_frozen(&run_directory.get_path(name)) {
        return Err(ShardError::Unsigned(shard));
    }
    snapshots::verify_bag(&run_directory.get_path(name), &[key.to_public_key()]).map_err(|error| match error {
        snapshots::Error::UnknownSigner { signer, .. } => ShardError::ForeignKey { shard, signer },
        cause => ShardError::Altered { shard, cause: cause.into() },
    })?;
    match run_directory.read_json::<ShardLabel>(&format!("{name}/{SHARD_LABEL}")) {
        Ok(label) if label.registration == digest => Ok(label.shard),
        _ => Err(ShardError::ForeignRegistration(shard)),
    }
}
