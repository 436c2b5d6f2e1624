//! A byte-level BPE vocabulary whose encoder cannot produce control tokens.

use std::collections::HashMap;

use candle_core::{Error, Result, bail};
use icu_normalizer::ComposingNormalizer;
use tokenizers::models::bpe::{BPE, BpeConfig, Vocab};
use tokenizers::pipeline::{Model, PreTokenizer};
use tokenizers::pre_tokenizers::{Digits, Sequence, Split, SplitPattern};
use tokenizers::{EncodeOptions, SplitDelimiterBehavior, Tokenizer};

use crate::gguf::Metadata;

/// An index into the vocabulary.
pub type Token = u32;

/// llama.cpp's token type ids.
#[derive(Clone, Copy)]
pub enum TokenKind {
    Text = 1,
    Control = 3,
    /// An added token that is not special, such as Qwen's `<tool_call>`.
    UserDefined = 4,
    Unused = 5,
}

/// How text is split into words before BPE merges are applied.
#[derive(Clone, Copy, PartialEq)]
pub enum PreTokenizerKind {
    SmolLm,
    Qwen,
}

impl PreTokenizerKind {
    pub const ALL: [Self; 2] = [Self::SmolLm, Self::Qwen];

    /// Returns the value of `tokenizer.ggml.pre` for this kind.
    pub fn get_gguf_name(self) -> &'static str {
        match self {
            Self::SmolLm => "smollm",
            Self::Qwen => "qwen2",
        }
    }

    pub fn build_pre_tokenizer(self) -> PreTokenizer {
        const GPT2_WORD_PATTERN: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
        const QWEN_WORD_PATTERN: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
        let split_on = |pattern: &str| {
            let split = Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false);
            PreTokenizer::Split(split.expect("tokenizers implements `pattern` without a regex engine"))
        };
        match self {
            Self::SmolLm => PreTokenizer::Sequence(Sequence::new(vec![
                PreTokenizer::Digits(Digits::new(true)),
                split_on(GPT2_WORD_PATTERN),
            ])),
            Self::Qwen => split_on(QWEN_WORD_PATTERN),
        }
    }
}

pub struct Vocabulary {
    /// Contains only text tokens, so no input can make it emit another kind.
    encoder: Tokenizer,
    /// Whether text is normalized to NFC before it is encoded.
    normalizes_to_nfc: bool,
    control_tokens: HashMap<String, Token>,
    /// The bytes of each token, indexed by token.
    token_bytes: Vec<Vec<u8>>,
    /// The text tokens, sorted by their bytes.
    sorted_tokens: Vec<Token>,
}

impl Vocabulary {
    pub fn from_metadata(metadata: &Metadata) -> Result<Self> {
        let model_name = metadata.get_string("tokenizer.ggml.model")?;
        let pre_tokenizer_name = metadata.get_string("tokenizer.ggml.pre").unwrap_or("");
        let is_match = |kind: &PreTokenizerKind| model_name == "gpt2" && kind.get_gguf_name() == pre_tokenizer_name;
        let Some(pre_tokenizer_kind) = PreTokenizerKind::ALL.into_iter().find(is_match) else {
            bail!("the tokenizer is {model_name:?} with {pre_tokenizer_name:?}; expected SmolLM2's or Qwen's");
        };
        let names = metadata.get_string_array("tokenizer.ggml.tokens")?;
        let kinds = metadata.get_value("tokenizer.ggml.token_type")?.to_vec()?;
        if kinds.len() != names.len() {
            bail!("the tokenizer has {} tokens but {} token types", names.len(), kinds.len());
        }
        let byte_decoder = build_byte_decoder();
        let (mut text_tokens, mut control_tokens, mut token_bytes) = (Vocab::default(), HashMap::new(), Vec::new());
        for (token, (name, kind)) in (0..).zip(names.into_iter().zip(kinds)) {
            let kind = kind.to_i32()?;
            token_bytes.push(if kind == TokenKind::Text as i32 {
                text_tokens.insert(name.to_owned(), token);
                name.chars().filter_map(|character| byte_decoder.get(&character).copied()).collect()
            } else if kind == TokenKind::Unused as i32 {
                Vec::new()
            } else {
                control_tokens.insert(name.to_owned(), token);
                name.into()
            });
        }
        let mut sorted_tokens: Vec<Token> = text_tokens.values().copied().collect();
        sorted_tokens.sort_unstable_by_key(|&token| (&token_bytes[token as usize], token));

        let merges = metadata.get_string_array("tokenizer.ggml.merges")?;
        let merges = merges.iter().filter_map(|pair| pair.split_once(' ')).map(|(a, b)| (a.into(), b.into()));
        let mut config = BpeConfig::default();
        (config.vocab, config.merges, config.byte_level) = (text_tokens, merges.collect(), true);
        // The encoder's word cache is disabled, because it would retain state derived from a document.
        config.cache_capacity = 0;
        let encoder = Tokenizer::from_parts(
            Default::default(),
            Vec::new(),
            None,
            pre_tokenizer_kind.build_pre_tokenizer(),
            Model::BPE(BPE::from_config(config).map_err(Error::msg)?),
            Default::default(),
            None,
            Default::default(),
            None,
            None,
        );
        let normalizes_to_nfc = pre_tokenizer_kind == PreTokenizerKind::Qwen;
        Ok(Self { encoder, normalizes_to_nfc, control_tokens, token_bytes, sorted_tokens })
    }

    /// Returns only text tokens: the name of a control token in `text` is encoded as ordinary text.
    pub fn encode_text(&self, text: &str) -> Result<Vec<Token>> {
        let text = if self.normalizes_to_nfc { ComposingNormalizer::new_nfc().normalize(text) } else { text.into() };
        let mut tokens = Vec::new();
        self.encoder.encode_into(&text, &EncodeOptions::default(), &mut tokens).map_err(Error::msg)?;
        Ok(tokens.into_iter().map(|token| token.id()).collect())
    }

    pub fn find_control_token(&self, name: &str) -> Option<Token> {
        self.control_tokens.get(name).copied()
    }

    pub fn get_token_bytes(&self, token: Token) -> &[u8] {
        &self.token_bytes[token as usize]
    }

    pub fn decode_tokens(&self, tokens: &[Token]) -> Vec<u8> {
        tokens.iter().flat_map(|&token| self.get_token_bytes(token)).copied().collect()
    }

    /// Returns the text tokens whose bytes start with `prefix`, sorted by their bytes.
    pub fn find_tokens_with_prefix(&self, prefix: &[u8]) -> &[Token] {
        let start = self.sorted_tokens.partition_point(|&token| self.get_token_bytes(token) < prefix);
        let candidates = &self.sorted_tokens[start..];
        &candidates[..candidates.partition_point(|&token| self.get_token_bytes(token).starts_with(prefix))]
    }
}

/// Maps each character of a token's name to its byte, as in GPT-2: a printable Latin-1 character maps to itself, and
/// the characters from U+0100 map to the remaining bytes in order.
fn build_byte_decoder() -> HashMap<char, u8> {
    let (printable, unprintable): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..));
    printable.into_iter().map(|byte| (char::from(byte), byte)).chain(('\u{100}'..).zip(unprintable)).collect()
}
