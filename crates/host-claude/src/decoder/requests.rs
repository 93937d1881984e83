//! The host's requests. Each becomes a review or is refused at once, so that no turn hangs on one.

use collab_core::{Code, Error};
use harness_session::{Decision, host::HostEvent};
use serde_json::Value;

use super::{Decoder, Step, diagnose};
use crate::{
    review::Pending,
    wire::{
        inbound::{Ask, ControlRequest},
        outbound,
    },
};

/// More requests than this cannot be waiting for a person.
const MOST_REVIEWS: usize = 1024;

impl Decoder {
    pub(super) fn request(&mut self, request: ControlRequest, line: &[u8], steps: &mut Vec<Step>) {
        let ControlRequest { request_id, request: ask } = request;
        if ask.subtype == "hook_callback" && ask.callback_id == outbound::GATE {
            let mut input = ask.input.unwrap_or_default();
            let tool_name =
                input.get("tool_name").and_then(Value::as_str).unwrap_or_default().to_owned();
            let input =
                input.remove("tool_input").and_then(|input| serde_json::from_value(input).ok());
            let call =
                Ask { subtype: "can_use_tool".to_owned(), tool_name, input, ..Ask::default() };
            return steps.push(Step::Gate { id: request_id, call: Box::new(call) });
        }
        if self.reviews.values().any(|pending| pending.id == request_id) {
            return;
        }
        let caller = ask.tool_use_id.as_ref().and_then(|call| self.calls.get(call));
        let turn = caller.map(|call| call.turn).or(self.turns.nearest());
        let problem = match (Pending::new(request_id.clone(), &ask), turn) {
            (None, _) => "this client does not know that request",
            (_, None) => "no turn has run, so nobody is there to ask",
            _ if self.reviews.len() >= MOST_REVIEWS => "too many requests are waiting",
            (Some(pending), Some(turn)) => {
                let request = self.next_serial();
                self.reviews.insert(request.clone(), pending);
                return steps.push(Step::Review { turn, request, ask: Box::new(ask) });
            }
        };
        steps.push(Step::Write(outbound::refusal(&request_id, problem)));
        diagnose(line, steps);
    }

    pub(super) fn withdraw(&mut self, id: &Value, steps: &mut Vec<Step>) {
        let withdrawn = self.reviews.extract_if(|_, pending| pending.id == *id);
        steps.extend(withdrawn.map(|(request, _)| Step::Emit(HostEvent::ReviewWithdrawn(request))));
    }

    /// The line that carries a decision. A request gets one at most.
    pub(crate) fn decide(&mut self, request: &str, decision: &Decision) -> Result<Value, Error> {
        let Some(pending) = self.reviews.get(request) else {
            return Err(Error::new(
                Code::StaleReview,
                "Claude Code no longer waits for this answer",
            ));
        };
        let line = outbound::reply(&pending.id, pending.response(decision)?);
        self.reviews.remove(request);
        Ok(line)
    }
}
