//! Finding a prompt's turn in a transcript.
//!
//! Rows form a tree, and branches of it may interleave in the file. A turn is its prompt's row and
//! that row's descendants, short of the next prompt. One pass notes where those rows are, and only
//! they are then read in full.

use std::{
    collections::{HashSet, VecDeque},
    io::{self, Read, Seek},
    mem,
};

use collab_core::TurnId;
use harness_session::host::Recorded;

use super::{
    rows::{Link, Row, Rows, too_long},
    verdict::Verdict,
};

/// How many rows a child may come before its parent in the file.
const REORDERING: usize = 256;

#[derive(Default)]
struct Turn {
    /// The prompt's id. `None` means a background session's first prompt, whose id we do not choose.
    id: Option<String>,
    absorbed: bool,
    /// A tool ran for it, even if its own row never reached the disk.
    had_effects: bool,
    /// The host restarted the session and told it to continue.
    continued: bool,
    prompt_id: Option<String>,
    members: HashSet<String>,
    /// Where its rows start, parents before children.
    offsets: Vec<u64>,
}

/// Says what became of each of `ids`, in order.
pub(super) fn read(source: impl Read + Seek, ids: &[TurnId]) -> io::Result<Vec<Recorded>> {
    let turn = |id: &TurnId| Turn { id: Some(id.to_string()), ..Turn::default() };
    let mut turns: Vec<_> = ids.iter().map(turn).collect();
    let mut rows = Rows::new(source);
    locate(&mut rows, &mut turns)?;
    turns.iter().map(|turn| turn.recorded(&mut rows)).collect()
}

/// Says what became of a background session's first prompt, and whether a restart continued it.
pub(super) fn read_first(source: impl Read + Seek) -> io::Result<(Recorded, bool)> {
    let (mut rows, mut turn) = (Rows::new(source), Turn::default());
    locate(&mut rows, std::slice::from_mut(&mut turn))?;
    Ok((turn.recorded(&mut rows)?, turn.continued))
}

fn locate(rows: &mut Rows<impl Read + Seek>, turns: &mut [Turn]) -> io::Result<()> {
    let mut recent = VecDeque::new();
    loop {
        let offset = rows.offset();
        let link = match rows.next::<Link>()? {
            Some(Row::Read(link)) if !link.is_sidechain => link,
            Some(Row::Read(_) | Row::Broken) => continue,
            Some(Row::TooLong) => return Err(too_long(offset)),
            None => return Ok(()),
        };
        let mut claimed = false;
        for turn in turns.iter_mut() {
            turn.had_effects |= turn.id.is_some() && link.prompt_uuid == turn.id;
            turn.absorbed |= turn.id.is_some() && link.attachment.source_uuid == turn.id;
            if turn.starts_with(&link) {
                // Merged prompts share a row. The first that was asked for stands for the turn.
                if mem::replace(&mut claimed, true) {
                    turn.absorbed = true;
                    continue;
                }
                turn.prompt_id.clone_from(&link.prompt_id);
            } else if !turn.continues_with(&link) {
                continue;
            }
            turn.join(&link, offset, &recent);
        }
        if !link.uuid.is_empty() {
            if recent.len() == REORDERING {
                recent.pop_front();
            }
            recent.push_back((link, offset));
        }
    }
}

impl Turn {
    fn starts_with(&self, link: &Link) -> bool {
        link.r#type == "user"
            && match &self.id {
                Some(id) => link.uuid == *id || link.merged_send_uuids.contains(id),
                None => self.offsets.is_empty(),
            }
    }

    /// The daemon's "Continue from where you left off" belongs to no prompt.
    fn is_restart(&self, link: &Link) -> bool {
        self.id.is_none() && link.r#type == "user" && link.is_meta && link.prompt_id.is_none()
    }

    fn continues_with(&self, link: &Link) -> bool {
        link.parent().is_some_and(|parent| self.members.contains(parent))
            && (link.r#type != "user"
                || link.source_tool_assistant_uuid.is_some()
                || self.is_restart(link)
                || link.is_compact_summary
                || link.interrupted_by_cancel
                || (link.prompt_id.is_some() && link.prompt_id == self.prompt_id))
    }

    /// Adds a row, and then those of its descendants that came before it.
    fn join(&mut self, link: &Link, offset: u64, recent: &VecDeque<(Link, u64)>) {
        let mut joining = vec![(link, offset)];
        while let Some((link, offset)) = joining.pop() {
            if self.members.insert(link.uuid.clone()) {
                self.offsets.push(offset);
                self.continued |= self.is_restart(link);
                let children = recent.iter().rev().filter(|(child, _)| {
                    child.parent() == Some(&link.uuid) && self.continues_with(child)
                });
                joining.extend(children.map(|(child, offset)| (child, *offset)));
            }
        }
    }

    fn recorded(&self, rows: &mut Rows<impl Read + Seek>) -> io::Result<Recorded> {
        if self.offsets.is_empty() {
            return Ok(match (self.absorbed, self.had_effects) {
                (true, _) => Recorded::Absorbed,
                (_, true) => Recorded::Unfinished,
                _ => Recorded::Absent,
            });
        }
        let mut verdict = Verdict::default();
        for &offset in &self.offsets {
            rows.seek(offset)?;
            if let Some(Row::Read(body)) = rows.next()? {
                verdict.note(body);
            }
        }
        Ok(verdict
            .outcome()
            .map_or(Recorded::Unfinished, |outcome| Recorded::Ended(outcome.into())))
    }
}
