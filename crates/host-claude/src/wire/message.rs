//! A message of the Messages API, as both the wire and the transcript carry it.

use std::fmt;

use harness_session::Usage;
use serde::{
    Deserialize, Deserializer,
    de::{self, SeqAccess, Visitor},
};
use serde_json::Value;

use super::tolerant;

tolerant! {
    struct Message {
        id: String,
        model: String,
        stop_reason: String,
        content: Content,
        usage: Tokens,
    }

    struct Block {
        r#type: String,
        text: String,
        id: String,
        name: String,
        input: Value,
        tool_use_id: String,
        is_error: bool,
        /// A tool's result. Its blocks have no content of their own, which bounds the nesting.
        content: Content<Part>,
    }

    struct Part {
        text: String,
    }

    struct Tokens {
        input_tokens: u64,
        cache_creation_input_tokens: u64,
        cache_read_input_tokens: u64,
        output_tokens: u64,
    }
}

/// The model of a message that the host wrote itself.
pub(crate) const SYNTHETIC: &str = "<synthetic>";

/// A list of blocks. The API also writes a lone text block as a plain string.
#[derive(Debug, Default)]
pub(crate) struct Content<B = Block>(pub(crate) Vec<B>);

pub(crate) trait Textual {
    fn from_text(text: String) -> Self;
    fn into_text(self) -> String;
}

impl Textual for Block {
    fn from_text(text: String) -> Self {
        Self { r#type: "text".into(), text, ..Self::default() }
    }

    fn into_text(self) -> String {
        self.text
    }
}

impl Textual for Part {
    fn from_text(text: String) -> Self {
        Self { text }
    }

    fn into_text(self) -> String {
        self.text
    }
}

impl<B: Textual> Content<B> {
    /// The blocks' text, a line apart. A lone block's is not copied.
    pub(crate) fn into_text(self) -> String {
        let texts = self.0.into_iter().map(B::into_text).filter(|text| !text.is_empty());
        texts.reduce(|all, next| all + "\n" + &next).unwrap_or_default()
    }
}

impl<'de, B: Textual + Deserialize<'de>> Deserialize<'de> for Content<B> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

impl<'de, B: Textual + Deserialize<'de>> Visitor<'de> for Content<B> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text or a list of blocks")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self(vec![B::from_text(text.to_owned())]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut blocks: A) -> Result<Self, A::Error> {
        while let Some(block) = blocks.next_element()? {
            self.0.push(block);
        }
        Ok(self)
    }
}

impl Tokens {
    pub(crate) fn add_to(&self, usage: &mut Usage) {
        let sent = self.input_tokens.saturating_add(self.cache_creation_input_tokens);
        let cached = self.cache_read_input_tokens;
        usage.input_tokens = usage.input_tokens.saturating_add(sent).saturating_add(cached);
        usage.cached_input_tokens = usage.cached_input_tokens.saturating_add(cached);
        usage.output_tokens = usage.output_tokens.saturating_add(self.output_tokens);
    }
}
