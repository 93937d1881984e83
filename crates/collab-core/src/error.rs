//! The error that crosses process boundaries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Class, Code};

/// A [`Code`] for programs and a message for people.
///
/// It can be stored, so a refusal reads the same whether this process or a worker gave it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: Code,
    message: String,
}

impl Error {
    /// An error whose message names the cause and, where there is one, the remedy.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// The stable code.
    pub fn code(&self) -> Code {
        self.code
    }

    /// What the error asks of the caller.
    pub fn class(&self) -> Class {
        self.code.class()
    }

    /// The message. Its wording may change between releases.
    pub fn message(&self) -> &str {
        &self.message
    }
}
