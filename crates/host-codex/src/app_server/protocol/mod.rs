//! The messages of the app-server protocol.
//!
//! The types hold the fields that most clients need. For any other, implement [`Request`] or use
//! [`Client::request_raw`](super::Client::request_raw). What the server sends and this module does
//! not know is kept as JSON text in an `Other` variant.

/// Declares a struct that the server sends.
macro_rules! received {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        #[derive(Debug, Clone, PartialEq, serde::Deserialize)]
        $(#[$meta])*
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name { $($fields)* }
    };
}

/// Declares a request's parameters, its method and its response.
macro_rules! request {
    ($method:literal -> $response:ty; $(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[doc = concat!("\n\nIts method is `", $method, "`.")]
        #[derive(Debug, Clone, PartialEq, serde::Serialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name { $($fields)* }

        impl super::Request for $name {
            const METHOD: &'static str = $method;
            type Response = $response;
        }
    };
}

mod account;
mod ask;
mod item;
mod notification;
mod thread;
mod turn;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use account::*;
pub use ask::*;
pub use item::*;
pub use notification::*;
pub use thread::*;
pub use turn::*;

/// The parameters of a request to the server.
pub trait Request: Serialize {
    /// Its method.
    const METHOD: &'static str;
    /// Its result.
    type Response: DeserializeOwned;
}

/// One page of a list.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Page<T> {
    /// The entries.
    pub data: Vec<T>,
    /// The cursor of the next page; none after the last.
    pub next_cursor: Option<String>,
}

received! {
    /// A result that says nothing more than that the request was taken.
    pub struct Acknowledged {}
}

/// The id of a request. The server tells `0` from `"0"`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RequestId {
    /// A number.
    Number(i64),
    /// A string.
    Text(String),
}

pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Option<T> {
    harness_session::host::parse_line(json.as_bytes()).ok()
}
