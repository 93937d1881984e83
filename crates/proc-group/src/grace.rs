//! The waits of a stop.

use std::time::Duration;

/// How long a stop waits after each step: closing stdin, TERM and KILL. Each wait ends as soon as it can.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Grace {
    pub(crate) stdin: Duration,
    pub(crate) term: Duration,
    pub(crate) kill: Duration,
}

impl Default for Grace {
    /// 2 s after closing stdin, 2 s after TERM, 10 s after KILL.
    fn default() -> Self {
        Self {
            stdin: Duration::from_secs(2),
            term: Duration::from_secs(2),
            kill: Duration::from_secs(10),
        }
    }
}

impl Grace {
    /// KILL at once.
    pub fn none() -> Self {
        Self::default().stdin(Duration::ZERO).term(Duration::ZERO)
    }

    /// How long the leader has to exit after its stdin is closed.
    pub fn stdin(self, wait: Duration) -> Self {
        Self { stdin: wait, ..self }
    }

    /// How long the tree has to exit after TERM. With zero, no TERM is sent.
    pub fn term(self, wait: Duration) -> Self {
        Self { term: wait, ..self }
    }

    /// How long to keep sending KILL before giving up and reporting survivors.
    pub fn kill(self, wait: Duration) -> Self {
        Self { kill: wait, ..self }
    }
}
