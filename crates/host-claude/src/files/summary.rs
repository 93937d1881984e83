//! What a conversation last ran with. The end of its transcript nearly always says.

use std::{
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
};

use super::rows::{Context, Row, Rows};
use crate::{PermissionMode, wire::message::SYNTHETIC};

const FIRST_WINDOW: u64 = 256 * 1024;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Summary {
    pub(super) cwd: Option<PathBuf>,
    pub(super) model: Option<String>,
    pub(super) mode: Option<PermissionMode>,
    pub(super) last_message: Option<String>,
    pub(super) has_deferred_tool: bool,
}

impl Summary {
    /// Reads ever more of the file's end, until nothing is missing or all is read.
    pub(super) fn read(source: &mut (impl Read + Seek)) -> io::Result<Self> {
        let length = source.seek(SeekFrom::End(0))?;
        let mut rows = Rows::new(source);
        let mut window = FIRST_WINDOW;
        loop {
            // A window starts within a row, whose rest then reads as broken.
            rows.seek(length.saturating_sub(window))?;
            let mut summary = Self::default();
            while let Some(row) = rows.next()? {
                if let Row::Read(row) = row {
                    summary.note(row);
                }
            }
            let whole = summary.cwd.is_some() && summary.model.is_some() && summary.mode.is_some();
            if whole || window >= length {
                return Ok(summary);
            }
            window = window.saturating_mul(16);
        }
    }

    fn note(&mut self, row: Context) {
        if row.is_sidechain {
            return;
        }
        if !row.permission_mode.is_empty() {
            self.mode = row.permission_mode.parse().ok();
            // Other rows follow the agent's shell into subfolders.
            self.cwd = row.cwd.or(self.cwd.take());
        } else if self.cwd.is_none() {
            self.cwd = row.cwd;
        }
        self.model = row.message.model.filter(|model| model != SYNTHETIC).or(self.model.take());
        if matches!(row.r#type.as_str(), "user" | "assistant") {
            (self.last_message, self.has_deferred_tool) = (Some(row.uuid), false);
        }
        self.has_deferred_tool |= row.attachment.r#type == "hook_deferred_tool";
    }
}
