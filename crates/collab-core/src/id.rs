//! Ids. Each kind is a type of its own, and each is written as a UUID.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::{Builder, Uuid};

use crate::{Code, Digest, Error};

pub(crate) fn malformed(kind: &str, text: &str) -> Error {
    Error::new(Code::InvalidArgument, format!("{text:?} is not a {kind}"))
}

macro_rules! id {
    ($name:ident, $kind:literal, $doc:literal) => {
        #[doc = $doc]
        #[derive(
            Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
        )]
        #[schemars(with = "String")]
        pub struct $name(Uuid);

        impl $name {
            /// A new id. It is random throughout, so a short prefix tells ids apart.
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }

            /// The id that this digest stands for, for code that must be repeatable.
            pub fn derived(digest: Digest) -> Self {
                let bytes = std::array::from_fn(|index| digest.as_bytes()[index]);
                Self(Builder::from_random_bytes(bytes).into_uuid())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                text.parse().map(Self).map_err(|_| malformed($kind, text))
            }
        }
    };
}

id!(SessionId, "session id", "Names a session.");
id!(
    TurnId,
    "turn id",
    "Names a prompt or a steer, and the turn that it starts. It travels to the host with the text."
);
id!(ReviewId, "review id", "Names an approval or a question.");
id!(CommandId, "command id", "Names a command in a session's inbox.");
id!(MessageId, "message id", "Names an envelope of a task.");

impl MessageId {
    /// A new id that sorts after the earlier ones. A store indexes every envelope by its id, and a
    /// random one would have it write another page of that index each time.
    pub(crate) fn next() -> Self {
        Self(Uuid::now_v7())
    }
}
