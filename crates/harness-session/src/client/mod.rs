//! The caller's side: handles that command a session and follow its journal. They behave the same
//! whether this process holds the session or a worker does.

mod builder;
mod events;
mod posting;
mod prepared;
mod reviews;
mod route;
mod send;
mod session;
mod staged;
mod turn;

pub use builder::SessionBuilder;
pub use events::Events;
pub use prepared::Prepared;
pub use reviews::Answered;
pub use session::Session;
pub use turn::{Steer, Turn};
