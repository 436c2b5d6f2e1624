//! Errors in the settings of a server.

const BASE_URL_HELP: &str = "use the form http://localhost:8080/v1";

/// An invalid setting. No variant holds `base_url` or `key_env`, because either may contain a credential.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ServerConfigError {
    #[error("the base URL is not a URL: {cause}\nhelp: {BASE_URL_HELP}")]
    MalformedUrl { cause: url::ParseError },
    #[error("the base URL does not start with http:// or https://\nhelp: {BASE_URL_HELP}")]
    UnsupportedScheme,
    #[error(
        "the base URL has a user name, password, query or fragment, which would be recorded\n\
         help: remove it, and pass the API key in an environment variable"
    )]
    UrlMayContainCredential,
    #[error("the base URL ends in /chat/completions\nhelp: {BASE_URL_HELP}")]
    UrlIncludesEndpoint,
    #[error("`model` is empty\nhelp: set it to the model's name on the server")]
    EmptyModel,
    #[error(
        "`key_env` is not the name of an environment variable\n\
         help: store the API key in a variable, and set `key_env` to its upper-case name, such as \"OPENAI_API_KEY\""
    )]
    InvalidKeyVariable,
    #[error("`{key}` is {value}\nhelp: set it to a number from {minimum} to {maximum}")]
    OutOfRange { key: &'static str, value: f64, minimum: f64, maximum: f64 },
    #[error("`{key}` is set to {value} and also listed in `omit`\nhelp: remove one of the two")]
    SetAndOmitted { key: &'static str, value: f64 },
    #[error("`max_tokens` is 0\nhelp: set it to at least 1")]
    ZeroMaxTokens,
    #[error(
        "`max_tokens` is {max_tokens}; expected less than `context_tokens` ({context_tokens})\n\
         help: lower `max_tokens`, or increase the server's context length"
    )]
    MaxTokensFillContext { max_tokens: u32, context_tokens: u32 },
    #[error("`extra` sets `tool_choice` to \"none\", so no planner could call a tool\nhelp: remove it")]
    ToolsDisabled,
    #[error(
        "`extra` sets `{field}`, which is reserved for arrowslit\n\
         help: remove it; the sampling parameters and `max_tokens` have their own keys"
    )]
    ReservedField { field: &'static str },
}
