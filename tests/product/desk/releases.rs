//! Tests of database compatibility with released versions, and of databases that must be rejected.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::as_str;
use super::server::DeskServer;
use crate::harness::{CommandOutput, TestDirectory};

const DATABASE: &str = "desk/desk.sqlite";
const SERVE_COMMAND: &str = "desk serve --no-model --listen 127.0.0.1:0";

/// Copies the 0.1.0 database into a test directory, and returns the expected content of its cases.
fn copy_released_database() -> (TestDirectory, Vec<Value>) {
    let (directory, release_directory) =
        (TestDirectory::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases/0.1.0"));
    directory.write(DATABASE, fs::read(release_directory.join("desk.sqlite")).unwrap());
    (directory, serde_json::from_slice(&fs::read(release_directory.join("desk.json")).unwrap()).unwrap())
}

fn escape_html(value: &Value) -> String {
    as_str(value).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[test]
fn released_database_opens_with_all_cases_decisions_and_trails() {
    let (directory, cases) = copy_released_database();
    let desk = DeskServer::start(&directory, "--no-model");
    let queue = desk.get_page("/").text;
    for stage in ["drafting", "in_review", "rejected", "sending", "unconfirmed", "waiting", "published"] {
        assert!(cases.iter().filter(|case| case["stage"] == stage).count() >= 2, "{stage}");
    }
    for case in &cases {
        let path = format!("/cases/{}", case["number"]);
        // An unfinished draft is resumed at startup.
        let stage = as_str(&case["stage"]).replace("drafting", "in_review");
        let page = desk.wait_for_text(&path, &format!("badge {stage}"));
        assert!(queue.contains(as_str(&case["reference"])), "{path}");
        for expected in case["shown"].as_array().unwrap() {
            assert!(page.contains(&escape_html(expected)), "{expected} is not in {page}");
        }
        let mut rest = page.split_once("<h2>Trail</h2>").unwrap().1;
        for part in
            case["trail"].as_array().unwrap().iter().flat_map(|event| ["at", "event", "detail"].map(|key| &event[key]))
        {
            rest = rest.split_once(&escape_html(part)).unwrap_or_else(|| panic!("{path} lacks {part}")).1;
        }
        let published = desk.get_page(&format!("{path}/published.json")).text;
        let published: Value = serde_json::from_str(published.split_once("\r\n\r\n").unwrap().1).unwrap_or_default();
        for key in ["id", "disposition", "customer_summary", "root_cause", "checks", "flags"] {
            assert_eq!(published[key], case["published"][key], "{path}: {key}");
        }
    }
    assert_eq!(desk.submit_action("reply", &[("narrative", "Any news?")]), 303);
    assert!(desk.wait_for_text("/cases/1", "/cases/1/approve").contains("Any news?"));
    assert!(desk.post_form("/cases", &[("narrative", "Help")]).text.contains(&format!("/cases/{}", cases.len() + 1)));
}

#[test]
fn newer_or_foreign_database_is_rejected_and_unmodified() {
    for (sql, expected) in [
        ("PRAGMA user_version = 2", "has format 2, from a newer release"),
        ("PRAGMA journal_mode = WAL; PRAGMA user_version = 2", "has format 2, from a newer release"),
        ("PRAGMA user_version = 0", "is not a desk's database"),
    ] {
        let (directory, _) = copy_released_database();
        // The script exits without closing the database, so that the write-ahead log remains.
        let script =
            format!("import os, sqlite3; db = sqlite3.connect('{DATABASE}'); db.executescript('{sql}'); os._exit(0)");
        CommandOutput::capture(directory.program("python3", "-c").arg(script)).assert_exit_code(0);
        let read_database_files =
            || ["", "-wal"].map(|suffix| fs::read(directory.path(&format!("{DATABASE}{suffix}"))).ok());
        let original_contents = read_database_files();
        directory.run(SERVE_COMMAND).assert_exit_code(2).assert_stderr_contains(expected);
        assert!(read_database_files() == original_contents, "{sql}");
    }
}

#[test]
fn locked_data_directory_is_rejected() {
    let directory = TestDirectory::new();
    let _desk = DeskServer::start(&directory, "--no-model");
    directory.run(SERVE_COMMAND).assert_exit_code(2).assert_stderr_contains("in use by another desk");
}
