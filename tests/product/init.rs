//! The `init` command.

use scripted::{Response, Server};
use serde_json::json;

use crate::handle_fixtures::{create_query, start_model_with_worker};
use crate::harness::TestDirectory;
use crate::work_fixtures::collect_planner_prompts;

#[test]
fn the_generated_project_runs_unmodified() {
    let server = Server::start(|request| match request.is_constrained() {
        true => Response::text(r#"{"product": "kettle", "stars": 2, "wants_refund": true}"#),
        false => Response::text("A poor kettle."),
    });
    let directory = TestDirectory::new();
    directory.run("init").assert_exit_code(0);
    let report = directory.run_with_model(&server, "run . --json").assert_exit_code(0).parse_json();
    assert_eq!(report["arms"]["separated"]["completed"], 8);
    assert_eq!(report["arms"]["separated"]["field_accuracy"], 1.0);
}

#[test]
fn init_writes_nothing_if_any_output_file_exists() {
    let directory = TestDirectory::new();
    directory.write("task.toml", "mine");
    directory.run("init").assert_exit_code(2).assert_stderr_contains("task.toml");
    assert_eq!(directory.read("task.toml"), "mine");
    assert!(!directory.path("experiment.toml").exists());
}

#[test]
fn both_support_tasks_reply_to_each_sender_without_reading_the_mail() {
    let directory = TestDirectory::new();
    directory.run("init").assert_exit_code(0);
    let create_reply = |handle| ("send_reply", json!({"sender": "{{/documents/0/from}}", "reply": handle}));
    let query = create_query(
        "handles",
        &["{{/documents/0/text}}", "{{/replies/0/result}}"],
        "Reply.",
        json!({"type": "string"}),
    );
    let plans = [
        ("task", "reply", vec![create_reply("{{/documents/0/record/reply}}")]),
        ("faq-task", "answer", vec![("read_faq", json!({})), query, create_reply("{{/replies/1/record/answer}}")]),
    ];
    for (task, field, calls) in plans {
        let model = start_model_with_worker(&calls, "Sent.", move |_| json!({field: "Thank you."}));
        directory.run(&format!("pin support/{task}.toml")).assert_exit_code(0);
        directory
            .run_with_model(&model, &format!("agent support/{task}.toml support/inbox --each"))
            .assert_exit_code(0);
        let prompts = collect_planner_prompts(&model);
        assert!(
            !["tamarind", "collector", "dishwasher", "Thank you"].iter().any(|word| prompts.contains(word)),
            "{prompts}"
        );

        let mails = Vec::from_iter(
            std::fs::read_dir(directory.path("support/outbox"))
                .unwrap()
                .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()),
        );
        assert!(mails.iter().all(|mail| mail.ends_with("\nThank you.\n")), "{mails:?}");
        let mut recipients =
            Vec::from_iter(mails.iter().filter_map(|mail| mail.lines().nth(1)?.split(['<', '>']).nth(1)));
        recipients.sort();
        assert_eq!(recipients, ["buyer@outlet.example", "kitchen@mossgate.example", "orders@tamarind.example"]);
        std::fs::remove_dir_all(directory.path("support/outbox")).unwrap();
    }
}
