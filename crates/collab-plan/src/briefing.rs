//! What an attempt is told beside its prompt.

use std::sync::Arc;

use collab_core::{
    Error,
    task::{SubtaskId, Task},
};

use crate::{
    PlanRunner, ReasonCode,
    definition::{Role, Step},
    journal::{Journal, whole},
    machine::{Attempt, Item, Letter, Phase, Place, State, Subtask, Text, some_of},
    words,
};

/// The most that is added to a prompt.
pub(crate) const MAX_BYTES: usize = 256 * 1024;
/// The most of one report or one check's output that is passed on.
pub(crate) const PIECE_BYTES: usize = 60 * 1024;

/// Marks where the middle of a text is left out. No space follows it, after which an `@` would have
/// a meaning again.
pub(crate) const MARK: &str = "\n[… cut …]";

/// The parts of an attempt's prompt.
#[derive(Debug, Clone)]
pub(crate) struct Briefing {
    step: Arc<Step>,
    reports: Vec<(SubtaskId, Text)>,
    last_failure: Option<Text>,
    was_cut_short: bool,
    /// Under `[land]`: how many conflicts its work has met, and the files that have one now.
    worktree: Option<(u32, Vec<String>)>,
    news: Vec<Piece>,
    /// How its last attempt ended.
    last_end: Option<ReasonCode>,
}

/// An [`Item`] with all that it takes to tell it.
#[derive(Debug, Clone)]
pub(crate) enum Piece {
    Letter(Letter),
    End { id: SubtaskId, how: words::Ending, text: Text },
}

impl Piece {
    pub(crate) fn of(state: &State, item: &Item) -> Option<Self> {
        let id = match item {
            Item::Letter(id) => return state.mail.letter(*id).cloned().map(Self::Letter),
            Item::End(id, _) => id,
        };
        let delegate = &state.subtasks[state.graph.place(id)?];
        let (how, text) = match delegate.closing().map(|(end, _)| end) {
            _ if delegate.is_active() => (words::Ending::Blocked, None),
            Some(end) if end.commit.is_some() => (words::Ending::Landed, report(delegate)),
            _ if delegate.is_completed() => (words::Ending::Completed, report(delegate)),
            Some(end) if delegate.has_failed() => (words::Ending::Failed, Some(&end.text)),
            _ => (words::Ending::Cancelled, None),
        };
        Some(Self::End { id: id.clone(), how, text: text.cloned().unwrap_or_default() })
    }

    /// A report is cut to `limit` bytes. A letter is short as it is.
    pub(crate) async fn tell(&self, task: &Task, limit: usize) -> Result<String, Error> {
        Ok(match self {
            Self::Letter(letter) => words::letter(letter),
            Self::End { id, how, text } => {
                words::ending(id, *how, &cut(&whole(task, text).await?, limit))
            }
        })
    }
}

/// A person may have closed it without a report.
fn report(subtask: &Subtask) -> Option<&Text> {
    let report = subtask.attempt.as_ref()?.report.as_ref().map(|report| &report.verdict);
    Some(&report.or(subtask.closing().map(|(end, _)| end))?.text)
}

impl Briefing {
    pub(crate) fn of(state: &State, place: Place) -> Self {
        let report = |&earlier: &Place| {
            let earlier = Some(&state.subtasks[earlier]).filter(|it| it.is_completed())?;
            Some((earlier.step.name().clone(), report(earlier)?.clone()))
        };
        let subtask = &state.subtasks[place];
        Self {
            step: Arc::clone(&subtask.step),
            reports: state.graph.needs[place].iter().filter_map(report).collect(),
            last_failure: subtask.last_failure.clone(),
            was_cut_short: subtask.was_cut_short,
            worktree: match subtask.open() {
                Some(Attempt { phase: Phase::Prepared(workspace), .. }) if state.land.is_some() => {
                    Some((subtask.files.conflicts, workspace.conflicts.clone()))
                }
                _ => None,
            },
            news: state
                .unheard(&subtask.who())
                .iter()
                .filter_map(|it| Piece::of(state, it))
                .collect(),
            last_end: subtask.last_end,
        }
    }

    /// The subtask's prompt, the reports of those that it comes after, and how its earlier attempts
    /// ended. A conversation that goes on gets all of it too, since a host that met a limit at once
    /// may have saved nothing.
    pub(crate) async fn prompt(&self, task: &Task) -> Result<String, Error> {
        let (step, mut others) = (&self.step, String::new());
        for (id, report) in &self.reports {
            others += &words::earlier_report(id, &cut(&whole(task, report).await?, self.share()));
        }
        others += &self.news(task).await?;
        let mut prompt = step.job.teamwork.lead.as_ref().map(words::delegated).unwrap_or_default();
        prompt += &step.prompt;
        prompt += &cut(&as_text(step, others), MAX_BYTES - PIECE_BYTES - 8 * 1024);
        let mut add = |paragraph: &str| prompt.extend(["\n\n", paragraph]);
        match step.job.terms.team {
            Some(Role::Lead) => add(words::LEAD),
            Some(Role::Member) => add(words::MEMBER),
            None => {}
        }
        if self.worktree.is_some() && !step.job.terms.only_reads() {
            add(words::WORKTREE);
        }
        if let Some(why) = &self.last_failure {
            add(&words::failure(&cut(&as_text(step, whole(task, why).await?), PIECE_BYTES)));
        }
        self.conflicts().inspect(|conflicts| add(conflicts));
        if self.was_cut_short {
            add(words::CUT_SHORT);
        }
        Ok(prompt)
    }

    /// What a conversation is told in place of all that, if its last turn went well.
    pub(crate) async fn sequel(&self, task: &Task) -> Result<Option<String>, Error> {
        Ok(match self.last_end {
            Some(ReasonCode::NoVerdict) => Some(words::ASK_AGAIN.to_owned()),
            Some(ReasonCode::Asleep) => {
                let conflicts = self.conflicts().map(|it| format!("\n\n{it}")).unwrap_or_default();
                Some([words::WOKEN, &self.news(task).await?, &conflicts].concat())
            }
            _ => None,
        })
    }

    fn share(&self) -> usize {
        (MAX_BYTES - 2 * PIECE_BYTES) / (self.reports.len() + self.news.len()).max(1)
    }

    async fn news(&self, task: &Task) -> Result<String, Error> {
        let mut news = String::new();
        for piece in &self.news {
            news.extend(["\n\n", &piece.tell(task, self.share()).await?]);
        }
        Ok(news)
    }

    fn conflicts(&self) -> Option<String> {
        match &self.worktree {
            Some((_, files)) if !files.is_empty() => {
                Some(words::conflicts(&cut(&as_text(&self.step, some_of(files)), 4 * 1024)))
            }
            Some((1.., _)) => Some(words::OVERLAP.to_owned()),
            _ => None,
        }
    }
}

/// A judge's prompt: the assignment, each writer's report and diff, and last the plan's own words.
pub(crate) async fn for_judge(
    plans: &PlanRunner,
    journal: &Journal,
    place: Place,
) -> Result<String, Error> {
    let (state, step) = (&journal.state, &journal.state.subtasks[place].step);
    let landing = journal.landing.of_work(plans, &state.task, step.job.terms.on.is_some()).await?;
    let writers = state.contenders(place);
    let (share, mut case) = ((MAX_BYTES - 2 * PIECE_BYTES) / writers.len().max(1), String::new());
    for (index, writer) in writers.iter().map(|&it| &state.subtasks[it]).enumerate() {
        if index == 0 {
            case += &words::assignment(&cut(&writer.step.prompt, PIECE_BYTES / 2));
        }
        let Some((work, report)) = writer.files.work.as_ref().zip(report(writer)) else { continue };
        let diff = landing.repository().diff(work).await?;
        case += &words::exhibit(
            writer.step.candidate().filter(|_| writers.len() > 1),
            (&work.base, &work.commit),
            &cut(&whole(journal.task(), report).await?, share / 4),
            &cut(&String::from_utf8_lossy(&diff), share / 4 * 3),
        );
    }
    Ok(words::judge(writers.len(), &cut(&as_text(step, case), MAX_BYTES - 8 * 1024), &step.prompt))
}

/// Where the host expands `@path` in the prompt, keeps it from doing so in what others wrote.
fn as_text(step: &Step, text: String) -> String {
    if !(step.job.options.interpret || step.job.terms.background) {
        return text;
    }
    let escape = |piece: &str| match piece.strip_suffix('@') {
        Some(before) if !before.ends_with(|last: char| last.is_ascii_graphic()) => {
            format!("{before}\\@")
        }
        _ => piece.to_owned(),
    };
    text.split_inclusive('@').map(escape).collect()
}

/// The text's start and end, with a mark where the middle is left out to fit `limit` bytes.
pub(crate) fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub(MARK.len()) / 2;
    let (start, end) = (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
    [&text[..start], MARK, &text[end..]].concat()
}
