//! Showing a task as it runs.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
    sync::Arc,
    time::Duration,
};

use collab_core::{
    Error, ReviewId, SessionId,
    store::Store,
    task::{Body, Log, Task, TaskId},
};
use harness_session::{Catalog, Event, Session, WorkerProgram};
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::describe;
use crate::{
    cli::{Context, ask::Asker, console::Console, describe::waiting_review, line::Line},
    plan::{PlanRunner, ReasonCode, SubtaskState, SubtaskStatus, TaskStatus, Watch},
};

const REFRESH: Duration = Duration::from_millis(250);
/// How long the record must be quiet before a program is told what holds the task up.
const QUIET: Duration = Duration::from_secs(1);
/// A table that is taller than the terminal could not be drawn over.
const LIVE_ROWS: usize = 18;

pub(super) async fn follow(
    context: &mut Context,
    store: Arc<dyn Store>,
    task: &Task,
    after: u64,
    ended: watch::Receiver<bool>,
) -> Result<(), Error> {
    let plans = super::runner(context, Arc::clone(&store))?;
    if context.console.is_json() {
        let holdups = Holdups {
            plans,
            task: task.id().clone(),
            watch: None,
            told: HashSet::new(),
            pause: QUIET,
        };
        return relay(&mut context.console, task.log(after), Catalog::new(store), holdups, ended)
            .await;
    }
    let workers = context.stores.launcher()?;
    let screen =
        Screen { store, workers, shown: None, reviews: HashSet::new(), asker: None, drawn_rows: 0 };
    screen.follow(&mut context.console, plans.watch(task.id()).await?, ended).await
}

/// For programs: each new envelope, and with an `ASK` or a `BLOCK` the review that it stands for.
async fn relay(
    console: &mut Console,
    mut log: Log,
    catalog: Catalog,
    mut holdups: Holdups,
    mut ended: watch::Receiver<bool>,
) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Place {
        session: SessionId,
        seq: u64,
    }
    loop {
        let entries = if *ended.borrow() {
            log.next_page().await?
        } else {
            tokio::select! {
                entries = log.follow() => entries?,
                _ = ended.changed() => continue,
                () = sleep(holdups.pause) => {
                    holdups.tell(console).await?;
                    continue;
                }
            }
        };
        if entries.is_empty() {
            return Ok(());
        }
        for entry in &entries {
            console.json(&Line::Envelope(entry)).await?;
            if let Body::Ask(note) | Body::Block(note) = entry.envelope.body()
                && let Ok(Place { session, seq }) = Place::deserialize(&note.data)
                // A session that cannot be read shows in the task's status, and must not end the run.
                && let Ok(Some(review)) = catalog.events(session, seq.saturating_sub(1)).next().await
                && matches!(review.event, Event::ReviewRequested(_))
            {
                console.json(&review).await?;
            }
        }
    }
}

/// Claims that only a person can free. The task's own record says nothing of them.
struct Holdups {
    plans: PlanRunner,
    task: TaskId,
    watch: Option<Watch>,
    told: HashSet<String>,
    pause: Duration,
}

impl Holdups {
    async fn tell(&mut self, console: &mut Console) -> Result<(), Error> {
        let started = Instant::now();
        let watch = match &mut self.watch {
            Some(watch) => watch,
            none => none.insert(self.plans.watch(&self.task).await?),
        };
        for words in watch.status().await?.agents().filter_map(abandoned_claim) {
            if self.told.insert(words.clone()) {
                console.warning(&words).await?;
            }
        }
        self.pause = QUIET.max(started.elapsed() * 10);
        Ok(())
    }
}

fn abandoned_claim(subtask: &SubtaskStatus) -> Option<String> {
    let reason =
        subtask.reason.as_ref().filter(|reason| reason.code == ReasonCode::ClaimAbandoned)?;
    Some(format!("{} {}", subtask.id, reason.message))
}

/// For people: a table that is drawn over itself on a terminal, and else a line for each change.
struct Screen {
    store: Arc<dyn Store>,
    workers: WorkerProgram,
    shown: Option<TaskStatus>,
    /// The reviews that have been asked or printed.
    reviews: HashSet<ReviewId>,
    /// With the review that it was given last.
    asker: Option<(Asker, ReviewId)>,
    drawn_rows: usize,
}

impl Screen {
    async fn follow(
        mut self,
        console: &mut Console,
        mut watch: Watch,
        mut ended: watch::Receiver<bool>,
    ) -> Result<(), Error> {
        loop {
            let (has_ended, started) = (*ended.borrow(), Instant::now());
            let status = watch.status().await?;
            // A large plan is looked at less often, so that showing it never costs more than running it.
            let pause = REFRESH.max(started.elapsed() * 10);
            self.offer_reviews(console, &status).await?;
            if !self.is_asking()
                && (self.shown.as_ref() != Some(&status)
                    || console.is_live() && self.drawn_rows == 0)
            {
                self.show(console, status).await?;
            }
            if has_ended {
                return self.erase(console).await;
            }
            let typed = async {
                match &mut self.asker {
                    Some((asker, _)) => (asker.typed().await, asker),
                    None => pending().await,
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                _ = ended.changed() => {}
                (typed, asker) = typed => asker.reply(console, typed).await?,
            }
        }
    }

    fn is_asking(&self) -> bool {
        self.asker.as_ref().is_some_and(|(asker, _)| asker.is_asking())
    }

    /// Asks the reviews one at a time, or says how to answer them if nobody is at the keyboard.
    async fn offer_reviews(
        &mut self,
        console: &mut Console,
        status: &TaskStatus,
    ) -> Result<(), Error> {
        let mut waiting =
            status.agents().flat_map(|row| row.reviews.iter().map(move |review| (row, review)));
        if let Some((asker, asked)) = &mut self.asker
            && !waiting.clone().any(|(_, review)| review.id == *asked)
        {
            asker.settled(console, *asked).await?;
        }
        while !self.is_asking()
            && let Some((row, review)) = waiting.next()
        {
            let Some(session) = row.session.filter(|_| self.reviews.insert(review.id)) else {
                continue;
            };
            self.erase(console).await?;
            if !console.is_interactive() {
                console.note(&format!("{}: {}", row.id, waiting_review(session, review))).await?;
                continue;
            }

            let session =
                Session::attach(Arc::clone(&self.store), session, self.workers.clone()).await?;
            let (asker, asked) =
                self.asker.get_or_insert_with(|| (Asker::new(session.clone()), review.id));
            *asked = review.id;
            asker.turn_to(session);
            console.note(&format!("{} asks:", row.id)).await?;
            asker.offer(console, review.clone()).await?;
        }
        Ok(())
    }

    async fn show(&mut self, console: &mut Console, status: TaskStatus) -> Result<(), Error> {
        self.erase(console).await?;
        let shown = self.shown.iter().flat_map(TaskStatus::agents);
        let shown: HashMap<_, _> = shown.map(|row| (&row.id, row)).collect();
        for subtask in status.agents() {
            let before = shown.get(&subtask.id);
            let change = describe::change(subtask);
            if !console.is_live() && before.is_none_or(|before| describe::change(before) != change)
            {
                console.note(&change).await?;
            }
            if let Some(words) = abandoned_claim(subtask)
                .filter(|_| before.is_none_or(|before| before.reason != subtask.reason))
            {
                console.warning(&words).await?;
            }
            if let Some(command) = subtask.remedy(&status.task)
                && subtask.state == SubtaskState::NeedsInput
                && before.is_none_or(|before| before.reason != subtask.reason)
            {
                console.note(&format!("{} waits for you: {command}", subtask.id)).await?;
            }
        }
        if console.is_live() {
            let table = describe::table(&status, LIVE_ROWS);
            // With wrapping off, each row takes one line however narrow the terminal is.
            console.write_out(b"\x1b[?7l").await?;
            console.say(&table.join("\n")).await?;
            console.write_out(b"\x1b[?7h").await?;
            self.drawn_rows = table.len();
        }
        self.shown = Some(status);
        Ok(())
    }

    async fn erase(&mut self, console: &mut Console) -> Result<(), Error> {
        match std::mem::take(&mut self.drawn_rows) {
            0 => Ok(()),
            rows => console.write_out(format!("\x1b[{rows}F\x1b[J").as_bytes()).await,
        }
    }
}
