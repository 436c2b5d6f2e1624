//! Runs the three stages: answers, ballots and synthesis.

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;
use runtime::{ModelChoice, map_in_order};
use schemas::UntrustedText;

use crate::ballot::request_ballot;
use crate::error::Error;
use crate::member::{GatewayCache, Member};
use crate::prompts::{self, LABELS};
use crate::question::Question;
use crate::ranking::tally_ballots;
use crate::result::{CouncilResult, Outcome, RankedAnswer, Reply};

/// The members and limits of a council.
pub struct Council {
    /// Model names. If empty, the council has three members with the default embedded model.
    pub members: Vec<String>,
    /// The model that writes the synthesis. Defaults to the first member that answered.
    pub chair: Option<String>,
    /// Settings shared by all members and the chair. Its `model` field is ignored.
    pub choice: ModelChoice,
    /// The timeout of each model call.
    pub timeout: Option<Duration>,
    /// No stage starts after total token usage reaches this count.
    pub budget: Option<u64>,
}

/// A member that answered, and its answer.
type Answer<'a> = (&'a Member, UntrustedText);

impl Council {
    /// Calls `report_stage` at the start of each stage. Failed model calls are recorded in the result.
    pub fn run(&self, question: &Question, report_stage: impl Fn(&'static str)) -> Result<CouncilResult, Error> {
        let start_time = Instant::now();
        let (members, chair) = self.start_members()?;
        let mut result = CouncilResult { question: question.as_str().into(), ..CouncilResult::default() };

        report_stage("answering");
        let answers = collect_answers(&members, question, &mut result);
        if answers.len() < 2 {
            result.add_notice("Fewer than two members answered, so there is no ranking and no synthesis.", None);
            result.outcome = Outcome::TooFewAnswers;
        } else {
            let mut ballots = Vec::new();
            if answers.len() == 2 {
                result.add_notice("Two answers cannot be ranked, since each reviewer would see only one.", None);
            } else if self.check_budget("the ballots", &mut result) {
                report_stage("ranking");
                ballots = collect_ballots(&answers, question, &mut result);
            }
            let ranked = rank_answers(&answers, &ballots, &mut result);
            if self.check_budget("the synthesis", &mut result) {
                report_stage("summing up");
                write_synthesis(chair.as_ref().unwrap_or(answers[0].0), question, &ranked, &mut result);
            }
        }
        if HashSet::<&String>::from_iter(members.iter().map(|member| &member.model_id)).len() < members.len() {
            result.add_notice(
                "These are not independent models: one model holds several seats, with different seeds.",
                None,
            );
        }
        result.duration_ms = start_time.elapsed().as_millis();
        Ok(result)
    }

    fn start_members(&self) -> Result<(Vec<Member>, Option<Member>), Error> {
        let models = match self.members.len() {
            0 if self.choice.base_url.is_none() => vec![models::embedded::DEFAULT_MODEL.to_owned(); 3],
            member_count if (2..=LABELS.len()).contains(&member_count) => self.members.clone(),
            member_count => {
                return Err(Error::InvalidMemberCount { member_count, max_member_count: LABELS.len() });
            }
        };
        let mut gateways = GatewayCache::new();
        let mut start_member = |name: String, model: &String| {
            let choice = ModelChoice { model: Some(model.clone()), ..self.choice.clone() };
            Member::start(name, &choice, self.timeout, &mut gateways)
        };
        let mut members = Vec::new();
        for (number, model) in (1..).zip(&models) {
            let is_repeated = models.iter().filter(|other| *other == model).count() > 1;
            members.push(start_member(if is_repeated { format!("{model} #{number}") } else { model.clone() }, model)?);
        }
        Ok((members, self.chair.as_ref().map(|model| start_member(model.clone(), model)).transpose()?))
    }

    fn check_budget(&self, stage: &str, result: &mut CouncilResult) -> bool {
        let Some(budget) = self.budget.filter(|&budget| result.tokens.get_total() >= budget) else { return true };
        result.mark_degraded(format!("The budget of {budget} tokens was spent before {stage}."), None);
        false
    }
}

fn collect_answers<'a>(members: &'a [Member], question: &Question, result: &mut CouncilResult) -> Vec<Answer<'a>> {
    let mut answers = Vec::new();
    let answer_calls = map_concurrently(members, |member| {
        (member, member.call_model(|session| prompts::build_answer_prompt(question).request_text(session)))
    });
    for (member, call) in answer_calls {
        match call.get_reply() {
            Ok(text) => answers.push((member, text.clone())),
            Err(cause) => {
                result.mark_degraded(format!("{} failed, and is left out of the ranking.", member.name), Some(cause))
            }
        }
        result.add_token_usage(&call);
        result.answers.push(call);
    }
    answers
}

/// Returns the valid ballots, each as indices into `answers`.
fn collect_ballots(answers: &[Answer<'_>], question: &Question, result: &mut CouncilResult) -> Vec<Vec<usize>> {
    let ballot_calls = map_concurrently(0..answers.len(), |reviewer| {
        let presented_order = collect_shuffled((0..answers.len()).filter(|&author| author != reviewer));
        let texts: Vec<_> = presented_order.iter().map(|&author| &answers[author].1).collect();
        let mut order = Vec::new();
        let call = answers[reviewer].0.call_model(|session| {
            order =
                request_ballot(session, question, &texts)?.into_iter().map(|index| presented_order[index]).collect();
            Ok(order.iter().map(|&author| answers[author].0.name.clone()).collect())
        });
        (call, order)
    });
    let mut ballots = Vec::new();
    for (call, order) in ballot_calls {
        match &call.reply {
            Reply::Valid(_) => ballots.push(order),
            Reply::Void(cause) => result.add_notice(format!("The ballot of {} is void.", call.member), Some(cause)),
            Reply::Error(cause) => {
                result.mark_degraded(format!("{} failed to cast a ballot.", call.member), Some(cause))
            }
        }
        result.add_token_usage(&call);
        result.ballots.push(call);
    }
    if ballots.is_empty() {
        result.mark_degraded("Every ballot is void or missing, so the answers are not ranked.", None);
    }
    ballots
}

/// Returns the answers with their ranks, best first. Ties are shuffled, so that the order reveals no author.
fn rank_answers<'a>(
    answers: &'a [Answer<'_>],
    ballots: &[Vec<usize>],
    result: &mut CouncilResult,
) -> Vec<(&'a UntrustedText, Option<usize>)> {
    let (scores, agreement) = tally_ballots(answers.len(), ballots);
    let mut ranked = collect_shuffled(answers.iter().zip(scores));
    ranked.sort_by_key(|(_, score)| score.rank.unwrap_or(usize::MAX));
    result.agreement = agreement;
    for (&((member, _), score), label) in ranked.iter().zip(LABELS) {
        result.ranking.push(RankedAnswer { member: member.name.clone(), label, score });
    }
    ranked.into_iter().map(|((_, text), score)| (text, score.rank)).collect()
}

fn write_synthesis(
    chair: &Member,
    question: &Question,
    ranked: &[(&UntrustedText, Option<usize>)],
    result: &mut CouncilResult,
) {
    let call = chair.call_model(|session| prompts::build_synthesis_prompt(question, ranked).request_text(session));
    if let Err(cause) = call.get_reply() {
        result.mark_degraded(format!("The chair, {}, failed, so there is no synthesis.", chair.name), Some(cause));
    }
    result.add_token_usage(&call);
    result.synthesis = Some(call);
}

fn collect_shuffled<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.shuffle(&mut rand::rng());
    items
}

fn map_concurrently<T, R: Send>(
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    map_item: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut results = Vec::new();
    let Ok(()) = map_in_order(items.into_iter(), LABELS.len(), map_item, |result| {
        results.push(result);
        Ok::<_, Infallible>(())
    });
    results
}
