//! The port that an adapter implements, and the parts that every adapter needs.
//!
//! An adapter translates and nothing more. The session decides what is sent and when, keeps the
//! journal, enforces limits, and recovers.

mod conversation;
mod diagnosis;
mod event;
mod image;
mod json;
mod last_words;
mod mcp;
mod port;
mod program;
mod secrets;

pub use conversation::{Conversation, Model, Owner};
pub use diagnosis::{Diagnosis, version_numbers};
pub use event::{Activity, HostEvent, Recorded};
pub use image::image_media_type;
pub use json::parse_line;
pub use last_words::{EXIT_WAIT, describe_exit, with_stderr};
pub use mcp::McpServer;
pub(crate) use mcp::check_mcp_file;
pub use port::{Connection, Feature, Host, IntoHost, Launch, Opened, Start, Started, TreeRecord};
pub use program::{Profile, Program, STORE_VARIABLES};
pub use secrets::Secrets;
