//! The session's rules, played on the fake host with a paused clock.

mod admission;
mod catalog;
mod detached;
mod events;
mod handles;
mod journal;
mod keys;
mod limits;
mod recovery;
mod reviews;
mod rules;
mod settings;
mod steering;
mod stopping;
mod support;
mod turns;
mod unattended;
