//! Putting an answer together. The host reports only its last block of text, but a message may have
//! several, and one that reaches the limit on output goes on in the next.

#[derive(Debug, Default)]
pub(crate) struct Answer {
    /// The blocks before the latest.
    earlier: String,
    latest: String,
    /// The message of the latest block, until a tool call follows it.
    message: Option<String>,
    is_cut: bool,
}

impl Answer {
    pub(crate) fn add(&mut self, message: &str, block: String) {
        let same_message = !message.is_empty() && self.message.as_deref() == Some(message);
        match std::mem::take(&mut self.is_cut) || same_message {
            true => self.earlier.push_str(&self.latest),
            false => self.earlier.clear(),
        }
        (self.latest, self.message) = (block, Some(message.to_owned()));
    }

    /// The latest message stopped at the limit on output.
    pub(crate) fn cut(&mut self) {
        self.is_cut = self.message.is_some();
    }

    pub(crate) fn call_tool(&mut self) {
        (self.message, self.is_cut) = (None, false);
    }

    pub(crate) fn into_text(self) -> String {
        self.earlier + &self.latest
    }

    /// The whole answer, given the host's own word for its last block.
    pub(crate) fn ending_in(self, mut last: String) -> String {
        last.insert_str(0, &self.earlier);
        last
    }
}
