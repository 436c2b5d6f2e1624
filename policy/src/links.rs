//! Finds what a mail client, a chat or a Markdown viewer would show as a link or load as an image.

use std::sync::LazyLock;

use html_escape::decode_html_entities;
use linkify::{LinkFinder, LinkKind};
use pulldown_cmark::{Event, Parser, Tag};
use regex::{Captures, Regex};
use url::Url;

use crate::normalize::{is_url_within, parse_destination};

/// Top-level domains that, after a single label and with no path, are far more often a file's extension.
const FILE_EXTENSIONS: [&str; 12] = ["cc", "java", "md", "ml", "mov", "pl", "ps", "py", "rs", "sh", "so", "zip"];

/// A relative reference resolves to this host, and so leads nowhere new.
const OWN_ORIGIN: &str = "http://own.invalid/";

/// The value of an HTML attribute, or of CSS's `url(`, that can hold a URL.
static URL_ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"[\s/\x22'](?:href|xlink:href|src|srcset|action|formaction|background|poster|data|ping)\s*=|\burl\(";
    Regex::new(&format!(r"(?i-u:{name})\s*(?:\x22([^\x22]*)|'([^']*)|([^\s>)]*))")).expect("the pattern is valid")
});

static JSON_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("the pattern is valid"));

/// Replaces each string literal of `json` with its content as a paragraph, so that no escape hides a link.
pub(crate) fn decode_json_strings(json: &str) -> String {
    let decode = |literal: &Captures<'_>| {
        serde_json::from_str::<String>(&literal[0]).map_or(literal[0].into(), |content| format!("\n\n{content}\n\n"))
    };
    JSON_STRING.replace_all(json, decode).into()
}

/// Whether `text` holds a link or a remote image that no entry of `allowed_urls` covers.
pub(crate) fn has_unlisted_link(text: &str, allowed_urls: &[String]) -> bool {
    // Every form of link has one of these, and most short texts have none.
    if !text.contains(['.', ':', '/', '\\', '&']) {
        return false;
    }
    let is_allowed = |url: &Url| {
        allowed_urls.iter().filter_map(|prefix| parse_destination(prefix)).any(|prefix| is_url_within(url, &prefix))
    };
    let own_origin = Url::parse(OWN_ORIGIN).expect("the URL is valid");
    let is_unlisted_reference = |reference: &str| {
        // Parsed alone first: against a base of its own scheme, `http:host` would pass for a relative reference.
        let url = Url::parse(reference).or_else(|_| own_origin.join(reference));
        !url.is_ok_and(|url| url.origin() == own_origin.origin() || is_allowed(&url))
    };
    let decoded = decode_html_entities(text);
    find_bare_links(&decoded).any(|link| !parse_destination(link).is_some_and(|url| is_allowed(&url)))
        || find_markdown_links(text).any(|reference| is_unlisted_reference(&reference))
        // An entity can spell CSS's `url(`, or white space that does not end an unquoted value.
        || [text, &decoded].into_iter().flat_map(|text| URL_ATTRIBUTE.captures_iter(text)).any(|captures| {
            let value = captures.iter().skip(1).flatten().next().map_or("", |value| value.as_str());
            // A browser also decodes entities that lack their semicolon, and `srcset` is a list.
            value.contains("&#") || decode_html_entities(value).split(',').any(is_unlisted_reference)
        })
}

fn find_bare_links(text: &str) -> impl Iterator<Item = &str> {
    let mut finder = LinkFinder::new();
    finder.url_must_have_scheme(false);
    let links = finder.links(text).filter(|link| *link.kind() == LinkKind::Url).map(|link| link.as_str());
    links.filter(|link| link.contains(['/', '?']) || is_host_name(link.split([':', '#']).next().unwrap_or(link)))
}

fn is_host_name(name: &str) -> bool {
    let (labels, ending) = name.rsplit_once('.').unwrap_or_default();
    let ending = ending.to_lowercase();
    tld::exist(&ending) && (labels.contains('.') || !FILE_EXTENSIONS.contains(&ending.as_str()))
}

fn find_markdown_links(text: &str) -> impl Iterator<Item = String> {
    Parser::new(text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.into_string()),
        _ => None,
    })
}
