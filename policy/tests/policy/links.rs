//! What counts as a link or a remote image in generated content.

use arrowslit_policy::ValueKind;
use schemas::audit::Derivation;

use crate::masked_fixture::*;

#[track_caller]
fn assert_content_outcome(texts: &[&'static str], kind: ValueKind, expected: Outcome) {
    let keys = r#"quotes = ["body"]
        allowed_urls = ["https://help.example.com/", "https://example.com/docs"]"#;
    let mut session = MaskedSession::new(&declare_send(keys));
    for text in texts {
        session.set_value(text, kind, Derivation::Generated);
        assert_eq!(session.get_outcome("send", r#"{"body": "{{VALUE}}"}"#), expected, "{text}");
    }
}

#[test]
fn prose_file_names_addresses_and_relative_references_are_not_links() {
    let texts = [
        "Thanks",
        "It costs 1.50, i.e. less. Note: R&D and/or sales.",
        "See invoice.pdf, main.rs and README.MD, or a.b.unknowntld.",
        "Write to ann@example.org or <ann@example.org>.",
        "[Top](#top) ![Logo](images/logo) <a href=\"/help\">Help</a>",
    ];
    assert_content_outcome(&texts, ValueKind::Text, LITERAL_TARGETS);
}

#[test]
fn a_link_at_or_below_an_allowed_url_passes() {
    let texts = [
        "https://help.example.com/a?b=c#d",
        "See HELP.example.com.",
        "https://example.com/docs, https://example.com/docs/a and https://example.com/docs?a",
        "[Help](https://help.example.com/a) <img src='https://help.example.com/a.png'>",
    ];
    assert_content_outcome(&texts, ValueKind::Text, LITERAL_TARGETS);
}

#[test]
fn any_other_link_or_remote_image_requires_approval() {
    let texts = [
        "https://evil.example",
        "https://help.example.com/ and http://10.0.0.1/a",
        "http://help.example.com/",
        "https://help.example.com.evil.example/",
        "https://help.example.com@evil.example/",
        "https://example.com/docs-old",
        "https://example.com/docs/../admin",
        "ftp://help.example.com/a",
        // Without a scheme.
        "evil.com",
        "EVIL.COM:8080",
        "evil.example/a",
        "www.evil.sh",
        "evil&#46;com",
        // Markdown.
        "![a](//2130706433)",
        "[a](http:2130706433)",
        r"[a](/\2130706433)",
        "[a](javascript:run)",
        "![a][1]\n\n[1]: //2130706433",
        // HTML and CSS.
        "<img src=//2130706433>",
        "<img/SRC = '//2130706433'>",
        "<a href=\"data:text\">",
        "<img srcset=\"a 1x,//2130706433\">",
        "<img src=\"&#47&#47 2130706433\">",
        "<img src=/&#9;/2130706433>",
        "<img src=/&Tab;/2130706433>",
        "<p style=\"background:u&#114;l(//2130706433)\">",
    ];
    assert_content_outcome(&texts, ValueKind::Text, UNLISTED_LINK);
}

#[test]
fn json_escapes_do_not_hide_a_link_in_a_generated_json_value() {
    assert_content_outcome(&[r#"{"a": ["https:\/\/help.example.com\/a", 1.5]}"#], ValueKind::Json, LITERAL_TARGETS);
    let texts = [r#"{"a": ["![a](\/\/2130706433\u0029"]}"#, r#"{"evil\u002ecom": 1}"#];
    assert_content_outcome(&texts, ValueKind::Json, UNLISTED_LINK);
}
