//! The error that crosses process boundaries.

use std::{fmt::Display, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Class, Code};

/// A [`Code`] for programs and a message for people.
///
/// It can be stored, so a refusal reads the same whether this process or a worker gave it. The
/// message therefore always names the cause. The [`source`](std::error::Error::source) is that
/// cause as a value, in the process that met it, and plays no part in comparisons.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Error {
    code: Code,
    message: String,
    #[serde(skip)]
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// An error whose message names the cause and, where there is one, the remedy.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), source: None }
    }

    /// An error that says what could not be done, and then the cause, which is also its source.
    pub fn caused(
        code: Code,
        what: impl Display,
        cause: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(code, format!("{what}: {cause}")).with_source(cause)
    }

    /// Sets the source, and leaves the message as it is.
    #[must_use]
    pub fn with_source(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(cause)), ..self }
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

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.code, &self.message) == (other.code, &other.message)
    }
}

impl Eq for Error {}
