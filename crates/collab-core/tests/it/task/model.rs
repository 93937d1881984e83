//! What the rules say, written the plain way: whole histories, and claims compared as text.

use collab_core::{Code, task::Submitted};

pub(crate) const PATHS: [&str; 5] = ["/p/", "/p/a/", "/p/a/x/", "/p/a-b/", "/p/b/"];

/// Whether it writes, and an index into `PATHS`.
pub(crate) type Wanted = (bool, usize);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Who {
    Lead,
    Operator,
    Agent(u8),
}

#[derive(Debug, Clone)]
pub(crate) enum Say {
    Assign { to: u8, claims: Vec<Wanted> },
    Ack,
    Block,
    Report,
    Lost,
    Cancel,
    Resolve,
    Retry,
}

#[derive(Debug, Default)]
pub(crate) struct Run {
    pub(crate) agent: u8,
    pub(crate) claims: Vec<Wanted>,
    pub(crate) acked: bool,
    pub(crate) blocked: bool,
    pub(crate) reported: bool,
    pub(crate) lost: bool,
    pub(crate) retried: bool,
    pub(crate) closed: Option<&'static str>,
}

impl Run {
    pub(crate) fn state(&self) -> &'static str {
        match self {
            Run { closed: Some(state), .. } => state,
            Run { lost: true, .. } => "unknown",
            Run { reported: true, .. } => "running",
            Run { blocked: true, .. } => "needs_input",
            Run { acked: true, .. } => "accepted",
            _ => "assigned",
        }
    }
}

/// Two tasks of two subtasks each: slots 0 and 1, and slots 2 and 3.
#[derive(Debug, Default)]
pub(crate) struct Model {
    pub(crate) handoffs: [u64; 2],
    pub(crate) runs: [Vec<Run>; 4],
}

pub(crate) fn clash(one: Wanted, other: Wanted) -> bool {
    let (a, b) = (PATHS[one.1], PATHS[other.1]);
    (one.0 || other.0) && (a.starts_with(b) || b.starts_with(a))
}

impl Model {
    pub(crate) fn say(
        &mut self,
        slot: usize,
        number: usize,
        who: Who,
        stale: bool,
        say: &Say,
    ) -> Result<Submitted, Code> {
        let count = self.runs[slot].len();
        let latest = self.runs[slot].last().filter(|_| number == count);
        let is_assignee = latest.is_some_and(|run| who == Who::Agent(run.agent));
        let (has_epoch, allowed) = match say {
            Say::Ack | Say::Block | Say::Report => (false, is_assignee || latest.is_none()),
            Say::Lost if is_assignee => (false, true),
            Say::Assign { .. } => (true, who == Who::Lead),
            Say::Resolve => (true, who == Who::Operator),
            Say::Lost | Say::Cancel | Say::Retry => (true, !matches!(who, Who::Agent(_))),
        };
        refuse(has_epoch && stale, Code::StaleEpoch)?;
        refuse(!allowed, Code::WrongSender)?;

        if let Say::Assign { to, claims } = say {
            let last = self.runs[slot].last();
            refuse(last.is_some_and(|run| run.closed.is_none()), Code::AttemptOpen)?;
            refuse(last.is_some_and(|run| run.lost && !run.retried), Code::RetryRequired)?;
            refuse(number != count + 1, Code::AttemptMismatch)?;
            let open = self.runs.iter().flatten().filter(|run| run.closed.is_none());
            let mut held = open.flat_map(|run| &run.claims);
            refuse(held.any(|a| claims.iter().any(|b| clash(*a, *b))), Code::ClaimConflict)?;
            self.runs[slot].push(Run { agent: *to, claims: claims.clone(), ..Run::default() });
            return Ok(Submitted::Applied);
        }
        refuse(count == 0, Code::UnknownSubtask)?;
        refuse(number == 0 || number > count, Code::AttemptMismatch)?;
        let run = &mut self.runs[slot][number - 1];
        match say {
            Say::Retry if number == count => {
                refuse(run.closed.is_none(), Code::AttemptOpen)?;
                run.retried = true;
            }
            Say::Report if run.closed.is_some() || run.reported => return Ok(Submitted::Kept),
            _ if run.closed.is_some() => return Err(Code::AttemptClosed),
            Say::Block | Say::Report if !run.acked => return Err(Code::NotAcknowledged),
            Say::Block if run.lost || run.reported => return Ok(Submitted::Kept),
            Say::Ack => run.acked = true,
            Say::Block => run.blocked = true,
            Say::Report => run.reported = true,
            Say::Lost => run.lost = true,
            Say::Resolve => run.closed = Some("failed"),
            Say::Cancel | Say::Retry | Say::Assign { .. } => {}
        }
        Ok(Submitted::Applied)
    }

    /// Accepts the latest attempt's report or cancels it, on a proof that may be too weak.
    pub(crate) fn close(
        &mut self,
        slot: usize,
        accept: bool,
        proof: (bool, bool),
    ) -> Result<(), Code> {
        let (stopped, contained) = proof;
        let run = self.runs[slot].last_mut().ok_or(Code::UnknownSubtask)?;
        refuse(!run.acked, Code::NotAcknowledged)?;
        refuse(run.closed.is_some(), Code::AttemptClosed)?;
        refuse(!stopped, Code::ProofInsufficient)?;
        refuse(accept && !run.reported, Code::NoReport)?;
        refuse(!contained, Code::ProofInsufficient)?;
        run.closed = Some(if accept { "completed" } else { "cancelled" });
        Ok(())
    }
}

fn refuse(when: bool, code: Code) -> Result<(), Code> {
    if when { Err(code) } else { Ok(()) }
}
