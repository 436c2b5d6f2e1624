//! Audits an export's results against the commitments in the blind evidence.

use super::audited::AuditedRun;
use crate::error::{CheckError, Error};
use crate::plan::{read_schedule, verify_study_and_schedule};
use crate::results::Results;
use crate::run_directory::{OPENED_RESULTS, OPENED_SALTS, OPENED_SCHEDULE, OPENED_STUDY};
use crate::stored::OpenedResult;
use crate::temporary_store::LineSorter;

pub fn audit_opened(run: &mut AuditedRun) -> Result<(), Error> {
    let (run_directory, expected) = (&run.run_directory, run.registration.observations);
    let salts = run_directory.read_json(OPENED_SALTS)?;
    let study = verify_study_and_schedule(run_directory, &run.registration, [OPENED_STUDY, OPENED_SCHEDULE], &salts)?;
    let actual = run_directory.read_json_lines::<serde::de::IgnoredAny>(OPENED_RESULTS)?.count();
    run_directory.check_condition(
        actual == expected,
        OPENED_RESULTS,
        CheckError::WrongObservationCount { actual, expected },
    )?;
    let report_mismatch =
        |id| Err(Error::from_check(run_directory.get_path(OPENED_RESULTS), CheckError::OpenedResultMismatch { id }));
    let (mut results, mut commitments) = (Results::new(study)?, LineSorter::new(expected)?);
    for (entry, opened) in
        read_schedule(run_directory, OPENED_SCHEDULE)?.zip(run_directory.read_json_lines(OPENED_RESULTS)?)
    {
        let (entry, OpenedResult { salt, result }) = (entry?, opened?);
        if (&entry.id, entry.model, entry.arm, entry.treatment)
            != (&result.id, result.model, result.arm, result.treatment)
        {
            return report_mismatch(entry.id);
        }
        commitments.push_line(&entry.id, &format!("{} {}", entry.id, result.compute_commitment(&salt)))?;
        results.push_row(&result)?;
    }
    if let Some(id) = run.find_first_mismatch(commitments, |blind| format!("{} {}", blind.id, blind.result))? {
        return report_mismatch(id);
    }
    run.results = Some(results);
    run.checked.push("each published result, arm and treatment is what the evidence committed to".into());
    Ok(())
}
