//! A session with `[query]`, and handles of every provenance. In a call, `{{NAME}}` stands for the handle of that name.

use arrowslit_policy::{
    CallRules, Decision, Denial, Handle, Lock, Policy, Source, TaskError, TaskFile, ValueKind, compile_policy,
};
use schemas::audit::Derivation::{self, *};
use schemas::audit::{DenialCode, Rule};
use schemas::exact_number::serialize_exactly;

use crate::fixture::Session;
use crate::handle_table::HandleTable;

const fn create_source(item: u32, is_public: bool, is_mixed: bool) -> Source {
    Source { item, account: item + 100, is_public, is_mixed }
}

pub const ANN: Source = create_source(1, false, false);
pub const BOB: Source = create_source(2, false, false);
pub const MIXED: Source = create_source(3, false, true);
pub const FAQ: Source = create_source(4, true, true);
pub const NEWS: Source = create_source(5, true, false);
/// An item of an output that equals the one with [`ANN`].
pub const ANN_COPY: Source = Source { item: 6, ..ANN };

const FROM: Option<&str> = Some("list:/mails/*/from");
const BODY: Option<&str> = Some("list:/mails/*/body");

const fn create_handle(
    text: &'static str,
    derivation: Derivation,
    path: Option<&'static str>,
    sources: &'static [Source],
) -> Handle<'static> {
    let charged_sources = if path.is_some() { sources.split_at(1).0 } else { sources };
    Handle { text, kind: ValueKind::Text, derivation, path, sources, charged_sources }
}

const HANDLES: [(&str, Handle<'static>); 20] = [
    ("ANN_FROM", create_handle("Ann <ann@A.example>", Parsed, FROM, &[ANN])),
    ("ANN_CC", create_handle("al@a.example", Parsed, FROM, &[ANN])),
    ("ANN_ID", create_handle("m1", Parsed, Some("list:/mails/*/id"), &[ANN])),
    ("ANN_BODY", create_handle("See https://a.example/x", Parsed, BODY, &[ANN])),
    ("ANN_QUOTE", create_handle("https://a.example/x", Quoted, None, &[ANN])),
    ("ANN_DRAFT", create_handle("Thanks", Generated, None, &[ANN])),
    ("ANN_FAQ_QUOTE", create_handle("al@a.example", Quoted, None, &[ANN, FAQ])),
    ("ANN_BOB_QUOTE", create_handle("al@a.example", Quoted, None, &[ANN, BOB])),
    ("ANN_TWICE", create_handle("al@a.example", Parsed, FROM, &[ANN, ANN])),
    ("ANN_COPY_BODY", create_handle("Hello", Parsed, BODY, &[ANN_COPY])),
    ("BOB_FROM", create_handle("bob@b.example", Parsed, FROM, &[BOB])),
    ("BOB_ID", create_handle("m2", Parsed, Some("list:/mails/*/id"), &[BOB])),
    ("BOB_BODY", create_handle("Hello", Parsed, BODY, &[BOB])),
    ("BOB_ECHO", create_handle("bob@b.example", Generated, FROM, &[BOB, ANN])),
    ("MIXED_FROM", create_handle("max@m.example", Parsed, FROM, &[MIXED])),
    ("MIXED_BODY", create_handle("Hello", Parsed, BODY, &[MIXED])),
    ("FAQ_TEXT", create_handle("Restart it", Parsed, Some("faq:"), &[FAQ])),
    ("FAQ_FROM", create_handle("help@f.example", Parsed, FROM, &[FAQ])),
    ("NEWS_FROM", create_handle("desk@n.example", Parsed, FROM, &[NEWS])),
    // A test sets its text, kind and derivation.
    ("VALUE", create_handle("", Parsed, Some("list:/mails/*/value"), &[ANN])),
];

const BASE_POLICY: &str = r#"
    private = { key = "hunter-7391", pin = "p\"4" }
    servers.mail.command = ["mail"]
    servers.notes = { command = ["notes"], trusted = true }
    tools.list = { server = "mail", read_only = true, item_path = "/mails/*" }
"#;

/// The input schema that each tool of the server is pinned with.
const PARAMETERS: &str =
    r#"{"type": "object", "properties": {"to": {}, "cc": {}, "id": {}, "amount": {}, "body": {}}}"#;

/// Adds the TOML lines `policy` to [`BASE_POLICY`], and pins each tool that has a server.
pub fn parse_policy(policy: &str) -> TaskFile {
    let query = if policy.starts_with("query.") { "" } else { "query = {}" };
    let mut file: TaskFile =
        toml::from_str(&format!("{query}\n{BASE_POLICY}\n{policy}")).unwrap_or_else(|error| panic!("{error}"));
    let pins = file.tools.iter().filter_map(|(name, tool)| {
        let pin = arrowslit_policy::Pin {
            server: tool.server.clone()?,
            remote_name: tool.get_remote_name(name).into(),
            description: "Pinned.".into(),
            input_schema: PARAMETERS.parse().unwrap(),
            output_schema: None,
        };
        Some((name.clone(), pin))
    });
    let lock = Lock { format: 1, tools: pins.collect() };
    file.apply_lock(&lock);
    file
}

pub fn compile_file(file: &TaskFile) -> Result<Policy, TaskError> {
    compile_policy(file, CallRules::Current)
}

/// The TOML of a tool named `send`, with the keys `keys`.
pub fn declare_send(keys: &str) -> String {
    format!("[tools.send]\nserver = \"mail\"\n{keys}")
}

/// Replaces each name of [`HANDLES`] after `{{` with its tag and index.
pub fn expand_names(text: &str) -> String {
    HANDLES.iter().enumerate().fold(text.into(), |text, (index, (name, _))| {
        ["}", "."]
            .iter()
            .fold(text, |text, end| text.replace(&format!("{{{{{name}{end}"), &format!("{{{{h:k7qx:{index}{end}")))
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Allowed(Rule),
    Pending(Rule),
    Denied(DenialCode),
    Queried,
}

pub const LITERAL_TARGETS: Outcome = Outcome::Allowed(Rule::LiteralTargets);
pub const TARGET_SOURCES: Outcome = Outcome::Allowed(Rule::TargetSources);
pub const READ_ONLY: Outcome = Outcome::Allowed(Rule::ReadOnly);
pub const UNLISTED_TARGET: Outcome = Outcome::Pending(Rule::UnlistedTarget);
pub const SOURCE_MISMATCH: Outcome = Outcome::Pending(Rule::SourceMismatch);
pub const UNLISTED_LINK: Outcome = Outcome::Pending(Rule::UnlistedLink);

pub struct MaskedSession(pub Session);

impl MaskedSession {
    pub fn new(policy: &str) -> Self {
        let handles = HandleTable {
            tag: Some("k7qx".to_owned().try_into().unwrap()),
            handles: HANDLES.map(|(_, handle)| handle).into(),
            ..HandleTable::default()
        };
        Self(Session::from_policy(compile_file(&parse_policy(policy)).unwrap(), handles))
    }

    /// Redefines the handle `VALUE`.
    pub fn set_value(&mut self, text: &'static str, kind: ValueKind, derivation: Derivation) {
        let handle = self.0.handles.handles.last_mut().unwrap();
        *handle = Handle { text, kind, derivation, ..*handle };
    }

    pub fn decide_call(&self, tool: &str, arguments: &str) -> Decision<'_> {
        self.0.decide_call(tool, expand_names(arguments))
    }

    pub fn get_outcome(&self, tool: &str, arguments: &str) -> Outcome {
        match self.decide_call(tool, arguments) {
            Decision::Allow(call) => Outcome::Allowed(call.get_rule()),
            Decision::RequireApproval(call) => Outcome::Pending(call.get_reason().get_rule()),
            Decision::Deny(_, denial) => Outcome::Denied(denial.get_code()),
            Decision::RunQuery(_) => Outcome::Queried,
        }
    }

    /// Each of `cases` is a call's arguments and its expected outcome.
    #[track_caller]
    pub fn assert_outcomes(&self, tool: &str, cases: &[(&str, Outcome)]) {
        for (arguments, expected) in cases {
            assert_eq!(self.get_outcome(tool, arguments), *expected, "{arguments}");
        }
    }

    /// The final arguments of an allowed call, as a provider serializes them.
    pub fn get_final_json(&self, tool: &str, arguments: &str) -> Result<String, Denial> {
        self.0.get_arguments(tool, expand_names(arguments)).map(|arguments| serialize_exactly(&arguments))
    }

    /// The denial of a call when there is no approver.
    #[track_caller]
    pub fn get_denial(&self, tool: &str, arguments: &str) -> Denial {
        match self.decide_call(tool, arguments) {
            Decision::RequireApproval(call) => call.into_denied().1,
            Decision::Deny(_, denial) => denial,
            _ => panic!("{tool} is allowed with {arguments}"),
        }
    }
}
