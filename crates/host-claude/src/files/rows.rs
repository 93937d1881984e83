//! A transcript's rows, read one at a time.

use std::{
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::PathBuf,
};

use harness_session::host::parse_line;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::wire::{message::Message, tolerant};

/// The longest row that is held in memory. A row may carry a tool's output twice.
const ROW_BYTES: u64 = 128 * 1024 * 1024;

tolerant! {
    /// A row's place in the conversation. Reading it skips the row's bulk.
    #[serde(rename_all = "camelCase")]
    struct Link {
        r#type: String,
        uuid: String,
        parent_uuid: Option<String>,
        /// Joins a compaction to the rows before it.
        logical_parent_uuid: Option<String>,
        is_sidechain: bool,
        /// Shared by the `user` rows of one turn.
        prompt_id: Option<String>,
        merged_send_uuids: Vec<String>,
        /// On the `call-started` row that precedes a tool with effects.
        prompt_uuid: Option<String>,
        #[serde(rename = "sourceToolAssistantUUID")]
        source_tool_assistant_uuid: Option<String>,
        is_compact_summary: bool,
        /// The host wrote it, though it stands as the user's.
        is_meta: bool,
        interrupted_by_cancel: bool,
        attachment: Absorbed,
    }

    struct Absorbed {
        /// The id of a steer that the turn took in.
        source_uuid: Option<String>,
    }

    /// A row's content.
    #[serde(rename_all = "camelCase")]
    struct Body {
        r#type: String,
        subtype: String,
        message: Message,
        content: String,
        attachment: Attachment,
        is_compact_summary: bool,
        interrupted_by_cancel: bool,
        tool_ends_turn: bool,
        /// A hook kept the prompt from the model.
        prevent_continuation: bool,
        /// `harness` on a row that the host wrote in the user's name.
        row_source: String,
        is_api_error_message: bool,
        api_error_status: Option<u64>,
        error: String,
    }

    #[serde(rename_all = "camelCase")]
    struct Attachment {
        r#type: String,
        data: Option<Value>,
        hook_name: String,
        message: String,
    }

    /// What a row says of the conversation's settings.
    #[serde(rename_all = "camelCase")]
    struct Context {
        r#type: String,
        uuid: String,
        is_sidechain: bool,
        cwd: Option<PathBuf>,
        permission_mode: String,
        attachment: Attachment,
        message: Author,
    }

    struct Author {
        model: Option<String>,
    }
}

impl Link {
    pub(super) fn parent(&self) -> Option<&String> {
        self.parent_uuid.as_ref().or(self.logical_parent_uuid.as_ref())
    }
}

/// One line of a transcript.
pub(super) enum Row<T> {
    Read(T),
    /// Not JSON, as when the host was killed while it wrote. The host skips these too.
    Broken,
    TooLong,
}

pub(super) struct Rows<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    offset: u64,
}

impl<R: Read + Seek> Rows<R> {
    pub(super) fn new(source: R) -> Self {
        Self { reader: BufReader::with_capacity(64 * 1024, source), line: Vec::new(), offset: 0 }
    }

    /// Where the next row starts.
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn seek(&mut self, offset: u64) -> io::Result<()> {
        self.offset = self.reader.seek(SeekFrom::Start(offset))?;
        Ok(())
    }

    pub(super) fn next<T: DeserializeOwned>(&mut self) -> io::Result<Option<Row<T>>> {
        self.line.clear();
        let read = self.reader.by_ref().take(ROW_BYTES).read_until(b'\n', &mut self.line)? as u64;
        self.offset += read;
        if read == ROW_BYTES && !self.line.ends_with(b"\n") {
            self.offset += self.reader.skip_until(b'\n')? as u64;
            return Ok(Some(Row::TooLong));
        }
        let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
        Ok((read > 0).then(|| parse_line(line).map_or(Row::Broken, Row::Read)))
    }
}

pub(super) fn too_long(offset: u64) -> io::Error {
    let message =
        format!("the transcript's row at byte {offset} is over the limit of {ROW_BYTES} bytes");
    io::Error::new(io::ErrorKind::InvalidData, message)
}
