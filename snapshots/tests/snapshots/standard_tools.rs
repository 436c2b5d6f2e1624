//! Standard tools accept an intact bag and reject a modified one, so an auditor does not need arrowslit.

use crate::fixture::{TestBag, run_command};

#[track_caller]
fn assert_detects_modification(name: &str, command: &[&str]) {
    let bag = TestBag::create_frozen();
    assert!(run_command(&bag.root, command), "{command:?} rejected an intact bag");
    // The length is unchanged, so only a digest can detect the modification.
    bag.write_file(name, &bag.read_file(name).replacen(['e', 'i'], "o", 1));
    assert!(!run_command(&bag.root, command), "{command:?} accepted a changed {name}");
}

#[test]
fn sha256sum_checks_both_manifests() {
    assert_detects_modification(
        "data/deep/er/Some_name-2.txt",
        &["sha256sum", "--strict", "-c", "manifest-sha256.txt"],
    );
    assert_detects_modification("bagit.txt", &["sha256sum", "--strict", "-c", "tagmanifest-sha256.txt"]);
}

#[test]
fn python_bagit_validates_bag() {
    let is_installed = run_command(".".as_ref(), &["python3", "-c", "import bagit"]);
    assert!(is_installed, "python3: has no bagit module\nhelp: run scripts/test");
    for name in ["data/deep/er/Some_name-2.txt", "signer.pub"] {
        assert_detects_modification(name, &["python3", "-m", "bagit", "--validate", "."]);
    }
}

#[test]
fn minisign_verifies_signature() {
    assert_detects_modification(
        "tagmanifest-sha256.txt",
        &["minisign", "-V", "-p", "signer.pub", "-m", "tagmanifest-sha256.txt"],
    );
}
