//! The names of tasks, subtasks and attempts.

use std::{fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Error};

const MAX_BYTES: usize = 128;

macro_rules! name {
    ($name:ident, $kind:literal, $doc:literal) => {
        #[doc = $doc]
        ///
        /// It is 1 to 128 bytes of text with no slash and no control character.
        #[derive(
            Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
        )]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            /// The name as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self, Error> {
                check($kind, &text).map(|()| Self(text.into()))
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name!(TaskId, "task id", "Names a task within a store.");
name!(SubtaskId, "subtask id", "Names a subtask within a task.");

fn check(kind: &str, text: &str) -> Result<(), Error> {
    let problem = if text.is_empty() || text.len() > MAX_BYTES {
        format!("a {kind} takes 1 to {MAX_BYTES} bytes, not {}", text.len())
    } else if text.contains(|c: char| c == '/' || c.is_control()) {
        format!("the {kind} {text:?} holds a slash or a control character")
    } else {
        return Ok(());
    };
    Err(Error::new(Code::InvalidArgument, problem))
}

/// Names one attempt within a store.
#[derive(
    Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub struct AttemptId {
    /// The task.
    pub task: TaskId,
    /// The subtask.
    pub subtask: SubtaskId,
    /// Its number among the subtask's attempts, from 1.
    pub number: u32,
}

impl AttemptId {
    /// The attempt of this number.
    pub fn new(task: TaskId, subtask: SubtaskId, number: u32) -> Self {
        Self { task, subtask, number }
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {} of {}/{}", self.number, self.task, self.subtask)
    }
}
