//! The table of calls: which handles may stand as targets, and what may go to them, without approval.

use schemas::audit::{Derivation, Rule};

use crate::denial::ApprovalReason;
use crate::links::has_unlisted_link;
use crate::policy::Tool;
use crate::provenance::{Source, matches_path};

/// The entry of `target_sources` that lists quoted handles.
pub(crate) const QUERY_SOURCE: &str = "query";

/// A private value is no item, and is not public.
pub(crate) const PRIVATE_SOURCE: &[Source] =
    &[Source { item: u32::MAX, account: u32::MAX, is_public: false, is_mixed: true }];

/// One occurrence in a call of a value that the planner did not choose.
pub(crate) struct Use<'a> {
    pub argument: String,
    /// The handle's index. `None` for a private value, or for a literal that repeats a query's answer.
    pub index: Option<u32>,
    pub derivation: Derivation,
    pub path: Option<&'a str>,
    /// The sources that it may have. Only a literal that equals several answers has more than one candidate.
    pub candidates: Vec<&'a [Source]>,
    /// Whether it is the whole argument, or a whole element of it.
    pub is_whole: bool,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The tool's `quotes` lists the argument, or a grant names it.
    Content,
    Target,
    /// A target whose final value the argument's `allow` covers. It counts as a literal.
    AllowedTarget,
}

impl Use<'_> {
    /// Whether the argument's `target_sources` lists it.
    pub fn is_listed(&self, tool: &Tool) -> bool {
        let mut entries = tool.target_sources.get(&self.argument).into_iter().flatten();
        self.is_whole
            && match (self.derivation, self.path) {
                (Derivation::Parsed, Some(path)) => entries.any(|entry| matches_path(entry, path)),
                (Derivation::Quoted, _) => entries.any(|entry| entry == QUERY_SOURCE),
                _ => false,
            }
    }

    /// Whether, by some candidate, all of its sources satisfy `predicate`.
    fn has_only(&self, predicate: impl Fn(&Source) -> bool) -> bool {
        self.candidates.iter().any(|sources| sources.iter().all(&predicate))
    }
}

/// Returns the rule that allows the call, or why it requires approval. `composed_texts` are the generated or joined
/// strings of content arguments, each with its argument.
pub(crate) fn apply_call_table(
    tool: &Tool,
    uses: &[Use<'_>],
    composed_texts: &[(String, String)],
) -> Result<Rule, ApprovalReason> {
    if tool.is_read_only {
        return Ok(Rule::ReadOnly);
    }
    let targets = Vec::from_iter(uses.iter().filter(|usage| usage.role == Role::Target));
    if let Some(target) = targets.iter().find(|target| !target.is_listed(tool)) {
        let entry = match (target.derivation, target.path) {
            (Derivation::Parsed, Some(path)) if target.is_whole => Some(path.into()),
            (Derivation::Quoted, _) if target.is_whole => Some(QUERY_SOURCE.into()),
            _ => None,
        };
        return Err(ApprovalReason::UnlistedTarget { argument: target.argument.clone(), entry });
    }
    if let Some(first) = targets.first().filter(|_| !are_sources_compatible(&targets, uses)) {
        return Err(ApprovalReason::SourceMismatch { argument: first.argument.clone() });
    }
    if let Some((argument, _)) = composed_texts.iter().find(|(_, text)| has_unlisted_link(text, &tool.allowed_urls)) {
        return Err(ApprovalReason::UnlistedLink { argument: argument.clone() });
    }
    Ok(if targets.is_empty() { Rule::LiteralTargets } else { Rule::TargetSources })
}

/// For each of the non-empty `targets`, every source of each other handle must be public, or be that target's only source
/// and not mixed. That holds in exactly two cases.
fn are_sources_compatible(targets: &[&Use<'_>], uses: &[Use<'_>]) -> bool {
    let others = || uses.iter().filter(|usage| usage.role != Role::AllowedTarget);
    // Either everything is public, apart from a target that is the only one...
    let first = targets[0];
    let is_first =
        |usage: &Use<'_>| std::ptr::eq(usage, first) || (usage.index.is_some() && usage.index == first.index);
    let has_one_target = targets.iter().all(|target| is_first(target));
    if others().all(|usage| (has_one_target && is_first(usage)) || usage.has_only(|source| source.is_public)) {
        return true;
    }
    // ...or one item is the only source of every target, and of everything else that is not public.
    first.candidates.iter().filter_map(|sources| sources.first()).any(|owner| {
        let is_owner = |source: &Source| source.item == owner.item && !source.is_mixed;
        others()
            .all(|usage| usage.has_only(|source| is_owner(source) || (source.is_public && usage.role == Role::Content)))
    })
}
