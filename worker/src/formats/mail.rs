//! Extracts the text of a mail: the main headers, the body that a mail client displays, and every attachment.

use mail_parser::{
    AddressList, DecodeProblems, Encoding, HeaderName, MessageParser, MessagePart, MessageRef, PartFlags,
};
use schemas::worker::MailHeader;

use super::error::{ParseError, check_text_length};
use super::limits::MAX_DEPTH;
use super::plain;
use super::visible_text::{MIN_TEXT_CHARACTERS, NOT_READ_PREFIX, count_visible_characters};

const SIGNATURE_SUBTYPES: [&str; 3] = ["pkcs7-signature", "x-pkcs7-signature", "pgp-signature"];
/// An image larger than this may be a screenshot of a document rather than a logo.
const MAX_LOGO_BYTES: usize = 16 << 10;

/// The state of the recursion through nested parts.
#[derive(Clone, Copy)]
pub struct Context {
    /// The number of enclosing parts.
    pub depth: usize,
    /// Parses a file of any format, given its bytes, extension and depth. The file may be another mail.
    pub parse_attachment: fn(&[u8], &str, usize) -> Result<String, ParseError>,
}

impl Context {
    fn enter_part(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    fn parse_file(self, bytes: &[u8], extension: &str) -> Result<String, ParseError> {
        (self.parse_attachment)(bytes, extension, self.depth)
    }
}

/// Plain text can also start with `From:`, so a header that only mail software generates is required too.
pub fn has_signature(bytes: &[u8]) -> bool {
    let prefix = plain::decode_prefix(bytes);
    // A message from an mbox file starts with the line "From sender date".
    prefix.split_ascii_whitespace().next().is_some_and(|word| word == "From" || word.contains(':'))
        && MessageParser::new().parse_headers(prefix.as_bytes()).is_some_and(|message| {
            let generated_headers =
                [HeaderName::MimeVersion, HeaderName::MessageId, HeaderName::Received, HeaderName::ContentType];
            message.from().is_some() && generated_headers.into_iter().any(|name| message.headers().contains(name))
        })
}

pub fn extract_text(bytes: &[u8], context: Context) -> Result<String, ParseError> {
    parse_message(bytes, |message| extract_message_text(message, context))
}

/// Each address header is in the form that a mail program accepts as a recipient.
pub fn extract_headers(bytes: &[u8]) -> Result<Vec<(MailHeader, String)>, ParseError> {
    let quote_name = |name: &str| match name.contains(|character| r#"()<>[]:;@\,""#.contains(character)) {
        true => format!("\"{}\"", name.replace('\\', r"\\").replace('"', "\\\"")),
        false => name.into(),
    };
    parse_message(bytes, |message| {
        let id = message.message_id().map(|id| (MailHeader::MessageId, "Message-ID", format!("<{id}>")));
        // An encoded word can hold a line break, with which a sender could add a header to a reply.
        Ok(list_headers(message, quote_name)
            .chain(id)
            .map(|(header, _, value)| (header, value.replace(char::is_control, " ")))
            .collect())
    })
}

fn parse_message<T>(bytes: &[u8], read: impl FnOnce(MessageRef) -> Result<T, ParseError>) -> Result<T, ParseError> {
    // Each part declares its own charset, unless an editor has re-encoded the entire file. The parser would treat a
    // file with CR line endings as one header and no body.
    let needs_transcoding = encoding_rs::Encoding::for_bom(bytes).is_some() || !bytes.contains(&b'\n');
    let transcoded = needs_transcoding.then(|| plain::extract_text(bytes)).transpose()?;
    let message = MessageParser::new()
        .parse(transcoded.as_ref().map_or(bytes, String::as_bytes))
        .filter(|message| message.headers().has_known())
        .ok_or_else(|| make_damaged_error("it has no mail headers"))?;
    read(message.root())
}

/// The headers that a mail program displays, each with its name and value.
fn list_headers(
    message: MessageRef,
    format_name: fn(&str) -> String,
) -> impl Iterator<Item = (MailHeader, &'static str, String)> + use<> {
    let date = message.headers().get(HeaderName::Date).and_then(|date| str::from_utf8(date.raw_value()).ok());
    let format_list = |list| format_addresses(list, format_name);
    let headers = [
        (MailHeader::From, "From", message.from().map(format_list)),
        (MailHeader::ReplyTo, "Reply-To", message.reply_to().map(format_list)),
        (MailHeader::To, "To", message.to().map(format_list)),
        (MailHeader::Cc, "Cc", message.cc().map(format_list)),
        (MailHeader::Date, "Date", date.map(|date| date.trim().to_owned())),
        (MailHeader::Subject, "Subject", message.subject().filter(|subject| !subject.is_empty()).map(str::to_owned)),
    ];
    headers.into_iter().filter_map(|(header, name, value)| Some((header, name, value?)))
}

fn extract_message_text(message: MessageRef, context: Context) -> Result<String, ParseError> {
    let headers =
        Vec::from_iter(list_headers(message, str::to_owned).map(|(_, name, value)| format!("{name}: {value}")));
    let mut text = headers.join("\n");
    let body = extract_part_text(&message.root_part(), false, context)?;
    let text_lines = body.lines().filter(|line| !line.starts_with(NOT_READ_PREFIX));
    if text_lines.map(count_visible_characters).sum::<usize>() < MIN_TEXT_CHARACTERS
        && message.parts().any(|part| get_media_type(&part).0 == "image" && part.decoded_len() > MAX_LOGO_BYTES)
    {
        return Err(ParseError::EmbeddedContentOnly);
    }
    append_section(&mut text, &body)?;
    Ok(text)
}

fn format_addresses(list: AddressList, format_name: fn(&str) -> String) -> String {
    let formatted = list.mailboxes().map(|mailbox| match (mailbox.name(), mailbox.address()) {
        (Some(name), Some(address)) => format!("{} <{address}>", format_name(name)),
        (name, address) => name.or(address).unwrap_or_default().to_owned(),
    });
    formatted.collect::<Vec<_>>().join(", ")
}

/// `is_embedded` is true if `part` is a resource of an HTML body, such as a logo.
fn extract_part_text(part: &MessagePart, is_embedded: bool, context: Context) -> Result<String, ParseError> {
    if context.depth > MAX_DEPTH {
        return Err(ParseError::NestingTooDeep);
    }
    // The parser skips whatever exceeds one of its limits, and only flags the part.
    if part.flags().intersects(PartFlags::LIMIT_REACHED | PartFlags::NESTING_LIMIT | PartFlags::HEADER_LIMIT) {
        return Err(make_damaged_error("it exceeds the parser's limit on parts, nested messages or headers"));
    }
    let (main_type, subtype) = get_media_type(part);
    if main_type == "multipart" && !has_closing_boundary(part) {
        return Err(make_damaged_error("a multipart body has no closing boundary"));
    }
    if part.is_multipart() {
        return extract_multipart_text(part, context.enter_part());
    }
    if part.content_type().and_then(|content_type| content_type.attribute("smime-type")) == Some("enveloped-data") {
        return Err(ParseError::Encrypted);
    }
    let name = part.attachment_name().map_or_else(|| format!("{main_type}/{subtype}"), str::to_owned);
    // Phones also send photos as inline parts, but without a Content-ID.
    let is_inline_image = is_embedded || part.content_id().is_some() && !is_attached(part);
    if SIGNATURE_SUBTYPES.contains(&subtype) || main_type == "image" && is_inline_image {
        return Ok(format!("{NOT_READ_PREFIX}{name}]"));
    }
    let text = match extract_leaf_text(part, context.enter_part()) {
        Err(ParseError::Empty) if part.is_text() || part.decoded_len() == 0 => Ok(String::new()),
        other => other,
    };
    if is_body(part) {
        text
    } else {
        Ok(format!("[Attachment: {name}]\n{}", text.map_err(|cause| cause.wrap_in_attachment(&name))?))
    }
}

fn extract_multipart_text(part: &MessagePart, context: Context) -> Result<String, ParseError> {
    let (_, subtype) = get_media_type(part);
    if subtype == "encrypted" {
        return Err(ParseError::Encrypted);
    }
    // Alternatives are ordered from plain to rich, and mail clients display the last. The plain one is often a stub.
    let mut sections = Vec::new();
    let mut has_body = false;
    let mut length = 0;
    for child in part.children().rev() {
        if subtype == "alternative" && has_body && is_body(&child) {
            continue;
        }
        let section = extract_part_text(&child, subtype == "related", context)?;
        has_body |= (is_body(&child) || child.is_multipart()) && !section.is_empty();
        length += section.len();
        check_text_length(length)?;
        sections.push(section);
    }
    let mut text = String::new();
    sections.iter().rev().try_for_each(|section| append_section(&mut text, section))?;
    Ok(text)
}

/// The parser returns the parts that it found even if the closing boundary is missing.
fn has_closing_boundary(multipart: &MessagePart) -> bool {
    let boundary =
        multipart.content_type().and_then(|content_type| content_type.attribute("boundary")).unwrap_or_default();
    let closing_boundary = format!("--{boundary}--");
    let body = multipart.message().source_bytes().get(multipart.offset_body() as usize..).unwrap_or_default();
    body.split(|&byte| byte == b'\n').any(|line| line.starts_with(closing_boundary.as_bytes()))
}

fn extract_leaf_text(part: &MessagePart, context: Context) -> Result<String, ParseError> {
    let (decoded_bytes, problems) = part.decoded_checked();
    // An invalid quoted-printable escape is kept as written, whereas invalid base64 loses bytes.
    let is_malformed =
        part.encoding() == Encoding::Base64 && problems.contains(DecodeProblems::MALFORMED_TRANSFER_ENCODING);
    if is_malformed || part.flags().contains(PartFlags::MISSING_DELIMITER) && !decoded_bytes.is_empty() {
        return Err(make_damaged_error("a part is truncated or has an invalid transfer encoding"));
    }
    let extension = match (part.attachment_name().and_then(|name| name.rsplit_once('.')), get_media_type(part)) {
        (Some((_, extension)), _) => extension,
        (None, ("text", "plain")) => "txt",
        (None, ("text", "html")) => "html",
        (None, _) => "",
    };
    match (part.nested(), part.text()) {
        (Some(nested), _) => extract_message_text(nested, context),
        (None, Some(text)) => {
            // The parser substitutes U+FFFD for bytes that it cannot decode. In that case the original bytes are parsed
            // as a file, which either succeeds or rejects the mail.
            let bytes = if text.contains(char::REPLACEMENT_CHARACTER) { decoded_bytes } else { text.as_bytes().into() };
            match context.parse_file(&bytes, extension) {
                // The declared media type is text, so the extension is ignored.
                Err(ParseError::UnsupportedType) => context.parse_file(&bytes, ""),
                other => other,
            }
        }
        (None, None) => context.parse_file(&decoded_bytes, extension),
    }
}

fn get_media_type<'a>(part: &'a MessagePart) -> (&'a str, &'a str) {
    part.content_type()
        .map_or(("text", "plain"), |content_type| (content_type.ctype(), content_type.subtype().unwrap_or_default()))
}

fn is_attached(part: &MessagePart) -> bool {
    part.content_disposition().is_some_and(|disposition| disposition.is_attachment())
}

fn is_body(part: &MessagePart) -> bool {
    matches!(get_media_type(part), ("text", "plain" | "html")) && !is_attached(part) && part.attachment_name().is_none()
}

fn append_section(text: &mut String, section: &str) -> Result<(), ParseError> {
    let section = section.trim_end();
    if !text.is_empty() && !section.is_empty() {
        text.push_str("\n\n");
    }
    text.push_str(section);
    check_text_length(text.len())
}

fn make_damaged_error(detail: &str) -> ParseError {
    ParseError::from_damage("mail", detail)
}
