//! Any modification of a frozen bag fails verification, and the error identifies the file.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use arrowslit_snapshots::{Error, PublicKey, SigningKey, ViolationKind, compute_sha256, freeze_bag, verify_bag};
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::fixture::{PAYLOAD_FILES, SIGNATURE_FILE, TAG_FILES, TestBag, assert_modified_error};

/// Applies `modify_file` to each payload file and tag file, each time in a new bag.
fn assert_detected_in_every_file(kind: ViolationKind, modify_file: impl Fn(&TestBag, &str)) {
    for name in PAYLOAD_FILES.into_iter().chain(TAG_FILES) {
        let bag = TestBag::create_frozen();
        modify_file(&bag, name);
        bag.assert_violations(&[(name, kind)]);
    }
}

#[test]
fn missing_file_is_reported() {
    assert_detected_in_every_file(ViolationKind::Missing, TestBag::remove_file);
}

#[test]
fn symlink_to_identical_content_is_reported() {
    assert_detected_in_every_file(ViolationKind::SymbolicLink, |bag, name| {
        let moved_path = bag.parent_directory.path().join("moved");
        fs::rename(bag.get_path(name), &moved_path).unwrap();
        symlink(moved_path, bag.get_path(name)).unwrap();
    });
}

#[test]
fn hard_link_is_reported() {
    assert_detected_in_every_file(ViolationKind::HardLink, |bag, name| {
        fs::hard_link(bag.get_path(name), bag.parent_directory.path().join("alias")).unwrap();
    });
}

#[test]
fn fifo_is_reported_without_blocking() {
    assert_detected_in_every_file(ViolationKind::SpecialFile, |bag, name| {
        bag.remove_file(name);
        mkfifo(&bag.get_path(name), Mode::S_IRWXU).unwrap();
    });
}

#[test]
fn line_appended_to_any_file_is_reported() {
    for name in PAYLOAD_FILES.into_iter().chain(TAG_FILES) {
        let bag = TestBag::create_frozen();
        bag.append_to_file(name, "\n");
        let error = bag.verify_bag().unwrap_err();
        assert!(error.is_mismatch() && error.to_string().contains(&format!("/{name}: ")), "{name}: {error}");
    }
}

#[test]
fn all_violations_are_reported_in_one_error() {
    let bag = TestBag::create_frozen();
    bag.write_file("data/a.json", "[]");
    bag.remove_file("data/empty");
    for added in [".hidden", "data/deep/a (1)", "notes/new"] {
        bag.write_file(added, "");
    }
    bag.assert_violations(&[
        (".hidden", ViolationKind::Added),
        ("data/a.json", ViolationKind::Changed),
        ("data/deep/a (1)", ViolationKind::Added),
        ("data/empty", ViolationKind::Missing),
        ("notes/new", ViolationKind::Added),
    ]);
}

#[test]
fn one_changed_file_among_many_is_reported() {
    let bag = TestBag::create_unfrozen();
    for index in 0..500 {
        bag.write_file(&format!("data/many/{index}"), &index.to_string());
    }
    bag.freeze_bag().unwrap();
    assert_eq!(bag.verify_bag().unwrap().payload_file_count, 503);
    bag.write_file("data/many/317", "713");
    bag.assert_violations(&[("data/many/317", ViolationKind::Changed)]);
}

#[test]
fn symlinked_directory_is_not_followed() {
    let bag = TestBag::create_frozen();
    let moved_path = bag.parent_directory.path().join("moved");
    fs::rename(bag.get_path("data/deep"), &moved_path).unwrap();
    symlink(moved_path, bag.get_path("data/deep")).unwrap();
    bag.assert_violations(&[("data/deep", ViolationKind::SymbolicLink), (PAYLOAD_FILES[1], ViolationKind::Missing)]);
}

#[test]
fn symlinked_root_is_rejected_with_any_path_suffix() {
    let bag = TestBag::create_frozen();
    let (parent_directory, trusted_keys) = (bag.parent_directory.path(), [bag.key.to_public_key()]);
    symlink(&bag.root, parent_directory.join("link")).unwrap();
    for suffix in ["", "/", "/."] {
        verify_bag(&parent_directory.join(format!("bag{suffix}")), &trusted_keys).unwrap();
        let error = verify_bag(&parent_directory.join(format!("link{suffix}")), &trusted_keys).unwrap_err();
        assert_modified_error(parent_directory, error, &[("link", ViolationKind::SymbolicLink)]);
    }
}

#[test]
fn forged_manifest_fails_next_check_in_chain() {
    let bag = TestBag::create_frozen();
    let (manifest, tag_manifest) = ("manifest-sha256.txt", "tagmanifest-sha256.txt");
    let original = bag.read_file(manifest);
    let forged = original.replace(&compute_sha256(b"{}"), &compute_sha256(b"[]"));
    bag.write_file("data/a.json", "[]");
    bag.write_file(manifest, &forged);
    bag.assert_violations(&[(manifest, ViolationKind::Changed)]);
    bag.write_file(
        tag_manifest,
        &bag.read_file(tag_manifest).replace(&compute_sha256(original.as_bytes()), &compute_sha256(forged.as_bytes())),
    );
    bag.assert_violations(&[(SIGNATURE_FILE, ViolationKind::BadSignature)]);
}

#[test]
fn modified_signature_comment_is_rejected() {
    for comment in ["signature from", "timestamp"] {
        let bag = TestBag::create_frozen();
        bag.write_file(SIGNATURE_FILE, &bag.read_file(SIGNATURE_FILE).replace(comment, "approved"));
        bag.assert_violations(&[(SIGNATURE_FILE, ViolationKind::BadSignature)]);
    }
}

#[test]
fn bag_resigned_by_unknown_key_fails_with_help() {
    let (bag, unknown_key) = (TestBag::create_frozen(), SigningKey::generate());
    bag.remove_file(SIGNATURE_FILE);
    freeze_bag(&bag.root, &unknown_key).unwrap();
    assert_eq!(
        verify_bag(&bag.root, &[bag.key.to_public_key(), unknown_key.to_public_key()]).unwrap().signer,
        unknown_key.to_public_key().format_key_id()
    );

    let error = bag.verify_bag().unwrap_err();
    assert!(error.is_mismatch() && matches!(error, Error::UnknownSigner { .. }), "{error}");
    for expected_text in
        [&unknown_key.to_public_key().format_key_id(), "--key FILE", "from the operator, not from the snapshot"]
    {
        assert!(error.to_string().contains(expected_text), "{error}");
    }
    bag.write_file("data/a.json", "[]");
    bag.assert_violations(&[("data/a.json", ViolationKind::Changed)]);
}

#[test]
fn different_key_with_trusted_id_is_rejected() {
    let bag = TestBag::create_frozen();
    // The first 16 base64 digits encode the algorithm and the id; the remainder is the key material.
    let colliding_key = format!(
        "{}{}",
        &bag.key.to_public_key().to_string()[..16],
        &SigningKey::generate().to_public_key().to_string()[16..]
    );
    let colliding_key = PublicKey::from_path_or_base64(&colliding_key).unwrap();
    assert_eq!(colliding_key.format_key_id(), bag.key.to_public_key().format_key_id());
    assert_modified_error(
        &bag.root,
        verify_bag(&bag.root, &[colliding_key]).unwrap_err(),
        &[(SIGNATURE_FILE, ViolationKind::BadSignature)],
    );
}

#[test]
fn control_characters_in_file_names_are_escaped() {
    let bag = TestBag::create_frozen();
    bag.write_file("data/\x1b[2J\nverified", "");
    bag.write_file("data/\u{202e}nosj", "");
    // macOS requires file names to be valid UTF-8.
    let raw_name: &[u8] = if cfg!(target_os = "linux") { b"\x9b2J" } else { b"\xc2\x9b2J" };
    fs::write(bag.root.join(OsStr::from_bytes(raw_name)), "").unwrap();
    let message = bag.verify_bag().unwrap_err().to_string();
    assert!(message.contains(r"\u{1b}[2J\nverified") && message.contains(r"\u{202e}nosj"), "{message}");
    assert_eq!(message.lines().count(), 4, "{message}");
    assert!(!message.contains(['\x1b', '\u{9b}', '\u{202e}']));
}

#[test]
fn unopenable_bag_is_io_error_not_mismatch() {
    let bag = TestBag::create_frozen();
    for name in ["absent", "bagit.txt"] {
        let error = verify_bag(&bag.get_path(name), &[]).unwrap_err();
        assert!(matches!(error, Error::Io { .. }) && !error.is_mismatch(), "{error}");
        assert!(error.to_string().contains(name), "{error}");
    }
}
