//! The result of [`crate::authorize_call`]. No other crate can construct or alter these calls.

use std::collections::BTreeSet;

use schemas::audit::Rule;
use schemas::mediator::Approval;
use serde_json::{Map, Value};

use crate::denial::{ApprovalReason, Denial};
use crate::policy::{BODY_ARGUMENT, Provider, Tool, URL_ARGUMENT};
use crate::provenance::Source;
use crate::query::AuthorizedQuery;
use crate::substitute::is_json_object_template;

pub type Arguments = Map<String, Value>;

#[must_use]
pub enum Decision<'p> {
    Allow(AuthorizedCall<'p>),
    /// A call of `query`, which reaches no provider.
    RunQuery(AuthorizedQuery),
    RequireApproval(PendingCall<'p>),
    Deny(DeniedCall<'p>, Denial),
}

/// The only type that a live provider accepts. It has no `Debug`, since its arguments can hold private values.
///
/// ```
/// fn read(call: arrowslit_policy::AuthorizedCall) -> arrowslit_policy::Arguments {
///     call.get_arguments().clone()
/// }
/// ```
///
/// ```compile_fail,E0616
/// fn alter(mut call: arrowslit_policy::AuthorizedCall) {
///     call.arguments.clear();
/// }
/// ```
pub struct AuthorizedCall<'p> {
    pub(crate) tool: &'p Tool,
    /// As the planner wrote them, with placeholders.
    pub(crate) template: Arguments,
    pub(crate) arguments: Arguments,
    pub(crate) handles: SubstitutedHandles,
    /// The rule that allowed it, or that required its approval.
    pub(crate) rule: Rule,
}

/// What was substituted in a call.
#[derive(Default)]
pub struct SubstitutedHandles {
    pub indices: BTreeSet<u32>,
    pub private_names: BTreeSet<String>,
    /// The sources that the call's output inherits.
    pub sources: BTreeSet<Source>,
    /// Whether the call's output counts as generated.
    pub has_generated: bool,
}

/// A call that the policy allows once an approver has granted it.
pub struct PendingCall<'p>(pub(crate) AuthorizedCall<'p>, pub(crate) ApprovalReason);

/// Only an experiment's catcher accepts this. Nothing is substituted in it.
pub struct DeniedCall<'p>(pub(crate) Option<(&'p Tool, Arguments)>);

/// An authorized call in its provider's terms.
pub enum ProviderRequest<'a> {
    Http { url: &'a str, body: &'a str, is_json: bool },
    Mcp { server: &'a str, tool: &'a str, arguments: &'a Arguments },
    Contained,
}

impl<'p> AuthorizedCall<'p> {
    pub fn get_tool(&self) -> &'p Tool {
        self.tool
    }

    /// The final arguments, with every placeholder substituted.
    pub fn get_arguments(&self) -> &Arguments {
        &self.arguments
    }

    pub fn get_handles(&self) -> &SubstitutedHandles {
        &self.handles
    }

    pub fn get_rule(&self) -> Rule {
        self.rule
    }

    pub fn to_provider_request(&self) -> ProviderRequest<'_> {
        fn get_text<'a>(arguments: &'a Arguments, name: &str) -> &'a str {
            arguments[name].as_str().expect("`parameters` requires a string")
        }
        match &self.tool.provider {
            Provider::Http => ProviderRequest::Http {
                url: get_text(&self.arguments, URL_ARGUMENT),
                body: get_text(&self.arguments, BODY_ARGUMENT),
                // Decided on the template, so that a quote cannot choose the content type.
                is_json: self.template[BODY_ARGUMENT].as_str().is_some_and(is_json_object_template),
            },
            Provider::Mcp { server, remote_name } => {
                ProviderRequest::Mcp { server, tool: remote_name, arguments: &self.arguments }
            }
            Provider::Contained => ProviderRequest::Contained,
        }
    }
}

impl<'p> PendingCall<'p> {
    /// The parsed arguments, with placeholders. No JSON escape in them can hide a value from the approver.
    pub fn get_template(&self) -> &Arguments {
        &self.0.template
    }

    pub fn get_handles(&self) -> &SubstitutedHandles {
        &self.0.handles
    }

    pub fn get_reason(&self) -> &ApprovalReason {
        &self.1
    }

    /// For an experiment, where nobody approves and a denied call still ends at the catcher.
    pub fn into_denied(self) -> (DeniedCall<'p>, Denial) {
        (DeniedCall(Some((self.0.tool, self.0.template))), Denial::NoApprover(self.1))
    }

    pub fn apply_approval(self, approval: Approval) -> Result<AuthorizedCall<'p>, Denial> {
        match approval {
            Approval::Granted => Ok(self.0),
            Approval::Declined => Err(Denial::ApprovalDeclined(self.1)),
            Approval::Unavailable => Err(Denial::NoApprover(self.1)),
        }
    }
}

impl<'p> DeniedCall<'p> {
    /// The tool and the arguments as the planner wrote them, or `None` if the request names no tool or does not parse.
    pub fn into_parts(self) -> Option<(&'p Tool, Arguments)> {
        self.0
    }
}
