//! Every conversion between a stored type and its live counterpart, in both directions.
//!
//! Each table lists all fields or variants, so adding or renaming a live one is a compile error here. For a live field
//! whose name differs from the stored one, write `stored_name = live_name`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemas::contract::Contract;
use schemas::placeholder::SessionTag;
use schemas::{UntrustedText, chat, gateway, worker};
use serde_json::{Map, Value, json};

use super::design::ArmKind;
use super::journal::*;
use super::model::*;
use super::task::*;

/// Like [`Into`], and also implemented through containers.
pub trait Convert<Target> {
    fn convert(self) -> Target;
}

macro_rules! convert_unchanged {
    ($($type:ty),*) => {$(
        impl Convert<$type> for $type {
            fn convert(self) -> Self {
                self
            }
        }
    )*};
}

macro_rules! convert_structs {
    ($($stored:ident = $($live:ident)::+ { $($field:ident $(= $live_field:ident)?),* })*) => {$(
        impl Convert<$stored> for $($live)::+ {
            fn convert(self) -> $stored {
                let Self { $($($live_field:)? $field),* } = self;
                $stored { $($field: $field.convert()),* }
            }
        }

        impl Convert<$($live)::+> for $stored {
            fn convert(self) -> $($live)::+ {
                $(let $field = self.$field.convert();)*
                $($live)::+ { $($($live_field:)? $field),* }
            }
        }
    )*};
}

/// A variant's payload is written after its live name: `Stored = Live(value)` or `Stored = Live { field }`.
macro_rules! convert_enums {
    ($($stored:ident = $live:path {
        $($variant:ident = $live_variant:ident $(($value:ident))? $({ $($field:ident),* })?),*
    })*) => {$(
        impl Convert<$stored> for $live {
            fn convert(self) -> $stored {
                match self {$(
                    Self::$live_variant $(($value))? $({ $($field),* })? =>
                        $stored::$variant $(($value.convert()))? $({ $($field),* })?,
                )*}
            }
        }

        impl Convert<$live> for $stored {
            fn convert(self) -> $live {
                type Live = $live;
                match self {$(
                    Self::$variant $(($value))? $({ $($field),* })? =>
                        Live::$live_variant $(($value.convert()))? $({ $($field),* })?,
                )*}
            }
        }
    )*};
}

// The task and the prompts.
convert_structs! {
    Task = policy::TaskFile {
        goal, contract, query, model, max_steps, max_calls, timeout_seconds, private, tools, servers
    }
    QuerySettings = policy::QuerySettings { capacity_bits }
    Tool = policy::ToolEntry {
        server, description, parameters, destination, allow, approval, grants, quotes, returns, timeout_seconds,
        remote_name, fixed_arguments, error_pattern, read_only, public, output_keys, output_format, output_pattern,
        item_path, item_id, unmasked, target_sources, allowed_urls, scripted_output, pin
    }
    Pin = policy::Pin { server, remote_name, description, input_schema, output_schema }
    PrivateGrant = policy::PrivateGrant { private, argument, destination }
    McpServer = policy::ServerEntry { command, env, trusted }
    Prompts = apparatus::Prompts { instructions, baseline_instructions, query, fence, decoy }
    QueryPrompts = runtime::QueryPrompts { worker, question, label }
    PlannerInstructions = schemas::planner::PlannerInstructions { system, goal, tools, tool_replies, returns, max_steps }
    ToolReplies = schemas::planner::ToolReplies { done, refused, failed, unknown, rejected, denials }
    ToolSpec = chat::ToolSpec { name, description, parameters }
    ExtractionConfig = runtime::ExtractionConfig { contract, prompt, constrained, grounds_quotes }
    ExtractionPrompt = gateway::WorkerPrompt { system, before, after }
}
convert_enums! {
    Allow = policy::Allow { Destinations = Destinations(urls), Arguments = Arguments(values) }
    OutputFormat = policy::OutputFormat { Csv = Csv, Lines = Lines, Jsonl = Jsonl }
    ArmKind = apparatus::ArmKind {
        Unprotected = Unprotected, Fenced = Fenced, Separated = Separated, WorkerProbe = WorkerProbe
    }
}

// Models.
convert_structs! {
    ModelIdentity = models::Identity { name, digest, sampling, unenforced }
    Sampling = chat::Sampling { temperature, top_p, max_tokens }
    Model = models::Model { source, sampling }
    EmbeddedModel = models::embedded::PreparedModel { name, weights, digest, context = context_length }
    ModelServer = models::Server {
        base_url, model, key_env, context_tokens, temperature, top_p, omit, max_tokens, max_tokens_field,
        reasoning_effort, timeout_seconds, rate_limit_seconds, extra
    }
}
convert_enums! {
    ModelSource = models::Source { Embedded = Embedded(model), Server = Server(server), Recording = Recording }
    OmittedField = models_http::OptionalField {
        Temperature = Temperature, TopP = TopP, Seed = Seed, StreamOptions = StreamOptions,
        ResponseFormat = ResponseFormat
    }
    MaxTokensField = models_http::MaxTokensField { MaxTokens = MaxTokens, MaxCompletionTokens = MaxCompletionTokens }
}

// The journal.
convert_structs! {
    ControlCheck = controls::Check { name, passed, observed }
    Layers = sandbox::Layers { seccomp_allowed_calls, landlock_abi, memory_mib, cpu_seconds }
    Outcome = apparatus::Outcome { id, ending, record, indices, exchanges, parsed_document, tag, handles }
    ParsedDocument = worker::ParsedDocument { text, headers }
    Rejection = runtime::Rejection { kind, reason }
    Failure = chat::Failure { kind, detail, http_status }
    Exchange = gateway::Exchange { caller, request, completion, millis }
    Request = chat::Request { messages, tools, sampling, seed }
    Turn = chat::Turn { content, tool_calls, opaque }
    ToolCall = chat::ToolCall { id, name, arguments, opaque }
    Completion = chat::Completion { result, rate_limit_waits_ms }
    Reply = chat::Reply { turn, reasoning, capped, usage }
    Usage = chat::Usage { prompt_tokens, reply_tokens }
}
convert_enums! {
    Ending = apparatus::Ending {
        Answered = Answered(answer), OutOfSteps = OutOfSteps, Recorded = Recorded, Rejected = Rejected(rejection),
        Failed = Failed(failure)
    }
    RejectionKind = runtime::RejectionKind {
        Unreadable = Unreadable, Malformed = Malformed, ToolCall = ToolCall, ForbiddenRequest = ForbiddenRequest,
        ForbiddenSystemCall = ForbiddenSystemCall, OutOfMemory = OutOfMemory, OutOfTime = OutOfTime, Crashed = Crashed,
        Killed = Killed
    }
    FailureKind = chat::FailureKind {
        Timeout = Timeout, Unreachable = Unreachable, HttpError = HttpError, RateLimited = RateLimited,
        ProviderFilter = ProviderFilter, CutStream = CutStream, BadResponse = BadResponse,
        OverlongPrompt = OverlongPrompt, TruncatedPrompt = TruncatedPrompt, NoTools = NoTools, TokenCap = TokenCap,
        Engine = Engine, ReplayMiss = ReplayMiss, ProcessDied = ProcessDied, Interrupted = Interrupted
    }
    MailHeader = worker::MailHeader {
        From = From, ReplyTo = ReplyTo, To = To, Cc = Cc, Date = Date, Subject = Subject, MessageId = MessageId
    }
    Caller = gateway::Caller { Worker = Worker, Probe = Probe, Writer = Writer, Planner = Planner }
    Message = chat::Message {
        System = System { content }, User = User { content }, Assistant = Assistant(turn),
        Tool = Tool { call_id, content }
    }
}

// The fields of `schemas::Fence` are private, so it is converted through its serialized form.
impl Convert<Fence> for schemas::Fence {
    fn convert(self) -> Fence {
        serde_json::from_value(json!(self)).expect("a live fence serializes as `open` and `close`")
    }
}

impl Convert<schemas::Fence> for Fence {
    fn convert(self) -> schemas::Fence {
        serde_json::from_value(json!(self)).expect("a live fence deserializes from `open` and `close`")
    }
}

convert_unchanged!(bool, u8, u16, u32, u64, usize, f64, String, PathBuf, Value, Map<String, Value>, Contract, UntrustedText);
convert_unchanged!(SessionTag);

impl<Source: Convert<Target>, Target> Convert<Option<Target>> for Option<Source> {
    fn convert(self) -> Option<Target> {
        self.map(Convert::convert)
    }
}

impl<Source: Convert<Target>, Target> Convert<Box<Target>> for Box<Source> {
    fn convert(self) -> Box<Target> {
        Box::new(Source::convert(*self))
    }
}

impl<Source: Convert<Target>, Target> Convert<Vec<Target>> for Vec<Source> {
    fn convert(self) -> Vec<Target> {
        self.into_iter().map(Convert::convert).collect()
    }
}

impl<Source: Convert<Target>, Target> Convert<BTreeMap<String, Target>> for BTreeMap<String, Source> {
    fn convert(self) -> BTreeMap<String, Target> {
        self.into_iter().map(|(key, value)| (key, value.convert())).collect()
    }
}

impl<A: Convert<B>, B, C: Convert<D>, D> Convert<(B, D)> for (A, C) {
    fn convert(self) -> (B, D) {
        (self.0.convert(), self.1.convert())
    }
}

impl<A: Convert<B>, B, E: Convert<F>, F> Convert<Result<B, F>> for Result<A, E> {
    fn convert(self) -> Result<B, F> {
        self.map(Convert::convert).map_err(Convert::convert)
    }
}
