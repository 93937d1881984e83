//! What each model request uses, for budgets. A result has the exact figures, but only at the end.

use std::collections::VecDeque;

use harness_session::Usage;

use crate::wire::message::Message;

/// A message has a line for each block, and those of sub-agents interleave.
const MESSAGES_KEPT: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Meter {
    counted: VecDeque<String>,
    /// The output that the main agent's latest message had when it was counted.
    output: u64,
    /// The host's total cost when it last said. None unless a budget needs it.
    pub(crate) cost: Option<f64>,
}

impl Meter {
    /// A message's input and first output, unless they are counted.
    pub(super) fn begin(&mut self, message: &Message, is_main: bool) -> Option<Usage> {
        if message.id.is_empty() || self.counted.contains(&message.id) {
            return None;
        }
        self.counted.truncate(MESSAGES_KEPT);
        self.counted.push_front(message.id.clone());
        if is_main {
            self.output = message.usage.output_tokens;
        }
        let mut usage = Usage::default();
        message.usage.add_to(&mut usage);
        Some(usage)
    }

    /// The rest of the main agent's message, which has ended with this much output.
    pub(super) fn end(&mut self, output: u64) -> Usage {
        let mut usage = Usage::default();
        usage.output_tokens = output.saturating_sub(std::mem::take(&mut self.output));
        usage
    }

    /// What the host's total cost has grown by.
    pub(super) fn reach(&mut self, total: f64) -> Option<Usage> {
        let (before, mut usage) = (self.cost.as_mut()?, Usage::default());
        usage.cost_usd = Some((total - std::mem::replace(before, total)).max(0.0));
        Some(usage)
    }
}
