#![doc = include_str!("../README.md")]

mod call;
mod files;
mod guard;
mod in_place;
mod journal;
mod landing;
mod merge;
mod message;
mod programs;
mod queue;
mod repository;
mod settings;
mod sharing;
mod target;
mod work;
mod worktree;

pub use in_place::PathSnapshot;
pub use landing::{Landing, LandingBuilder};
pub use message::Message;
pub use queue::{Change, LandOutcome, check_output};
pub use repository::Repository;
pub use settings::LandSettings;
pub use work::Work;
pub use worktree::{Holder, RecordedWorktree, Worktree, worktrees};

type Result<T = ()> = std::result::Result<T, collab_core::Error>;
