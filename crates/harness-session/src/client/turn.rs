//! Following one turn, or one steer.

use collab_core::{Error, TurnId};

use super::{Events, Session};
use crate::{Entry, Event, Outcome, SteerFate, command::Mark};

/// The events of one turn, up to its end, with those that name no turn, such as a decision or a
/// stop. Dropping it leaves the turn running.
///
/// If the turn's worker dies, the session is recovered, and the turn ends as recovery settles it.
#[derive(Debug)]
pub struct Turn {
    id: TurnId,
    follower: Follower,
    end: Option<Result<End, Error>>,
}

/// An outcome that was handed out as an event.
#[derive(Debug)]
enum End {
    Copied(Box<Outcome>),
    /// Too long to keep a copy that may never be asked for. It is the event after this position.
    After(u64),
}

const LONGEST_COPY: usize = 1024 * 1024;

/// A steer that is in the journal.
#[derive(Debug)]
pub struct Steer {
    mark: Mark,
    session: Session,
}

#[derive(Debug)]
struct Follower {
    session: Session,
    events: Events,
    /// Whether the journal has said that something is unproven. It may have been settled since.
    in_doubt: bool,
}

impl Follower {
    fn new(session: Session, mark: Mark) -> Self {
        Self { events: session.events(mark.seq.saturating_sub(1)), session, in_doubt: false }
    }

    async fn next(&mut self) -> Result<Entry, Error> {
        loop {
            if let Some(entry) = self.events.already_seen().await? {
                self.in_doubt |= matches!(entry.event, Event::ReconciliationRequired(_));
                return Ok(entry);
            }
            if self.in_doubt {
                let unproven = self.session.state().await?.unproven;
                if self.events.reader.look().await? {
                    continue;
                }
                if unproven.is_some() {
                    // The doubt may date from an earlier try, so its cause may be gone. It is boxed,
                    // being rare and several times the size of the rest of a follower.
                    Box::pin(self.session.recover()).await?;
                }
                self.in_doubt = false;
            }
            self.session.attend_or_recover(&mut self.events.reader).await?;
        }
    }
}

impl Turn {
    pub(super) fn new(session: Session, mark: Mark) -> Self {
        Self { id: mark.turn, follower: Follower::new(session, mark), end: None }
    }

    /// Its id.
    pub fn id(&self) -> TurnId {
        self.id
    }

    /// Its session.
    pub fn session(&self) -> &Session {
        &self.follower.session
    }

    /// The next event. None comes after [`Event::TurnEnded`], or after an error, which
    /// [`outcome`](Self::outcome) then returns. Cancel-safe.
    pub async fn next(&mut self) -> Option<Event> {
        self.next_entry().await.map(|entry| entry.event)
    }

    /// Like [`next`](Self::next), with the event's place in the journal.
    pub async fn next_entry(&mut self) -> Option<Entry> {
        let entry = self.read().await?;
        if let Event::TurnEnded { outcome, .. } = &entry.event {
            self.end = Some(Ok(match outcome.text.len() {
                ..=LONGEST_COPY => End::Copied(outcome.clone()),
                _ => End::After(entry.seq.saturating_sub(1)),
            }));
        }
        Some(entry)
    }

    /// Waits for the turn to end. An error says that its end is not known, not that it failed.
    ///
    /// An answer over 1 MiB that [`next`](Self::next) has already handed out is read from the store
    /// again, so this can fail with the store's error even then.
    pub async fn outcome(mut self) -> Result<Outcome, Error> {
        loop {
            match self.end.take().transpose()? {
                Some(End::Copied(outcome)) => return Ok(*outcome),
                Some(End::After(seq)) => self.follower.events = self.session().events(seq),
                None => {}
            }
            if let Some(Entry { event: Event::TurnEnded { outcome, .. }, .. }) = self.read().await {
                return Ok(*outcome);
            }
        }
    }

    async fn read(&mut self) -> Option<Entry> {
        while self.end.is_none() {
            match self.follower.next().await {
                Ok(entry) if entry.event.turn().is_none_or(|turn| turn == self.id) => {
                    return Some(entry);
                }
                Ok(_) => {}
                Err(error) => self.end = Some(Err(error)),
            }
        }
        None
    }
}

impl Steer {
    pub(super) fn new(session: Session, mark: Mark) -> Self {
        Self { mark, session }
    }

    /// Its id, which is also that of its turn if it gets one.
    pub fn id(&self) -> TurnId {
        self.mark.turn
    }

    /// The position of its [`Event::SteerSent`].
    pub fn seq(&self) -> u64 {
        self.mark.seq
    }

    /// Waits until the host has shown what became of it.
    pub async fn fate(&self) -> Result<SteerFate, Error> {
        Ok(self.settled().await?.0)
    }

    /// Waits for its fate, and gives the turn if it runs as one of its own.
    pub async fn own_turn(&self) -> Result<Option<Turn>, Error> {
        let (fate, seq) = self.settled().await?;
        Ok((fate == SteerFate::OwnTurn)
            .then(|| Turn::new(self.session.clone(), Mark { seq: seq + 1, ..self.mark })))
    }

    async fn settled(&self) -> Result<(SteerFate, u64), Error> {
        let mut follower = Follower::new(self.session.clone(), self.mark);
        loop {
            let Entry { event, seq, .. } = follower.next().await?;
            if let Event::SteerSettled { steer, fate } = event
                && steer == self.id()
            {
                return Ok((fate, seq));
            }
        }
    }
}
