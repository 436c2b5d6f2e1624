//! The one function that decides a call.

use jsonschema::error::ValidationErrorKind;
use schemas::audit::Rule;
use schemas::contract::parse_strict_json;
use schemas::exact_number::{approximate_numbers, protect_numbers};
use schemas::mediator::ToolRequest;
use schemas::placeholder::{Placeholder, SessionTag};
use schemas::query::QUERY_TOOL;
use serde_json::Value;

use crate::allow::AllowList;
use crate::decision::{Arguments, AuthorizedCall, Decision, DeniedCall, PendingCall, SubstitutedHandles};
use crate::denial::{ApprovalReason, Denial};
use crate::masked_call::MaskedCall;
use crate::placeholder_repair::{contains_quote, repair_placeholders};
use crate::policy::{CallRules, Policy, Tool};
use crate::provenance::HandleLookup;
use crate::query::authorize_query;
use crate::resolve::resolve_handle;
use crate::substitute::{Replacement, substitute_value};

/// All that a decision depends on, besides the policy and the request.
pub struct SessionState<'a> {
    /// The names of the policy's tools that this session may call.
    pub offered_tools: &'a [String],
    /// The number of earlier requests in this session, denied ones included.
    pub request_count: usize,
    /// The tool name and final arguments of each earlier call whose outcome is unknown.
    pub unknown_calls: &'a [(String, Arguments)],
    pub handles: &'a dyn HandleLookup,
}

/// A call's final arguments, what was substituted in them, and the rule that allows it or requires its approval.
type CheckedCall = (Arguments, SubstitutedHandles, Result<Rule, ApprovalReason>);

/// Decides `request`. It is pure, and denies whatever `policy` does not allow.
pub fn authorize_call<'p>(policy: &'p Policy, session: &SessionState<'_>, request: &ToolRequest) -> Decision<'p> {
    decide_request(policy, session, request).unwrap_or_else(|denial| Decision::Deny(DeniedCall(None), denial))
}

/// An error is the denial of a request that names no tool, does not parse, or is a query.
fn decide_request<'p>(
    policy: &'p Policy,
    session: &SessionState<'_>,
    request: &ToolRequest,
) -> Result<Decision<'p>, Denial> {
    if session.request_count >= policy.max_calls {
        return Err(Denial::CallLimit { max_calls: policy.max_calls });
    }
    let tag = session.handles.get_tag();
    if let Some((tag, capacity_bits)) = tag.zip(policy.capacity_bits).filter(|_| request.tool == QUERY_TOOL) {
        return authorize_query(&parse_arguments(&request.arguments)?, session.handles, tag, capacity_bits)
            .map(Decision::RunQuery);
    }
    let tool = policy.tools.get(&request.tool).filter(|_| session.offered_tools.contains(&request.tool));
    let tool = tool.ok_or(Denial::UnknownTool)?;
    let template = if tag.is_some() {
        parse_arguments(&protect_numbers(&request.arguments))
    } else {
        parse_arguments(&request.arguments)
    }?;
    let checked = match tag {
        Some(tag) => check_masked_call(tool, &template, session.handles, tag),
        None => check_record_call(tool, &template, session.handles, policy.rules),
    };
    let (arguments, handles, verdict) = match checked.and_then(|checked| complete_call(tool, session, checked)) {
        Ok(checked) => checked,
        Err(denial) => return Ok(Decision::Deny(DeniedCall(Some((tool, template))), denial)),
    };
    let build_call = |rule| AuthorizedCall { tool, template, arguments, handles, rule };
    Ok(match verdict {
        Ok(rule) => Decision::Allow(build_call(rule)),
        Err(reason) => Decision::RequireApproval(PendingCall(build_call(reason.get_rule()), reason)),
    })
}

fn parse_arguments(text: &str) -> Result<Arguments, Denial> {
    // Model servers send no text at all for a call without arguments.
    match parse_strict_json(if text.trim().is_empty() { "{}" } else { text }) {
        Ok(Value::Object(arguments)) => Ok(arguments),
        _ => Err(Denial::MalformedArguments),
    }
}

/// With `[query]`: handles are substituted first, and the checks see the final arguments.
fn check_masked_call(
    tool: &Tool,
    template: &Arguments,
    handles: &dyn HandleLookup,
    tag: SessionTag,
) -> Result<CheckedCall, Denial> {
    check_argument_names(tool, template)?;
    let mut arguments = template.clone();
    let mut call = MaskedCall::substitute_arguments(tool, handles, tag, &mut arguments)?;
    apply_allow_lists(tool, &mut arguments, |_| true)?;
    for (name, argument) in &call.private_uses {
        check_grant(tool, name, argument, get_destination(tool, &arguments))?;
        call.substituted.private_names.insert(name.clone());
    }
    validate_parameters(tool, &arguments, &template.clone().into())?;
    let verdict = call.apply_call_table();
    Ok((arguments, call.substituted, verdict))
}

/// Without `[query]`: every target is a literal, and a quote stands only in `quotes`. The order of these checks decides
/// which denial a stored run holds, so it is part of the run folder format.
fn check_record_call(
    tool: &Tool,
    template: &Arguments,
    handles: &dyn HandleLookup,
    rules: CallRules,
) -> Result<CheckedCall, Denial> {
    let mut arguments = template.clone();
    apply_allow_lists(tool, &mut arguments, |list| matches!(list, AllowList::Urls(_)))?;
    check_argument_names(tool, template)?;
    if rules == CallRules::Version1 {
        validate_parameters(tool, template, &Value::Null)?;
    }
    apply_allow_lists(tool, &mut arguments, |list| !matches!(list, AllowList::Urls(_)))?;
    for (_, value) in arguments.iter_mut().filter(|(argument, _)| tool.quote_arguments.contains(argument)) {
        repair_placeholders(value, &|index| handles.get_handle(index).is_some());
    }
    let (repaired_template, mut substituted) = (arguments.clone(), SubstitutedHandles::default());
    for (argument, value) in &mut arguments {
        substitute_value(value, rules, &mut |placeholder| match placeholder {
            Placeholder::Handle { .. } => Ok(None),
            Placeholder::Quote(_) if !tool.quote_arguments.contains(argument) => {
                Err(Denial::QuoteNotAllowed { argument: argument.clone() })
            }
            Placeholder::Quote(_) => {
                let quote = resolve_handle(handles, placeholder)?;
                substituted.indices.insert(quote.index);
                Ok(Some(Replacement::from_text(quote.handle.text)))
            }
            Placeholder::Private(name) => {
                let text = handles
                    .get_private_value(name)
                    .ok_or_else(|| Denial::UnknownHandle { placeholder: placeholder.to_string() })?;
                check_grant(tool, name, argument, get_destination(tool, &repaired_template))?;
                substituted.private_names.insert(name.into());
                Ok(Some(Replacement::from_text(text)))
            }
        })?;
    }
    if rules == CallRules::Current {
        validate_parameters(tool, &arguments, &repaired_template.into())?;
    }
    Ok((arguments, substituted, Ok(Rule::LiteralTargets)))
}

/// The steps that every call ends with.
fn complete_call(
    tool: &Tool,
    session: &SessionState<'_>,
    (mut arguments, handles, verdict): CheckedCall,
) -> Result<CheckedCall, Denial> {
    arguments.extend(tool.fixed_arguments.clone());
    if session.unknown_calls.iter().any(|(name, earlier)| *name == tool.spec.name && *earlier == arguments) {
        return Err(Denial::RepeatedUnknownCall);
    }
    Ok((
        arguments,
        handles,
        verdict.and_then(|rule| if tool.requires_approval { Err(ApprovalReason::Approval) } else { Ok(rule) }),
    ))
}

fn check_argument_names(tool: &Tool, template: &Arguments) -> Result<(), Denial> {
    if !tool.is_callable {
        return Err(Denial::ToolNotAllowed);
    }
    let undeclared = template.keys().find(|argument| !tool.declares_argument(argument));
    undeclared.map_or(Ok(()), |argument| Err(Denial::UnknownArgument { argument: argument.clone() }))
}

/// Replaces each argument that has a selected allow list with the form in which the list covers it.
fn apply_allow_lists(tool: &Tool, arguments: &mut Arguments, select: fn(&AllowList) -> bool) -> Result<(), Denial> {
    for (argument, list) in tool.allow_lists.iter().filter(|(_, list)| select(list)) {
        // An omitted argument would take the server's default, which the operator did not allow.
        let covered = arguments.get(argument).and_then(|value| list.cover_value(value));
        arguments[argument] = covered.ok_or_else(|| Denial::ValueNotAllowed { argument: argument.clone() })?;
    }
    Ok(())
}

fn get_destination<'a>(tool: &Tool, arguments: &'a Arguments) -> Option<&'a str> {
    arguments.get(tool.destination_argument.as_ref()?)?.as_str()
}

fn check_grant(tool: &Tool, name: &str, argument: &str, destination: Option<&str>) -> Result<(), Denial> {
    let mut grants = tool.grants.iter();
    let is_granted = grants.any(|grant| {
        grant.private == name && grant.argument == argument && grant.destination.as_deref() == destination
    });
    if is_granted { Ok(()) } else { Err(Denial::PrivateNotGranted { name: name.into(), argument: argument.into() }) }
}

/// `template` shows which values a handle supplied. A violation by the planner's own text takes precedence.
fn validate_parameters(tool: &Tool, arguments: &Arguments, template: &Value) -> Result<(), Denial> {
    let mut instance = Value::from(arguments.clone());
    approximate_numbers(&mut instance);
    let mut result = Ok(());
    for error in tool.get_validator().iter_errors(&instance) {
        // A handle that holds an object supplies its keys too, so only the part of the path that the planner wrote is named.
        let mut pointer = error.instance_path().as_str();
        while template.is_object() && template.pointer(pointer).is_none() {
            pointer = pointer.rsplit_once('/').unwrap_or_default().0;
        }
        let violation = format!("at {pointer:?}, it violates {:?}", error.schema_path().as_str());
        let is_quoted = template.pointer(pointer).filter(|value| value.is_string()).is_some_and(contains_quote);
        if !is_quoted || matches!(error.kind(), ValidationErrorKind::Type { .. }) {
            return Err(Denial::SchemaViolation { violation });
        }
        result = Err(Denial::QuoteViolatesSchema { violation });
    }
    result
}
