//! Renders the page layout, the queue and the forms.

use maud::{DOCTYPE, Markup, html};

use crate::store::QueueEntry;

/// The number of cases on one page of the queue.
pub const QUEUE_PAGE_SIZE: u32 = 100;

/// If `auto_refresh` is set, the page reloads every two seconds.
pub fn render_layout(title: &str, auto_refresh: bool, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if auto_refresh { meta http-equiv="refresh" content="2"; }
                title { (title) " · arrowslit desk" }
                link rel="stylesheet" href="/style.css";
            }
            body {
                nav { strong { "arrowslit desk" } a href="/" { "Queue" } a href="/new" { "New case" } }
                main { h1 { (title) } (content) }
            }
        }
    }
}

/// Renders the name of a state, a stage or a disposition.
pub fn render_badge(name: impl ToString) -> Markup {
    let name = name.to_string();
    html! { span class={ "badge " (name) } { (name.replace('_', " ")) } }
}

pub fn render_form(action: &str, csrf_token: &str, fields: Markup) -> Markup {
    html! {
        form method="post" action=(action) enctype="multipart/form-data" autocomplete="off" {
            input type="hidden" name="csrf" value=(csrf_token);
            (fields)
        }
    }
}

pub fn render_sign_in(is_token_invalid: bool) -> Markup {
    let content = html! {
        @if is_token_invalid { p.notice role="alert" { "That is not this desk's token." } }
        form action="/" {
            label { "The token that the desk printed when it started" input type="password" name="token" required; }
            button { "Sign in" }
        }
    };
    render_layout("Sign in", false, content)
}

pub fn render_error(message: &str) -> Markup {
    render_layout("Request failed", false, html! { pre.notice role="alert" { (message) } })
}

pub fn render_queue(entries: &[QueueEntry], offset: u32) -> Markup {
    let content = html! {
        @if entries.is_empty() {
            p { "There are no cases. " a href="/new" { "Open one." } }
        } @else {
            div.scrollable { table {
                tr { th { "Case" } th { "Stage" } th { "Disposition" } th { "Root cause" } th { "Changed" } }
                @for entry in entries.iter().take(QUEUE_PAGE_SIZE as usize) {
                    tr {
                        td.nowrap { a href={ "/cases/" (entry.number) } { "Case " (entry.number) } " " (entry.reference) }
                        td { (render_badge(&entry.stage)) }
                        td { @if let Some(disposition) = &entry.disposition { (render_badge(disposition)) } }
                        td { @if entry.disposition.is_some() { (entry.cause.as_deref().unwrap_or("none found")) } }
                        td.nowrap { (entry.modified_at) }
                    }
                }
            } }
        }
        @if entries.len() > QUEUE_PAGE_SIZE as usize { p { a href={ "/?skip=" (offset + QUEUE_PAGE_SIZE) } { "More" } } }
    };
    render_layout("Queue", entries.iter().any(|entry| entry.stage == "drafting"), content)
}

pub fn render_new_case(csrf_token: &str) -> Markup {
    let fields = html! {
        label { "Ticket reference" input name="reference" maxlength="32" placeholder="SUP-1042"; }
        (render_submission_fields())
        button { "Open the case" }
    };
    let instructions =
        "Credentials that the desk recognises are replaced before anything is stored. Any field may be left empty.";
    render_layout("New case", false, html! { p { (instructions) } (render_form("/cases", csrf_token, fields)) })
}

pub fn render_submission_fields() -> Markup {
    html! {
        label { "What the customer wrote" textarea name="narrative" rows="4" {} }
        fieldset {
            legend { "Files" }
            label { "Response: XML, base64, form body, web page or HAR" input type="file" name="response"; }
            label { "Identity provider's metadata" input type="file" name="metadata"; }
            label { "Decryption key, which is never stored" input type="file" name="key"; }
        }
        fieldset {
            legend { "What the service provider expects" }
            label { "Entity ID (audience)" input name="audience"; }
            label { "ACS URL" input name="acs"; }
            label { "NameID format" input name="name_id_format" placeholder="emailAddress"; }
            label { "Required attributes, with commas between" input name="attributes"; }
            label { "Allowed clock drift, in seconds" input name="drift" type="number" min="0"; }
            label { input type="checkbox" name="signed_assertions"; " The assertion itself must be signed" }
        }
        fieldset {
            legend { "Without a HAR file" }
            label { "When the response arrived" input name="at" placeholder="2026-03-02T09:30:00Z"; }
            label { "ID of the sign-in request" input name="request_id"; }
        }
    }
}
