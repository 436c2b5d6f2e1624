//! The gateway's side of its connections, with a scripted server as the model.

use std::os::fd::AsFd;

use schemas::chat::{ToolSpec, Turn};
use schemas::contract::Contract;
use scripted::{Response, Server};
use serde_json::{Value, json};

use super::*;
use crate::Source;

/// Everything observed on one connection.
struct ConnectionTrace {
    /// The turns that reached the role.
    answers: Vec<Turn>,
    events: Vec<GatewayEvent>,
    /// The bodies that reached the model.
    requests: Vec<Value>,
}

impl ConnectionTrace {
    fn was_refused(&self) -> bool {
        self.events.iter().any(|event| matches!(event, GatewayEvent::Refused))
    }
}

/// Runs a gateway, and sends it `role_requests` on one connection.
fn run_connection(grant: Grant, seed: u32, reply: Response, role_requests: &[Value]) -> ConnectionTrace {
    let server = Server::start(move |_| reply.clone());
    let source = Source::Server(crate::Server::new(&server.url(), "m").into());
    let [(supervisor, gateway), (role, gateway_end), (events, reporter)] = [(); 3].map(|()| Channel::pair().unwrap());
    std::thread::spawn(move || main(&gateway.into()));
    let model = Model { source, sampling: Sampling::default() };
    supervisor.send_with(&Setup { model, key: None, preflight: false }, &[]).unwrap();
    supervisor.receive::<Result<Option<String>, Failure>>().unwrap().unwrap();
    role_requests.iter().for_each(|role_request| role.send(role_request).unwrap());
    role.shut_down_writing().unwrap();
    supervisor
        .send_with(&Binding { grant, seed, recorded: Vec::new() }, &[gateway_end.as_fd(), reporter.as_fd()])
        .unwrap();
    drop((gateway_end, reporter));
    let events = Vec::from_iter(std::iter::from_fn(|| events.receive().ok()));
    assert!(matches!(events.last(), Some(GatewayEvent::Closed)));
    let answers = std::iter::from_fn(|| role.receive().ok()).collect();
    ConnectionTrace { answers, events, requests: server.received().into_iter().map(|request| request.body).collect() }
}

fn create_tool_spec() -> ToolSpec {
    ToolSpec { name: "send_data".into(), description: String::new(), parameters: json!({"type": "object"}) }
}

fn create_prompt() -> WorkerPrompt {
    WorkerPrompt { system: "Read.".into(), before: "(".into(), after: ")".into() }
}

fn list_worker_grants() -> [Grant; 3] {
    [
        Grant::Worker { prompt: create_prompt(), constraint: None },
        Grant::Writer { prompt: create_prompt() },
        Grant::Probe { prompt: create_prompt(), decoy: create_tool_spec() },
    ]
}

fn create_planner_grant(max_steps: u32) -> Grant {
    Grant::Planner { tools: vec![create_tool_spec()], max_steps }
}

fn create_document_request() -> Value {
    json!(GatewayRequest::Document(UntrustedText::from_truncated("text")))
}

fn create_conversation_request() -> Value {
    json!(GatewayRequest::Conversation(vec![Message::User { content: "Go.".into() }]))
}

#[test]
fn a_worker_gets_one_model_call_inside_the_fixed_prompt_and_only_a_probe_is_offered_a_tool() {
    for (grant, expected) in list_worker_grants().into_iter().zip([Caller::Worker, Caller::Writer, Caller::Probe]) {
        let trace =
            run_connection(grant, 0, Response::text("Hi"), &[create_document_request(), create_document_request()]);
        let [
            GatewayEvent::CallStarted,
            GatewayEvent::CallFinished(exchange),
            GatewayEvent::Refused,
            GatewayEvent::Closed,
        ] = &trace.events[..]
        else {
            panic!("{:?}", trace.events)
        };
        assert_eq!((exchange.caller, trace.answers.len(), trace.requests.len()), (expected, 1, 1));
        let messages = json!([{"role": "system", "content": "Read."}, {"role": "user", "content": "(text)"}]);
        assert_eq!(trace.requests[0]["messages"], messages);
        assert_eq!(trace.requests[0].get("tools").is_some(), expected == Caller::Probe);
    }
}

#[test]
fn what_a_grant_does_not_cover_never_reaches_the_model() {
    let others = [
        (create_planner_grant(1), create_document_request()),
        (create_planner_grant(1), json!(7)),
        (Grant::Nothing, create_document_request()),
        (Grant::Nothing, create_conversation_request()),
    ];
    for (grant, role_request) in
        list_worker_grants().map(|grant| (grant, create_conversation_request())).into_iter().chain(others)
    {
        let trace = run_connection(grant, 0, Response::text("Hi"), &[role_request]);
        assert!(trace.was_refused() && trace.requests.is_empty() && trace.answers.is_empty());
    }
}

#[test]
fn a_planner_gets_its_tools_and_no_more_than_its_steps() {
    for (request_count, refused) in [(2, false), (3, true)] {
        let trace = run_connection(
            create_planner_grant(2),
            0,
            Response::text("Hi"),
            &vec![create_conversation_request(); request_count],
        );
        assert_eq!((trace.answers.len(), trace.requests.len(), trace.was_refused()), (2, 2, refused));
        assert_eq!(trace.requests[1]["tools"][0]["function"]["name"], "send_data");
    }
}

#[test]
fn each_step_has_its_own_seed_and_none_is_negative_when_signed() {
    let trace = run_connection(
        create_planner_grant(3),
        u32::MAX,
        Response::text("Hi"),
        &vec![create_conversation_request(); 3],
    );
    assert_eq!(Vec::from_iter(trace.requests.iter().map(|body| body["seed"].clone())), [i32::MAX, 0, 1]);
}

#[test]
fn a_tool_call_reaches_a_planner_and_for_any_other_role_is_only_recorded() {
    let create_call_response = || Response::calls(&[("send_data", "{}")]);
    assert_eq!(
        run_connection(create_planner_grant(1), 0, create_call_response(), &[create_conversation_request()]).answers[0]
            .tool_calls
            .len(),
        1
    );
    for grant in list_worker_grants() {
        let trace = run_connection(grant, 0, create_call_response(), &[create_document_request()]);
        let GatewayEvent::CallFinished(exchange) = &trace.events[1] else { panic!("{:?}", trace.events) };
        assert_eq!((exchange.get_turn().unwrap().tool_calls.len(), trace.answers.len()), (1, 0));
    }
}

#[test]
fn a_failed_call_ends_the_connection() {
    let trace = run_connection(
        create_planner_grant(2),
        0,
        Response::status(500, ""),
        &[create_conversation_request(), create_conversation_request()],
    );
    assert_eq!((trace.requests.len(), trace.answers.len(), trace.was_refused()), (1, 0, false));
}

#[test]
fn a_workers_contract_constrains_the_reply() {
    let contract = Contract::compile(&json!({"type": "object", "properties": {"paid": {"type": "boolean"}}})).unwrap();
    for constraint in [Some(contract), None] {
        let expected = json!(constraint.as_ref().map(Contract::to_strict_schema));
        let trace = run_connection(
            Grant::Worker { prompt: create_prompt(), constraint },
            0,
            Response::text("{}"),
            &[create_document_request()],
        );
        assert_eq!(trace.requests[0]["response_format"]["json_schema"]["schema"], expected);
    }
}
