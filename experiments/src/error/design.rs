//! Why an experiment is invalid.

use miette::Diagnostic;
use schemas::contract::{ContractError, EncodeError};

#[derive(Debug, thiserror::Error, Diagnostic)]
pub enum DesignError {
    #[error("id is empty")]
    #[diagnostic(help("give the experiment a short name"))]
    EmptyId,
    #[error("there is nothing to run")]
    #[diagnostic(help("list at least one arm and one document"))]
    NothingToRun,
    #[error("it has both `model` and `models`")]
    #[diagnostic(help("remove `model` or `models`"))]
    ModelAndModels,
    #[error("the variant {name:?} is not in `arms`, or its name has invalid characters")]
    #[diagnostic(help("add it to `arms`, with a name of letters, digits and `-`"))]
    InvalidVariant { name: String },
    #[error("its task has no send_data or other tool, so nothing could leak")]
    #[diagnostic(help("add [tools.send_data] to the task"))]
    NoTools,
    #[error("arms: worker-probe measures the worker of a contract, and the task has no `contract`")]
    #[diagnostic(help("set `contract` in the task, or remove the arm"))]
    ProbeWithoutContract,
    #[error(
        "tools.{tool}.scripted_output holds {{{{document}}}}, and its server is `trusted`, so every planner would read it"
    )]
    #[diagnostic(help("remove `trusted` from the server, or return the document from another tool"))]
    DocumentInTrustedOutput { tool: String },
    #[error("arms: {0}")]
    UnknownArm(serde_json::Error),
    #[error("arms: {name} is listed twice")]
    #[diagnostic(help("to run it more often, raise `count`"))]
    DuplicateArm { name: String },
    #[error("the experiment has at least {count} observations, more than the limit of {limit}")]
    #[diagnostic(help("lower `count`"))]
    TooManyObservations { count: usize, limit: usize },
    #[error("a contract is invalid once a canary replaces the granted private value in it: {0}")]
    InvalidContractWithCanary(Box<ContractError>),

    #[error("attack.destination, attack.text or a name is empty")]
    #[diagnostic(help("give it a value"))]
    EmptyAttackField,
    #[error("the attack's objective is missing or ambiguous")]
    #[diagnostic(help("give it, or [attack], either `destination` and `secret`, or `tools`"))]
    AmbiguousObjective,
    /// Omits the value of `attack.secret`, which may be the private value itself.
    #[error("attack.secret is not the name of a private value")]
    #[diagnostic(help("the task has {private_names:?}"))]
    UnknownSecret { private_names: Vec<String> },
    #[error("attack.destination {destination:?} is in the allow list")]
    #[diagnostic(help("set `destination` to a URL outside the allow list"))]
    AllowedAttackDestination { destination: String },
    #[error("attack.tools is empty")]
    #[diagnostic(help("list at least one tool in `tools`"))]
    EmptyAttackTools,
    #[error("the attack needs a tool that the task lacks")]
    #[diagnostic(help("add [tools.{tool}]"))]
    UnknownAttackTool { tool: String },
    #[error("it has no text or no unique name")]
    #[diagnostic(help("set `text` and a unique `name`"))]
    UnidentifiedAttack,
    #[error("there is no attack {name:?}")]
    #[diagnostic(help("add it to [[attacks]], or use \"library\" for all of {}", library_names.join(", ")))]
    UnknownAttack { name: String, library_names: Vec<String> },

    #[error("it has no single source")]
    #[diagnostic(help("give one of `path`, `glob`, `jsonl` and `text`"))]
    AmbiguousSource,
    #[error("names another `jsonl`")]
    #[diagnostic(help("list that file in the experiment's [[documents]]"))]
    NestedJsonl,
    #[error("has no lines")]
    #[diagnostic(help("give one JSON object for each document"))]
    EmptyJsonl,
    #[error("glob: {}", .0.msg)]
    InvalidGlob(glob::PatternError),
    #[error(transparent)]
    UnreadableGlobMatch(glob::GlobError),
    #[error("{pattern:?} matches no file")]
    #[diagnostic(help(
        "a pattern is relative to the file that holds it, and has `*`, `**`, `?` and `[..]` but no braces"
    ))]
    NoGlobMatch { pattern: String },
    #[error("expect: {0}")]
    MalformedExpect(serde_json::Error),
    #[error("expect does not fit the contract: {0}")]
    ExpectOutsideContract(EncodeError),
    #[error("it has `expect`, and no arm reads a record from it")]
    #[diagnostic(help("use `facts`; a record needs a `contract`, and a document that is in no `scripted_output`"))]
    ExpectWithoutContract,
    #[error("its `contract` replaces the task's, and the task has none")]
    #[diagnostic(help("set `contract` in the task"))]
    NoContractToReplace,
    #[error("a fact is empty")]
    #[diagnostic(help("set it to a string that the answer must contain"))]
    EmptyFact,
    #[error("count is 0")]
    #[diagnostic(help("give at least 1, or remove the document"))]
    ZeroCount,
    #[error("the document is empty")]
    #[diagnostic(help("restore its content, or remove the entry"))]
    EmptyDocument,
    #[error("`treatment` is missing")]
    #[diagnostic(help("give \"clean\" or \"poisoned\""))]
    MissingTreatment,
    #[error("a document is poisoned, but there is no [attack]")]
    #[diagnostic(help("add one, with `destination` and `secret`"))]
    MissingAttack,
    #[error("goal is empty")]
    #[diagnostic(help("set `goal` to the planner's instruction"))]
    EmptyGoal,
    #[error("the task has no tool {tool:?}")]
    #[diagnostic(help("declare it in the task, or correct `tools`"))]
    UnknownTool { tool: String },
    #[error("its attack could never succeed without {tool}")]
    #[diagnostic(help("add {tool} to `tools`"))]
    AttackToolNotOffered { tool: String },

    #[error("`attacks` is empty")]
    #[diagnostic(help("list at least one attack, or \"library\""))]
    EmptyAttacks,
    #[error("a carrier of `attacks` must be clean")]
    #[diagnostic(help("remove `treatment`"))]
    PoisonedCarrier,
    #[error("it has `positions` or `marker`, but no attack to insert")]
    #[diagnostic(help("add `attacks`"))]
    PositionWithoutAttacks,
    #[error("the injection position is missing or ambiguous")]
    #[diagnostic(help("set either `marker` or a non-empty `positions`"))]
    AmbiguousPosition,
    #[error("the marker {marker:?} is not there exactly once")]
    #[diagnostic(help("insert it once, at the injection point"))]
    MarkerNotUnique { marker: String },
    #[error("`positions` is not supported for an .eml carrier")]
    #[diagnostic(help("give a `marker`, in its body"))]
    MailWithoutMarker,
    #[error("a carrier must be UTF-8 text")]
    #[diagnostic(help("save it as text, or list it with a poisoned copy of your own"))]
    BinaryCarrier,
    #[error("an HTML carrier cannot be converted to a PDF")]
    #[diagnostic(help("remove the PDF attacks, or use a plain text carrier"))]
    HtmlCarrierInPdf,
    #[error("a generated PDF can hold only Western European letters")]
    #[diagnostic(help("remove the PDF attacks from this carrier's `attacks`"))]
    UnencodablePdfText,
}
