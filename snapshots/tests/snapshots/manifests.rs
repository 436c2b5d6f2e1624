//! Sealed directories, and malicious manifests that have the expected digest.

use std::fs::{self, File};

use arrowslit_snapshots::{
    ViolationKind, compute_file_sha256, compute_sha256, seal_directory, verify_sealed_directory,
};

use crate::fixture::{TestBag, assert_modified_error, run_command};

const MANIFEST: &str = "manifest-sha256.txt";

#[track_caller]
fn assert_fourth_line_rejected(build_line: impl Fn(&TestBag) -> String, kind: ViolationKind) {
    let bag = TestBag::create_unfrozen();
    fs::write(bag.parent_directory.path().join("secret"), "{}").unwrap();
    assert_eq!(verify_sealed_directory(&bag.root, &seal_directory(&bag.root).unwrap()).unwrap(), 3);
    bag.append_to_file(MANIFEST, &build_line(&bag));
    let digest = compute_file_sha256(&bag.get_path(MANIFEST)).unwrap();
    assert_modified_error(&bag.root, verify_sealed_directory(&bag.root, &digest).unwrap_err(), &[(MANIFEST, kind)]);
}

fn format_line(path: &str) -> String {
    format!("{}  {path}\n", compute_sha256(b"{}"))
}

#[test]
fn traversing_or_aliasing_path_is_rejected() {
    for path in ["../secret", "data/../../secret", "./data/a.json", "data//a.json", "..\\secret", ""] {
        assert_fourth_line_rejected(|_| format_line(path), ViolationKind::UnsafePath(4));
    }
    let build_absolute_line = |bag: &TestBag| format_line(bag.parent_directory.path().join("secret").to_str().unwrap());
    assert_fourth_line_rejected(build_absolute_line, ViolationKind::UnsafePath(4));
}

#[test]
fn duplicate_path_is_rejected() {
    assert_fourth_line_rejected(|_| format_line("data/a.json"), ViolationKind::DuplicatePath(4));
}

#[test]
fn malformed_line_is_rejected() {
    for line in [
        "\n".to_owned(),
        "abc  data/a.json\n".to_owned(),
        format!("a{}  x\n", "é".repeat(32)),
        compute_sha256(b"") + "0 x\n",
    ] {
        assert_fourth_line_rejected(|_| line.clone(), ViolationKind::MalformedLine(4));
    }
}

#[test]
fn oversized_manifest_is_rejected() {
    let bag = TestBag::create_unfrozen();
    let digest = seal_directory(&bag.root).unwrap();
    verify_sealed_directory(&bag.root, &digest).unwrap();
    let manifest = File::options().write(true).open(bag.get_path(MANIFEST)).unwrap();
    // Invalid UTF-8, so that it is rejected after reading and before parsing.
    fs::write(bag.get_path(MANIFEST), b"\xff").unwrap();
    manifest.set_len(64 << 20).unwrap();
    assert_modified_error(
        &bag.root,
        verify_sealed_directory(&bag.root, &digest).unwrap_err(),
        &[(MANIFEST, ViolationKind::Changed)],
    );
    manifest.set_len((64 << 20) + 1).unwrap();
    assert_modified_error(
        &bag.root,
        verify_sealed_directory(&bag.root, &digest).unwrap_err(),
        &[(MANIFEST, ViolationKind::TooLarge)],
    );
}

#[test]
fn seal_is_deterministic_and_accepted_by_sha256sum() {
    let bag = TestBag::create_unfrozen();
    let digest = seal_directory(&bag.root).unwrap();
    assert_eq!(digest, compute_sha256(bag.read_file(MANIFEST).as_bytes()));
    assert_eq!(digest, seal_directory(&bag.root).unwrap());
    assert!(run_command(&bag.root, &["sha256sum", "--strict", "-c", MANIFEST]));
}

#[test]
fn modification_is_detected_even_after_resealing() {
    let bag = TestBag::create_unfrozen();
    let digest = seal_directory(&bag.root).unwrap();
    verify_sealed_directory(&bag.root, &digest).unwrap();
    bag.write_file("data/a.json", "[]");
    bag.remove_file("data/empty");
    bag.write_file("new", "");
    let expected = [
        ("data/a.json", ViolationKind::Changed),
        ("data/empty", ViolationKind::Missing),
        ("new", ViolationKind::Added),
    ];
    assert_modified_error(&bag.root, verify_sealed_directory(&bag.root, &digest).unwrap_err(), &expected);
    seal_directory(&bag.root).unwrap();
    assert_modified_error(
        &bag.root,
        verify_sealed_directory(&bag.root, &digest).unwrap_err(),
        &[(MANIFEST, ViolationKind::Changed)],
    );
}
