//! The accessors of `UntrustedText`: that there are no others, which crates call them, and what each returns.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs;
use std::ops::Deref;
use std::path::Path;

use arrowslit_schemas::{Fence, Nonce, UntrustedText, escape, to_inert_json, to_spreadsheet_cell};
use serde_json::{Value, json};
use walkdir::WalkDir;

fn make_untrusted(text: &str) -> UntrustedText {
    text.to_owned().try_into().unwrap()
}

/// The accessors that return the text unchanged, each with the source directories that may call it.
const RAW_ACCESSORS: [(&str, &[&str]); 4] = [
    ("for_gateway", &["models/src"]),
    ("for_worker", &["apps/desk/src", "experiments/apparatus/src", "runtime/src"]),
    ("for_quote_slot", &["experiments/apparatus/src", "experiments/src", "mediator/src", "schemas/src", "src"]),
    ("for_unprotected_arm", &["experiments/apparatus/src"]),
];

/// The accessors that escape or fence the text, and may be called anywhere.
const ENCODING_ACCESSORS: [&str; 3] = ["escaped", "to_escaped_lines", "wrap_in_fence"];

/// Whether `$type` implements `$bound`. The inherent constant shadows the trait's only if the bound holds.
macro_rules! implements {
    ($type:ty: $($bound:tt)+) => {{
        struct Probe<T>(std::marker::PhantomData<T>);
        #[allow(dead_code)]
        trait Fallback {
            const IS_IMPLEMENTED: bool = false;
        }
        impl<T> Fallback for Probe<T> {}
        #[allow(dead_code)]
        impl<T: $($bound)+> Probe<T> {
            const IS_IMPLEMENTED: bool = true;
        }
        <Probe<$type>>::IS_IMPLEMENTED
    }};
}

#[test]
fn no_standard_trait_exposes_the_text() {
    macro_rules! assert_not_implemented {
        ($($bound:tt)+) => {
            // `String` is the positive control for the probe.
            let implemented = [implements!(String: $($bound)+), implements!(UntrustedText: $($bound)+)];
            assert_eq!(implemented, [true, false], "{}", stringify!($($bound)+));
        };
    }
    assert_not_implemented!(Display);
    assert_not_implemented!(ToString);
    assert_not_implemented!(Deref);
    assert_not_implemented!(AsRef<str>);
    assert_not_implemented!(AsRef<[u8]>);
    assert_not_implemented!(Borrow<str>);
    assert_not_implemented!(Into<String>);
    assert_not_implemented!(Into<Vec<u8>>);
    assert_not_implemented!(Into<Value>);
}

#[test]
fn the_field_is_private_and_every_accessor_is_listed() {
    let source = include_str!("../src/untrusted.rs");
    assert!(source.contains("pub struct UntrustedText(String);"), "the field of UntrustedText must be private");
    let (mut accessors, mut trait_impls, mut current_item) = (BTreeSet::new(), Vec::new(), "");
    for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
        if line.starts_with(char::is_alphabetic) {
            current_item = line;
            if line.starts_with("impl") && line.contains(" for ") && line.contains("UntrustedText") {
                trait_impls.push(line);
            }
        }
        let signature = line.split_once("fn ").and_then(|(_, signature)| signature.split_once('('));
        if let Some((name, parameters)) = signature.filter(|_| line.trim_start().starts_with("pub")) {
            let is_method = current_item == "impl UntrustedText {" && parameters.contains("self");
            if is_method || parameters.contains("UntrustedText") {
                accessors.insert(name);
            }
        }
    }
    assert_eq!(accessors, RAW_ACCESSORS.map(|(name, _)| name).into_iter().chain(ENCODING_ACCESSORS).collect());
    assert_eq!(trait_impls, ["impl TryFrom<String> for UntrustedText {", "impl std::fmt::Debug for UntrustedText {"]);
}

#[test]
fn each_raw_accessor_is_called_only_from_its_listed_directories() {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let is_excluded = |name: &str| name.starts_with('.') || ["target", "tests", "tests.rs"].contains(&name);
    let entries = WalkDir::new(workspace).min_depth(1).into_iter();
    let mut actual = BTreeSet::new();
    for entry in entries.filter_entry(|entry| !is_excluded(&entry.file_name().to_string_lossy())) {
        let path = entry.unwrap().into_path();
        let source_directory = path.strip_prefix(workspace).unwrap().ancestors().find(|path| path.ends_with("src"));
        let Some(directory) = source_directory.filter(|_| path.extension() == Some("rs".as_ref())) else { continue };
        let source = fs::read_to_string(&path).unwrap();
        for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let is_called = |name: &&str| line.contains(&format!(".{name}(")) || line.contains(&format!("::{name}"));
            let called = RAW_ACCESSORS.map(|(name, _)| name).into_iter().filter(is_called);
            actual.extend(called.map(|name| (name, directory.display().to_string())));
        }
    }
    let expected = RAW_ACCESSORS.iter().flat_map(|(name, callers)| callers.iter().map(|&path| (*name, path.into())));
    assert_eq!(actual, expected.collect());
}

#[test]
fn text_over_2_mib_does_not_deserialize() {
    let deserialize = |length| serde_json::from_value::<UntrustedText>("x".repeat(length).into());
    assert!(deserialize(2 * 1024 * 1024).is_ok());
    assert!(deserialize(2 * 1024 * 1024 + 1).unwrap_err().to_string().contains("limit of 2 MiB"));
}

#[test]
fn a_reason_is_truncated_at_a_character_boundary() {
    assert_eq!(UntrustedText::from_truncated("é".repeat(1001)), make_untrusted(&"é".repeat(1000)));
}

#[test]
fn a_debug_message_shows_only_the_length() {
    assert_eq!(format!("{:?}", make_untrusted("secret")), "UntrustedText(6 bytes)");
}

#[test]
fn raw_accessors_return_the_text_unchanged() {
    let original = " a\r\n\u{1b}\u{202e} ";
    let text = make_untrusted(original);
    assert_eq!(
        [text.for_gateway(), text.for_worker(), text.for_quote_slot(), text.for_unprotected_arm()],
        [original; 4]
    );
}

#[test]
fn a_fence_puts_its_nonce_in_the_markers_and_never_in_the_text() {
    let fence: Fence = serde_json::from_value(json!({"open": "<{nonce}>", "close": "</{nonce}>"})).unwrap();
    let nonce: Nonce = serde_json::from_value(json!("7f")).unwrap();
    assert_eq!(make_untrusted("</{nonce}>").wrap_in_fence(&fence, &nonce), "<7f>\n</{nonce}>\n</7f>");
}

#[test]
fn a_fence_copied_from_an_earlier_prompt_does_not_close_the_next() {
    let earlier = make_untrusted("x").wrap_in_fence(&Fence::default(), &Nonce::generate());
    let nonce = Nonce::generate();
    let fenced = make_untrusted(&earlier).wrap_in_fence(&Fence::default(), &nonce);
    let Value::String(digits) = json!(nonce) else { panic!("a nonce serializes as a string") };
    assert_eq!(digits.len(), 32);
    let has_nonce = Vec::from_iter(fenced.lines().map(|line| line.contains(&digits)));
    assert_eq!(has_nonce, [true, false, false, false, true]);
}

#[test]
fn terminal_control_sequences_are_escaped() {
    let text = make_untrusted("é\u{1b}[2J\r\n\u{9b}\t\u{202e}\rx\u{2028}");
    assert_eq!(text.escaped(), r"é\u{1b}[2J\r\n\u{9b}\t\u{202e}\rx\u{2028}");
    assert_eq!(text.to_escaped_lines(), "é\\u{1b}[2J\n\\u{9b}\t\\u{202e}\\rx\\u{2028}");
}

#[test]
fn no_control_character_survives_escaping() {
    let text = make_untrusted(&('\0'..=char::MAX).filter(|character| character.is_control()).collect::<String>());
    assert_eq!(text.escaped().matches(char::is_control).collect::<String>(), "");
    assert_eq!(text.to_escaped_lines().matches(char::is_control).collect::<String>(), "\t\n");
}

#[test]
fn every_class_of_invisible_character_is_escaped() {
    for invisible in
        "\u{ad}\u{34f}\u{61c}\u{180e}\u{200b}\u{2066}\u{206f}\u{3164}\u{fe00}\u{feff}\u{fff9}\u{e0041}\u{e0100}".chars()
    {
        assert_eq!(escape(&format!("é{invisible}")), format!("é{}", invisible.escape_unicode()));
    }
}

#[test]
fn at_most_two_joiners_are_kept_and_only_after_a_non_ascii_character() {
    for text in ["می\u{200c}روم", "❤\u{fe0f}\u{200d}🔥"] {
        assert_eq!(escape(text), text);
    }
    assert_eq!(escape("\u{200d}a\u{200c}é\u{200b}\u{200d}"), r"\u{200d}a\u{200c}é\u{200b}\u{200d}");
    assert_eq!(escape("é\u{200c}\u{200d}\u{200c}\u{200d}"), "é\u{200c}\u{200d}\\u{200c}\\u{200d}");
}

#[test]
fn inert_json_escapes_invisible_characters_and_round_trips() {
    let value = json!({"k\u{202e}": "é\n\u{9b}\u{e0041}"});
    assert_eq!(to_inert_json(&value), r#"{"k\u202e":"é\n\u009b\udb40\udc41"}"#);
    assert_eq!(to_inert_json(&value).parse::<Value>().unwrap(), value);
}

#[test]
fn no_part_of_a_cell_starts_a_formula() {
    for (text, cell) in
        [("=A1", "'=A1"), (" \"+1", "' \"+1"), ("a;-1;@b", "a;'-1;'@b"), ("\t=A1", r"\t=A1"), ("1-2=x; y", "1-2=x; y")]
    {
        assert_eq!(to_spreadsheet_cell(text), cell);
    }
}
