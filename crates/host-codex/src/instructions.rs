//! Appended instructions.
//!
//! Codex tells the model a thread's developer instructions only at its start and after a compaction,
//! and takes them in place of the user's own. So the user's are kept in front of them, and a thread
//! that was last told others gets the new ones as a message.

use collab_core::Error;
use serde_json::{Value, json};

use crate::{
    app_server::{Client, protocol::Thread},
    files,
};

const TAG: &str = "<caller_instructions>";

#[derive(Debug)]
pub(crate) struct Instructions(String);

impl Instructions {
    pub(crate) fn new(text: &str) -> Self {
        Self(format!("{TAG}\n{text}\n</caller_instructions>"))
    }

    /// The developer instructions of a thread under the user's `config`.
    pub(crate) fn after_the_users(&self, config: &Value) -> String {
        match config["developer_instructions"].as_str() {
            Some(users) => format!("{users}\n\n{}", self.0),
            None => self.0.clone(),
        }
    }

    /// Tells them to a thread that has a past, unless they are what it was told last.
    pub(crate) async fn bring_up_to_date(
        &self,
        client: &Client,
        thread: &Thread,
    ) -> Result<(), Error> {
        if let Some(path) = &thread.path
            && let Ok(Some(told)) = files::last_told(path.clone(), TAG).await
            && told.contains(&self.0)
        {
            return Ok(());
        }
        let text = format!("These replace any earlier caller instructions.\n{}", self.0);
        let content = json!([{"type": "input_text", "text": text}]);
        let items = json!([{"type": "message", "role": "developer", "content": content}]);
        let params = json!({"threadId": thread.id, "items": items});
        Ok(client.request_raw("thread/inject_items", params).await.map(drop)?)
    }
}
