//! The operations on a case, and the background threads for drafting and delivery.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use models::Model;
use runtime::{GatewayClient, ModelSession, WorkerLauncher, format_diagnostic};
use schemas::generate_random_hex;

use crate::Submission;
use crate::case::{Case, Delivery, Publication, Stage};
use crate::diagnosis::{Diagnosis, Explanation};
use crate::error::Error;
use crate::store::{Store, StoredCase};
use crate::webhook::Webhook;

const MAX_REFERENCE_LENGTH: usize = 32;

pub struct Desk {
    pub(crate) store: Arc<Store>,
    draft_queue: Sender<i64>,
    delivery_queue: Option<Sender<i64>>,
}

impl Desk {
    /// Opens `data_directory` and resumes its unfinished drafts and deliveries.
    pub fn start(data_directory: &Path, model: Option<&Model>, webhook: Option<&str>) -> Result<Self, Error> {
        let store = Arc::new(Store::open(data_directory)?);
        let webhook = webhook.map(|url| Webhook::start(url, data_directory)).transpose()?;
        let launcher = WorkerLauncher::default();
        let gateway = model.map(GatewayClient::start).transpose()?;
        let model_name = model.map(|model| model.get_identity().name).unwrap_or_default();
        let draft_queue = spawn_stage_thread(&store, "drafting", move |StoredCase { case, .. }| {
            let mut session = gateway.as_ref().map(|gateway| ModelSession::new(&launcher, gateway, 0));
            case.record_diagnosis(Diagnosis::from_examination(&case.examination, session.as_mut()), &model_name);
            Ok(())
        })?;
        let delivery_queue = webhook.map(|webhook| {
            spawn_stage_thread(&store, "sending", move |stored_case| deliver_publication(&webhook, stored_case))
        });
        Ok(Self { draft_queue, delivery_queue: delivery_queue.transpose()?, store })
    }

    pub(crate) fn create_case(&self, reference: &str, submission: &Submission) -> Result<i64, Error> {
        let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_#".contains(character);
        if reference.len() > MAX_REFERENCE_LENGTH || !reference.chars().all(is_allowed) {
            return Err(Error::InvalidReference { reference: reference.into(), max_length: MAX_REFERENCE_LENGTH });
        }
        if [&submission.narrative, &submission.response].iter().all(|file| file.trim_ascii().is_empty()) {
            return Err(Error::EmptyCase);
        }
        let (examination, layers) = submission.examine_and_redact(generate_random_hex(), None)?;
        let number = self.store.insert_case(&Case::new(reference.into(), examination, &layers))?;
        let _ = self.draft_queue.send(number);
        Ok(number)
    }

    pub(crate) fn add_reply(&self, mut stored_case: StoredCase, submission: &Submission) -> Result<(), Error> {
        let case = &mut stored_case.case;
        if !case.is_open_for_replies() {
            return Err(Error::ReplyNotAccepted { stage: case.get_stage_name() });
        }
        let (examination, layers) = submission.examine_and_redact(generate_random_hex(), Some(&case.examination))?;
        (case.examination, case.stage) = (examination, Stage::Drafting);
        case.record_event("replied", "the customer's reply was added");
        case.record_intake(&layers);
        self.save_case(&stored_case)
    }

    pub(crate) fn approve_draft(&self, mut stored_case: StoredCase, mut explanation: Explanation) -> Result<(), Error> {
        let case = &mut stored_case.case;
        let diagnosis = case.get_diagnosis_in_review()?;
        let drafted_explanation = diagnosis.build_explanation(&case.examination.findings);
        for (field_name, text, drafted_text) in [
            ("customer summary", &mut explanation.customer_summary, &drafted_explanation.customer_summary),
            ("root cause", &mut explanation.root_cause, &drafted_explanation.root_cause),
        ] {
            if text != drafted_text.trim() {
                *text = redact_field(field_name, text)?;
                case.record_event("edited", format!("the {field_name} was drafted as: {drafted_text}"));
            }
        }
        case.record_event("approved", &explanation.customer_summary);
        let delivery = if self.delivery_queue.is_some() { Delivery::Pending } else { Delivery::NoWebhook };
        case.stage =
            Stage::Published(diagnosis, Publication { id: generate_random_hex(), explanation, attempt: 1, delivery });
        self.save_case(&stored_case)
    }

    pub(crate) fn reject_draft(&self, mut stored_case: StoredCase, reason: &str) -> Result<(), Error> {
        stored_case.case.stage = Stage::Rejected(stored_case.case.get_diagnosis_in_review()?);
        stored_case.case.record_event("rejected", redact_field("reason", reason)?);
        self.save_case(&stored_case)
    }

    pub(crate) fn retry_delivery(&self, mut stored_case: StoredCase) -> Result<(), Error> {
        let Stage::Published(_, Publication { attempt, delivery: delivery @ Delivery::Unconfirmed(_), .. }) =
            &mut stored_case.case.stage
        else {
            return Err(Error::NoUnconfirmedDelivery { stage: stored_case.case.get_stage_name() });
        };
        if self.delivery_queue.is_none() {
            return Err(Error::WebhookNotConfigured);
        }
        (*attempt, *delivery) = (*attempt + 1, Delivery::Pending);
        stored_case.case.record_event("resent", "a person asked for another attempt");
        self.save_case(&stored_case)
    }

    fn save_case(&self, stored_case: &StoredCase) -> Result<(), Error> {
        self.store.save_case(stored_case)?;
        // Each thread skips cases that are not in its stage.
        for queue in self.delivery_queue.iter().chain([&self.draft_queue]) {
            let _ = queue.send(stored_case.number);
        }
        Ok(())
    }
}

/// Redacts a reviewer's `text`, which may also contain a credential.
fn redact_field(field_name: &'static str, text: &str) -> Result<String, Error> {
    let (examination, _) = Submission { narrative: text.into(), ..Submission::default() }
        .examine_and_redact(generate_random_hex(), None)?;
    examination.copies.narrative.map(|text| text.to_escaped_lines()).ok_or(Error::EmptyField { field_name })
}

fn deliver_publication(webhook: &Webhook, StoredCase { number, case, .. }: &mut StoredCase) -> Result<(), Error> {
    let (Some(body), Stage::Published(_, publication)) = (case.build_webhook_payload(*number), &mut case.stage) else {
        return Ok(());
    };
    publication.delivery = webhook.deliver_publication(publication, &body)?;
    match publication.delivery.clone() {
        Delivery::Unconfirmed(reason) => case.record_event("unconfirmed", reason),
        _ => case.record_event("delivered", "the webhook accepted it"),
    }
    Ok(())
}

/// Spawns a thread that runs `process_case` on the cases in `stage`: first the stored ones, then each one whose number
/// is sent to the returned channel.
fn spawn_stage_thread(
    store: &Arc<Store>,
    stage: &'static str,
    process_case: impl Fn(&mut StoredCase) -> Result<(), Error> + Send + 'static,
) -> Result<Sender<i64>, Error> {
    let (sender, receiver): (_, Receiver<i64>) = channel();
    let (pending_numbers, store) = (store.list_cases_in_stage(stage)?, Arc::clone(store));
    let process_number =
        move |number| match store.get_case(number)?.filter(|stored_case| stored_case.case.get_stage_name() == stage) {
            Some(mut stored_case) => process_case(&mut stored_case).and_then(|()| store.save_case(&stored_case)),
            None => Ok(()),
        };
    std::thread::spawn(move || {
        for number in pending_numbers.into_iter().chain(receiver) {
            if let Err(error) = process_number(number) {
                tracing::error!("case {number} remains in stage `{stage}`: {}", format_diagnostic(&error));
            }
        }
    });
    Ok(sender)
}
