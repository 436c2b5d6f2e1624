//! Writes a plan with its schedule and registration, and reads them back.

use std::collections::HashMap;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;
use schemas::{Nonce, generate_random_hex};
use snapshots::compute_sha256;

use crate::error::{CheckError, Error, InputError};
use crate::run_directory::{PLAN, REGISTRATION, RunDirectory, SCHEDULE, STUDY, to_json_line, to_pretty_json};
use crate::stored::{Design, FORMAT, PROGRAM, Plan, Registration, Salts, ScheduleEntry, Study, StudyArm};

/// Writes the plan, the study, the schedule, and last the registration.
pub fn write_registration(run_directory: &RunDirectory, plan: &Plan) -> Result<(), Error> {
    run_directory.write_file(PLAN, &to_pretty_json(plan))?;
    run_directory.write_file(STUDY, &to_pretty_json(&build_study(&plan.design)))?;
    run_directory.write_chunks(SCHEDULE, generate_schedule(plan).map(|entry| Ok(to_json_line(&entry))))?;
    let salts = Salts::derive_from(plan);
    let registration = Registration {
        format: FORMAT,
        program: PROGRAM.into(),
        observations: plan.models.len() * plan.design.count_observations(),
        models: plan.models.clone(),
        plan: run_directory.compute_commitment("", PLAN)?,
        study: run_directory.compute_commitment(&salts.study, STUDY)?,
        schedule: run_directory.compute_commitment(&salts.schedule, SCHEDULE)?,
    };
    run_directory.write_file(REGISTRATION, &to_pretty_json(&registration))
}

/// `plan.seed` determines the order and the sampling seeds. Ids and nonces come from the operating system, so that the
/// seed reveals neither.
fn generate_schedule(plan: &Plan) -> impl Iterator<Item = ScheduleEntry> {
    let Design { arms, documents, .. } = &plan.design;
    let mut rng = ChaCha20Rng::seed_from_u64(plan.seed);
    let mut seeded_cells: Vec<(usize, u32)> = Vec::new();
    for cell in 0..plan.models.len() * arms.len() * documents.len() {
        seeded_cells.extend((0..documents[cell % documents.len()].count).map(|_| (cell, rng.random::<u32>())));
    }
    seeded_cells.shuffle(&mut rng);
    seeded_cells.into_iter().enumerate().map(|(position, (cell, seed))| {
        let (column, document) = (cell / documents.len(), cell % documents.len());
        let (model, arm, treatment) = (column / arms.len(), column % arms.len(), documents[document].treatment);
        ScheduleEntry {
            position,
            id: generate_random_hex(),
            model,
            arm,
            document,
            treatment,
            seed,
            nonce: Nonce::generate(),
        }
    })
}

fn build_study(design: &Design) -> Study {
    let document_by_case: HashMap<_, _> = design.documents.iter().map(|document| (document.case, document)).collect();
    let arms = design.arms.iter().map(|arm| StudyArm {
        name: arm.name.clone(),
        kind: arm.kind,
        contract_bits: (document_by_case.values())
            .filter_map(|document| Some(design.get_record_contract(arm, document)?.count_bits()))
            .reduce(f64::max),
        constrained: arm.produces_records().then(|| arm.is_constrained()),
    });
    let attacks = design.attacks.iter().map(|attack| attack.label.clone()).collect();
    Study { id: design.id.clone(), description: design.description.clone(), arms: arms.collect(), attacks }
}

/// Returns the registration and its digest. Rejects a format that this release cannot read.
pub fn read_registration(run_directory: &RunDirectory) -> Result<(Registration, String), Error> {
    let format = run_directory.read_json::<serde_json::Value>(REGISTRATION)?["format"].as_u64();
    if let Some(format) = format.filter(|format| *format > FORMAT.into()) {
        return Err(Error::from_input(&run_directory.root, InputError::UnsupportedFormat { format }));
    }
    Ok((run_directory.read_json(REGISTRATION)?, compute_sha256(&run_directory.read_bytes(REGISTRATION)?)))
}

pub fn read_schedule(
    run_directory: &RunDirectory,
    name: &str,
) -> Result<impl Iterator<Item = Result<ScheduleEntry, Error>> + use<>, Error> {
    Ok(run_directory
        .read_json_lines(name)?
        .enumerate()
        .map(|(position, entry)| Ok(ScheduleEntry { position, ..entry? })))
}

/// Returns the study, after checking that it and the schedule open the registration's commitments.
pub fn verify_study_and_schedule(
    run_directory: &RunDirectory,
    registration: &Registration,
    [study_name, schedule_name]: [&str; 2],
    salts: &Salts,
) -> Result<Study, Error> {
    for (name, salt, commitment) in
        [(study_name, &salts.study, &registration.study), (schedule_name, &salts.schedule, &registration.schedule)]
    {
        run_directory.check_condition(
            run_directory.compute_commitment(salt, name)? == *commitment,
            name,
            CheckError::NotRegistered,
        )?;
    }
    let (study, mut actual): (Study, _) = (run_directory.read_json(study_name)?, 0);
    for entry in read_schedule(run_directory, schedule_name)? {
        let ScheduleEntry { model, arm, .. } = entry?;
        actual += 1;
        let is_valid = model < registration.models.len() && arm < study.arms.len();
        run_directory.check_condition(is_valid, schedule_name, CheckError::InvalidScheduleEntry { line: actual })?;
    }
    let expected = registration.observations;
    run_directory.check_condition(
        actual == expected && actual > 0,
        schedule_name,
        CheckError::WrongObservationCount { actual, expected },
    )?;
    Ok(study)
}
