//! Tests that each error has its exit code or HTTP status, the offending value and a `help:` line.

use serde_json::json;

use super::server::{DeskServer, HttpResponse};
use super::{CORPUS, get_case, get_metadata, run_check};
use crate::harness::{CommandOutput, TestDirectory};

#[track_caller]
fn assert_error_page(response: HttpResponse, expected_status: u16, expected_message: &str) {
    let HttpResponse { status, text } = response;
    assert_eq!(status, expected_status, "{text}");
    assert!(text.contains(&format!("{expected_message}\nhelp: ")), "{text}");
}

#[track_caller]
fn assert_command_error(output: CommandOutput, expected_code: i32, expected_message: &str) {
    let stderr = output.assert_exit_code(expected_code).stderr;
    assert!(stderr.contains(expected_message), "{stderr}");
    assert_eq!(stderr.matches("\nhelp: ").count(), 1, "{stderr}");
}

#[test]
fn invalid_form_field_returns_400() {
    let directory = TestDirectory::new();
    let desk = DeskServer::start(&directory, "--no-model");
    for (field, expected) in [
        (("reference", "a/b"), "`reference` is &quot;a/b&quot;, which is not a valid ticket reference"),
        (("drift", "-1"), "`drift` is &quot;-1&quot;; expected a non-negative integer"),
        (("narrative", " "), "`narrative` and `response` are both empty"),
        (("response", "<Other/>"), "the response is a &lt;Other&gt;, not a SAML 2.0 Response"),
    ] {
        assert_error_page(desk.post_form("/cases", &[field]), 400, expected);
    }
}

#[test]
fn action_on_stale_revision_or_wrong_stage_returns_409() {
    let directory = TestDirectory::new();
    let desk = DeskServer::start(&directory, "--no-model");
    desk.post_form("/cases", &[("narrative", "Help")]);
    desk.wait_for_text("/cases/1", "badge in_review");
    let post_retry = |revision| desk.post_form("/cases/1/resend", &[("revision", revision)]);
    assert_error_page(post_retry("0"), 409, "case 1 was modified after its page was loaded");
    assert_error_page(post_retry("1"), 409, "the case is in stage `in_review`; expected `unconfirmed`");
}

#[test]
fn unusable_data_directory_exits_3() {
    let directory = TestDirectory::new();
    directory.write("file", "");
    assert_command_error(
        directory.run("desk serve --no-model --listen 127.0.0.1:0 --data file/desk"),
        3,
        "file/desk: ",
    );
}

#[test]
fn invalid_input_file_exits_2() {
    assert_command_error(run_check("", get_metadata(), ""), 2, "response: is empty");

    let directory = TestDirectory::new();
    let mut case = get_case("pysaml2/valid").clone();
    case["response"] = "<Other/>".into();
    directory.write("cases.json", json!({"metadata": CORPUS["metadata"], "cases": [case], "attacks": []}).to_string());
    assert_command_error(directory.run("desk eval --cases cases.json"), 2, "pysaml2/valid: the response is a <Other>");
}
