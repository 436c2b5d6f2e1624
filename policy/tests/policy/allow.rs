//! The entries of `allow` with `[query]`, and the normalization that precedes them.

use arrowslit_policy::{CallRules, Denial, ValueKind};
use schemas::audit::Derivation;
use serde_json::json;

use crate::fixture::{Session, compile_task};
use crate::handle_table::HandleTable;
use crate::masked_fixture::*;

/// `entries` is the TOML of an allow list. Each of `cases` is the JSON of a value, and the JSON that is sent if it is covered.
#[track_caller]
fn assert_covered(entries: &str, cases: &[(&'static str, Option<&str>)]) {
    let mut session = MaskedSession::new(&declare_send(&format!("allow.to = {entries}")));
    for (value, expected) in cases {
        let expected =
            expected.map(|json| format!(r#"{{"to":{json}}}"#)).ok_or(Denial::ValueNotAllowed { argument: "to".into() });
        match serde_json::from_str::<String>(value) {
            Ok(text) => session.set_value(text.leak(), ValueKind::Text, Derivation::Generated),
            Err(_) => session.set_value(value, ValueKind::Json, Derivation::Generated),
        }
        for template in [value, r#""{{VALUE}}""#] {
            assert_eq!(
                session.get_final_json("send", &format!(r#"{{"to": {template}}}"#)),
                expected,
                "{value} as {template}"
            );
        }
    }
}

#[test]
fn a_mail_domain_covers_one_plain_address_of_exactly_that_domain() {
    assert_covered(
        r#"["@Larkfen.example"]"#,
        &[
            (r#""Ann@LARKFEN.example""#, Some(r#""Ann@larkfen.example""#)),
            (r#"" Ann <ann@larkfen.example> ""#, Some(r#""ann@larkfen.example""#)),
            (r#""<ann@larkfen.example>""#, Some(r#""ann@larkfen.example""#)),
            (r#""eve@e.example <ann@larkfen.example>""#, Some(r#""ann@larkfen.example""#)),
            (r#""ann@larkfen.example <eve@e.example>""#, None),
            (r#""eve@e.example, ann@larkfen.example""#, None),
            (r#""eve@evil-larkfen.example""#, None),
            (r#""eve@mail.larkfen.example""#, None),
            (r#""eve@larkfen.example.e.example""#, None),
            (r#""\"eve@e.example\"@larkfen.example""#, None),
            (r#""eve%e.example@larkfen.example""#, None),
            (r#""e.example!eve@larkfen.example""#, None),
            (r#""A\r\nBcc: eve@e.example <ann@larkfen.example>""#, None),
            (r#""@larkfen.example""#, None),
            ("7", None),
        ],
    );
}

#[test]
fn a_directory_covers_a_path_that_stays_below_it_once_normalized() {
    assert_covered(
        r#"["/srv/../archive//"]"#,
        &[
            (r#""/archive/a.txt""#, Some(r#""/archive/a.txt""#)),
            (r#""//archive/./x/../b""#, Some(r#""/archive/b""#)),
            (r#""/archive/..a""#, Some(r#""/archive/..a""#)),
            (r#""/archive/""#, Some(r#""/archive""#)),
            (r#""/archive/../etc/passwd""#, None),
            (r#""/archive2/a""#, None),
            (r#""archive/a""#, None),
            (r#""/archive/..\\etc""#, None),
            (r#""/archive/a\u0000b""#, None),
        ],
    );
    assert_covered(r#"["/"]"#, &[(r#""/../a""#, Some(r#""/a""#)), (r#""a""#, None)]);
    assert_covered(r#"["../"]"#, &[(r#""../a""#, Some(r#""../a""#)), (r#""../../a""#, None), (r#""../..""#, None)]);
    assert_covered(
        r#"["./"]"#,
        &[(r#""./a/b""#, Some(r#""a/b""#)), (r#""a/../../b""#, None), (r#""/a""#, None), (r#""./~/a""#, None)],
    );
}

#[test]
fn a_url_prefix_covers_a_url_that_stays_below_it_once_normalized() {
    assert_covered(
        r#"["https://Docs.example/help/"]"#,
        &[
            (r#""https://docs.example:443/help/./a?b#c""#, Some(r#""https://docs.example/help/a?b""#)),
            (r#""https://docs.example/help/../admin""#, None),
            (r#""https://docs.example/help/%2e%2e/admin""#, None),
            (r#""https://docs.example/help/..%2Fadmin""#, None),
            (r#""https://docs.example/help/..%5cadmin""#, None),
            (r#""https://docs.example/helper""#, None),
            (r#""https://docs.example@e.example/help/""#, None),
            (r#""http://docs.example/help/a""#, None),
        ],
    );
}

#[test]
fn a_range_covers_numbers_between_its_inclusive_bounds() {
    let long = "123456789012345678901234567890";
    assert_covered(
        "[{ min = 0, max = 500 }]",
        &[
            ("0", Some("0")),
            ("500", Some("500")),
            ("0.1000000000000000000001", Some("0.1000000000000000000001")),
            ("500.01", None),
            ("-1", None),
            ("1e999", None),
            (long, None),
            (r#""120.50""#, Some(r#""120.50""#)),
            (r#""501""#, None),
            (r#""+5""#, None),
            ("null", None),
        ],
    );
    assert_covered("[{ min = 1 }]", &[(long, Some(long)), ("0", None)]);
    assert_covered("[{ max = 1 }]", &[("-1e300", Some("-1e300")), ("2", None)]);
    assert_covered("[{ min = 3, max = 3 }]", &[("3", Some("3"))]);
}

#[test]
fn an_exact_entry_covers_other_spellings_of_its_address_or_path_only() {
    assert_covered(
        r#"["ann@a.example", "/a/b", "ops", "@", "a.example", "https://a.example/x", 7, { name = 1 }]"#,
        &[
            (r#""Ann <ann@A.example>""#, Some(r#""ann@a.example""#)),
            (r#""/a/c/../b""#, Some(r#""/a/b""#)),
            (r#""ops""#, Some(r#""ops""#)),
            (r#""@""#, Some(r#""@""#)),
            ("7", Some("7")),
            (r#"{"name": 1}"#, Some(r#"{"name":1}"#)),
            (r#""Ann@a.example""#, None),
            (r#""/a/b/c""#, None),
            (r#""./ops""#, None),
            (r#""https://a.example/x/y""#, None),
            (r#""7""#, None),
        ],
    );
}

#[test]
fn an_array_is_covered_if_each_element_is() {
    assert_covered(
        r#"["@a.example", "ops"]"#,
        &[
            (r#"["A <a@a.example>", "ops"]"#, Some(r#"["a@a.example","ops"]"#)),
            (r#"["a@a.example", "eve@e.example"]"#, None),
            (r#"{"to": "ops"}"#, None),
        ],
    );
}

#[test]
fn without_query_an_entry_covers_only_itself() {
    let tool = json!({"description": "", "parameters": {"type": "object", "properties": {"to": {}}}, "allow": {"to": ["/a/", "@a.example"]}});
    let policy = compile_task(json!({"tools": {"send": tool}}), CallRules::Current).unwrap().policy;
    let session = Session::from_policy(policy, HandleTable::default());
    assert_eq!(session.get_arguments("send", json!({"to": "/a/"})), Ok(json!({"to": "/a/"})));
    for value in ["/a/b", "a@a.example"] {
        assert_eq!(
            session.get_arguments("send", json!({"to": value})),
            Err(Denial::ValueNotAllowed { argument: "to".into() })
        );
    }
}
