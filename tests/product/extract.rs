//! The `extract` command.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use scripted::Server;
use serde_json::{Value, json};

use crate::harness::{BINARY, CommandOutput, TestDirectory, format_model_flags};
use crate::work_fixtures::{
    collect_strings, create_contract_directory, create_document_replying, create_due_record, reply_as_worker,
};

const TIMEOUT: Duration = Duration::from_secs(30);

fn run_extract(directory: &TestDirectory, arguments: &str) -> CommandOutput {
    directory.run_with_model(&Server::start(reply_as_worker), &format!("extract --contract bill.json {arguments}"))
}

fn read_sample(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("worker/tests/documents").join(name)).unwrap()
}

#[test]
fn records_are_printed_as_a_table_json_or_csv() {
    let directory = create_contract_directory();
    directory.write("a.txt", create_document_replying(&create_due_record(-5)));
    directory.write("b.md", create_document_replying(&json!({"status": "paid", "total": null})));
    assert_eq!(
        run_extract(&directory, "a.txt b.md").assert_exit_code(0).stdout,
        "file    status   total\na.txt   due      -5\nb.md    paid     -\n"
    );
    assert_eq!(
        run_extract(&directory, "a.txt b.md --csv").assert_exit_code(0).stdout,
        "file,status,total,rejected,error\na.txt,due,-5,,\nb.md,paid,,,\n"
    );
    assert_eq!(
        run_extract(&directory, "a.txt --json").assert_exit_code(0).parse_json(),
        json!({"file": "a.txt", "record": create_due_record(-5)})
    );
}

#[test]
fn lines_keep_input_order_when_a_later_document_is_read_first() {
    let (sender, receiver) = mpsc::channel();
    let receiver = Mutex::new(receiver);
    let model = Server::start(move |request| {
        // With two jobs, the third document starts only after the second has finished.
        match request.user_text() {
            text if text.contains(r#""total":1"#) => receiver.lock().unwrap().recv_timeout(TIMEOUT).unwrap(),
            text if text.contains(r#""total":3"#) => sender.send(()).unwrap(),
            _ => {}
        }
        reply_as_worker(request)
    });
    let directory = create_contract_directory();
    for (name, total) in [("z", 1), ("y", 2), ("x", 3)] {
        directory.write(name, create_document_replying(&create_due_record(total)));
    }
    let lines = directory
        .run_with_model(&model, "extract --contract bill.json --json --jobs 2 z y x")
        .assert_exit_code(0)
        .parse_json_lines();
    assert_eq!(collect_strings(&lines, "file"), ["z", "y", "x"]);
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line["record"].clone())), [1, 2, 3].map(create_due_record));
}

#[test]
fn a_line_is_printed_while_the_next_document_is_still_being_read() {
    let (sender, receiver) = mpsc::channel();
    let receiver = Mutex::new(receiver);
    let model = Server::start(move |request| {
        if request.user_text().contains(r#""total":2"#) {
            receiver.lock().unwrap().recv_timeout(TIMEOUT).unwrap()
        }
        reply_as_worker(request)
    });
    let directory = create_contract_directory();
    directory.write("a", create_document_replying(&create_due_record(1)));
    directory.write("b", create_document_replying(&create_due_record(2)));
    let mut command =
        directory.command(&format!("extract --contract bill.json --csv a b {}", format_model_flags(&model)));
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.nth(1).unwrap(), "a,due,1,,");
    sender.send(()).unwrap();
    assert_eq!(lines.next().unwrap(), "b,due,2,,");
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_directory_is_read_in_name_order_without_hidden_files_or_symlink_targets() {
    let directory = create_contract_directory();
    for name in ["in/b.txt", "in/a/deep.txt", "in/.DS_Store", "in/.git/config", "private.txt"] {
        directory.write(name, create_document_replying(&create_due_record(1)));
    }
    symlink("../private.txt", directory.path("in/link.txt")).unwrap();
    run_extract(&directory, "in/link.txt").assert_exit_code(0);
    let lines = run_extract(&directory, "in --json").assert_exit_code(1).parse_json_lines();
    assert_eq!(collect_strings(&lines, "file"), ["in/a/deep.txt", "in/b.txt", "in/link.txt"]);
    assert_eq!(collect_strings(&lines, "kind"), ["", "", "unreadable"]);
}

#[test]
fn the_type_of_stdin_is_detected_from_its_content_or_set_by_the_type_flag() {
    let (directory, model) = (create_contract_directory(), Server::start(reply_as_worker));
    directory.write("in/letter.pdf", read_sample("letter.pdf"));
    directory.write("fragment", "<b>caf&eacute;</b>");
    for (file, arguments) in [("in/letter.pdf", ""), ("fragment", "- --type html")] {
        let mut command = directory
            .command(&format!("extract --contract bill.json --json {arguments} {}", format_model_flags(&model)));
        let line = CommandOutput::capture(command.stdin(File::open(directory.path(file)).unwrap()))
            .assert_exit_code(0)
            .parse_json();
        assert_eq!(line, json!({"file": "-", "record": create_due_record(0)}));
    }
    let [pdf, html] = [0, 1].map(|index| model.received()[index].user_text());
    assert!(!pdf.contains("%PDF") && html.contains("café"), "{pdf}\n{html}");
}

#[test]
fn each_invalid_document_is_rejected_with_its_reason_and_the_batch_continues() {
    let directory = create_contract_directory();
    let samples = [
        ("bomb.docx", "128 MiB"),
        ("bomb.pdf", "MiB"),
        ("letter.doc", ".docx"),
        ("letter.rtf", "type"),
        ("locked.docx", "encrypted"),
        ("locked.pdf", "encrypted"),
        ("scan.pdf", "OCR"),
    ];
    samples.iter().for_each(|(name, _)| directory.write(&format!("in/{name}"), read_sample(name)));
    let generated_files: [(_, Vec<u8>, _); 7] = [
        ("empty.txt", vec![], "no text"),
        ("cut.pdf", b"%PDF-1.7\n1 0 obj".into(), "fresh copy"),
        ("latin1.txt", b"caf\xe9".into(), "UTF-8"),
        ("wordy.txt", "word ".repeat(500_000).into(), "2 MiB"),
        ("huge.txt", vec![b'x'; 33 << 20], "32 MiB"),
        ("long.txt", create_document_replying(&json!("too long")).into(), "too long for the model"),
        ("range.txt", create_document_replying(&create_due_record(1000)).into(), "/total"),
    ];
    generated_files.iter().for_each(|(name, bytes, _)| directory.write(&format!("in/{name}"), bytes));
    directory.write("in/zz.txt", create_document_replying(&create_due_record(7)));

    let model = Server::start(reply_as_worker);
    let lines = directory
        .run_with_model(&model, "extract --contract bill.json --json in")
        .assert_exit_code(1)
        .parse_json_lines();
    for (name, reason) in samples.into_iter().chain(generated_files.iter().map(|(name, _, reason)| (*name, *reason))) {
        let line = lines.iter().find(|line| line["file"] == format!("in/{name}")).unwrap();
        assert!(line["rejected"].as_str().unwrap().contains(reason) && line.get("record").is_none(), "{line}");
    }
    assert_eq!(lines.last().unwrap()["record"], create_due_record(7));
    assert_eq!(model.received().len(), 3, "no unreadable file reaches the model as empty or truncated text");
}

#[test]
fn a_decompression_bomb_stays_within_the_worker_memory_limit() {
    let directory = create_contract_directory();
    // The parser inflates a cross-reference stream internally, before the worker's size limits apply.
    let bomb = read_sample("bomb.pdf");
    let stream_offset = bomb.windows(9).position(|bytes| bytes == b"/Filter[/").unwrap();
    let header = b"%PDF-1.7\n1 0 obj\n<</Type/XRef/Size 2/W[1 1 1]";
    directory.write("xref-bomb.pdf", [header, &bomb[stream_offset..], b"\nstartxref\n9\n%%EOF\n"].concat());
    directory.write("good.txt", create_document_replying(&create_due_record(7)));
    let measure_script = "import resource, subprocess, sys; exit_code = subprocess.run(sys.argv[1:]).returncode; \
                   print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10); sys.exit(exit_code)";
    let model = Server::start(reply_as_worker);
    let arguments =
        format!("extract --contract bill.json --json xref-bomb.pdf good.txt {}", format_model_flags(&model));
    let mut command = Command::new("python3");
    command.args(["-c", measure_script, BINARY]).args(arguments.split(' ')).current_dir(directory.path(""));
    let lines = CommandOutput::capture(&mut command).assert_exit_code(1).parse_json_lines();
    assert!(lines[0]["rejected"].is_string(), "{}", lines[0]);
    assert!(
        (128..1024).contains(&lines[2].as_u64().unwrap()),
        "peak memory for a 4 GiB stream is {} MiB; expected 128 to 1023",
        lines[2]
    );
    assert_eq!(lines[1]["record"], create_due_record(7));
}

#[test]
fn a_model_failure_prints_an_error_line_and_exits_3_even_with_a_rejection() {
    let directory = create_contract_directory();
    directory.write("a", create_document_replying(&json!("outage")));
    directory.write("b", "");
    directory.write("c", create_document_replying(&create_due_record(1)));
    let lines = run_extract(&directory, "--json a b c").assert_exit_code(3).parse_json_lines();
    let get_second_key = |line: &Value| line.as_object().unwrap().keys().nth(1).unwrap().clone();
    assert_eq!(Vec::from_iter(lines.iter().map(get_second_key)), ["error", "rejected", "record"]);
    assert!(lines[0].get("rejected").is_none());
    for format in ["", "--csv"] {
        assert_eq!(run_extract(&directory, &format!("a b c {format}")).assert_exit_code(3).stdout.lines().count(), 4);
    }
}

#[test]
fn a_document_over_context_tokens_is_rejected_without_a_model_request() {
    let (directory, model) = (create_contract_directory(), Server::start(reply_as_worker));
    let entry = format!("[models.small]\nbase_url = '{}'\nmodel = 'm'\ncontext_tokens = 2048", model.url());
    directory.write(".config/arrowslit/models.toml", entry);
    directory.write("long.txt", "word ".repeat(5000));
    let line =
        directory.run("extract --contract bill.json --json --model small long.txt").assert_exit_code(1).parse_json();
    assert!(line["rejected"].as_str().unwrap().contains("too long for the model"), "{line}");
    assert!(model.received().is_empty());
}

#[test]
fn a_malicious_file_name_is_escaped_in_output_and_reaches_no_model() {
    let (directory, model) = (create_contract_directory(), Server::start(reply_as_worker));
    let name = "=cmd(kite)\u{1b}[2J\n\u{202e},\".txt";
    directory.write(name, create_document_replying(&create_due_record(1)));
    let run_with_format = |format| {
        let mut command =
            directory.command(&format!("extract --contract bill.json {format} {}", format_model_flags(&model)));
        CommandOutput::capture(command.arg(name)).assert_exit_code(0)
    };
    let [table, csv, json] = ["", "--csv", "--json"].map(run_with_format);
    assert!([&table, &csv, &json].iter().all(|output| !output.stdout.contains(['\u{1b}', '\u{202e}'])));
    assert_eq!(table.stdout.lines().count(), 2);
    assert_eq!(csv.stdout.lines().nth(1).unwrap(), r#""'=cmd(kite)\u{1b}[2J\n\u{202e},"".txt",due,1,,"#);
    assert_eq!(json.parse_json()["file"], name);
    assert!(model.received().iter().all(|request| !request.raw.contains("kite")));
}

#[test]
fn a_missing_path_is_a_usage_error_but_a_dangling_symlink_is_a_rejected_document() {
    let directory = create_contract_directory();
    directory.write("a", create_document_replying(&create_due_record(1)));
    assert_eq!(run_extract(&directory, "a typo").assert_exit_code(2).assert_stderr_contains("typo").stdout, "");
    symlink("gone", directory.path("link")).unwrap();
    assert_eq!(
        collect_strings(&run_extract(&directory, "--json link a").assert_exit_code(1).parse_json_lines(), "kind"),
        ["unreadable", ""]
    );
}
