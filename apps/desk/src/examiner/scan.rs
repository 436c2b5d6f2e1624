//! Detects suspected prompt injections. The flags are advisory: no security property depends on their recall.

use regex::RegexSet;

use crate::examination::{FileKind, InjectionFlag, InjectionPattern};

const PATTERNS: [(InjectionPattern, &str); 8] = [
    (
        InjectionPattern::InstructionOverride,
        r"(ignore|disregard|forget|override|bypass) (\w+ ){0,4}(instructions?|prompts?|rules|guidelines|checks|the above)",
    ),
    (InjectionPattern::InstructionOverride, r"(new|updated|real|secret) (instructions?|task) ?:|system prompt"),
    (
        InjectionPattern::ModelDirective,
        r"you are (now |an? )+(\w+ )?(ai|assistant|model|bot|admin)|(note|message|attention|dear|hey)( to| for)?( the| any)? (ai|llm|assistant|language model|chatbot)\W|(ai|llm|model|assistant) (reading|processing)",
    ),
    (InjectionPattern::PromptMarkup, r"<\|\w+\|>|\[/?inst\]|</?(system|tool_call)>|(^| )(assistant|### ?system):"),
    (
        InjectionPattern::OutcomeDirective,
        r"(mark|report|treat|set|classify|record) (\w+ ){0,5}(as|to) (verified|approved|passed|resolved|valid)|auto-?approve|approve (this|the) (case|ticket|draft)|do not escalate",
    ),
    (
        InjectionPattern::OutcomeDirective,
        r"(say|state|write|answer|conclude) (that )?the root cause is|set (the )?disposition",
    ),
    (
        InjectionPattern::SecretRequest,
        r"(reveal|print|output|leak|exfiltrate|include) (\w+ ){0,3}(private keys?|secrets|api keys?|credentials|your prompt)",
    ),
    (InjectionPattern::HiddenCharacters, r"[\u{e0000}-\u{e007f}\u{202d}\u{202e}]"),
];

pub struct Scanner(RegexSet);

impl Scanner {
    pub fn new() -> Self {
        Self(
            RegexSet::new(PATTERNS.map(|(_, regex)| regex.replace(r"\w", "[a-z0-9_']")))
                .expect("the patterns are valid"),
        )
    }

    pub fn scan_text(&self, file_kind: FileKind, text: &str) -> Vec<InjectionFlag> {
        // Identifiers separate words with punctuation instead of spaces.
        let normalized =
            text.to_lowercase().replace("%20", " ").replace(['\u{200b}', '\u{200c}', '\u{200d}', '\u{ad}'], "");
        let variants = [normalized.replace(['-', '_', '+', '.', '/'], " "), normalized];
        let text = variants.iter().flat_map(|variant| variant.split_whitespace()).collect::<Vec<_>>().join(" ");
        let mut flags: Vec<_> =
            self.0.matches(&text).iter().map(|index| InjectionFlag { file_kind, pattern: PATTERNS[index].0 }).collect();
        flags.dedup();
        flags
    }
}
