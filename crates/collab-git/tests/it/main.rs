//! The crate against the real `git`, in scratch repositories.

mod checkouts;
mod in_place;
mod opening;
mod queue;
mod remotes;
mod saving;
mod scratch;
mod worktrees;
