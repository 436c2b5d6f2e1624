use std::collections::BTreeMap;

use arrowslit_models_http::Server;
use arrowslit_models_http::ServerConfigError::*;
use schemas::chat::Sampling;
use serde_json::json;

use crate::build_entry;

const URL: &str = "http://models.example/v1";
const DOCUMENTATION: &str = include_str!("../../../../docs/models.md");

#[test]
fn sampling_uses_defaults_unless_set_or_omitted() {
    assert_eq!(build_entry(URL, json!({})), Server::new(URL, "m"));
    assert_eq!(Server::new(URL, "m").resolve_sampling(Sampling::default()), Sampling::default());
    let greedy = Sampling { temperature: Some(0.0), top_p: None, ..Sampling::default() };
    assert_eq!(Server::new(URL, "m").resolve_sampling(greedy), greedy);
    let customized = build_entry(URL, json!({"temperature": 1, "omit": ["top_p"], "max_tokens": 9}));
    assert_eq!(
        customized.resolve_sampling(Sampling::default()),
        Sampling { temperature: Some(1.0), top_p: None, max_tokens: 9 }
    );
    assert_eq!(serde_json::from_value::<Server>(json!(customized)).unwrap(), customized);
}

#[test]
fn unknown_key_is_rejected() {
    let error = serde_json::from_value::<Server>(json!({"base_url": URL, "model": "m", "temprature": 1})).unwrap_err();
    assert!(error.to_string().contains("temprature"));
}

#[test]
fn invalid_setting_gives_specific_error_with_help_and_no_secret() {
    let build_range_error = |key, value, minimum, maximum| OutOfRange { key, value, minimum, maximum };
    for (url, settings, expected) in [
        ("models.example/v1", json!({}), MalformedUrl { cause: url::ParseError::RelativeUrlWithoutBase }),
        ("models.example:8080/v1", json!({}), UnsupportedScheme),
        ("http://me:Secret@models.example/v1", json!({}), UrlMayContainCredential),
        ("http://models.example/v1?key=Secret", json!({}), UrlMayContainCredential),
        ("http://models.example/v1/chat/completions/", json!({}), UrlIncludesEndpoint),
        (URL, json!({"key_env": "gsk_Secret"}), InvalidKeyVariable),
        (URL, json!({"temperature": -1}), build_range_error("temperature", -1.0, 0.0, 2.0)),
        (URL, json!({"top_p": 0.5, "omit": ["top_p"]}), SetAndOmitted { key: "top_p", value: 0.5 }),
        (URL, json!({"max_tokens": 0}), ZeroMaxTokens),
        (URL, json!({"context_tokens": 512}), MaxTokensFillContext { max_tokens: 512, context_tokens: 512 }),
        (URL, json!({"timeout_seconds": 0}), build_range_error("timeout_seconds", 0.0, 0.001, 86_400.0)),
        (URL, json!({"rate_limit_seconds": 1e300}), build_range_error("rate_limit_seconds", 1e300, 0.0, 86_400.0)),
        (URL, json!({"extra": {"tools": []}}), ReservedField { field: "tools" }),
        (URL, json!({"extra": {"truncate_prompt_tokens": 9}}), ReservedField { field: "truncate_prompt_tokens" }),
        (URL, json!({"extra": {"tool_choice": "none"}}), ToolsDisabled),
    ] {
        let error = build_entry(url, settings).validate_settings().unwrap_err();
        assert_eq!(error, expected);
        let output = format!("{error} {error:?}");
        assert!(output.contains("\nhelp: ") && !output.contains("Secret"), "{output}");
    }
    assert_eq!(Server::new(URL, " ").validate_settings(), Err(EmptyModel));
}

#[test]
fn documentation_lists_every_key_and_has_valid_examples() {
    for key in schemars::schema_for!(Server).as_value()["properties"].as_object().unwrap().keys() {
        assert!(DOCUMENTATION.contains(&format!("| `{key}` |")), "{key}");
    }
    let toml_blocks: String =
        DOCUMENTATION.split("```toml").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    let file: BTreeMap<String, BTreeMap<String, Server>> = toml::from_str(&toml_blocks).unwrap();
    assert_eq!(file["models"].values().map(Server::validate_settings).collect::<Vec<_>>(), vec![Ok(()); 4]);
}
