//! Byte-level matchers for the four token types. Each rejects a byte after which the token could not be completed.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::contract::date;
use crate::contract::decimal::DecimalRange;

pub enum Token {
    /// One of these literals, which are sorted.
    Text(Arc<[String]>),
    /// A number with at most `scale` fraction digits.
    Number(DecimalRange),
    /// A date, without its quotation marks.
    Date,
    /// The characters of a string, and its closing quotation mark.
    Quote(RangeInclusive<usize>),
}

#[derive(Clone, Copy, Debug)]
pub enum TokenState {
    /// The literals in `first..end` start with the `consumed` bytes.
    Text {
        first: usize,
        end: usize,
        consumed: usize,
    },
    Number(NumberState),
    Date {
        digits: u32,
        consumed: u32,
    },
    Quote {
        character_count: usize,
        character_state: CharacterState,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct NumberState {
    is_negative: bool,
    /// The consumed digits as an integer, ignoring the decimal point.
    magnitude: Option<i128>,
    /// The number of digits after the decimal point, once that is consumed.
    fraction_digits: Option<u32>,
}

/// The position within one character of a quote.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CharacterState {
    Boundary,
    Backslash,
    /// The number of consumed digits of `\u00XX`. Only control characters use this escape.
    Hex(u8),
    /// The number of remaining continuation bytes, and the inclusive range of the next one.
    Utf8(u8, u8, u8),
}

pub struct Transition {
    pub next_state: Option<TokenState>,
    pub is_final: bool,
}

impl Token {
    pub fn get_initial_state(&self) -> TokenState {
        match self {
            Self::Text(texts) => TokenState::Text { first: 0, end: texts.len(), consumed: 0 },
            Self::Number(_) => TokenState::Number(NumberState::default()),
            Self::Date => TokenState::Date { digits: 0, consumed: 0 },
            Self::Quote(_) => TokenState::Quote { character_count: 0, character_state: CharacterState::Boundary },
        }
    }

    pub fn consume_byte(&self, state: TokenState, byte: u8) -> Option<Transition> {
        match (self, state) {
            (Self::Text(texts), TokenState::Text { first, end, consumed }) => {
                consume_text_byte(texts, first, end, consumed, byte)
            }
            (Self::Number(range), TokenState::Number(digits)) => consume_number_byte(range, digits, byte),
            (Self::Date, TokenState::Date { digits, consumed }) => consume_date_byte(digits, consumed, byte),
            (Self::Quote(lengths), TokenState::Quote { character_count, character_state }) => {
                consume_quote_byte(lengths, character_count, character_state, byte)
            }
            _ => unreachable!("a token's state comes from its own `get_initial_state`"),
        }
    }
}

fn consume_text_byte(texts: &[String], first: usize, end: usize, consumed: usize, byte: u8) -> Option<Transition> {
    let candidates = &texts[first..end];
    let end = first + candidates.partition_point(|text| text.as_bytes().get(consumed) <= Some(&byte));
    let first = first + candidates.partition_point(|text| text.as_bytes().get(consumed) < Some(&byte));
    let consumed = consumed + 1;
    let (shortest, last) = (texts[first..end].first()?, &texts[end - 1]);
    let next_state = (last.len() > consumed).then_some(TokenState::Text { first, end, consumed });
    Some(Transition { next_state, is_final: shortest.len() == consumed })
}

fn consume_number_byte(range: &DecimalRange, mut digits: NumberState, byte: u8) -> Option<Transition> {
    let digit = i128::from(byte) - i128::from(b'0');
    match (byte, digits.magnitude, digits.fraction_digits) {
        (b'-', None, _) if !digits.is_negative => digits.is_negative = true,
        (b'.', Some(_), None) if range.scale > 0 => digits.fraction_digits = Some(0),
        (b'0'..=b'9', Some(0), None) => return None,
        (b'0'..=b'9', _, Some(fraction_digits)) if fraction_digits == range.scale => return None,
        (b'0'..=b'9', magnitude, fraction_digits) => {
            digits.magnitude = Some(magnitude.unwrap_or(0) * 10 + digit);
            digits.fraction_digits = fraction_digits.map(|fraction_digits| fraction_digits + 1);
        }
        _ => return None,
    }

    // Whether a value's magnitude, in units, lies in `low..=high`. Zero has no minus sign.
    let has_magnitude_between = |low: i128, high: i128| {
        if digits.is_negative {
            range.has_value_between(-high, -low.max(1))
        } else {
            range.has_value_between(low, high)
        }
    };
    let max_magnitude = range.last.max(-range.first);
    let Some(magnitude) = digits.magnitude else {
        return has_magnitude_between(0, max_magnitude)
            .then_some(Transition { next_state: Some(TokenState::Number(digits)), is_final: false });
    };
    let unit = 10_i128.pow(range.scale - digits.fraction_digits.unwrap_or(0));
    let may_grow = digits.fraction_digits.is_none() && magnitude > 0;
    let next_unit = |unit: &i128| (may_grow && magnitude * unit <= max_magnitude).then(|| unit * 10);
    let is_viable = std::iter::successors(Some(unit), next_unit)
        .any(|unit| has_magnitude_between(magnitude * unit, (magnitude + 1) * unit - 1));
    let is_final = digits.fraction_digits != Some(0) && has_magnitude_between(magnitude * unit, magnitude * unit);
    is_viable.then_some(Transition { next_state: Some(TokenState::Number(digits)), is_final })
}

fn consume_date_byte(digits: u32, consumed: u32, byte: u8) -> Option<Transition> {
    let digits = match (consumed, byte) {
        (4 | 7, b'-') => digits,
        (0..4 | 5 | 6 | 8 | 9, b'0'..=b'9') => digits * 10 + u32::from(byte - b'0'),
        _ => return None,
    };
    let consumed = consumed + 1;
    let digit_count = consumed - u32::from(consumed > 4) - u32::from(consumed > 7);
    let next_state = (consumed < 10).then_some(TokenState::Date { digits, consumed });
    date::is_valid_prefix(digits, digit_count).then_some(Transition { next_state, is_final: consumed == 10 })
}

fn consume_quote_byte(
    lengths: &RangeInclusive<usize>,
    character_count: usize,
    character_state: CharacterState,
    byte: u8,
) -> Option<Transition> {
    use CharacterState::*;
    let character_state = match (character_state, byte) {
        (Boundary, b'"') => {
            return lengths.contains(&character_count).then_some(Transition { next_state: None, is_final: true });
        }
        (Boundary, _) if character_count == *lengths.end() => return None,
        (Boundary, b'\\') => Backslash,
        (Boundary, 0x20..=0x7f) => Boundary,
        // The well-formed sequences of the Unicode standard's table 3-7.
        (Boundary, 0xc2..=0xdf) => Utf8(1, 0x80, 0xbf),
        (Boundary, 0xe0) => Utf8(2, 0xa0, 0xbf),
        (Boundary, 0xed) => Utf8(2, 0x80, 0x9f),
        (Boundary, 0xe1..=0xef) => Utf8(2, 0x80, 0xbf),
        (Boundary, 0xf0) => Utf8(3, 0x90, 0xbf),
        (Boundary, 0xf1..=0xf3) => Utf8(3, 0x80, 0xbf),
        (Boundary, 0xf4) => Utf8(3, 0x80, 0x8f),
        (Utf8(_, low, high), _) if !(low..=high).contains(&byte) => return None,
        (Utf8(1, ..), _) => Boundary,
        (Utf8(remaining, ..), _) => Utf8(remaining - 1, 0x80, 0xbf),
        (Backslash, b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => Boundary,
        (Backslash, b'u') => Hex(0),
        (Hex(consumed @ 0..3), b'0') | (Hex(consumed @ 2), b'1') => Hex(consumed + 1),
        (Hex(3), _) if byte.is_ascii_hexdigit() => Boundary,
        _ => return None,
    };
    let character_count = character_count + usize::from(character_state == Boundary);
    Some(Transition { next_state: Some(TokenState::Quote { character_count, character_state }), is_final: false })
}
