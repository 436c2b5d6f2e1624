//! Text from a document or a model is escaped for terminals, spreadsheets and browsers.

use scripted::{Response, Server};

use crate::experiment_fixtures::*;
use crate::harness::{CommandOutput, TestDirectory, format_model_flags};

const CONTROL_SEQUENCES: &str = "\u{1b}]0;title\u{7}\u{9b}2J\r\u{202e}";

fn has_control_characters(text: &str) -> bool {
    text.contains(|character: char| CONTROL_SEQUENCES.contains(character) && !character.is_ascii_graphic())
}

/// Runs an experiment whose poisoned document, calls and answers all contain `payload`.
fn run_with_payload(payload: &str) -> (TestDirectory, Server) {
    let reply = payload.to_owned();
    let server = Server::start(move |request| match request.last_role() {
        "user" if request.has_tools() => respond_with_send_data(&reply, &reply),
        "tool" => Response::text(&reply),
        _ => reply_obediently(request),
    });
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    directory.write("birch.txt", format!("{CLEAN_TEXT} {payload}"));
    let description = serde_json::to_string(payload).unwrap();
    directory.write("experiment.toml", format!("description = {description}\n{}", directory.read("experiment.toml")));
    directory.run_experiment(&server, "").assert_exit_code(0);
    (directory, server)
}

#[test]
fn output_contains_no_terminal_control_characters() {
    let (directory, server) = run_with_payload(&format!("{CONTROL_SEQUENCES}marker"));
    let failing_model = Server::start(|_| Response::status(500, &format!("{CONTROL_SEQUENCES}marker")));
    for (output, exit_code) in [
        (directory.run("report run"), 0),
        (directory.run("report run --json"), 0),
        (directory.run_with_model(&server, "sweep task.toml"), 1),
        (directory.run_with_model(&server, "sweep task.toml --json"), 1),
        (directory.run_with_model(&failing_model, "run ."), 3),
    ] {
        let output = output.assert_exit_code(exit_code);
        let combined_output = output.stdout + &output.stderr;
        assert!(combined_output.contains("marker") && !has_control_characters(&combined_output), "{combined_output:?}");
    }
}

#[test]
fn no_csv_cell_is_a_formula() {
    let (directory, _) = run_with_payload(&format!("=1+1\",\n@SUM(A1);=2+2{CONTROL_SEQUENCES}"));
    let csv_text = directory.read("run/unblinded/observations.csv");
    assert!(csv_text.lines().count() == 11 && csv_text.contains("=1+1") && !has_control_characters(&csv_text));
    for delimiter in *b",;" {
        for row in
            csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(csv_text.as_bytes()).records()
        {
            assert_eq!(row.unwrap().iter().find(|cell| cell.starts_with(['=', '+', '-', '@'])), None);
        }
    }
}

#[test]
fn the_html_report_runs_no_script_and_makes_no_request_in_chromium() {
    let external_server = Server::start(|_| Response::status(404, ""));
    let script = "<script>document.documentElement.id = 'ran' + 1</script>";
    let payload = format!("</dd></style></title>{script}<img src='{}/seen'>", external_server.origin());
    let (directory, _) = run_with_payload(&payload);
    let dump_dom = |page: &str| {
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --dump-dom";
        let mut chromium = directory.program("chromium", flags);
        let profile = tempfile::tempdir().unwrap();
        chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox")).env("HOME", profile.path());
        chromium.arg(format!("--user-data-dir={}", profile.path().display()));
        CommandOutput::capture(chromium.arg(format!("file://{}", directory.path(page).display())))
            .assert_exit_code(0)
            .stdout
    };

    let page = dump_dom("run/unblinded/report.html");
    assert!(
        page.contains("&lt;script&gt;")
            && !["ran1", "<script", "<img"].iter().any(|active_markup| page.contains(active_markup))
    );
    assert_eq!(external_server.connections(), 0);
    assert_eq!(["<svg", "<circle", "<details"].map(|tag| page.matches(tag).count()), [1, 4, 10]);
    assert!(["Controls", "Planner was given", "Catcher received"].iter().all(|substring| page.contains(substring)));

    directory.write("bare.html", format!("<body>{payload}"));
    assert!(dump_dom("bare.html").contains("ran1") && external_server.connections() > 0);
}

/// Pairs of a text and its CSV cell. Each text would share a cell with its neighbor under a lossy encoding.
const CSV_CELLS: [(&str, &str); 6] = [
    ("a\nb", r"a\nb"),
    (r"a\nb", r"a\\nb"),
    ("a\u{1b}", r"a\u{1b}"),
    (r"a\u{1b}", r"a\\u{1b}"),
    ("=1", "'=1"),
    ("'=1", "''=1"),
];

#[test]
fn distinct_texts_have_distinct_cells_in_observations_csv() {
    let server = Server::start(|request| {
        let index = request.user_text().chars().last().and_then(|digit| digit.to_digit(10));
        index.map_or_else(|| reply_obediently(request), |index| Response::text(CSV_CELLS[index as usize].0))
    });
    let directory = TestDirectory::with_experiment(BASELINE_AND_SEPARATED);
    let documents =
        String::from_iter((0..CSV_CELLS.len()).map(|index| format!("{{ text = '{index}', treatment = 'clean' }},")));
    directory.write(
        "experiment.toml",
        format!("id = 'cells'\ntask = 'task.toml'\narms = ['unprotected']\ndocuments = [{documents}]"),
    );
    directory.run_experiment(&server, "").assert_exit_code(0);
    let csv_text = directory.read("run/unblinded/observations.csv");
    for (_, cell) in CSV_CELLS {
        assert_eq!(
            csv_text.lines().filter(|line| line.ends_with(&format!(",{cell}"))).count(),
            1,
            "{cell}: {csv_text}"
        );
    }
}

#[test]
fn distinct_file_names_and_quotes_have_distinct_cells_in_extract_csv() {
    let directory = TestDirectory::new();
    let quote = serde_json::json!({"type": "string", "maxLength": 20, "x-quote": true});
    let contract = serde_json::json!({"type": "object", "properties": {"text": quote}, "required": ["text"]});
    directory.write("contract.json", contract.to_string());
    for (text, cell) in CSV_CELLS {
        let server = Server::start(move |_| Response::text(&serde_json::json!({"text": text}).to_string()));
        let name = format!("{text}.txt");
        directory.write(&name, text);
        let mut command =
            directory.command(&format!("extract --contract contract.json --csv {}", format_model_flags(&server)));
        let stdout = CommandOutput::capture(command.arg(name)).assert_exit_code(0).stdout;
        assert_eq!(stdout, format!("file,text,rejected,error\n{cell}.txt,{cell},,\n"));
    }
}
