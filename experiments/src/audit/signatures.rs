//! Verifies the signatures, and the consistency of evidence/ without operator/.

use std::path::Path;

use snapshots::PublicKey;

use super::audited::{AuditedRun, BlindCounts};
use crate::error::{CheckError, Error, UsageError};
use crate::plan::read_registration;
use crate::run_directory::{BLIND_OBSERVATIONS, EVIDENCE, RunDirectory, SUMMARY};
use crate::stored::{BlindObservation, Summary};

/// The trust anchors for verification.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Public keys, or their files, to trust besides the operator's own.
    pub keys: Vec<String>,
    /// The digest that was deposited before the run.
    pub registered: Option<String>,
}

impl Trust {
    /// Returns whether a deposited digest was given. Fails if it is not `digest`.
    pub(crate) fn check_registered(&self, digest: &str) -> Result<bool, Error> {
        let Some(deposited) = self.registered.as_deref().map(str::trim) else { return Ok(false) };
        if deposited.len() != digest.len() || !deposited.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            Err(UsageError::MalformedDigest { digest: deposited.into() }.into())
        } else if !deposited.eq_ignore_ascii_case(digest) {
            Err(Error::DigestMismatch { expected: deposited.into(), actual: digest.into() })
        } else {
            Ok(true)
        }
    }
}

/// `export_bag` is the bag that contains `run_directory`, if the run is an export.
pub fn audit_evidence(
    run_directory: RunDirectory,
    export_bag: Option<&Path>,
    trust: &Trust,
) -> Result<AuditedRun, Error> {
    let keys = trust
        .keys
        .iter()
        .map(|key| PublicKey::from_path_or_base64(key))
        .chain(snapshots::find_operator_public_key().transpose());
    let keys = keys.collect::<Result<Vec<_>, _>>().map_err(|error| UsageError::InvalidPublicKey(error.into()))?;
    let mut checked = Vec::new();
    let mut verify_bag = |name: &str, bag: &Path| {
        let bag = snapshots::verify_bag(bag, &keys)?;
        checked.push(format!("{name}: {} files are as key {} signed them", bag.payload_file_count, bag.signer));
        Ok::<_, Error>(bag.signer)
    };
    export_bag.map(|bag| verify_bag("export", bag)).transpose()?;
    let signer = verify_bag("evidence", &run_directory.get_path(EVIDENCE))?;

    let (registration, digest) = read_registration(&run_directory)?;
    let summary: Summary = run_directory.read_json(SUMMARY)?;
    let mut counts = BlindCounts { observations: 0, infrastructure_failures: 0, void: summary.is_void() };
    let (mut previous_id, mut is_sorted) = (None, true);
    for observation in run_directory.read_json_lines::<BlindObservation>(BLIND_OBSERVATIONS)? {
        let observation = observation?;
        counts.observations += 1;
        counts.infrastructure_failures += usize::from(observation.has_failed());
        is_sorted &= previous_id.as_ref() < Some(&observation.id);
        previous_id = Some(observation.id);
    }
    let (actual, expected) = (counts.observations, registration.observations);
    let is_complete = is_sorted && actual == expected;
    run_directory.check_condition(
        is_complete,
        BLIND_OBSERVATIONS,
        CheckError::WrongObservationCount { actual, expected },
    )?;
    checked.push(format!("evidence has all {actual} registered observations"));

    let registered = trust.check_registered(&digest)?;
    let received_directory = export_bag.unwrap_or(&run_directory.root).canonicalize().unwrap_or_default();
    let (results, operator_data, not_checked) = (None, None, Vec::new());
    let mut run = AuditedRun {
        run_directory,
        registration,
        summary,
        results,
        operator_data,
        digest,
        registered,
        signer,
        counts,
        checked,
        not_checked,
    };
    run.record_claim(
        registered,
        "the plan is the one whose digest was deposited",
        "self-attested; pass --registered DIGEST",
    );
    let is_inside = |key: &String| Path::new(key).canonicalize().is_ok_and(|key| key.starts_with(&received_directory));
    if trust.keys.iter().any(is_inside) {
        run.record_claim(false, "who signed", "the key came with the folder; get it from the operator");
    }
    Ok(run)
}
