//! Renders the review page of one case.

use maud::{Markup, html};

use super::pages::{render_badge, render_form, render_layout, render_submission_fields};
use crate::case::{Case, Delivery, Publication, Stage};
use crate::diagnosis::Diagnosis;
use crate::examination::RedactedCopies;
use crate::store::StoredCase;
use crate::{FindingRow, Findings, State};

pub fn render_case(StoredCase { number, revision, case }: &StoredCase, csrf_token: &str) -> Markup {
    let render_action_form = |name: &str, fields: Markup| {
        let fields = html! { input type="hidden" name="revision" value=(revision); (fields) };
        render_form(&format!("/cases/{number}/{name}"), csrf_token, fields)
    };
    let content = html! {
        (render_status(case))
        @match &case.stage {
            Stage::Drafting => p { "The checks are done, and the draft is being written." },
            Stage::Rejected(_) => p { "The draft was rejected, and nothing was published." },
            Stage::InReview(diagnosis) => {
                (render_action_form("approve", render_editor(diagnosis, &case.examination.findings)))
                details #reject {
                    summary { "Reject the draft" }
                    (render_action_form("reject", html! { label { "Why" input name="reason" required; } button { "Reject" } }))
                }
            }
            Stage::Published(_, Publication { explanation, delivery, .. }) => {
                h2 { "Customer summary" } pre { (explanation.customer_summary) }
                h2 { "Root cause" } pre { (explanation.root_cause) }
                p { a href={ "/cases/" (number) "/published.json" } { "The publication as JSON" } }
                @if let Delivery::Unconfirmed(reason) = delivery {
                    p.notice { "The webhook did not confirm it: " (reason) ". Look at the ticket before you send it again." }
                    (render_action_form("resend", html! { button { "Send again" } }))
                }
            }
        }
        @if case.is_open_for_replies() {
            details #reply {
                summary { "Add the customer's reply" }
                (render_action_form("reply", html! { p { "What you leave empty stays as it was. The desk has forgotten the secrets in earlier files: if the reply repeats one, attach that file again." } (render_submission_fields()) button { "Add the reply" } }))
            }
        }
        h2 { "Checks" }
        (render_checks(&case.examination.findings))
        h2 { "Redacted copies" }
        (render_copies(&case.examination.copies))
        h2 { "Trail" }
        div.scrollable { table {
            @for event in &case.trail {
                tr { td.nowrap { (event.timestamp) } td.nowrap { (event.kind) } td.value { (event.detail) } }
            }
        } }
    };
    let title = format!("Case {number} {}", case.reference);
    render_layout(title.trim_end(), matches!(case.get_stage_name(), "drafting" | "sending"), content)
}

fn render_status(case: &Case) -> Markup {
    html! {
        p #status {
            (render_badge(case.get_stage_name()))
            @if let Some(diagnosis) = case.get_diagnosis() { " " (render_badge(diagnosis.disposition)) " because " (diagnosis.reason) "." }
        }
        @for flag in &case.examination.flags {
            p.notice { "Text in the " (flag.file_kind) " is flagged: " (flag.pattern.to_string().replace('_', " ")) ". Do not act on it." }
        }
        @if let Some(narrative) = &case.examination.copies.narrative {
            h2 { "What the customer wrote" }
            pre { (narrative.to_escaped_lines()) }
        }
        @if let Some(ticket) = case.get_diagnosis().and_then(|diagnosis| diagnosis.ticket) {
            @let values = [ticket.onset.as_str(), ticket.recent_change.as_str(), ticket.suspects.as_str()];
            @let [onset, change, suspects] = values.map(|value| value.replace('_', " "));
            p.secondary { "As the model read it. Onset: " (onset) ". Recent change: " (change) ". Suspects: " (suspects) "." }
        }
    }
}

fn render_editor(diagnosis: &Diagnosis, findings: &Findings) -> Markup {
    let explanation = diagnosis.build_explanation(findings);
    let render_textarea =
        |name: &str, text: &str| html! { textarea name=(name) rows=(text.lines().count() + 1) required { (text) } };
    html! {
        h2 { "Draft" }
        p.secondary { "Expected and observed values come from the customer's files; " (diagnosis.verdict) "." }
        @for error in &diagnosis.model_errors { p.notice { (error) } }
        label { "Customer summary" (render_textarea("customer_summary", &explanation.customer_summary)) }
        label { "Internal root cause" (render_textarea("root_cause", &explanation.root_cause)) }
        button { "Approve and publish" }
    }
}

/// Lists faults first, then checks that lack evidence.
fn render_checks(findings: &Findings) -> Markup {
    let mut rows = findings.list_rows();
    rows.sort_by_key(|row| (!row.finding.state.is_fault(), row.finding.state != State::NotVerified));
    html! {
        div.scrollable { table {
            tr { th { "Check" } th { "State" } th { "Evidence" } }
            @for FindingRow { id, title, finding } in rows {
                tr {
                    td.nowrap { (title) br; span.secondary { (id) } }
                    td { (render_badge(finding.state)) }
                    td {
                        @for (label, text) in [("expected ", &finding.expected), ("observed ", &finding.observed)] {
                            @if let Some(text) = text { div.value { span.secondary { (label) } (text.escaped()) } }
                        }
                        @if let Some(note) = &finding.note { div.note { (note.escaped()) } }
                    }
                }
            }
        } }
    }
}

fn render_copies(RedactedCopies { response, metadata, requests, settings, .. }: &RedactedCopies) -> Markup {
    html! {
        @for (name, copy) in [("Response", response), ("Metadata", metadata), ("Requests", requests), ("Settings", settings)] {
            @if let Some(copy) = copy { details { summary { (name) } pre { (copy.to_escaped_lines()) } } }
        }
    }
}
