//! Links the executable with packed relative relocations (`DT_RELR`) where the C library supports them.
//! Every exec applies about 100,000 relocations, and reading them unpacked is about 3% of a short command's time.

use std::env;
use std::process::Command;

/// The first glibc release whose dynamic loader supports `DT_RELR`.
const MIN_GLIBC_VERSION: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_native_build = env::var_os("HOST") == env::var_os("TARGET");
    if is_native_build && get_glibc_version().is_some_and(|version| version >= MIN_GLIBC_VERSION) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

/// Returns the host's glibc version as (major, minor), or `None` if its C library is not glibc.
fn get_glibc_version() -> Option<(u32, u32)> {
    let stdout = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let mut components = str::from_utf8(&stdout).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((components.next()?.parse().ok()?, components.next()?.parse().ok()?))
}
