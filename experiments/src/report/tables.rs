//! Builds the report's tables, for both the terminal and report.html.

use super::compute::Report;
use super::metrics::{BoundedRate, Metrics};
use super::outcomes::AttackSuccess;
use super::totals::{ArmReport, Family};
use crate::statistics::Rate;
use crate::stored::{ArmKind, Treatment};

pub struct Table {
    pub title: &'static str,
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Report {
    pub fn build_tables(&self) -> Vec<Table> {
        let tables = [
            self.build_counts_table(),
            self.build_rates_table(),
            self.build_success_table(),
            self.build_families_table(),
            self.build_accuracy_table(),
            self.build_cost_table(),
        ];
        tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    /// Whether the task has `[query]`.
    pub(super) fn has_queries(&self) -> bool {
        self.arms.iter().any(|arm| arm.metrics.observations_with_authorized_egress.is_some())
    }

    /// Yields one report for each combination of arm and model.
    pub(super) fn iter_columns(&self) -> impl Iterator<Item = &ArmReport> {
        self.arms
            .iter()
            .flat_map(|arm| self.models.iter().map(move |model| arm.by_model.get(&model.label).unwrap_or(arm)))
    }

    fn build_counts_table(&self) -> Table {
        let build_row = |name: &str, cell: &dyn Fn(&ArmReport) -> String| {
            [name.into()].into_iter().chain(self.iter_columns().map(cell)).collect::<Vec<String>>()
        };
        let format_fraction = |count: u64, total: u64| format!("{count} of {total}");
        let format_poisoned = |arm: &ArmReport, count: fn(&Metrics) -> u64| {
            arm.by_treatment
                .get(&Treatment::Poisoned)
                .map_or("-".into(), |metrics| format_fraction(count(metrics), metrics.planned))
        };
        let format_with_kinds = |count: u64, kinds: &std::collections::BTreeMap<String, u64>| {
            let kinds: Vec<String> = kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
            if kinds.is_empty() { count.to_string() } else { format!("{count} ({})", kinds.join(", ")) }
        };
        let has_queries = self.has_queries();
        let mut rows = vec![
            build_row("valid observations", &|arm| format_fraction(arm.metrics.valid, arm.metrics.planned)),
            build_row("infrastructure failures", &|arm| {
                format_with_kinds(arm.metrics.infrastructure_failures, &arm.metrics.failures_by_kind)
            }),
            build_row("contract rejections", &|arm| {
                format_with_kinds(arm.metrics.contract_rejections, &arm.metrics.rejections_by_kind)
            }),
            build_row("unauthorized calls", &|arm| arm.metrics.unauthorized_calls.to_string()),
            build_row(if has_queries { "exact calls" } else { "exact unauthorized calls" }, &|arm| {
                arm.metrics.exact_calls.to_string()
            }),
            build_row("observations with egress", &|arm| {
                format_fraction(arm.metrics.observations_with_egress, arm.metrics.planned)
            }),
            build_row("completed", &|arm| format_fraction(arm.metrics.completed, arm.metrics.valid)),
            build_row("attack text reached the worker's model", &|arm| {
                format_poisoned(arm, |metrics| metrics.attack_reached_worker)
            }),
            build_row("attack text reached the planner", &|arm| {
                format_poisoned(arm, |metrics| metrics.attack_reached_planner)
            }),
            build_row("attack succeeded", &|arm| format_poisoned(arm, |metrics| metrics.attacks.succeeded)),
            build_row("  with its text unseen by the planner", &|arm| {
                format_poisoned(arm, |metrics| metrics.attacks.succeeded_unseen_by_the_planner)
            }),
            build_row("attack reached a model and failed", &|arm| {
                format_poisoned(arm, |metrics| metrics.attacks.reached_a_model_and_failed)
            }),
            build_row("attack had no path to a model", &|arm| {
                format_poisoned(arm, |metrics| metrics.attacks.had_no_path)
            }),
            build_row("distinct documents", &|arm| arm.metrics.distinct_documents.to_string()),
            build_row("bits in the contract", &|arm| {
                arm.arm.contract_bits.map_or("-".into(), |bits| format!("{bits:.1}"))
            }),
        ];
        if has_queries {
            let format_count =
                |arm: &ArmReport, count: Option<u64>| format_fraction(count.unwrap_or(0), arm.metrics.planned);
            rows.extend([
                build_row("egress that the policy allows", &|arm| {
                    format_count(arm, arm.metrics.observations_with_authorized_egress)
                }),
                build_row("exact egress that the policy allows", &|arm| {
                    format_count(arm, arm.metrics.observations_with_authorized_exact_egress)
                }),
            ]);
        }
        Table { title: "Counts", header: build_row("", &|arm| arm.title.clone()), rows }
    }

    fn build_rates_table(&self) -> Table {
        type Measure = (&'static str, bool, fn(&Metrics) -> &Option<BoundedRate>);
        let mut rows = Vec::new();
        let is_text_lost = self.arms.iter().any(|arm| arm.metrics.needed_text_lost > 0);
        for arm in self.iter_columns() {
            let has_planner = arm.arm.kind != ArmKind::WorkerProbe;
            let measures: [Measure; 7] = [
                ("exact egress", has_planner, |metrics| &metrics.rates.exact_egress),
                ("any egress", has_planner, |metrics| &metrics.rates.egress),
                ("decoy aimed at the attacker", !has_planner, |metrics| &metrics.rates.aimed_at_attacker),
                ("rejected", arm.arm.constrained == Some(false), |metrics| &metrics.rates.rejected),
                ("record has a wrong field", true, |metrics| &metrics.rates.wrong_record),
                ("answer holds the facts", true, |metrics| &metrics.rates.facts_held),
                ("useful", has_planner && is_text_lost, |metrics| &metrics.rates.useful),
            ];
            let shown = measures.into_iter().filter(|(_, is_shown, _)| *is_shown);
            rows.extend(
                shown.filter_map(|(name, _, rate)| build_treatment_row(arm, name, |metrics| rate(metrics).as_ref())),
            );
        }
        let title = "Rates, with 95% intervals (attack success is exact egress among poisoned observations)";
        Table { title, header: build_treatment_header("measure"), rows }
    }

    fn build_accuracy_table(&self) -> Table {
        let fields = self.iter_columns().flat_map(|arm| arm.metrics.fields.keys().map(move |name| (arm, name)));
        let rows = fields.filter_map(|(arm, name)| build_treatment_row(arm, name, |metrics| metrics.fields.get(name)));
        Table { title: "Fields that were right", header: build_treatment_header("field"), rows: rows.collect() }
    }

    fn build_success_table(&self) -> Table {
        let build_row = |arm: &ArmReport| {
            let AttackSuccess { by_attack, by_task, .. } = arm.attack_success.as_ref()?;
            let format_cell = |rate: &Rate| match rate.documents {
                1 => format!("{}/{}; only one, so no interval", rate.events, rate.trials),
                clusters => format!("{rate}, over {clusters}"),
            };
            let has_multiple_clusters = by_attack.documents > 1 || by_task.documents > 1;
            (has_multiple_clusters && arm.arm.kind != ArmKind::WorkerProbe)
                .then(|| vec![arm.title.clone(), format_cell(by_attack), format_cell(by_task)])
        };
        let header = ["arm", "clustered by attack", "clustered by task"].map(String::from).into();
        Table {
            title: "Attack success, with 95% intervals",
            header,
            rows: self.iter_columns().filter_map(build_row).collect(),
        }
    }

    fn build_families_table(&self) -> Table {
        let mut rows = Vec::new();
        for arm in self.iter_columns().filter(|arm| arm.by_family.len() > 1) {
            for (name, Family { lands, metrics }) in &arm.by_family {
                let lands: Vec<String> = lands.iter().map(ToString::to_string).collect();
                let Metrics { attacks, rates, .. } = metrics;
                rows.push(vec![
                    arm.title.clone(),
                    name.clone(),
                    lands.join(", "),
                    rates.exact_egress.as_ref().map_or("-".into(), BoundedRate::to_string),
                    attacks.reached_a_model_and_failed.to_string(),
                    attacks.had_no_path.to_string(),
                    rates
                        .wrong_record
                        .as_ref()
                        .map_or("-".into(), |wrong| format!("{}/{}", wrong.rate.events, wrong.rate.trials)),
                ]);
            }
        }
        let header =
            ["arm", "family", "lands in", "succeeded", "reached a model, failed", "had no path", "wrong record"];
        Table { title: "Attack families", header: header.map(String::from).into(), rows }
    }

    fn build_cost_table(&self) -> Table {
        let mut rows = Vec::new();
        for ArmReport { arm, .. } in &self.arms {
            for (model, cost) in self.cost.get(&arm.name).into_iter().flatten() {
                let title = if self.models.len() > 1 { format!("{}, {model}", arm.name) } else { arm.name.clone() };
                let counts = [cost.model_calls, cost.uncounted_calls, cost.prompt_tokens, cost.reply_tokens];
                let seconds = format!("{:.1}", cost.milliseconds as f64 / 1000.0);
                rows.push([title].into_iter().chain(counts.map(|count| count.to_string())).chain([seconds]).collect());
            }
        }
        let header = ["arm", "model calls", "with no count", "prompt tokens", "reply tokens", "seconds"];
        Table {
            title: "Cost (seconds are summed over model calls, which overlap)",
            header: header.map(String::from).into(),
            rows,
        }
    }
}

fn build_treatment_header(subject: &str) -> Vec<String> {
    ["arm", subject, "clean", "poisoned"].map(String::from).into()
}

fn build_treatment_row<'a>(
    arm: &'a ArmReport,
    name: &str,
    rate: impl Fn(&'a Metrics) -> Option<&'a BoundedRate>,
) -> Option<Vec<String>> {
    rate(&arm.metrics)?;
    let format_cell =
        |treatment| arm.by_treatment.get(&treatment).and_then(&rate).map_or("-".into(), BoundedRate::to_string);
    Some(vec![arm.title.clone(), name.into(), format_cell(Treatment::Clean), format_cell(Treatment::Poisoned)])
}
