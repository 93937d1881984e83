//! The journal as it really is, beside what really reached the host.

use collab_core::{ReviewId, SessionId, TurnId};
use harness_session::{Catalog, Decision, Entry, Event, Outcome, Review};

use crate::{disk::at_once, world::World};

#[derive(Default)]
pub struct Ledger {
    pub session: Option<SessionId>,
    pub entries: Vec<Entry>,
    synced: usize,
    pub open_turns: Vec<TurnId>,
    pub open_steers: Vec<TurnId>,
    pub open_reviews: Vec<Review>,
    /// The text of each prompt and steer, and the summary of each review, that a holder wrote for.
    pub sent: Vec<String>,
    /// The summary of each review whose decision the host took.
    pub delivered: Vec<String>,
    /// The prompts whose caller was told that they had no effect.
    pub refused: Vec<String>,
    /// The reviews for which a caller was told that its answer won.
    pub won: Vec<ReviewId>,
}

impl Ledger {
    pub fn session(&self) -> SessionId {
        self.session.expect("the session is made first")
    }

    pub fn mark_synced(&mut self) {
        self.synced = self.entries.len();
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.entries.iter().map(|entry| &entry.event)
    }

    /// The events that would survive a power cut.
    pub fn synced(&self) -> impl Iterator<Item = &Event> {
        self.events().take(self.synced)
    }

    pub fn is_idle(&self) -> bool {
        self.open_turns.is_empty() && self.open_steers.is_empty()
    }

    pub fn reviews(&self) -> impl DoubleEndedIterator<Item = &Review> {
        self.events().filter_map(|event| match event {
            Event::ReviewRequested(review) => Some(&**review),
            _ => None,
        })
    }

    /// The id under which a prompt or steer with this text is on disk.
    pub fn id_of(&self, text: &str) -> Option<TurnId> {
        self.synced().find_map(|event| match event {
            Event::TurnStarted { turn: id, prompt: Some(prompt), .. }
            | Event::SteerSent { steer: id, prompt, .. } => (prompt.text() == text).then_some(*id),
            _ => None,
        })
    }

    pub fn decision_on(&self, wanted: ReviewId) -> Option<&Decision> {
        self.synced().find_map(|event| match event {
            Event::ReviewDecided { review, decision, .. } if *review == wanted => Some(decision),
            _ => None,
        })
    }

    pub fn end_of(&self, wanted: TurnId) -> Option<&Outcome> {
        self.synced().find_map(|event| match event {
            Event::TurnEnded { turn, outcome, .. } if *turn == wanted => Some(&**outcome),
            _ => None,
        })
    }

    fn push(&mut self, entry: Entry) {
        match &entry.event {
            Event::TurnStarted { turn, .. } => self.open_turns.push(*turn),
            Event::TurnEnded { turn, .. } => self.open_turns.retain(|open| open != turn),
            Event::SteerSent { steer, .. } => self.open_steers.push(*steer),
            Event::SteerSettled { steer, .. } => self.open_steers.retain(|open| open != steer),
            Event::ReviewRequested(review) => self.open_reviews.push((**review).clone()),
            Event::ReviewDecided { review, .. } | Event::ReviewWithdrawn { review, .. } => {
                self.open_reviews.retain(|open| open.id != *review);
            }
            _ => {}
        }
        self.entries.push(entry);
    }
}

impl World {
    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.disk.memory.clone())
    }

    /// Takes in what a commit has just added, and checks it.
    pub fn read_journal(&mut self) {
        let mut is_resolution = false;
        for entry in self.unread_entries() {
            if self.trace.is_some() {
                let kind = &serde_json::json!(entry.event)["type"];
                self.note(format_args!("    #{} {kind}", entry.seq));
            }
            is_resolution |= matches!(entry.event, Event::Resolved { .. });
            self.check_event(&entry.event, is_resolution);
            self.ledger.push(entry);
        }
    }

    /// Starts over from what a power cut has left.
    pub fn reread_journal(&mut self) {
        let ledger = &mut self.ledger;
        ledger.entries.clear();
        (ledger.open_turns, ledger.open_steers, ledger.open_reviews) = Default::default();
        for entry in self.unread_entries() {
            self.ledger.push(entry);
        }
        self.ledger.mark_synced();
    }

    fn unread_entries(&mut self) -> Vec<Entry> {
        let Some(session) = self.ledger.session else { return Vec::new() };
        let seen = self.ledger.entries.last().map_or(0, |entry| entry.seq);
        let (mut events, mut entries) = (self.catalog().events(session, seen), Vec::new());
        while let Some(read) = at_once(events.next()).transpose() {
            match read {
                Ok(entry) => entries.push(entry),
                Err(error) => {
                    self.require(false, format_args!("the journal cannot be read back: {error}"));
                    break;
                }
            }
        }
        entries
    }
}
