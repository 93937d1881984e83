//! Finding a prompt's turn in a transcript.
//!
//! Rows form a tree, and branches of it may interleave in the file. A turn is its prompt's row and
//! that row's descendants, short of the next prompt. One pass notes where those rows are, and only
//! they are then read in full.

use std::{
    collections::{HashSet, VecDeque},
    io::{self, Read, Seek},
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
    id: String,
    absorbed: bool,
    /// A tool ran for it, even if its own row never reached the disk.
    had_effects: bool,
    prompt_id: Option<String>,
    members: HashSet<String>,
    /// Where its rows start, parents before children.
    offsets: Vec<u64>,
}

/// Says what became of each of `ids`, in order.
pub(super) fn read(source: impl Read + Seek, ids: &[TurnId]) -> io::Result<Vec<Recorded>> {
    let mut turns: Vec<_> =
        ids.iter().map(|id| Turn { id: id.to_string(), ..Turn::default() }).collect();
    let mut rows = Rows::new(source);
    let mut recent = VecDeque::new();
    loop {
        let offset = rows.offset();
        let link: Link = match rows.next()? {
            Some(Row::Read(link)) => link,
            Some(Row::Broken) => continue,
            Some(Row::TooLong) => return Err(too_long(offset)),
            None => break,
        };
        if link.is_sidechain {
            continue;
        }
        let mut claimed = false;
        for turn in &mut turns {
            turn.had_effects |= link.prompt_uuid.as_ref() == Some(&turn.id);
            turn.absorbed |= link.attachment.source_uuid.as_ref() == Some(&turn.id);
            if link.r#type == "user"
                && (link.uuid == turn.id || link.merged_send_uuids.contains(&turn.id))
            {
                // Merged prompts share a row. The first that was asked for stands for the turn.
                if claimed {
                    turn.absorbed = true;
                } else {
                    turn.prompt_id.clone_from(&link.prompt_id);
                    turn.join(&link, offset, &recent);
                }
                claimed = true;
            } else if turn.continues_with(&link) {
                turn.join(&link, offset, &recent);
            }
        }
        if !link.uuid.is_empty() {
            if recent.len() == REORDERING {
                recent.pop_front();
            }
            recent.push_back((link, offset));
        }
    }
    turns.iter().map(|turn| turn.recorded(&mut rows)).collect()
}

impl Turn {
    fn continues_with(&self, link: &Link) -> bool {
        let parent = link.parent_uuid.as_ref().or(link.logical_parent_uuid.as_ref());
        parent.is_some_and(|parent| self.members.contains(parent))
            && (link.r#type != "user"
                || link.source_tool_assistant_uuid.is_some()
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
                let children = recent.iter().rev().filter(|(child, _)| {
                    child.parent_uuid.as_ref() == Some(&link.uuid) && self.continues_with(child)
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
