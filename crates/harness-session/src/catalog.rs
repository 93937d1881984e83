//! The sessions of a store, without holding any.

use std::{collections::BTreeSet, sync::Arc};

use collab_core::{
    Code, Error, SessionId,
    store::{Commit, IntoStore, Store, StreamName},
    task::{Board, Party},
};

use crate::{
    Events, HeldLease, Status,
    journal::{self, flag, inbox, names},
};

/// Finds, reads, checks and removes sessions. It starts no worker and no host.
#[derive(Debug, Clone)]
pub struct Catalog {
    store: Arc<dyn Store>,
}

impl Catalog {
    /// The sessions of this store.
    pub fn new(store: impl IntoStore) -> Self {
        Self { store: store.into_store() }
    }

    /// The session of this name, or else the one whose id starts with it, in either letter case.
    /// `last` is the newest session that works in this process's directory.
    pub async fn find(&self, prefix: &str) -> Result<SessionId, Error> {
        if prefix.trim().eq_ignore_ascii_case(names::LAST) {
            return self.newest_here().await;
        }
        if let (Some(named), _) = names::look_up(&*self.store, prefix).await? {
            return Ok(named);
        }
        let unknown =
            || Error::new(Code::UnknownSession, format!("the store has no session {prefix:?}"));
        let wanted = prefix.trim().to_ascii_lowercase();
        if wanted.is_empty()
            || wanted.len() > 36
            || !wanted.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
        {
            return Err(unknown());
        }
        match &self.store.names(StreamName::new(journal::KIND, wanted).as_str(), None, 2).await?[..]
        {
            [] => Err(unknown()),
            [only] => only.id().parse().map_err(|_| unknown()),
            [first, second, ..] => {
                let message = format!(
                    "{prefix:?} fits both {} and {}; give more of the id",
                    first.id(),
                    second.id()
                );
                Err(Error::new(Code::AmbiguousId, message))
            }
        }
    }

    async fn newest_here(&self) -> Result<SessionId, Error> {
        let (cwd, mut before) = (crate::paths::real_directory(".".as_ref()).await?, None);
        loop {
            let page = self.store.newest(journal::KIND, before, 64).await?;
            for session in page.iter().filter_map(|stream| Self::session_of(stream.name())) {
                if journal::load(&*self.store, session).await.is_ok_and(|it| it.state.cwd == cwd) {
                    return Ok(session);
                }
            }
            let none = || {
                Error::new(Code::UnknownSession, format!("no session works in {}", cwd.display()))
            };
            before = Some(page.last().ok_or_else(none)?.ordinal());
        }
    }

    /// The sessions that are held, that a holder left by dying, or that need a person. The cost of
    /// this does not grow with the number of the others.
    pub async fn unsettled(&self) -> Result<Vec<SessionId>, Error> {
        let mut found = BTreeSet::new();
        for kind in [journal::KIND, inbox::KIND] {
            let held = self.store.unreleased(kind).await?;
            found.extend(held.iter().filter_map(|name| name.id().parse::<SessionId>().ok()));
        }
        Ok(found.into_iter().collect())
    }

    /// The ids of the newest sessions, newest first.
    pub async fn newest(&self, limit: usize) -> Result<Vec<SessionId>, Error> {
        let listed = self.store.newest(journal::KIND, None, limit).await?;
        Ok(listed.iter().filter_map(|stream| Self::session_of(stream.name())).collect())
    }

    /// The session whose journal a stream is.
    pub fn session_of(stream: &StreamName) -> Option<SessionId> {
        stream.id().parse().ok().filter(|_| stream.kind() == journal::KIND)
    }

    /// A session's status. Its cost does not grow with the journal.
    pub async fn status(&self, session: SessionId) -> Result<Status, Error> {
        Status::read(&*self.store, session).await
    }

    /// Fails with `inside_session` if this process runs inside the session's own process tree.
    pub async fn require_outsider(&self, session: SessionId) -> Result<(), Error> {
        crate::refusal::check_outsider(&journal::load(&*self.store, session).await?.state)
    }

    /// A session's events after position `seq`.
    pub fn events(&self, session: SessionId, seq: u64) -> Events {
        Events::after(Arc::clone(&self.store), session, seq)
    }

    /// Replays a whole journal, checking its chain, its order and its checkpoints. Returns its length.
    pub async fn verify(&self, session: SessionId) -> Result<u64, Error> {
        Ok(journal::verify(&*self.store, session).await?.seq)
    }

    /// Removes a session that is at rest, unless a task's open attempt still needs its stop proof.
    /// Its keys stay taken, and the host keeps its own files.
    pub async fn remove(&self, session: SessionId) -> Result<(), Error> {
        let store = &*self.store;
        let in_use =
            || Error::new(Code::Busy, format!("session {session} is in use; stop it first"));
        let open = Board::new(Arc::clone(&self.store)).openings().await?.attempts;
        let runs_in_it = |party: &Party| party.session == Some(session);
        if let Some(attempt) = open.iter().find(|it| it.assignee.as_ref().is_some_and(runs_in_it)) {
            let message =
                format!("{} still needs session {session}; let it end, or cancel it", attempt.id);
            return Err(Error::new(Code::AttemptOpen, message));
        }
        // No lease is taken: any holder's first act is to move the head that this commit names.
        if HeldLease::holder(store, &journal::stream(session)).await?.is_some() {
            return Err(in_use());
        }
        let journal::Loaded { state, writer, .. } = journal::load(store, session).await?;
        if !state.is_at_rest() {
            let message = format!(
                "session {session} has processes or a turn unaccounted for; stop or resolve it first"
            );
            return Err(Error::new(Code::ReconciliationRequired, message));
        }
        let mut commit = Commit::new();
        commit.stream(&journal::stream(session), writer.head()).remove();
        commit.stream(&inbox::stream(session), inbox::head(store, session).await?).remove();
        flag::lower(store, session, &mut commit).await?;
        crate::death_note::remove(session);
        commit.apply(store).await.map_err(|error| {
            if error.code() == Code::StoreConflict { in_use() } else { error.into() }
        })
    }
}
