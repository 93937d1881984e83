//! Decides the reply to a request, whatever its API.

use std::time::Duration;

use super::ModelApi;
use super::conversation::{Conversation, texts};
use super::directive::Directive;
use super::failure::Failure;
use super::state::State;
use super::tools::{Call, Tools};

#[derive(Debug)]
pub(super) enum Reply {
    Call(Call),
    Answer { reasoning: Option<String>, text: Text },
}

/// An answer's text, and how it is cut into deltas.
#[derive(Debug)]
pub(super) enum Text {
    Whole(String),
    /// It stops at the limit on output.
    Cut(String),
    Words {
        count: u32,
        pause: Duration,
    },
    Held {
        name: String,
    },
}

pub(super) fn reply(
    api: ModelApi,
    conversation: &Conversation<'_>,
    tools: &Tools<'_>,
    state: &State,
) -> Result<Reply, Failure> {
    let Some(source) = conversation.directive else { return Ok(say("ok")) };
    let bad = |reason: String| Failure::bad_request(format!("scripted model: {source}: {reason}"));
    let directive = Directive::parse(source).map_err(bad)?;
    if let Some(output) = conversation.tool_output.filter(|_| !conversation.has_moved_on) {
        match directive {
            Directive::Run(_)
            | Directive::Try(_)
            | Directive::Patch { .. }
            | Directive::Tool { .. } => {
                return Ok(say(format!("ran: {}", texts(output).collect::<String>())));
            }
            Directive::Json(value) => return Ok(say(value.to_string())),
            _ => {}
        }
    }
    let call = |call: Option<Call>| {
        call.map_or_else(|| say("the host offers no tool for that"), Reply::Call)
    };
    Ok(match directive {
        Directive::Say(text) => say(text),
        Directive::Run(command) => call(tools.shell(command, conversation.must_ask)),
        Directive::Try(command) | Directive::Loop(command) => call(tools.shell(command, false)),
        Directive::Cut { rest, .. } if conversation.was_cut => say(rest),
        Directive::Cut { first, .. } => answer(Text::Cut(first.to_owned())),
        Directive::Quota => return Err(Failure::quota()),
        Directive::Patch { file, text } => call(tools.create_file(file, text)),
        Directive::Tool { name, input } => Reply::Call(tools.any(name, input).map_err(bad)?),
        Directive::Json(value) => {
            tools.structured_output(&value).map_or_else(|| say(value.to_string()), Reply::Call)
        }
        Directive::Think(thought) => Reply::Answer {
            reasoning: Some(thought.to_owned()),
            text: Text::Whole("done thinking".to_owned()),
        },
        Directive::Stream { count, pause } => answer(Text::Words { count, pause }),
        Directive::Big(bytes) => say("x".repeat(bytes)),
        Directive::Hold(name) => answer(Text::Held { name: name.to_owned() }),
        Directive::Fail(status) => return Err(Failure::lasting(status)),
        Directive::Limit => return Err(Failure::usage_limit()),
        Directive::Flaky { failures, status } if state.attempt(api, source) <= failures => {
            return Err(Failure::passing(status));
        }
        Directive::Flaky { .. } => say("recovered"),
    })
}

fn say(text: impl Into<String>) -> Reply {
    answer(Text::Whole(text.into()))
}

fn answer(text: Text) -> Reply {
    Reply::Answer { reasoning: None, text }
}
