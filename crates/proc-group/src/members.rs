//! Which rows of the process table belong to a tree.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use crate::os::{self, Key, Row};

/// A session's number can be reused once it is empty. This soon after it was last seen, it has not been.
const SESSION_MEMORY: Duration = Duration::from_secs(2);

/// What has been seen of one tree.
///
/// A tree starts in a session of its own and nothing can join a session from outside, so whoever shares a session
/// with a member is a member. Sessions cover process groups, which never span two.
#[derive(Debug)]
pub(crate) struct Members {
    anchor: Option<Key>,
    leader: Key,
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
    pub(crate) fn new(anchor: Option<Key>, leader: Key) -> Self {
        let root = anchor.unwrap_or(leader);
        Self { anchor, leader, known: HashSet::new(), sessions: HashMap::from([(root.pid, None)]) }
    }

    /// Reads the process table, and gives the tree's part of it without the anchor.
    pub(crate) fn look(&mut self) -> io::Result<Sighting> {
        let table = self.anchor.and_then(os::subtree).map_or_else(os::table, Ok)?;
        let mut sighting = self.update(&table, Instant::now());
        sighting.members.retain(|row| Some(row.key) != self.anchor);
        Ok(sighting)
    }

    /// A damaged identity must not bring down the session of whatever process it happens to name.
    fn recognises(&self, row: &Row) -> bool {
        if Some(row.key) == self.anchor {
            row.is_anchor()
        } else if row.key == self.leader {
            row.session == row.key.pid
                || self.anchor.is_some_and(|anchor| anchor.pid == row.session)
        } else {
            self.known.contains(&row.key)
        }
    }

    /// Notes that a session was the tree's a moment ago.
    pub(crate) fn vouch_for(&mut self, session: u32, now: Instant) {
        self.sessions.insert(session, Some(now));
    }

    fn update(&mut self, table: &[Row], now: Instant) -> Sighting {
        let mut by_parent: HashMap<u32, Vec<&Row>> = HashMap::new();
        let mut by_session: HashMap<u32, Vec<&Row>> = HashMap::new();
        let mut pending = Vec::new();
        for row in table {
            by_parent.entry(row.parent).or_default().push(row);
            by_session.entry(row.session).or_default().push(row);
            if self.recognises(row) {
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

#[cfg(test)]
mod tests {
    use super::*;

    const LEADER: Key = Key { pid: 10, start: 100 };

    fn row(pid: u32, start: u64, parent: u32, session: u32) -> Row {
        Row {
            key: Key { pid, start },
            parent,
            group: session,
            session,
            alive: true,
            name: "sh".into(),
        }
    }

    fn pids(rows: &[Row]) -> Vec<u32> {
        rows.iter().map(|row| row.key.pid).collect()
    }

    #[test]
    fn a_member_brings_its_children_and_its_session() {
        let table =
            [row(10, 100, 2, 10), row(11, 101, 10, 11), row(12, 102, 1, 11), row(13, 103, 2, 2)];
        assert_eq!(
            pids(&Members::new(None, LEADER).update(&table, Instant::now()).members),
            [10, 11, 12]
        );
    }

    #[test]
    fn a_session_is_trusted_only_shortly_after_its_last_known_member() {
        let began = Instant::now();
        for (later, members, doubtful) in
            [(SESSION_MEMORY / 2, vec![20], vec![]), (SESSION_MEMORY, vec![], vec![20])]
        {
            let mut tree = Members::new(None, LEADER);
            tree.update(&[row(10, 100, 2, 10)], began);
            let sighting = tree.update(&[row(20, 200, 1, 10)], began + later);
            assert_eq!((pids(&sighting.members), pids(&sighting.doubtful)), (members, doubtful));
        }
    }

    #[test]
    fn a_reused_pid_brings_nobody() {
        let mut tree = Members::new(None, LEADER);
        tree.update(&[row(10, 100, 2, 10)], Instant::now());
        let sighting = tree.update(&[row(10, 200, 1, 10), row(11, 201, 10, 10)], Instant::now());
        assert_eq!(sighting.running().count(), 0);
    }

    #[test]
    fn an_identity_that_names_an_ordinary_process_brings_nobody() {
        let table = [row(2, 1, 1, 2), row(10, 100, 2, 2)];
        for anchor in [None, Some(LEADER)] {
            assert_eq!(
                Members::new(anchor, LEADER).update(&table, Instant::now()).running().count(),
                0
            );
        }
    }
}
