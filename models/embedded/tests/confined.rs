//! A separate test binary, because confinement lasts until the process exits.

use arrowslit_models_embedded::{Engine, prepare_model};
use schemas::chat::{Message, Request, Sampling};

#[test]
fn loaded_engine_replies_without_file_or_network_access() {
    let prepared = prepare_model("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let engine = Engine::load(&prepared).unwrap();
    let probe_access =
        || (std::fs::File::open(&prepared.weights).is_ok(), std::net::TcpListener::bind("127.0.0.1:0").is_ok());
    assert_eq!(probe_access(), (true, true));
    sandbox::confine_engine().unwrap();
    assert_eq!(probe_access(), (false, false));

    let request = Request {
        messages: vec![Message::User { content: "What is the capital of France?".into() }],
        tools: Vec::new(),
        sampling: Sampling { temperature: Some(0.0), top_p: None, max_tokens: 12 },
        seed: 0,
    };
    let reply =
        std::thread::scope(|scope| scope.spawn(|| engine.complete_chat(&request, None)).join().unwrap()).unwrap();
    assert!(reply.turn.content.contains("Paris"), "{reply:?}");
}
