//! Arbitrary bytes as a real bag's manifest, signature or public key.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use arrowslit_fuzz::assert_inert;
use snapshots::PublicKey;

const PACKAGE_DIRECTORY: &str = env!("CARGO_MANIFEST_DIR");
const MANIFEST: &str = "manifest-sha256.txt";

/// Contains `bag`, a copy of the published evidence, and `sealed`, which has only that bag's `data/`.
static WORK_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let work_directory = Path::new(PACKAGE_DIRECTORY).join("target/bags");
    let _ = fs::remove_dir_all(&work_directory);
    fs::create_dir_all(work_directory.join("sealed")).unwrap();
    for (source, destination) in [("evidence", "bag"), ("evidence/data", "sealed/data")] {
        let source = get_published_path("pi-004/data").join(source);
        let status = Command::new("cp").arg("-r").args([source, work_directory.join(destination)]).status();
        assert!(status.unwrap().success());
    }
    work_directory
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert_only_original_lines_verify(input);
    // Signature verification is slow, so it runs only on input with the prefix of a minisign file.
    if input.starts_with(b"untrusted comment: ") {
        let is_signature = input.split(|&byte| byte == b'\n').count() > 3;
        let file_name = if is_signature { "tagmanifest-sha256.txt.minisig" } else { "signer.pub" };
        assert_only_signed_bytes_verify(file_name, input);
    }
});

fn get_published_path(name: &str) -> PathBuf {
    Path::new(PACKAGE_DIRECTORY).join("../snapshots").join(name)
}

/// Even a manifest with the expected digest must list each file once, with its digest, and nothing else.
fn assert_only_original_lines_verify(manifest: &[u8]) {
    let sealed = WORK_DIRECTORY.join("sealed");
    fs::write(sealed.join(MANIFEST), manifest).unwrap();
    let original = fs::read(WORK_DIRECTORY.join("bag").join(MANIFEST)).unwrap();
    let result = snapshots::verify_sealed_directory(&sealed, &snapshots::compute_sha256(manifest));
    assert_verification_result(result.map(drop), sort_lines(manifest) == sort_lines(&original));
}

fn sort_lines(text: &[u8]) -> Vec<&[u8]> {
    let mut lines: Vec<_> = text.strip_suffix(b"\n").unwrap_or(text).split(|&byte| byte == b'\n').collect();
    lines.sort();
    lines
}

fn assert_only_signed_bytes_verify(name: &str, content: &[u8]) {
    let bag = WORK_DIRECTORY.join("bag");
    let key = PublicKey::from_path_or_base64(get_published_path("pi-004.pub").to_str().unwrap()).unwrap();
    let original = fs::read(bag.join(name)).unwrap();
    fs::write(bag.join(name), content).unwrap();
    let result = snapshots::verify_bag(&bag, &[key]);
    fs::write(bag.join(name), &original).unwrap();
    assert_verification_result(result.map(drop), content == original);
}

fn assert_verification_result(result: Result<(), snapshots::Error>, is_valid: bool) {
    assert_eq!(result.is_ok(), is_valid, "{result:?}");
    if let Err(error) = result {
        assert!(error.is_mismatch(), "{error}");
        assert_inert(error);
    }
}
