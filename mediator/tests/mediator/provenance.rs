//! The items, paths, derivations and capacities of an output's handles.

use arrowslit_mediator::{OutputOrigin, mask_document, store_error};
use policy::HandleLookup;
use schemas::UntrustedText;
use schemas::audit::Derivation;
use schemas::worker::{MailHeader, ParsedDocument};
use serde_json::{Value, json};

use crate::session::{Session, get_tag};

const POLICY: &str = r#"
    query.capacity_bits = 4

    [tools.list]
    read_only = true
    output_keys = ["mails", "id", "from", "body", "next"]
    item_path = "/mails/*"
    item_id = ["mail", "/id"]

    [tools.fetch]
    read_only = true
    item_id = ["mail", "$id"]
    target_sources.id = ["list:/mails/*/id"]

    [tools.fetch_chat]
    server = "chat"
    item_id = ["mail", "$id"]

    [tools.search]
    read_only = true

    [tools.faq]
    public = true

    [tools.send]
    quotes = ["body"]
    target_sources.to = ["list:/mails/*/from", "document:/from"]
"#;

fn create_mail(id: impl Into<Value>, body: &str) -> Value {
    json!({"id": id.into(), "from": "ann@a.example", "body": body})
}

fn list_mails(session: &mut Session, mails: &[Value]) -> Value {
    session.call_tool("list", json!({}), json!({"mails": mails}))["mails"].take()
}

fn fetch_text(session: &mut Session, tool: &str, id: impl Into<Value>) -> Value {
    session.call_tool(tool, json!({"id": id.into()}), "text")["result"].take()
}

#[test]
fn each_value_has_its_item_and_a_path_without_an_outsiders_key() {
    let mut session = Session::new(POLICY);
    let result = session.call_tool(
        "list",
        json!({}),
        r#"{"mails": [{"from": "a", "Ignore": ["b"]}, {"from": "c"}], "next": "d", "x": 1}"#,
    );
    let describe = |pointer: &str| {
        let handle = session.get_handle(result.pointer(pointer).unwrap());
        assert_eq!(
            (handle.derivation, handle.sources.len(), handle.sources[0].is_public),
            (Derivation::Parsed, 1, false)
        );
        (handle.sources[0].item, handle.sources[0].is_mixed, handle.path)
    };
    for (pointer, expected) in [
        ("/mails/0/from", (0, false, Some("list:/mails/*/from"))),
        ("/mails/0/_entries/0/key", (0, false, None)),
        ("/mails/0/_entries/0/value/0", (0, false, Some("list:/mails/*/*/*"))),
        ("/mails/1/from", (1, false, Some("list:/mails/*/from"))),
        ("/next", (2, true, Some("list:/next"))),
        ("/_entries/0/value", (2, true, Some("list:/*"))),
    ] {
        assert_eq!(describe(pointer), expected, "{pointer}");
    }
}

#[test]
fn a_key_with_a_slash_cannot_forge_a_path() {
    let mut session = Session::new("tools.list = { output_keys = ['a', 'b', 'a/b'], item_id = ['/a~1b'] }");
    let result = session.call_tool("list", json!({}), r#"{"a/b": 1, "a": {"b": 2}}"#);
    assert_eq!(
        [&result["a/b"], &result["a"]["b"]].map(|value| session.get_handle(value).path.unwrap()),
        ["list:/a~1b", "list:/a/b"]
    );
    let same_item = session.call_tool("list", json!({}), r#"{"a": {"b": 3}, "a/b": 1}"#);
    assert_eq!(session.get_items(&same_item["a/b"]), session.get_items(&result["a/b"]));
}

#[test]
fn listing_and_fetching_a_mail_give_one_source_on_one_server() {
    let mut session = Session::new(POLICY);
    let mails = list_mails(&mut session, &[create_mail(17, "a"), create_mail("m2", "b")]);
    for (id, index) in [(mails[0]["id"].clone(), 0), (json!(17), 0), (json!("17"), 0), (mails[1]["id"].clone(), 1)] {
        let text = fetch_text(&mut session, "fetch", id);
        assert_eq!(session.get_handle(&text).sources, session.get_handle(&mails[index]["from"]).sources);
        assert_eq!(session.get_verdict("send", json!({"to": mails[index]["from"], "body": text})), "target_sources");
        assert_eq!(
            session.get_verdict("send", json!({"to": mails[1 - index]["from"], "body": text})),
            "source_mismatch"
        );
    }
    let chat = fetch_text(&mut session, "fetch_chat", 17);
    assert_eq!(session.get_items(&chat), [2].into());
}

#[test]
fn a_missing_id_makes_a_new_item() {
    for id in [json!(null), json!(""), json!([1]), json!({"id": 1})] {
        let mut session = Session::new(POLICY);
        let mails = list_mails(
            &mut session,
            &[create_mail(id.clone(), "a"), create_mail(id.clone(), "a"), json!({"body": "a"})],
        );
        let texts = [(); 2].map(|()| fetch_text(&mut session, "fetch", Value::Null));
        let handles = [&mails[0]["body"], &mails[1]["body"], &mails[2]["body"], &texts[0], &texts[1]];
        let sources = handles.map(|handle| session.get_handle(handle).sources[0]);
        assert_eq!(
            sources.map(|source| (source.item, source.is_mixed)),
            [0, 1, 2, 3, 4].map(|item| (item, false)),
            "{id}"
        );
    }
}

#[test]
fn a_repeated_id_makes_the_output_one_mixed_handle_at_no_path() {
    let mut session = Session::new(POLICY);
    let output = json!({"mails": [create_mail(17, "a"), create_mail("17", "b")]});
    let result = session.call_tool("list", json!({}), &output);
    let handle = session.get_handle(&result["result"]);
    assert_eq!((handle.text, handle.path, handle.sources[0].is_mixed), (&*output.to_string(), None, true));
    assert_eq!(session.store.count_handles(), 1);
}

#[test]
fn an_undivided_output_leaves_no_unmasked_value_behind() {
    let mut session = Session::new("tools.list = { unmasked = ['/*'] }");
    session.call_tool("list", json!({}), r#"[5, {"a": 1, "a": 2}]"#);
    session.call_tool("list", json!({}), "[6.0, 6]");
    assert_eq!(["5", "6"].map(|key| session.store.find_unmasked_paths(key)), [vec![], vec!["list:/*"]]);
}

#[test]
fn an_output_inherits_sources_and_a_generated_derivation_from_its_arguments() {
    let mut session = Session::new(POLICY);
    let mails = list_mails(&mut session, &[create_mail(1, "a")]);
    let found = session.call_tool("search", json!({"body": mails[0]["body"]}), "b")["result"].take();
    let handle = session.get_handle(&found);
    assert_eq!(
        (session.get_items(&found), handle.derivation, handle.charged_sources.len()),
        ([0, 1].into(), Derivation::Parsed, 1)
    );

    let draft = session.run_query(&[&mails[0]["body"]], json!("string"), json!("c"));
    let echoed = session.call_tool("list", json!({"body": draft}), json!({"mails": [create_mail(2, "c")]}));
    let sender = &echoed["mails"][0]["from"];
    assert_eq!(
        (session.get_items(sender), session.get_handle(sender).derivation),
        ([0, 2].into(), Derivation::Generated)
    );
    assert_eq!(
        [&mails[0]["from"], sender].map(|to| session.get_verdict("send", json!({"to": to}))),
        ["target_sources", "unlisted_target"]
    );
}

#[test]
fn a_public_output_may_go_to_anyone_and_its_error_may_not() {
    let mut session = Session::new(POLICY);
    let mails = list_mails(&mut session, &[create_mail(1, "a")]);
    let faq = fetch_text(&mut session, "faq", "restart");
    let call = session.expect_call("faq", &json!({}));
    let error = store_error(&mut session.store, OutputOrigin::from_call(&call), "No such page").unwrap();
    let bodies = [faq, get_tag().to_placeholder(error).to_string().into()];
    assert_eq!(
        bodies.map(|body| session.get_verdict("send", json!({"to": mails[0]["from"], "body": body}))),
        ["target_sources", "source_mismatch"]
    );
}

#[test]
fn equal_outputs_of_one_tool_share_a_capacity_item_by_item() {
    let mut session = Session::new(POLICY);
    let mails = [json!({"body": "a"}), json!({"body": "b"})];
    let [first, second] = [(); 2].map(|()| list_mails(&mut session, &mails));
    let different = list_mails(&mut session, &mails[..1]);
    session.run_query(&[&first[1]["body"]], json!({"type": "integer", "minimum": 1, "maximum": 15}), json!(1));
    assert_ne!(session.get_items(&first[1]["body"]), session.get_items(&second[1]["body"]));
    let verdicts = [&first[1], &second[1], &second[0], &different[0]]
        .map(|mail| session.get_verdict("query", json!({"question": mail["body"]})));
    assert_eq!(verdicts, ["capacity_exceeded", "capacity_exceeded", "query", "query"]);
}

#[test]
fn fetching_an_item_again_does_not_renew_its_capacity() {
    let mut session = Session::new(POLICY);
    let mails = list_mails(&mut session, &[create_mail(1, "a")]);
    session.run_query(&[&mails[0]["body"]], json!("string"), json!("b"));
    let [same_id, other_tool] = ["fetch", "search"].map(|tool| fetch_text(&mut session, tool, 1));
    assert_eq!([&same_id, &other_tool].map(|text| session.get_spent_bits(text)), [1.0, 0.0]);
}

#[test]
fn a_document_is_one_item_whose_headers_are_parsed_paths() {
    let mut session = Session::new(POLICY);
    let [first, second] = ["a", "b"].map(|text| {
        let headers = vec![(MailHeader::From, UntrustedText::from_truncated("ann@a.example"))];
        let document = ParsedDocument { text: UntrustedText::from_truncated(text), headers };
        mask_document(&mut session.store, "mail.eml", &document).unwrap().render_json(get_tag()).unwrap()
    });
    assert_eq!(session.reveal_handles(&first), r#"{"text":"<a>","name":"<mail.eml>","from":"<ann@a.example>"}"#);
    let [first, second] = [first, second].map(|json| json.parse::<Value>().unwrap());
    let verdicts = [&first, &second]
        .map(|document| session.get_verdict("send", json!({"to": first["from"], "body": document["text"]})));
    assert_eq!(verdicts, ["target_sources", "source_mismatch"]);
}

#[test]
fn the_log_describes_each_item_and_each_handle_once() {
    let mut session = Session::new(POLICY);
    list_mails(&mut session, &[json!({"id": 17})]);
    let events = json!(Vec::from_iter(session.store.take_log_events()));
    assert_eq!(events[0]["items"], json!([{"item": 0, "id": r#"["mail","17"]"#, "public": false, "mixed": false}]));
    assert_eq!(
        events[0]["handles"],
        json!([{"handle": "{{h:k7qx:0}}", "sources": [0], "derivation": "parsed", "path": "list:/mails/*/id"}])
    );
    assert_eq!(session.store.take_log_events().count(), 0);
}
