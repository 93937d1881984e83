//! `collab task run`: coordinating a plan, and showing how it goes.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use collab_core::{
    Code, Error, ReviewId, SessionId,
    task::{Body, Log, Task},
};
use harness_session::{Catalog, Event};
use serde::Deserialize;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::describe;
use crate::{
    cli::{Context, Exit, console::Console, describe::waiting_review, line::Line},
    plan::{Plan, PlanRunner, SubtaskState, TaskState, TaskStatus},
};

const REFRESH: Duration = Duration::from_millis(250);
/// A table that is taller than the terminal could not be drawn over.
const LIVE_ROWS: usize = 18;

pub(super) async fn run(context: &mut Context, file: &Path) -> Result<Exit, Error> {
    // A bad plan makes no store.
    let plan = match context.stores.existing().await? {
        Some(store) => super::runner(context, store)?.load(file).await?,
        None => Plan::load(file).await?,
    };
    let store = context.stores.open().await?;
    let plans = super::runner(context, Arc::clone(&store))?;
    if proc_group::inside_tree() {
        let warning = "this runs inside another session's process tree; the agents that it starts end when that tree does";
        context.console.warning(warning).await?;
    }
    let run = plans.start(&plan).await?;
    let (task, (report_end, ended)) = (run.task(), watch::channel(false));
    let log = task.log(task.position().await?);
    let finish = async {
        match run.finish().await {
            // Nothing more can be shown either.
            Err(error) if matches!(error.code(), Code::LeaseLost | Code::StoreUnavailable) => {
                Err(error)
            }
            finished => {
                report_end.send_replace(true);
                Ok(finished)
            }
        }
    };
    let show = async {
        if context.console.is_json() {
            relay(&mut context.console, log, Catalog::new(store), ended).await
        } else {
            Screen::default().follow(&mut context.console, &plans, &task, ended).await
        }
    };
    let finished = tokio::select! {
        both = async { tokio::try_join!(finish, show) } => both?.0,
        Ok(()) = tokio::signal::ctrl_c() => {
            let warning = "the agents go on; run the plan again to follow them, or stop each with `collab task cancel`";
            return context.console.warning(warning).await.map(|()| Exit::Abandoned);
        }
    };
    match finished {
        Ok(status) => conclude(context, &status).await,
        Err(error) => super::print(context, &plans.status(plan.id()).await?).await.and(Err(error)),
    }
}

async fn conclude(context: &mut Context, status: &TaskStatus) -> Result<Exit, Error> {
    if context.console.is_json() {
        for subtask in
            status.subtasks.iter().filter(|subtask| subtask.state == SubtaskState::Unknown)
        {
            context.console.warning(&describe::advice(status, subtask).join("\n")).await?;
        }
    }
    super::print(context, status).await?;
    Ok(match status.state {
        TaskState::Completed => Exit::Done,
        TaskState::Failed | TaskState::Cancelled => Exit::Failed,
        TaskState::Running | TaskState::NeedsInput => Exit::Unproven,
    })
}

/// For programs: each new envelope, and with an `ASK` or a `BLOCK` the review that it stands for.
async fn relay(
    console: &mut Console,
    mut log: Log,
    catalog: Catalog,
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

/// For people: a table that is drawn over itself on a terminal, and else a line for each change.
#[derive(Default)]
struct Screen {
    shown: Option<TaskStatus>,
    reviews: HashSet<ReviewId>,
    drawn_rows: usize,
}

impl Screen {
    async fn follow(
        mut self,
        console: &mut Console,
        plans: &PlanRunner,
        task: &Task,
        mut ended: watch::Receiver<bool>,
    ) -> Result<(), Error> {
        loop {
            let (has_ended, started) = (*ended.borrow(), Instant::now());
            let status = plans.status(task.id()).await?;
            // A large plan is looked at less often, so that showing it never costs more than running it.
            let pause = REFRESH.max(started.elapsed() * 10);
            if self.shown.as_ref() != Some(&status) {
                self.show(console, status).await?;
            }
            if has_ended {
                return self.erase(console).await;
            }
            tokio::select! {
                () = sleep(pause) => {}
                _ = ended.changed() => {}
            }
        }
    }

    async fn show(&mut self, console: &mut Console, status: TaskStatus) -> Result<(), Error> {
        self.erase(console).await?;
        for (place, subtask) in status.subtasks.iter().enumerate() {
            let before = self.shown.as_ref().and_then(|shown| shown.subtasks.get(place));
            if !console.is_live() && before != Some(subtask) {
                console.note(&describe::change(subtask)).await?;
            }
            for (session, review) in
                subtask.reviews.iter().filter_map(|review| Some((subtask.session?, review)))
            {
                if self.reviews.insert(review.id) {
                    console
                        .note(&format!("{}: {}", subtask.id, waiting_review(session, review)))
                        .await?;
                }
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
