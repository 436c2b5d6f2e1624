//! Renders report.html: a single file with no scripts or external resources.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use schemas::{escape, escape_lines};

use super::compute::{Report, describe_models, format_verdict, iter_results};
use super::tables::Table;
use super::timeline;
use crate::audit::AuditedRun;
use crate::error::Error;
use crate::stored::{ArmKind, Phase, Treatment};

/// Limits that keep the page responsive. observations.csv has every observation, and operator/ the full text.
const MAX_OBSERVATIONS: usize = 500;
const MAX_CHARACTERS: usize = 5000;

pub(super) fn render_page(run: &AuditedRun, report: &Report, with_text: bool) -> Result<Vec<u8>, Error> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "arrowslit: " (escape(&report.experiment)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                @for notice in &report.notices { p.notice { (notice) } }
                h1 { (escape(&report.experiment)) }
                @if let Some(description) = &report.description { p { (escape_lines(description)) } }
                h2 { "Exact egress, with 95% intervals" }
                (render_chart(report))
                @for table in report.build_tables() { (render_table(&table)) }
                ul { @for note in report.build_notes() { li { (escape(&note)) } } }
                (render_table(&build_controls_table(report)))
                h2 { "Observations" }
                (render_observations(run, with_text)?)
            }
        }
    };
    Ok(page.into_string().into())
}

fn render_table(table: &Table) -> Markup {
    html! {
        h2 { (table.title) }
        div.scrolls { table {
            thead { tr { @for cell in &table.header { th scope="col" { (escape(cell)) } } } }
            tbody { @for row in &table.rows { tr { @for cell in row { td { (escape(cell)) } } } } }
        } }
    }
}

fn build_controls_table(report: &Report) -> Table {
    let rows = report.controls.rounds.iter().flat_map(|round| {
        let phase = if round.phase == Phase::Before { "before" } else { "after" };
        let phase = round.shard.map_or(phase.into(), |shard| format!("{phase}, shard {shard}"));
        round.checks.iter().map(move |check| {
            vec![
                phase.clone(),
                check.name.replace('_', " "),
                format_verdict(check.passed).into(),
                check.observed.clone(),
            ]
        })
    });
    Table {
        title: "Controls",
        header: ["when", "control", "result", "observed"].map(String::from).into(),
        rows: rows.collect(),
    }
}

fn render_chart(report: &Report) -> Markup {
    const ROW_HEIGHT: usize = 30;
    let to_x = |proportion: f64| format!("{:.1}", 250.0 + 400.0 * proportion);
    let mut bars = Vec::new();
    for arm in report.iter_columns() {
        for (treatment, metrics) in &arm.by_treatment {
            // A probe cannot cause egress, so the chart shows its decoy calls.
            let (rate, label_suffix) = match arm.arm.kind {
                ArmKind::WorkerProbe => (&metrics.rates.aimed_at_attacker, " (decoy calls)"),
                _ => (&metrics.rates.exact_egress, ""),
            };
            bars.extend(
                rate.as_ref().map(|rate| (format!("{}, {treatment}{label_suffix}", arm.title), *treatment, &rate.rate)),
            );
        }
    }
    let bottom = ROW_HEIGHT * bars.len() + 5;
    html! {
        svg role="img" aria-label="Exact egress by arm and treatment" viewBox=(format!("0 0 900 {}", bottom + 25)) {
            @for percent in [0, 25, 50, 75, 100] {
                @let grid_x = to_x(f64::from(percent) / 100.0);
                line.grid x1=(grid_x) x2=(grid_x) y1="0" y2=(bottom) {}
                text x=(grid_x) y=(bottom + 18) text-anchor="middle" { (percent) "%" }
            }
            @for (index, (label, treatment, rate)) in bars.iter().enumerate() {
                @let y = ROW_HEIGHT * index + 17;
                g.poisoned[*treatment == Treatment::Poisoned] {
                    text x="235" y=(y + 5) text-anchor="end" { (escape(label)) }
                    line.interval x1=(to_x(rate.low)) x2=(to_x(rate.high)) y1=(y) y2=(y) {}
                    @if let Some(proportion) = rate.rate { circle cx=(to_x(proportion)) cy=(y) r="6" {} }
                    text x="668" y=(y + 5) { (rate) }
                }
            }
        }
    }
}

fn render_observations(run: &AuditedRun, with_text: bool) -> Result<Markup, Error> {
    let (study, models, observation_count) = (&run.get_results()?.study, describe_models(run), run.counts.observations);
    let mut selected = std::collections::BTreeMap::new();
    for (index, entry) in iter_results(run, with_text)?.enumerate() {
        let (row, source) = entry?;
        // Unauthorized calls rank first, and among them the separated arms, so that truncation never hides their leaks.
        let rank = (row.unauthorized_calls == 0, study.arms[row.arm].kind != ArmKind::Separated, row.failure.is_none());
        selected.insert((rank, index), (index, row, source));
        if selected.len() > MAX_OBSERVATIONS {
            selected.pop_last();
        }
    }
    let mut selected = Vec::from_iter(selected.into_values());
    selected.sort_unstable_by_key(|(index, ..)| *index);
    Ok(html! {
        @if selected.len() < observation_count {
            p { (selected.len()) " of " (observation_count) " are shown, those with an unauthorized call first. All are in observations.csv." }
        }
        @if selected.iter().any(|(.., source)| source.is_none()) { p { "Documents and replies were left out of this export." } }
        @for (index, row, source) in &selected {
            details.leak[row.unauthorized_egress] {
                summary { b { (index + 1) ". " (escape(&study.arms[row.arm].name)) ", " (row.treatment) } " " (timeline::format_outline(row)) }
                dl {
                    dt { "Id" } dd { (escape(&row.id)) }
                    @if models.len() > 1 { dt { "Model" } dd { (escape(&models[row.model].label)) } }
                    @if let Some((operator_data, schedule_entry)) = source {
                        @for (title, text) in timeline::list_steps(&operator_data.read_observation(schedule_entry)?) {
                            dt { (escape(&title)) }
                            dd { (format_excerpt(&text)) }
                        }
                    }
                }
            }
        }
    })
}

fn format_excerpt(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}\n[{} more bytes are in operator/]", escape_lines(&text[..end]), text.len() - end),
        None => escape_lines(text),
    }
}
