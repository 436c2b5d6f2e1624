//! Freezing: its output, the contents that it rejects, and crash recovery.

use std::fs;
use std::os::unix::fs::symlink;

use arrowslit_snapshots::{
    Error, VerifiedBag, Violation, ViolationKind, compute_file_sha256, compute_sha256, is_frozen, write_file_atomically,
};

use crate::fixture::{PAYLOAD_FILES, SIGNATURE_FILE, TAG_FILES, TestBag, assert_modified_error};

#[test]
fn sha256_matches_test_vectors_for_bytes_and_large_file() {
    assert_eq!(compute_sha256(b"abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    let bag = TestBag::create_unfrozen();
    bag.write_file("million", &"a".repeat(1_000_000));
    let digest = compute_file_sha256(&bag.get_path("million")).unwrap();
    assert_eq!(digest, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

#[test]
fn verification_returns_file_count_and_signer() {
    let bag = TestBag::create_frozen();
    assert_eq!(
        bag.verify_bag().unwrap(),
        VerifiedBag { payload_file_count: 3, signer: bag.key.to_public_key().format_key_id() }
    );
    assert_eq!(bag.read_file("bag-info.txt"), "Payload-Oxum: 7.3\n");
}

#[test]
fn freezing_after_crash_at_any_step_gives_same_bag() {
    for written_count in 0..=TAG_FILES.len() {
        let bag = TestBag::create_frozen();
        let expected_manifest = bag.read_file("tagmanifest-sha256.txt");
        if written_count < TAG_FILES.len() {
            TAG_FILES[written_count..].iter().for_each(|name| bag.remove_file(name));
            bag.write_file(".arrowslit-unfinished-x1", "partial tag file");
            bag.write_file("data/deep/.arrowslit-unfinished-x2", "partial payload file");
            assert!(!is_frozen(&bag.root));
        }
        bag.freeze_bag().unwrap();
        assert!(is_frozen(&bag.root));
        bag.verify_bag().unwrap();
        assert_eq!(bag.read_file("tagmanifest-sha256.txt"), expected_manifest);
    }
}

#[test]
fn refreezing_does_not_sign_modification() {
    let bag = TestBag::create_frozen();
    let signature = bag.read_file(SIGNATURE_FILE);
    bag.write_file("data/a.json", "[]");
    assert_modified_error(&bag.root, bag.freeze_bag().unwrap_err(), &[("data/a.json", ViolationKind::Changed)]);
    assert_eq!(bag.read_file(SIGNATURE_FILE), signature);
}

#[test]
fn symlinks_and_non_portable_names_are_rejected() {
    let bag = TestBag::create_unfrozen();
    let names = ["data/ a", "data/-", "data/100%", "data/back\\slash", "data/line\nend", "data/naïve", "data/space "];
    names.iter().for_each(|name| bag.write_file(name, ""));
    symlink("a.json", bag.get_path("data/symlink")).unwrap();
    let Err(Error::InvalidContents(violations)) = bag.freeze_bag() else { panic!("expected `Error::InvalidContents`") };
    let rejected_paths: Vec<_> = violations.into_iter().map(|violation| violation.path).collect();
    assert_eq!(
        rejected_paths,
        names.into_iter().chain(["data/symlink"]).map(|name| bag.get_path(name)).collect::<Vec<_>>()
    );
    assert!(!is_frozen(&bag.root));

    rejected_paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    bag.freeze_bag().unwrap();
}

#[track_caller]
fn assert_freeze_rejects(bag: &TestBag, name: &str, kind: ViolationKind) {
    let Err(Error::InvalidContents(violations)) = bag.freeze_bag() else { panic!("expected `Error::InvalidContents`") };
    assert_eq!(violations, [Violation { path: bag.get_path(name), kind }]);
    assert!(!is_frozen(&bag.root));
}

#[test]
fn directory_without_payload_is_rejected() {
    let bag = TestBag::create_unfrozen();
    PAYLOAD_FILES.iter().for_each(|name| bag.remove_file(name));
    assert_freeze_rejects(&bag, "data", ViolationKind::Missing);
    fs::remove_dir_all(bag.get_path("data")).unwrap();
    assert_freeze_rejects(&bag, "data", ViolationKind::Missing);
}

#[test]
fn file_outside_payload_is_rejected() {
    for name in ["fetch.txt", "manifest-md5.txt", "tagmanifest-md5.txt", "notes/private"] {
        let bag = TestBag::create_unfrozen();
        bag.write_file(name, "");
        assert_freeze_rejects(&bag, name, ViolationKind::OutsidePayload);
        bag.remove_file(name);
        bag.freeze_bag().unwrap();
    }
}

#[test]
#[cfg(target_os = "linux")] // Requires a case-sensitive file system.
fn names_differing_only_in_case_are_rejected() {
    let bag = TestBag::create_unfrozen();
    bag.write_file("data/A.json", "");
    assert_freeze_rejects(&bag, "data/a.json", ViolationKind::CaseCollision);
}

#[test]
fn atomic_write_replaces_file_and_leaves_no_temporary_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("file");
    write_file_atomically(&path, &b"a longer first text"[..]).unwrap();
    write_file_atomically(&path, &b"second"[..]).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"second");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}
