//! The release archive.

use std::fs;
use std::path::Path;

use crate::harness::{BINARY, CommandOutput, TestDirectory};

#[test]
fn the_archive_matches_its_checksum_and_unpacks_into_a_working_prefix() {
    let directory = TestDirectory::new();
    let package_script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/package");
    CommandOutput::capture(directory.program(package_script, "dist").arg(BINARY)).assert_exit_code(0);
    let install_script =
        "cd dist && sha256sum -c *.sha256 && mkdir ../prefix && tar -xzf *.gz --strip-components=1 -C ../prefix";
    CommandOutput::capture(directory.program("sh", "-c").arg(install_script)).assert_exit_code(0);

    let run_directory = "prefix/share/doc/arrowslit/snapshots/pi-004";
    CommandOutput::capture(
        &mut directory.program(
            directory.path("prefix/bin/arrowslit"),
            &format!("replay {run_directory} --key {run_directory}.pub"),
        ),
    )
    .assert_exit_code(0);
    for (file, substring) in [
        ("man/man1/arrowslit.1", "Exit codes"),
        ("man/man1/arrowslit-run.1", r"stay\-blind"),
        ("bash-completion/completions/arrowslit", "--stay-blind"),
        ("zsh/site-functions/_arrowslit", "--stay-blind"),
        ("fish/vendor_completions.d/arrowslit.fish", "stay-blind"),
        ("doc/arrowslit/THIRD-PARTY-LICENCES", "Permission is hereby granted"),
    ] {
        assert!(directory.read(&format!("prefix/share/{file}")).contains(substring), "{file}");
    }
    assert_links_resolve(&directory.path("prefix/share/doc/arrowslit"));
}

fn assert_links_resolve(docs_directory: &Path) {
    let files = [docs_directory.to_owned(), docs_directory.join("docs")]
        .into_iter()
        .flat_map(|directory| fs::read_dir(directory).unwrap());
    let mut link_count = 0;
    for page in files.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref())) {
        for suffix in
            fs::read_to_string(&page).unwrap().split("](").skip(1).filter(|suffix| !suffix.starts_with("https:"))
        {
            let target = suffix.split([')', '#']).next().unwrap();
            assert!(page.with_file_name(target).exists(), "{page:?} links to {target}");
            link_count += 1;
        }
    }
    assert!(link_count > 100, "{link_count}");
}
