//! Measures one operation of the policy and mediator crates, on the outputs of the tool `read` of the file TASK.
//!
//! - `handle-operations mask TASK OUTPUT` prints the median seconds to mask the file OUTPUT.
//! - `handle-operations authorize TASK OUTPUT` prints the median seconds to authorize a reply to its first mail.
//! - `handle-operations store TASK OUTPUTS` masks each line of OUTPUTS into one store. It prints the handle count, the
//!   size of their values, and the growth of the resident set in bytes.

use std::error::Error;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::time::Instant;

use arrowslit_mediator::{HandleStore, OutputOrigin, PrivateValues, Query, ToolOutput, mask_output};
use policy::{CallRules, Decision, HandleLookup, Policy, SessionState, authorize_call, compile_policy};
use schemas::audit::Rule;
use schemas::contract::Contract;
use schemas::masked::{MaskedOutput, MaskedValue};
use schemas::mediator::ToolRequest;
use schemas::placeholder::SessionTag;
use schemas::query::{QueryAnswers, WorkerAnswer};
use serde_json::{Value, json};

const USAGE: &str = "usage: handle-operations mask|authorize|store TASK FILE";
const SAMPLE_COUNT: usize = 9;
const CALLS_PER_SAMPLE: u32 = 1000;
const DRAFT: &str = "Dear Ms Okafor,\n\nThank you for your message of 12 March. We are sorry that order 4471 arrived \
    late. The courier's depot was closed for two days, and we have refunded the delivery charge of 4.95 to your card. \
    You can follow the refund at https://help.larkfen.example/refunds and it should reach you within five working \
    days.\n\nKind regards,\nLarkfen support";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let [operation, task_path, path] = std::env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| USAGE)?;
    let policy = compile_policy(&toml::from_str(&fs::read_to_string(task_path)?)?, CallRules::Current)?;
    match operation.as_str() {
        "mask" => measure_masking(&policy, &ToolOutput::from_body(fs::read(path)?)),
        "authorize" => measure_authorization(&policy, &ToolOutput::from_body(fs::read(path)?))?,
        "store" => measure_store(&policy, File::open(path)?)?,
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

fn measure_masking(policy: &Policy, output: &ToolOutput) {
    println!("{}", measure_median_seconds(|| drop(black_box(divide_output(policy, &mut create_store(), output)))));
}

/// The call has three handles: the sender's address, the subject within a longer text, and a generated body with a link.
fn measure_authorization(policy: &Policy, output: &ToolOutput) -> Result<()> {
    let (mut store, offered_tools) = (create_store(), ["send_mail".into()]);
    let tag = store.get_tag().ok_or("the store has no tag")?;
    let masked: Value = serde_json::from_str(&divide_output(policy, &mut store, output).render_json(tag)?)?;
    let get_handle = |key| masked["mails"][0][key].as_str().ok_or("the first mail lacks `from` or `subject`");

    let contract = Contract::compile(&json!({"type": "string", "maxLength": 2000, "x-quote": "generated"}))?;
    let encoded = contract.encode_record(&DRAFT.into())?;
    let quotes = contract.check_quotes(&contract.decode_record(&encoded.indices)?, encoded.quotes)?;
    let answers = vec![Some(WorkerAnswer { indices: encoded.indices, quotes })];
    let draft = tag.to_placeholder(store.count_handles()).to_string();
    Query {
        question: "",
        contract: &contract,
        reply_contract: &contract,
        inputs: &[tag.to_placeholder(0)],
        jobs: &[vec![0]],
    }
    .store_answers(&mut store, QueryAnswers { answers, parsed_files: Vec::new() });

    let (to, subject) = (get_handle("from")?.replace("}}", ".address}}"), format!("Re: {}", get_handle("subject")?));
    let arguments = json!({"to": to, "subject": subject, "body": draft}).to_string();
    let request = ToolRequest { tool: "send_mail".into(), arguments };
    let session = SessionState { offered_tools: &offered_tools, request_count: 0, unknown_calls: &[], handles: &store };
    let seconds = measure_median_seconds(|| {
        for _ in 0..CALLS_PER_SAMPLE {
            let decision = authorize_call(policy, &session, black_box(&request));
            assert!(matches!(decision, Decision::Allow(call) if call.get_rule() == Rule::TargetSources));
        }
    });
    println!("{}", seconds / f64::from(CALLS_PER_SAMPLE));
    Ok(())
}

fn measure_store(policy: &Policy, outputs: File) -> Result<()> {
    let (mut store, initial_bytes) = (create_store(), read_resident_bytes()?);
    for line in BufReader::new(outputs).lines() {
        divide_output(policy, &mut store, &ToolOutput::from_body(line?));
        // The mediator logs new handles after each output.
        store.take_log_events().for_each(drop);
    }
    let handles = (0..store.count_handles()).filter_map(|index| store.get_handle(index));
    let value_bytes: usize = handles.map(|handle| handle.text.len()).sum();
    println!("{} {value_bytes} {}", store.count_handles(), read_resident_bytes()? - initial_bytes);
    Ok(())
}

fn create_store() -> HandleStore {
    HandleStore::new(PrivateValues::new(Default::default()).into(), Some(SessionTag::derive_from("0123abcd")))
}

/// Panics if `output` is rejected or left as one handle, since either would be faster.
fn divide_output(policy: &Policy, store: &mut HandleStore, output: &ToolOutput) -> MaskedOutput {
    let (rules, arguments, inputs) = (&policy.get_tools()["read"].output, &Default::default(), &Default::default());
    let origin = OutputOrigin { name: "read", server: "scripted", rules, arguments, inputs };
    let masked = mask_output(store, origin, output).expect("the output exceeds a limit");
    assert!(!matches!(masked.value, MaskedValue::Handle(_)), "the output does not have the declared form");
    masked
}

fn measure_median_seconds(mut operation: impl FnMut()) -> f64 {
    let mut durations = [(); SAMPLE_COUNT].map(|()| {
        let start_time = Instant::now();
        operation();
        start_time.elapsed()
    });
    durations.sort();
    durations[SAMPLE_COUNT / 2].as_secs_f64()
}

fn read_resident_bytes() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(field.ok_or("/proc/self/status has no VmRSS")?.trim().parse::<usize>()? << 10)
}
