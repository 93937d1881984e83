//! Writes server-sent events, and paces an answer's deltas.

use std::fmt::Write;

use hyper::body::Bytes;
use serde_json::Value;
use tokio::sync::mpsc;

use super::script::Text;
use super::state::State;

/// Events with no pause between them leave in chunks of about this size.
const CHUNK: usize = 32 << 10;

/// Stands for the text in the pattern of a delta event.
pub(super) const DELTA: &str = "<delta>";

#[derive(Debug)]
pub(super) struct Events {
    buffer: String,
    client: mpsc::Sender<Bytes>,
}

impl Events {
    pub(super) fn new(client: mpsc::Sender<Bytes>) -> Self {
        Self { buffer: String::new(), client }
    }

    pub(super) fn push(&mut self, event: &Value) {
        self.buffer.push_str(&encode(event));
    }

    pub(super) fn push_data(&mut self, data: &str) {
        self.buffer.extend(["data: ", data, "\n\n"]);
    }

    pub(super) async fn flush(&mut self) {
        if !self.buffer.is_empty() {
            // If the client is gone, the task that runs this is about to be dropped.
            let _ = self.client.send(std::mem::take(&mut self.buffer).into()).await;
        }
    }

    /// Sends `text` as events like `pattern`, with each delta in the place of [`DELTA`]. Returns the whole text.
    pub(super) async fn deltas(&mut self, pattern: &Value, text: Text, state: &State) -> String {
        // Encoded once: building a `Value` for each of 50,000 deltas would be most of the model's work.
        let pattern = encode(pattern);
        let (before, after) = pattern.split_once(DELTA).unwrap_or((&pattern, ""));
        let push = |buffer: &mut String, escaped: &str| buffer.extend([before, escaped, after]);
        match text {
            Text::Whole(text) | Text::Cut(text) => {
                let quoted = Value::from(text.as_str()).to_string();
                push(&mut self.buffer, &quoted[1..quoted.len() - 1]);
                text
            }
            Text::Words { count, pause } => {
                let mut whole = String::new();
                for index in 0..count {
                    if !pause.is_zero() {
                        self.flush().await;
                        tokio::time::sleep(pause).await;
                    } else if self.buffer.len() >= CHUNK {
                        self.flush().await;
                    }
                    let start = whole.len();
                    let _ = write!(whole, "w{index} ");
                    push(&mut self.buffer, &whole[start..]);
                }
                whole
            }
            Text::Held { name } => {
                push(&mut self.buffer, "holding ");
                self.flush().await;
                state.released(&name).await;
                push(&mut self.buffer, "released");
                "holding released".to_owned()
            }
        }
    }
}

fn encode(event: &Value) -> String {
    let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {event}\n\n", name.unwrap_or_default())
}

/// A new id, such as `msg_…`.
pub(super) fn id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::new_v4().simple())
}
