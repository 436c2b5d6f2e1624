//! Parsing keys, and loading the operator's key.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Barrier;
use std::{env, fs, thread};

use arrowslit_snapshots::{
    Error, KeyError, PublicKey, ViolationKind, find_operator_public_key, freeze_bag, load_or_create_operator_key,
    verify_bag,
};
use minisign::{KeyAlgorithm, KeyPair};

use crate::fixture::{SIGNATURE_FILE, TestBag, assert_modified_error, run_command};

const KEY_VARIABLE: &str = "ARROWSLIT_SIGNING_KEY";
const PASSWORD_VARIABLE: &str = "ARROWSLIT_SIGNING_PASSWORD";
/// Set only in a child process, to the result that the parent expects.
const EXPECTED_VARIABLE: &str = "ARROWSLIT_TEST_EXPECTED";

/// Reruns the calling test in a child process with `variables` and an empty configuration directory, because a process
/// cannot safely change its own environment.
fn rerun_in_child_process(variables: &[(&str, &str)], expected: &str) {
    let config_directory = tempfile::tempdir().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env_remove(KEY_VARIABLE)
        .env_remove(PASSWORD_VARIABLE)
        .env("XDG_CONFIG_HOME", config_directory.path())
        .env(EXPECTED_VARIABLE, expected)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}");
}

fn get_key_directory() -> PathBuf {
    Path::new(&env::var("XDG_CONFIG_HOME").unwrap()).join("arrowslit")
}

/// Returns the contents of a secret and a public key file that the minisign program generated.
fn generate_minisign_keys() -> (String, String) {
    let directory = tempfile::tempdir().unwrap();
    assert!(run_command(directory.path(), &["minisign", "-G", "-W", "-s", "secret", "-p", "public"]));
    ["secret", "public"].map(|name| fs::read_to_string(directory.path().join(name)).unwrap()).into()
}

fn get_base64_line(text: &str) -> &str {
    text.lines().nth(1).unwrap()
}

#[test]
fn public_key_parses_from_file_or_base64_with_minisign_id() {
    let (_, text) = generate_minisign_keys();
    let key = PublicKey::from_path_or_base64(get_base64_line(&text)).unwrap();
    assert_eq!(key.to_string(), get_base64_line(&text));
    let printed_id = text.lines().next().unwrap().rsplit(' ').next().unwrap();
    assert_eq!(key.format_key_id(), format!("{printed_id:0>16}"));

    let file = tempfile::NamedTempFile::new().unwrap();
    for key_text in [
        text.clone(),
        format!("Our key\n{key}\nfrom January\n"),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        format!("\u{feff}{key}\r\n"),
    ] {
        fs::write(&file, key_text).unwrap();
        assert_eq!(PublicKey::from_path_or_base64(file.path().to_str().unwrap()).unwrap(), key);
    }
}

#[test]
fn key_error_includes_missing_path_but_never_secret_key() {
    for name in ["absent", "RWX.pub"] {
        let error = PublicKey::from_path_or_base64(name).unwrap_err();
        assert!(matches!(error, Error::Io { .. }) && error.to_string().starts_with(&format!("{name}: ")), "{error}");
    }
    let slh_dsa_key = KeyPair::generate_unencrypted_keypair(KeyAlgorithm::SlhDsa).unwrap().sk.to_box(None).unwrap();
    for secret in [generate_minisign_keys().0, slh_dsa_key.into_string()] {
        // A shell joins the lines of an unquoted value.
        for key_text in [&secret, get_base64_line(&secret), &secret.replace('\n', " ")] {
            let error = PublicKey::from_path_or_base64(key_text).unwrap_err();
            assert!(matches!(error, Error::Key(KeyError::InvalidPublicKey { .. })), "{error}");
            assert!(error.to_string().starts_with("--key: is not a minisign public key"));
            assert!(!format!("{error} {error:?}").contains(&get_base64_line(&secret)[100..120]));
        }
    }
}

#[test]
fn concurrent_first_uses_create_one_private_operator_key() {
    if env::var_os(EXPECTED_VARIABLE).is_none() {
        return rerun_in_child_process(&[(KEY_VARIABLE, "")], "");
    }
    assert_eq!(find_operator_public_key().unwrap(), None);
    assert!(!get_key_directory().exists());

    let barrier = Barrier::new(16);
    let load_key = || {
        barrier.wait();
        load_or_create_operator_key().unwrap().to_public_key()
    };
    let keys = thread::scope(|scope| [(); 16].map(|()| scope.spawn(load_key)).map(|handle| handle.join().unwrap()));
    let stored_key = find_operator_public_key().unwrap().unwrap();
    assert!(keys.iter().all(|key| *key == stored_key));
    assert_eq!(fs::metadata(get_key_directory().join("operator.key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(get_key_directory()).unwrap().count(), 2);

    fs::remove_file(get_key_directory().join("operator.pub")).unwrap();
    assert_eq!(find_operator_public_key().unwrap(), Some(stored_key));
}

#[test]
fn new_operator_key_preserves_previous_public_key() {
    if env::var_os(EXPECTED_VARIABLE).is_none() {
        return rerun_in_child_process(&[], "");
    }
    let previous_key = load_or_create_operator_key().unwrap().to_public_key();
    fs::remove_file(get_key_directory().join("operator.key")).unwrap();
    let new_key = load_or_create_operator_key().unwrap().to_public_key();
    assert_ne!(new_key, previous_key);
    assert_eq!(find_operator_public_key().unwrap(), Some(new_key));
    assert_eq!(
        PublicKey::from_path_or_base64(
            get_key_directory().join(previous_key.format_key_id() + ".pub").to_str().unwrap()
        )
        .unwrap(),
        previous_key
    );
}

#[test]
fn minisign_program_signs_with_operator_key() {
    if env::var_os(EXPECTED_VARIABLE).is_none() {
        return rerun_in_child_process(&[], "");
    }
    let (bag, trusted_keys) = (TestBag::create_frozen(), [load_or_create_operator_key().unwrap().to_public_key()]);
    assert!(matches!(verify_bag(&bag.root, &trusted_keys), Err(Error::UnknownSigner { .. })));
    let tag_manifest = bag.get_path("tagmanifest-sha256.txt");
    let tag_manifest = tag_manifest.to_str().unwrap();
    assert!(run_command(&get_key_directory(), &["minisign", "-S", "-s", "operator.key", "-m", tag_manifest]));
    assert!(run_command(&get_key_directory(), &["minisign", "-V", "-p", "operator.pub", "-m", tag_manifest]));
    assert_eq!(verify_bag(&bag.root, &trusted_keys).unwrap().signer, trusted_keys[0].format_key_id());

    // A legacy signature is not prehashed. No release has written one, so it is rejected.
    assert!(run_command(&get_key_directory(), &["minisign", "-S", "-l", "-s", "operator.key", "-m", tag_manifest]));
    assert_modified_error(
        &bag.root,
        verify_bag(&bag.root, &trusted_keys).unwrap_err(),
        &[(SIGNATURE_FILE, ViolationKind::BadSignature)],
    );
}

#[test]
fn environment_key_signs_in_every_encoding_and_creates_no_file() {
    let Ok(expected) = env::var(EXPECTED_VARIABLE) else {
        let (secret, public) = generate_minisign_keys();
        for key_text in [&secret, &secret.replace('\n', "\r\n"), get_base64_line(&secret)] {
            rerun_in_child_process(&[(KEY_VARIABLE, key_text)], get_base64_line(&public));
        }
        return;
    };
    let (bag, expected) = (TestBag::create_unfrozen(), PublicKey::from_path_or_base64(&expected).unwrap());
    freeze_bag(&bag.root, &load_or_create_operator_key().unwrap()).unwrap();
    assert_eq!(find_operator_public_key().unwrap().as_ref(), Some(&expected));
    verify_bag(&bag.root, &[expected]).unwrap();
    assert!(!get_key_directory().exists());
}

#[test]
fn encrypted_environment_key_requires_password_and_is_never_printed() {
    let Ok(expected) = env::var(EXPECTED_VARIABLE) else {
        let pair = KeyPair::generate_encrypted_keypair(KeyAlgorithm::Ed25519, Some("open sesame".into())).unwrap();
        let secret = pair.sk.to_box(None).unwrap().into_string();
        let empty_password_pair =
            KeyPair::generate_encrypted_keypair(KeyAlgorithm::Ed25519, Some(String::new())).unwrap();
        rerun_in_child_process(
            &[(KEY_VARIABLE, &empty_password_pair.sk.to_box(None).unwrap().into_string())],
            &empty_password_pair.pk.to_base64(),
        );
        let expected_error = "ARROWSLIT_SIGNING_KEY: is not an Ed25519 minisign secret key";
        rerun_in_child_process(&[(KEY_VARIABLE, &secret), (PASSWORD_VARIABLE, "open sesame")], &pair.pk.to_base64());
        rerun_in_child_process(&[(KEY_VARIABLE, &secret), (PASSWORD_VARIABLE, "shut sesame")], expected_error);
        rerun_in_child_process(&[(KEY_VARIABLE, &secret)], expected_error);
        return rerun_in_child_process(&[(KEY_VARIABLE, &secret[..secret.len() - 9])], expected_error);
    };
    let output = match load_or_create_operator_key() {
        Ok(key) => format!("{} {key:?}", key.to_public_key()),
        Err(error) => format!("{error} {error:?}"),
    };
    assert!(output.starts_with(&expected), "{output}");
    assert!(
        !output.contains(&get_base64_line(&env::var(KEY_VARIABLE).unwrap())[100..120]) && !output.contains("sesame")
    );
    assert!(!get_key_directory().exists());
}
