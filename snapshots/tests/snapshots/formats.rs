//! The requirements of RFC 8493 and the minisign format, tested on bags with a valid trusted signature.

use arrowslit_snapshots::{SigningKey, ViolationKind, compute_sha256};

use crate::fixture::{PAYLOAD_FILES, SIGNATURE_FILE, TAG_FILES, TestBag, run_command};

const MANIFEST: &str = "manifest-sha256.txt";
const TAG_MANIFEST: &str = "tagmanifest-sha256.txt";

fn format_standard_line(digest: &str, name: &str) -> String {
    format!("{digest}  {name}\n")
}

#[test]
fn manifest_may_use_any_hex_case_separator_and_line_ending() {
    for (separator, line_ending) in [(" ", "\n"), ("\t", "\r\n"), (" \t ", "\r")] {
        let bag = TestBag::create_frozen();
        let format_line = |digest: &str, name: &str| [&digest.to_uppercase(), separator, name, line_ending].concat();
        let lines = String::from_iter(
            PAYLOAD_FILES.map(|name| format_line(&compute_sha256(bag.read_file(name).as_bytes()), name)),
        );
        bag.write_file(MANIFEST, lines.trim_end());
        bag.resign_tag_manifest(format_line);
        assert_eq!(bag.verify_bag().unwrap().payload_file_count, 3);
        assert!(run_command(&bag.root, &["python3", "-m", "bagit", "--validate", "."]));
        bag.write_file("data/a.json", "[]");
        bag.assert_violations(&[("data/a.json", ViolationKind::Changed)]);
    }
}

#[test]
fn manifest_may_not_list_file_outside_its_scope() {
    let bag = TestBag::create_frozen();
    let format_file_line = |name| format_standard_line(&compute_sha256(bag.read_file(name).as_bytes()), name);
    bag.resign_tag_manifest(|digest, name| format_file_line("data/a.json") + &format_standard_line(digest, name));
    bag.assert_violations(&[(TAG_MANIFEST, ViolationKind::UnsafePath(1))]);
    bag.append_to_file(MANIFEST, &format_file_line("bagit.txt"));
    bag.resign_tag_manifest(format_standard_line);
    bag.assert_violations(&[(MANIFEST, ViolationKind::UnsafePath(4))]);
}

#[test]
fn tag_manifest_must_list_payload_manifest() {
    let bag = TestBag::create_frozen();
    bag.resign_tag_manifest(
        |digest, name| if name == MANIFEST { String::new() } else { format_standard_line(digest, name) },
    );
    bag.assert_violations(&[(MANIFEST, ViolationKind::Added)]);
}

#[test]
fn bag_requires_declaration_and_payload_but_not_bag_info() {
    let bag = TestBag::create_frozen();
    bag.remove_file("bag-info.txt");
    bag.resign_tag_manifest(format_standard_line);
    bag.verify_bag().unwrap();

    bag.remove_file("bagit.txt");
    std::fs::remove_dir_all(bag.get_path("data")).unwrap();
    bag.write_file(MANIFEST, "");
    bag.resign_tag_manifest(format_standard_line);
    bag.assert_violations(&[("bagit.txt", ViolationKind::Missing), ("data", ViolationKind::Missing)]);
}

#[test]
fn crlf_conversion_is_reported_as_line_ending_violation() {
    let bag = TestBag::create_frozen();
    let convert_to_crlf = |name: &str| bag.write_file(name, &bag.read_file(name).replace('\n', "\r\n"));
    convert_to_crlf(SIGNATURE_FILE);
    bag.assert_violations(&[(SIGNATURE_FILE, ViolationKind::CrlfLineEndings)]);
    TAG_FILES[3..5].iter().for_each(|name| convert_to_crlf(name));
    bag.assert_violations(&[("signer.pub", ViolationKind::Changed), (TAG_MANIFEST, ViolationKind::CrlfLineEndings)]);
    bag.append_to_file(TAG_MANIFEST, &format_standard_line(&compute_sha256(b""), "x"));
    bag.assert_violations(&[
        ("signer.pub", ViolationKind::Changed),
        (SIGNATURE_FILE, ViolationKind::BadSignature),
        ("x", ViolationKind::Missing),
    ]);
}

#[test]
fn signature_is_valid_for_one_key_and_one_message() {
    let key = SigningKey::generate();
    let signature = key.sign_message("note").unwrap();
    assert!(key.has_signed("note", &signature));
    assert!(!key.has_signed("note ", &signature));
    assert!(!SigningKey::generate().has_signed("note", &signature));
}
