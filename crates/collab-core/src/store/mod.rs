//! Named, append-only, hash-chained streams, and the leases that give each one writer.
//!
//! Write with [`Commit::apply`] and read with a [`Cursor`]. Those two link and check the chain and
//! settle a commit whose outcome is unknown, so that a [`Store`] only has to keep what it is given.
//!
//! ```
//! use collab_core::store::{Commit, Cursor, Head, Memory, StreamName};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), collab_core::store::StoreError> {
//! let store = Memory::new();
//! let notes = StreamName::new("notes", "today");
//! let mut commit = Commit::new();
//! commit.stream(&notes, Head::EMPTY).push("first").push("second");
//! commit.apply(&store).await?;
//!
//! let records = Cursor::after(notes, 1).next_page(&store).await?;
//! assert_eq!(records[0].bytes(), b"second");
//! # Ok(()) }
//! ```

mod commit;
mod cursor;
mod error;
mod lease;
mod limits;
mod memory;
mod port;
mod stream;

pub use commit::{Append, Commit};
pub use cursor::Cursor;
pub use error::StoreError;
pub use lease::{Holding, Lease};
pub use memory::Memory;
pub use port::{IntoStore, Listed, Page, Reach, Store};
pub use stream::{Head, Record, StreamName, StreamState};

/// The environment variables that lead to the store, which no host or check inherits. An agent that
/// could reach the store could answer its own reviews.
pub const STORE_VARIABLES: &[&str] = &["COLLAB_STORE", "PGPASSWORD", "PGPASSFILE", "PGSERVICEFILE"];
