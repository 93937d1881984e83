//! A client for `codex app-server`, usable without a session.
//!
//! ```no_run
//! use host_codex::Codex;
//! use host_codex::app_server::protocol::{Notification, StartThread, StartTurn};
//! use host_codex::app_server::{Client, Event, Options};
//!
//! # async fn demo() -> Result<(), host_codex::app_server::Error> {
//! let (client, mut events) = Client::connect(&Codex::new(), Options::new()).await?;
//! let thread = client.request(StartThread::default()).await?.thread.id;
//! client.request(StartTurn::text(&thread, "Say hello")).await?;
//! while let Some(event) = events.next().await {
//!     match event {
//!         Event::Notification(Notification::MessageDelta(delta)) => print!("{}", delta.delta),
//!         Event::Notification(Notification::TurnCompleted(_)) => break,
//!         _ => {}
//!     }
//! }
//! # Ok(()) }
//! ```

mod client;
pub(crate) mod decode;
mod error;
mod event;
mod guard;
mod history;
mod ledger;
mod options;
pub mod protocol;
mod reader;
mod turns;
mod wire;

pub use client::Client;
pub use error::Error;
pub use event::{Event, Events, ServerRequest};
pub use history::History;
pub use options::Options;
pub use turns::TurnState;
