//! Loads the operator's key from a CI secret, or from a file outside the project that is created on first use.

use std::env;
use std::fs::DirBuilder;
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::atomic_write::{create_private_file, write_file_atomically};
use crate::error::{Error, KeyError};
use crate::keys::{PublicKey, SigningKey, read_key_file};

const KEY_VARIABLE: &str = "ARROWSLIT_SIGNING_KEY";
const PASSWORD_VARIABLE: &str = "ARROWSLIT_SIGNING_PASSWORD";
const SECRET_KEY_FILE: &str = "operator.key";
const PUBLIC_KEY_FILE: &str = "operator.pub";

/// Returns the key in `ARROWSLIT_SIGNING_KEY`, or else `arrowslit/operator.key` in the XDG configuration directory,
/// which is created if it is missing. An encrypted key is decrypted with `ARROWSLIT_SIGNING_PASSWORD`, never with a
/// prompt.
pub fn load_or_create_operator_key() -> Result<SigningKey, Error> {
    if let Some(key) = load_key_from_environment()? {
        return Ok(key);
    }
    let directory = get_key_directory()?;
    let secret_path = directory.join(SECRET_KEY_FILE);
    if !secret_path.exists() {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&directory);
        created.map_err(|cause| Error::from_io(&directory, cause))?;
        match create_private_file(&secret_path, SigningKey::generate().to_file_text().as_bytes()) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(Error::from_io(&secret_path, cause)),
            // If several processes race, one creates the file and all of them load it.
            _ => {}
        }
    }
    let key = load_key_from_file(&secret_path)?;
    export_public_key(&key.to_public_key(), &directory)?;
    Ok(key)
}

/// Returns the public key of [`load_or_create_operator_key`] if that key exists. Creates no file.
pub fn find_operator_public_key() -> Result<Option<PublicKey>, Error> {
    if let Some(key) = load_key_from_environment()? {
        return Ok(Some(key.to_public_key()));
    }
    let directory = get_key_directory()?;
    let (public_path, secret_path) = (directory.join(PUBLIC_KEY_FILE), directory.join(SECRET_KEY_FILE));
    if public_path.exists() {
        PublicKey::from_file(&public_path).map(Some)
    } else if secret_path.exists() {
        Ok(Some(load_key_from_file(&secret_path)?.to_public_key()))
    } else {
        Ok(None)
    }
}

/// Writes the public key file for auditors. A different key in that file is saved as `ID.pub`, to verify earlier runs.
fn export_public_key(key: &PublicKey, directory: &Path) -> Result<(), Error> {
    let write_key = |key: &PublicKey, path: &Path| {
        write_file_atomically(path, key.to_file_text().as_bytes()).map_err(|cause| Error::from_io(path, cause))
    };
    let path = directory.join(PUBLIC_KEY_FILE);
    match PublicKey::from_file(&path) {
        Ok(existing_key) if existing_key == *key => return Ok(()),
        Ok(previous_key) => write_key(&previous_key, &directory.join(format!("{}.pub", previous_key.format_key_id())))?,
        Err(_) => {}
    }
    write_key(key, &path)
}

fn get_key_directory() -> Result<PathBuf, KeyError> {
    Ok(Xdg::new().map_err(|_| KeyError::NoHomeDirectory)?.config_dir().join("arrowslit"))
}

fn load_key_from_environment() -> Result<Option<SigningKey>, KeyError> {
    read_variable(KEY_VARIABLE).map(|text| decode_secret_key(&text, Path::new(KEY_VARIABLE))).transpose()
}

fn load_key_from_file(path: &Path) -> Result<SigningKey, Error> {
    Ok(decode_secret_key(&read_key_file(path)?, path)?)
}

fn decode_secret_key(text: &str, origin: &Path) -> Result<SigningKey, KeyError> {
    let password = read_variable(PASSWORD_VARIABLE).unwrap_or_default();
    SigningKey::from_text(text, &password).ok_or_else(|| KeyError::InvalidSecretKey { origin: origin.to_owned() })
}

/// Treats an empty value as unset, because CI services pass an undefined secret as an empty string.
fn read_variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}
