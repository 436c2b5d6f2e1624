//! The parsers in a real worker process, where a system call outside the allowlist is fatal.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;

use arrowslit_worker::{ROLE, formats};
use ipc::{Channel, ChannelError};
use libtest_mimic::{Arguments, Trial};
use sandbox::{Layers, Process, create_memory_file};
use schemas::worker::{DocumentFormat, WorkerJob, WorkerReport};

fn main() {
    sandbox::dispatch_role(&[ROLE]);
    let tests: [(&str, fn()); 4] = [
        ("every_fixture_gives_the_same_result_when_confined", every_fixture_gives_the_same_result_when_confined),
        (
            "every_example_and_corpus_document_is_parsed_when_confined",
            every_example_and_corpus_document_is_parsed_when_confined,
        ),
        ("a_parser_panic_is_reported_as_an_error_when_confined", a_parser_panic_is_reported_as_an_error_when_confined),
        ("an_infinite_file_is_rejected_at_the_size_limit", an_infinite_file_is_rejected_at_the_size_limit),
    ];
    let trials = tests.map(|(name, test)| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.into()).exit();
}

fn every_fixture_gives_the_same_result_when_confined() {
    let results = extract_directory("tests/documents");
    assert!(results.contains(&Ok("Order form\nQuantity: 48".into())));
    assert!(results.contains(&Err(formats::ParseError::Encrypted.to_string())));
}

fn every_example_and_corpus_document_is_parsed_when_confined() {
    let directories =
        ["../examples/invoices/inbox", "../benchmarks/accuracy/development", "../benchmarks/accuracy/held-out"];
    for directory in directories {
        let results = extract_directory(directory);
        assert!(!results.is_empty());
        assert_eq!(results.into_iter().find_map(Result::err), None, "{directory}");
    }
}

fn a_parser_panic_is_reported_as_an_error_when_confined() {
    let mut bytes = include_bytes!("documents/logo.pdf").to_vec();
    let media_box = bytes.windows(8).position(|window| window == b"MediaBox").unwrap();
    bytes[media_box] = b'X';
    let reason = extract_in_worker(create_memory_file(&*bytes).unwrap(), "pdf").unwrap_err();
    assert!(reason.contains("page 1 cannot be read"), "{reason}");
}

fn an_infinite_file_is_rejected_at_the_size_limit() {
    assert_eq!(
        extract_in_worker(File::open("/dev/zero").unwrap(), ""),
        Err(formats::ParseError::FileTooLarge.to_string())
    );
}

/// Extracts each file of `directory` in a worker, and asserts that the result equals the unconfined one.
fn extract_directory(directory: &str) -> Vec<Result<String, String>> {
    let extract_file = |path: &Path| {
        let extension = path.extension().unwrap().to_str().unwrap();
        let unconfined =
            formats::extract_text(&fs::read(path).unwrap(), extension).map_err(|reason| reason.to_string());
        assert_eq!(extract_in_worker(File::open(path).unwrap(), extension), unconfined, "{path:?}");
        unconfined
    };
    fs::read_dir(directory).unwrap().map(|entry| extract_file(&entry.unwrap().path())).collect()
}

fn extract_in_worker(document: File, extension: &str) -> Result<String, String> {
    let mut worker = Process::start(&ROLE, &[]).unwrap();
    let (_gateway, worker_gateway) = Channel::pair().unwrap();
    let job = WorkerJob { format: DocumentFormat::File { extension: extension.into() }, contract: None };
    worker.channel.send_with(&job, &[document.as_fd(), worker_gateway.as_fd()]).unwrap();
    worker.channel.receive::<Result<Layers, String>>().unwrap().expect("the worker is confined");
    match worker.channel.receive() {
        Ok(WorkerReport::Parsed(parsed)) => Ok(parsed.text.for_gateway().into()),
        Ok(WorkerReport::Unreadable(reason)) => Err(reason.for_gateway().into()),
        Err(ChannelError::Closed) => Err(format!("the worker exited: {:?}", worker.terminate())),
        other => panic!("unexpected report: {other:?}"),
    }
}
