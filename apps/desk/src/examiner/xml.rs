//! Parses XML with DTDs disabled, and selects elements by namespace and path.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use uppsala::{Document, NodeId, NodeKind, Parser};

use super::error::ParseError;

pub const PROTOCOL: &str = "urn:oasis:names:tc:SAML:2.0:protocol";
pub const ASSERTION: &str = "urn:oasis:names:tc:SAML:2.0:assertion";
pub const METADATA: &str = "urn:oasis:names:tc:SAML:2.0:metadata";
pub const DSIG: &str = "http://www.w3.org/2000/09/xmldsig#";
pub const XENC: &str = "http://www.w3.org/2001/04/xmlenc#";

/// Decodes UTF-8, or UTF-16 with a byte order mark. Falls back to the declared encoding, then to Windows-1252.
pub fn decode_text(bytes: &[u8]) -> String {
    match UTF_8.decode(bytes) {
        (text, _, false) => text.into(),
        _ => get_declared_encoding(bytes).unwrap_or(WINDOWS_1252).decode(bytes).0.into(),
    }
}

fn get_declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = str::from_utf8(bytes.strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?).ok()?;
    let label = declaration.split_once("encoding")?.1.split(['"', '\'']).nth(1)?;
    // Ignore a UTF-8 or UTF-16 declaration: the file was saved in another encoding without updating it.
    Encoding::for_label(label.as_bytes()).filter(|encoding| encoding.output_encoding() != UTF_8)
}

pub fn parse_document(text: &str) -> Result<Document<'_>, ParseError> {
    Parser::new().with_forbid_dtd(true).parse(text.trim_start()).map_err(|error| match text.contains("<!DOCTYPE") {
        true => ParseError::DtdNotAllowed,
        false => ParseError::MalformedXml { parser_message: error.to_string() },
    })
}

/// Returns all attribute values, text nodes and comments, one per line.
pub fn collect_text(document: &Document<'_>) -> String {
    let mut lines = Vec::new();
    for id in document.descendants(document.root()) {
        match document.node_kind(id) {
            Some(NodeKind::Element(element)) => {
                lines.extend(element.attributes.iter().map(|attribute| &*attribute.value))
            }
            Some(NodeKind::Text(text) | NodeKind::CData(text) | NodeKind::Comment(text)) => lines.push(text),
            _ => {}
        }
    }
    lines.join("\n")
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    pub document: &'a Document<'a>,
    pub id: NodeId,
}

impl<'a> Element<'a> {
    pub fn from_root(document: &'a Document<'a>) -> Self {
        Self { document, id: document.document_element().expect("a parsed document has an element") }
    }

    pub fn get_name(self) -> &'a str {
        self.document.element(self.id).map_or("", |element| &element.name.local_name)
    }

    pub fn is_named(self, namespace: &str, name: &str) -> bool {
        self.document.element(self.id).is_some_and(|element| element.matches_name_ns(namespace, name))
    }

    /// Returns the elements that `path`, a sequence of child names, selects.
    pub fn find_all(self, namespace: &str, path: &[&str]) -> Vec<Self> {
        path.iter().fold(vec![self], |parents, name| {
            let children = parents.iter().flat_map(|parent| self.document.children_iter(parent.id));
            children.map(|id| Self { id, ..self }).filter(|child| child.is_named(namespace, name)).collect()
        })
    }

    pub fn find_first(self, namespace: &str, path: &[&str]) -> Option<Self> {
        self.find_all(namespace, path).into_iter().next()
    }

    /// Returns this element and its descendants that match `name`, in document order.
    pub fn find_descendants(self, namespace: &str, name: &str) -> Vec<Self> {
        let descendants = self.document.descendants(self.id).into_iter().filter(|id| *id != self.id);
        [self.id]
            .into_iter()
            .chain(descendants)
            .map(|id| Self { id, ..self })
            .filter(|element| element.is_named(namespace, name))
            .collect()
    }

    /// Matches only attributes without a namespace, so that `x:ID` cannot substitute for `ID`.
    pub fn get_attribute(self, name: &str) -> Option<&'a str> {
        let attributes = &self.document.element(self.id)?.attributes;
        attributes.iter().find(|attribute| attribute.name.matches(None, name)).map(|attribute| &*attribute.value)
    }

    /// Returns the complete text content, even if comments split it.
    pub fn get_text(self) -> String {
        self.document.text_content_deep(self.id).trim().into()
    }
}
