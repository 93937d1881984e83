//! Which rows of the process table belong to a tree.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::os::{Key, Row};

/// A session's number can be reused once it is empty. This soon after it was last seen, it has not been.
const SESSION_MEMORY: Duration = Duration::from_secs(2);

/// What has been seen of one tree.
///
/// A tree starts in a session of its own and nothing can join a session from outside, so whoever shares a session
/// with a member is a member. Sessions cover process groups, which never span two.
#[derive(Debug)]
pub(crate) struct Members {
    known: HashSet<Key>,
    /// When each session was last known to be the tree's.
    sessions: HashMap<u32, Option<Instant>>,
}

#[derive(Debug, Default)]
pub(crate) struct Sighting {
    /// Certainly the tree's, zombies included.
    pub(crate) members: Vec<Row>,
    /// In a session with a number that was the tree's some time ago. Never signalled, and never called gone.
    pub(crate) doubtful: Vec<Row>,
}

impl Sighting {
    pub(crate) fn running(&self) -> impl Iterator<Item = &Row> {
        self.members.iter().chain(&self.doubtful).filter(|row| row.alive)
    }
}

impl Members {
    /// `root` made the tree's first session: the anchor, or else the leader.
    pub(crate) fn new(root: Key, leader: Key) -> Self {
        Self { known: HashSet::from([root, leader]), sessions: HashMap::from([(root.pid, None)]) }
    }

    /// Notes that a session was the tree's a moment ago.
    pub(crate) fn vouch_for(&mut self, session: u32, now: Instant) {
        self.sessions.insert(session, Some(now));
    }

    pub(crate) fn update(&mut self, table: &[Row], now: Instant) -> Sighting {
        let mut by_parent: HashMap<u32, Vec<&Row>> = HashMap::new();
        let mut by_session: HashMap<u32, Vec<&Row>> = HashMap::new();
        let mut pending = Vec::new();
        for row in table {
            by_parent.entry(row.parent).or_default().push(row);
            by_session.entry(row.session).or_default().push(row);
            if self.known.contains(&row.key) {
                pending.push(row);
            } else {
                // A stranger with a session's number as its pid shows that the number was reused.
                self.sessions.remove(&row.key.pid);
            }
        }
        // Session 0 stands for any that cannot be seen from here.
        by_session.remove(&0);

        let recent = |seen: &Option<Instant>| {
            seen.is_some_and(|seen| now.duration_since(seen) < SESSION_MEMORY)
        };
        self.sessions.retain(|session, seen| recent(seen) || by_session.contains_key(session));
        for (session, _) in self.sessions.iter().filter(|(_, seen)| recent(seen)) {
            pending.extend(by_session.remove(session).unwrap_or_default());
        }

        let mut found = HashSet::new();
        let mut members = Vec::new();
        while let Some(row) = pending.pop() {
            if found.insert(row.key) {
                // The table is not read in an instant: a child older than its parent had another with that pid.
                let children = by_parent.remove(&row.key.pid).unwrap_or_default();
                pending
                    .extend(children.into_iter().filter(|child| child.key.start >= row.key.start));
                pending.extend(by_session.remove(&row.session).unwrap_or_default());
                self.vouch_for(row.session, now);
                members.push(row.clone());
            }
        }
        self.known = found;
        members.sort_by_key(|row| (row.key.start, row.key.pid));

        let doubtful = self
            .sessions
            .keys()
            .filter_map(|session| by_session.remove(session))
            .flatten()
            .cloned();
        Sighting { members, doubtful: doubtful.collect() }
    }
}
