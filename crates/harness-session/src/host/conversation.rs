//! What a host knows apart from any session.

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Permissions;

/// A conversation, as the host's own files describe it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Conversation {
    /// The host's id for it.
    pub native_id: String,
    /// The file that holds it.
    pub path: PathBuf,
    /// The directory that it last worked in.
    pub cwd: Option<PathBuf>,
    /// The model that it last used.
    pub model: Option<String>,
    /// The permissions that it last had.
    pub permissions: Permissions,
    /// The process that the files name as its holder.
    pub owner: Option<Owner>,
    /// Whether it is archived.
    pub archived: bool,
    /// When its file last changed.
    #[schemars(with = "Option<String>")]
    pub updated_at: Option<Timestamp>,
}

/// The recorded holder of a [`Conversation`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Owner {
    /// Its process id, where that is known.
    pub pid: Option<u32>,
    /// Whether that very process still runs; none where this machine cannot tell.
    pub alive: Option<bool>,
}

/// A model that a host offers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Model {
    /// What to pass as the model.
    pub id: String,
    /// Its name for people.
    pub name: String,
    /// The efforts that it takes.
    pub efforts: Vec<String>,
    /// Whether the host uses it when none is chosen.
    pub is_default: bool,
}
