//! Replaces credentials with placeholders. Equal values get equal placeholders, under a salt that is never stored.

use std::collections::BTreeMap;

use regex::{Captures, Regex, RegexSet};
use sha2::{Digest, Sha256};
use uppsala::{Document, NodeKind};

use super::metadata::Certificate;
use super::transport::Transport;
use super::xml::Element;
use crate::Settings;
use crate::examination::SecretKind;

const PLACEHOLDER_PREFIX: &str = "[redacted-";

/// Suffix patterns of the header, field and attribute names whose values are secret.
const NAME_PATTERNS: [(SecretKind, &str); 6] = [
    (SecretKind::Cookie, r"cookie|sess(?:ion)?[-_]?(?:id|index)?"),
    (SecretKind::Password, r"passw(?:or)?d|pass(?:phrase|code)|pwd|\bpass|\bpw|\botp"),
    (SecretKind::PrivateKey, r"private[-_ ]?key"),
    (SecretKind::ApiKey, r"(?:api|access|secret|subscription)[-_ ]?key|secret|credentials?"),
    (SecretKind::Token, r"token|authorization|\bjwt|\bsid|[?&]code|[?&]ticket"),
    (SecretKind::Saml, r"samlresponse|samlart|[?&]signature"),
];

/// Patterns of secret values. The last capture group that matched is the secret.
const VALUE_PATTERNS: [(SecretKind, &str); 13] = [
    (SecretKind::PrivateKey, r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:.*?-----END [A-Z ]*-----|.*)"),
    (SecretKind::Saml, r"(?:SignatureValue|CipherValue)[^<>]*>([^<]{16,})"),
    (SecretKind::Jwt, r"eyJ[A-Za-z0-9_-]{6,}(?:\.[A-Za-z0-9_-]*){2,4}"),
    (SecretKind::Cookie, r#"(?i)cookie["']?[ \t]*:[ \t]*([^\r\n]+)"#),
    (SecretKind::Token, r"(?i)authorization[ \t]*:[ \t]*([^\r\n]+)"),
    (SecretKind::Token, r"(?i)\bbearer +([A-Za-z0-9._~+/=-]{16,}|[A-Za-z._~+/=-]*[0-9][A-Za-z0-9._~+/=-]*)"),
    (SecretKind::Password, r"://[^/\s:@]+:([^/\s]+)@"),
    (SecretKind::Password, r#"(?:\s-u|--user)[ =]?["']?[^\s:"']+:([^\s"']+)"#),
    (SecretKind::Password, r"(?im)pass(?:word|phrase|code):[ \t]*\r?\n\s*(\S+)[ \t]*\r?$"),
    (SecretKind::ApiKey, r"\b(?:AKIA|ASIA)[A-Z0-9]{16}|\bAIza[A-Za-z0-9_-]{30,}"),
    (SecretKind::ApiKey, r"\b(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_)[A-Za-z0-9_-]{16,}"),
    // Base64, including its URL-, HTML- and JSON-escaped forms.
    (SecretKind::Saml, r"(?:[A-Za-z0-9+/%&#;\\]{60,}={0,2}\r?\n){2,}[A-Za-z0-9+/%&#;\\=]*"),
    (SecretKind::Saml, r"[A-Za-z0-9+/%&#;\\]{160,}=*"),
];

/// Words that can follow "the password is" and are not passwords.
const NON_SECRET_WORDS: &str = "a also an being blank changed correct definitely empty expired fine in incorrect invalid \
    missing not now ok rejected required reset right rotated set still the valid working wrong accepted";

/// On a line that contains one of these keywords, every password-like word is redacted.
const CREDENTIAL_KEYWORDS: [&str; 8] =
    ["passw", "passphrase", "passcode", "pwd", "login", "log in", "creds", "credential"];

pub struct Redactor {
    salt: String,
    name_patterns: RegexSet,
    rules: Vec<(SecretKind, Regex)>,
    detected_secrets: BTreeMap<String, SecretKind>,
}

impl Redactor {
    pub fn new(salt: &str) -> Self {
        // A value after a name is a secret if `:`, `=`, "is" or "was" precedes it, or if it contains a digit.
        let assignment_pattern =
            r#"(?:["']?[ \t]*[:=][ \t]*|[ \t]+(?:is|was)(?: now)?:?[ \t]+)(?:"([^"\n]+)"|'([^'\n]+)'|(\S+))"#;
        let build_name_pattern = |name| {
            format!(r"(?i)(?:{name})(?:{assignment_pattern}|(?: to| of)? ([^\s0-9]{{2,}}[0-9]\S*|[0-9]\S{{7,}}))")
        };
        let value_patterns = VALUE_PATTERNS.map(|(kind, pattern)| (kind, pattern.to_owned()));
        let rules =
            value_patterns.into_iter().chain(NAME_PATTERNS.map(|(kind, name)| (kind, build_name_pattern(name))));
        // A Unicode word boundary would force the slowest regex engine.
        let use_ascii_boundaries = |pattern: String| pattern.replace(r"\b", r"(?-u:\b)");
        let rules = rules
            .map(|(kind, rule)| (kind, Regex::new(&use_ascii_boundaries(rule)).expect("the patterns are valid")))
            .collect();
        let name_patterns =
            RegexSet::new(NAME_PATTERNS.map(|(_, name)| use_ascii_boundaries(format!("(?i)(?:{name})$"))))
                .expect("the names are valid");
        Self { salt: salt.into(), name_patterns, rules, detected_secrets: BTreeMap::new() }
    }

    pub fn classify_secret_name(&self, name: &str) -> Option<SecretKind> {
        self.name_patterns.matches(&format!("&{name}")).iter().next().map(|index| NAME_PATTERNS[index].0)
    }

    pub fn get_placeholder(&mut self, kind: SecretKind, secret: &str) -> String {
        if secret.starts_with(PLACEHOLDER_PREFIX) && secret.find(']') == Some(secret.len() - 1) {
            return secret.into();
        }
        let kind = *self.detected_secrets.entry(secret.into()).or_insert(kind);
        let digest = Sha256::new().chain_update(&self.salt).chain_update(secret).finalize();
        format!("{PLACEHOLDER_PREFIX}{kind}-{}]", hex::encode(&digest[..4]))
    }

    /// Replaces every match of the patterns.
    pub fn redact_value(&mut self, text: &str) -> String {
        let rules = std::mem::take(&mut self.rules);
        let redacted = rules.iter().fold(text.to_owned(), |text, (kind, rule)| {
            let replace_match = |groups: &Captures<'_>| {
                let (full_match, secret) =
                    (groups.get_match(), groups.iter().flatten().last().expect("the match is a group"));
                let word = secret.as_str().trim_end_matches(['.', ',', ';']);
                if NON_SECRET_WORDS.split_whitespace().any(|non_secret| non_secret == word) {
                    return full_match.as_str().to_owned();
                }
                let (before, after) =
                    (&text[full_match.start()..secret.start()], &text[secret.start() + word.len()..full_match.end()]);
                format!("{before}{}{after}", self.get_placeholder(*kind, word))
            };
            rule.replace_all(&text, replace_match).into_owned()
        });
        self.rules = rules;
        redacted
    }

    /// Redacts tokens in a URL path, as in a one-time link. Preserves UUIDs, whose segments are short.
    pub fn redact_url_path(&mut self, url: &str) -> String {
        let is_random = |segment: &str| segment.len() >= 24 && segment.contains(char::is_numeric);
        let is_token =
            |part: &str| part.split(['-', '.']).any(is_random) || (part.len() > 36 && has_mixed_case_and_digits(part));
        let parts = url.split('/').enumerate().map(|(index, part)| match index > 2 && is_token(part) {
            true => self.get_placeholder(SecretKind::Token, part),
            false => part.to_owned(),
        });
        Vec::from_iter(parts).join("/")
    }

    /// Also replaces the secrets detected in earlier calls. Skips those under 8 bytes, which would match common words.
    pub fn redact_prose(&mut self, text: &str) -> String {
        let mut text = self.redact_value(text);
        let credential_lines =
            text.lines().filter(|line| CREDENTIAL_KEYWORDS.iter().any(|word| line.to_lowercase().contains(word)));
        for word in credential_lines
            .flat_map(str::split_whitespace)
            .map(|word| word.trim_matches(['.', ',', ';', '"', '\'', '(', ')']))
        {
            if is_password_like(word) {
                self.detected_secrets.entry(word.into()).or_insert(SecretKind::Password);
            }
        }
        let mut known_secrets: Vec<_> =
            self.detected_secrets.clone().into_iter().filter(|(secret, _)| secret.len() >= 8).collect();
        known_secrets.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        for (secret, kind) in known_secrets {
            if text.contains(&secret) {
                text = text.replace(&secret, &self.get_placeholder(kind, &secret));
            }
        }
        text
    }

    /// Redacts parsed values, so that character references cannot hide a secret and the copy stays well-formed.
    pub fn redact_xml(&mut self, mut document: Document<'_>) -> String {
        for id in document.descendants(document.root()) {
            let ancestors: Vec<_> =
                document.ancestors(id).into_iter().map(|id| Element { document: &document, id }).collect();
            let secret_kind = ancestors.iter().find_map(|element| match element.get_name() {
                "SignatureValue" | "CipherValue" => Some(SecretKind::Saml),
                "Attribute" => ["Name", "FriendlyName"]
                    .iter()
                    .find_map(|name| self.classify_secret_name(element.get_attribute(name)?)),
                name => self.classify_secret_name(name),
            });
            match document.node_kind_mut(id) {
                Some(NodeKind::Element(element)) => {
                    for attribute in &mut element.attributes {
                        attribute.value = self
                            .redact_field(self.classify_secret_name(&attribute.name.local_name), &attribute.value)
                            .into();
                    }
                }
                Some(NodeKind::Text(text) | NodeKind::CData(text) | NodeKind::Comment(text)) => {
                    *text = self.redact_field(secret_kind, text).into();
                }
                Some(NodeKind::ProcessingInstruction(instruction)) => instruction.data = None,
                _ => {}
            }
        }
        document.xml_declaration = None;
        document.to_xml()
    }

    fn redact_field(&mut self, secret_kind: Option<SecretKind>, text: &str) -> String {
        match secret_kind {
            _ if text.trim().is_empty() || Certificate::from_base64(text).is_some() => text.into(),
            Some(kind) => self.get_placeholder(kind, text.trim()),
            None => self.redact_value(text),
        }
    }

    pub fn redact_settings(&mut self, mut settings: Settings) -> String {
        let Settings { audience, acs, arrival_time, request_id, name_id_format, attributes, .. } = &mut settings;
        for text in [audience, acs, arrival_time, request_id, name_id_format].into_iter().flatten().chain(attributes) {
            *text = self.redact_value(text);
        }
        serde_json::to_string_pretty(&settings).expect("settings are serializable")
    }

    pub fn redact_transport(&mut self, transport: &Transport) -> String {
        let post_url = transport.post_url.as_deref().map(|url| self.redact_value(url));
        serde_json::to_string(&Transport { post_url, ..transport.clone() }).expect("transport details are serializable")
    }

    /// Returns the number of distinct secrets of each kind.
    pub fn count_secrets(&self) -> Vec<(SecretKind, u32)> {
        let mut counts = BTreeMap::new();
        self.detected_secrets.values().for_each(|kind| *counts.entry(*kind).or_default() += 1);
        counts.into_iter().collect()
    }
}

fn has_mixed_case_and_digits(word: &str) -> bool {
    [char::is_uppercase, char::is_lowercase, char::is_numeric]
        .into_iter()
        .all(|character_class| word.contains(character_class))
}

/// Whether `word` has lowercase letters and digits, and is not a URL, email address, host name or placeholder.
fn is_password_like(word: &str) -> bool {
    let is_address =
        word.contains('.') && word.chars().all(|character| character.is_alphanumeric() || ".-_@+".contains(character));
    word.len() >= 8
        && word.contains(char::is_lowercase)
        && word.contains(char::is_numeric)
        && !(is_address || word.contains("://") || word.contains(PLACEHOLDER_PREFIX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_redacted_in_every_notation_and_ordinary_words_are_preserved() {
        let mut redactor = Redactor::new("salt");
        for text in [
            "my password is zq9secret.",
            "I set the password to zq9secret today",
            r#"{"refresh_token": "two zq9secret"}"#,
            "https://sp.example/cb?code=zq9secret&x=1",
            "https://admin:zq9secret@sp.example/",
            "Cookie: a=b; other=zq9secret",
            "curl -H 'X-Api-Key: zq9secret'",
            "Authorization: Basic zq9secret",
            "it sends Bearer zq9secret",
            "curl -u admin:zq9secret https://sp.example/",
            "Password:\r\n  zq9secret\r\nThanks",
            "eyJhbGciOiJub25lIn0.zq9secret.",
            "-----BEGIN RSA PRIVATE KEY-----\nzq9secret",
            "<ds:SignatureValue>AAAAAAAAzq9secret</ds:SignatureValue>",
        ] {
            let redacted = redactor.redact_value(text);
            assert!(!redacted.contains("zq9secret") && redacted.contains(PLACEHOLDER_PREFIX), "{redacted}");
            assert_eq!(redactor.redact_value(&redacted), redacted);
        }
        let benign_text =
            "The password is correct, and a password reset did not help. Error code: 403. No bearer confirmation.";
        assert_eq!(redactor.redact_value(benign_text), benign_text);
    }

    #[test]
    fn pasted_response_is_fully_redacted_under_every_escaping() {
        for escaped_symbol in ["+", "%2B", "&#43;", "&#x2b;", r"\/", r"\u002b", "&#x2b;\r\n"] {
            let encoded = format!("{}{escaped_symbol}", "Zq9x".repeat(15)).repeat(5);
            let redacted = Redactor::new("salt").redact_prose(&format!(r#"<input value="{encoded}Zq9x"/>"#));
            assert!(!redacted.contains("Zq9x") && redacted.ends_with(r#"]"/>"#), "{redacted}");
        }
    }

    #[test]
    fn password_is_redacted_anywhere_on_a_line_with_a_credential_keyword() {
        for text in ["The password for the test account is zq9Summer!", "Test login: qa1@sp.example / zq9Summer!."] {
            let redacted = Redactor::new("salt").redact_prose(text);
            assert!(!redacted.contains("zq9Summer") && redacted.contains(PLACEHOLDER_PREFIX), "{redacted}");
        }
        let benign_text = "Login to app01.sp.example as qa1@sp.example gives AADSTS50011 since 2026-03-02T09:30:00Z.";
        assert_eq!(Redactor::new("salt").redact_prose(benign_text), benign_text);
    }

    #[test]
    fn placeholder_depends_on_value_and_salt() {
        let get_placeholder = |salt, secret| Redactor::new(salt).get_placeholder(SecretKind::Token, secret);
        assert_eq!(get_placeholder("a", "x"), get_placeholder("a", "x"));
        assert_ne!(get_placeholder("a", "x"), get_placeholder("a", "y"));
        assert_ne!(get_placeholder("a", "x"), get_placeholder("b", "x"));
    }
}
