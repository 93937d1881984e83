//! The thread that does a process's writes, many to a transaction.
//!
//! Processes take turns through `flock`, which wakes the next one at once; SQLite's own lock can
//! only be polled. Behind a frozen process this thread waits for good, but its callers give up.

use std::{fs::File, io, sync::Arc, thread};

use collab_core::store::StoreError;
use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::mpsc;

use super::{
    bell::Bells,
    erase,
    fault::{Fault, is_out_of_room},
    file::{Files, create_folder},
    schema::{self, STEPS},
    write::Write,
};
use crate::queue::{self, CAPACITY, Queue};

/// SQLite's own default. After a crash, the first process to open the store reads the whole log.
const LOG_PAGES: i64 = 1000;

type Job = queue::Job<Write, u64>;
type Outcome = Result<u64, StoreError>;

/// The thread ends when the queue is dropped.
pub(super) fn spawn(files: Arc<Files>, bells: Arc<Bells>) -> io::Result<Queue<Write, u64>> {
    let (queue, jobs) = Queue::new();
    thread::Builder::new().name("sqlite-writer".into()).spawn(move || run(&files, &bells, jobs))?;
    Ok(queue)
}

fn run(files: &Files, bells: &Bells, mut jobs: mpsc::Receiver<Job>) {
    let mut writer = None;
    while let Some(first) = jobs.blocking_recv() {
        let turn = take_turn(files);
        // Whatever came while we waited shares the sync.
        let waiting = std::iter::from_fn(|| jobs.try_recv().ok()).take(CAPACITY);
        let batch: Vec<Job> = [first].into_iter().chain(waiting).filter(Job::claim).collect();
        let outcomes = turn.map_err(Fault::from).and_then(|_turn| {
            let removes = batch.iter().any(|job| job.write.removes());
            if removes {
                erase::give_up_reserve(files);
            }
            let is_first = writer.is_none();
            let writer = match &mut writer {
                Some(writer) => writer,
                none => none.insert(Writer::connect(files)?),
            };
            let mut outcomes = writer.write_each(&batch);
            if removes || is_first {
                writer.tidy_up(&batch, &mut outcomes);
            }
            Ok(outcomes)
        });
        let outcomes =
            outcomes.unwrap_or_else(|fault| vec![Err(fault.explain(&files.database)); batch.len()]);
        for (job, outcome) in batch.into_iter().zip(outcomes) {
            // Before the reply, after which the process may exit.
            match &outcome {
                Ok(_) => job.write.changed_streams().for_each(|stream| bells.ring(stream)),
                Err(error) => tracing::debug!(%error, "a write was refused or failed"),
            }
            job.finish(outcome);
        }
    }
}

struct Turn(File);

fn take_turn(files: &Files) -> io::Result<Turn> {
    files.require_same()?;
    let folder = File::open(&files.waiters)
        .or_else(|_| create_folder(&files.waiters).and_then(|()| File::open(&files.waiters)))?;
    loop {
        match folder.lock() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            locked => return locked.map(|()| Turn(folder)),
        }
    }
}

impl Drop for Turn {
    /// Closing is not enough while a child that is being spawned shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

struct Writer<'a> {
    files: &'a Files,
    db: Connection,
    synced: Option<bool>,
}

impl<'a> Writer<'a> {
    fn connect(files: &'a Files) -> Result<Self, Fault> {
        if std::fs::metadata(&files.database)?.len() == 0 {
            // They are a deleted store's, whose processes may still be using them.
            for left_behind in ["-wal", "-shm"] {
                let _ = std::fs::remove_file(files.beside(left_behind));
            }
        }
        let mut db = files.connect()?;
        // Zeroes what is freed within a page. Whole pages are left to `erase`.
        db.execute_batch("PRAGMA secure_delete = FAST")?;
        // A new store is made before it has a log, so that the file alone says what it is.
        let found = schema::identify(&*db.transaction()?)?;
        if STEPS.are_due(found) {
            tracing::info!(?found, "making or migrating the store");
            db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            schema::migrate(&transaction, STEPS)?;
            transaction.commit()?;
            // No lease is live then, so this holds nobody up.
            if schema::format(&db)? == STEPS.latest()
                && let Err(error) = erase::allow_shrinking(&db)
            {
                tracing::warn!(%error, "could not rewrite the store; the next removal tries again");
            }
        }
        db.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 0;
             PRAGMA journal_size_limit = 4194304;",
        )?;
        Ok(Self { files, db, synced: None })
    }

    /// Finishes every removal, also one that a killed process began.
    fn tidy_up(&mut self, batch: &[Job], outcomes: &mut [Outcome]) {
        if erase::is_unfinished(&self.db).unwrap_or(false) {
            erase::give_up_reserve(self.files);
            if let Err(error) = erase::finish(&mut self.db) {
                let cause = Fault::from(error).explain(&self.files.database);
                tracing::warn!(%cause, "could not erase what was removed");
                let message =
                    format!("it is removed, and a later write will erase its bytes: {cause}");
                for (_, outcome) in batch
                    .iter()
                    .zip(outcomes)
                    .filter(|(job, outcome)| job.write.removes() && outcome.is_ok())
                {
                    *outcome = Err(StoreError::Unavailable(message.clone()));
                }
            }
        }
        erase::fill_reserve(self.files);
    }

    fn write_each(&mut self, batch: &[Job]) -> Vec<Outcome> {
        if let Err(error) = self.shorten_log() {
            tracing::warn!(%error, "could not move the store's log into its file");
        }
        match self.write_together(batch) {
            Ok(outcomes) => outcomes,
            // One write that does not fit on the disk must not fail the others.
            Err(Fault::Sqlite(_)) if batch.len() > 1 => {
                batch.chunks(1).flat_map(|job| self.write_each(job)).collect()
            }
            Err(fault) => vec![Err(fault.explain(&self.files.database)); batch.len()],
        }
    }

    /// Done before a write rather than after, because only a write starts the log afresh. A run of
    /// processes that each commit once would otherwise grow it without end.
    fn shorten_log(&self) -> rusqlite::Result<()> {
        let pages: i64 = self
            .db
            .prepare_cached("PRAGMA wal_checkpoint(NOOP)")?
            .query_row([], |row| row.get(1))?;
        if pages >= LOG_PAGES {
            self.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
        }
        Ok(())
    }

    fn write_together(&mut self, batch: &[Job]) -> Result<Vec<Outcome>, Fault> {
        let synced = batch.iter().any(|job| job.write.is_synced());
        if self.synced != Some(synced) {
            self.db.pragma_update(None, "synchronous", if synced { "FULL" } else { "NORMAL" })?;
            self.synced = Some(synced);
        }
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let outcomes = batch.iter().map(|job| match job.write.run(&transaction) {
            Ok(fence) => Ok(Ok(fence)),
            Err(Fault::Refused(refusal)) => Ok(Err(refusal)),
            Err(fault) => Err(fault),
        });
        let outcomes = outcomes.collect::<Result<_, _>>()?;
        match transaction.commit() {
            Ok(()) => Ok(outcomes),
            Err(error) if !is_out_of_room(&error) => {
                let cause = Fault::from(error).explain(&self.files.database);
                Err(StoreError::Unknown(cause.to_string()).into())
            }
            Err(error) => Err(error.into()),
        }
    }
}
