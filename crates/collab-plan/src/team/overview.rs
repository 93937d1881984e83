//! The tool `status`.

use std::sync::Arc;

use collab_core::Error;
use harness_session::{Balance, SharedBudget};

use super::{Teammate, wait::REPLY_BYTES};
use crate::{
    SubtaskState,
    briefing::cut,
    journal::whole,
    machine::Text,
    status::{self, Texts},
    words::{self, quoted},
};

const MAX_ROWS: usize = 40;

impl Teammate {
    pub(super) async fn overview(&self) -> Result<String, Error> {
        let mut journal = self.journal.lock().await;
        journal.catch_up(|_| ()).await?;
        let (state, own) = (&journal.state, self.caller.who(&journal.state));
        let status = status::read(&self.plans, &journal, Texts::Starts).await?;
        let mut lines = vec![format!("Task {}: {}.", status.task, status.state)];
        lines.extend(status.branch.map(|branch| format!("Work is merged into {branch}.")));
        let budget = SharedBudget::new(Arc::clone(&self.plans.store), state.task.as_str());
        lines.push(budget_left(&budget.balance().await?));

        let mut rows: Vec<_> = (status.subtasks.iter())
            .filter_map(|row| {
                Some((row, &state.subtasks[state.front(state.graph.place(&row.id)?)]))
            })
            .collect();
        let is_own = |subtask: &crate::machine::Subtask| {
            subtask.step.job.teamwork.lead.as_ref() == Some(&own)
        };
        rows.sort_by_key(|(row, subtask)| (!is_own(subtask), row.state == SubtaskState::Completed));
        let share = REPLY_BYTES * 2 / 3 / rows.len().clamp(1, MAX_ROWS);
        for (row, subtask) in rows.iter().take(MAX_ROWS) {
            let whose = match () {
                () if subtask.who() == own => " (you)",
                () if is_own(subtask) => " (your delegate)",
                () => "",
            };
            let landed = if row.commit.is_some() { ", merged" } else { "" };
            lines.push(format!("\n{}{whose}: {}{landed}", row.id, row.state));
            let report = subtask.attempt.as_ref().and_then(|it| it.report.as_ref());
            let text = match (&row.question, &row.reason) {
                (Some(question), _) => format!("Its question: {}", question.text),
                (_, Some(reason)) => reason.message.clone(),
                _ => {
                    whole(journal.task(), report.map_or(&Text::default(), |it| &it.verdict.text))
                        .await?
                }
            };
            lines.extend((!text.is_empty()).then(|| quoted(&cut(&text, share))));
        }
        lines.extend(
            (rows.len() > MAX_ROWS).then(|| format!("\nAnd {} more.", rows.len() - MAX_ROWS)),
        );
        if self.caller.delegation(state).is_some() {
            let open = state.delegates(&own).iter().filter(|(_, has_ended)| !has_ended).count();
            lines.push(format!("\n{}", words::still_open(open)));
        }
        Ok(cut(&lines.join("\n"), REPLY_BYTES))
    }
}

fn budget_left(Balance { budget, until, spent, .. }: &Balance) -> String {
    let left: Vec<_> = [
        budget.tokens.map(|most| format!("{} tokens", most.saturating_sub(spent.tokens))),
        budget.cost.map(|most| format!("${:.2}", (most - spent.cost).max(0.0))),
        until.map(|until| format!("the time until {until:.0}")),
    ]
    .into_iter()
    .flatten()
    .collect();
    match left.is_empty() {
        true => "It has no budget.".to_owned(),
        false => format!("Its budget has left: {}.", left.join(", ")),
    }
}
