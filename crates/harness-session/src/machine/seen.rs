//! Telling a host's repeats from its news, in bounded memory.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

const REMEMBERED: usize = 1024;

/// Hashes of the latest ids and of their content.
#[derive(Debug, Default)]
pub(super) struct Seen(VecDeque<(u64, u64)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sighting {
    First,
    Repeat,
    /// A known id with content that it has not had before.
    Altered,
}

impl Seen {
    pub(super) fn sight(&mut self, id: impl Hash, content: impl Hash) -> Sighting {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let entry = (hasher.hash_one(id), hasher.hash_one(content));
        if self.0.contains(&entry) {
            return Sighting::Repeat;
        }
        let known = self.0.iter().any(|(id, _)| *id == entry.0);
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(entry);
        if known { Sighting::Altered } else { Sighting::First }
    }
}
