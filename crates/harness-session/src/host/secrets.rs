//! Keeping the values of an MCP file out of what a host says about it.

use std::{cmp::Reverse, collections::BTreeSet, fmt};

use collab_core::Error;

use super::{Activity, HostEvent, McpServer};

/// Shorter values, such as `-y` or `true`, are too common to be secret or to be replaced.
const SHORTEST_VALUE: usize = 6;
const SHORTEST_PART: usize = 8;

/// Text that must not reach output or the store.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// The arguments, variables, addresses and headers of these servers. A host may quote only a
    /// part of one, or reword an address, so their longer words count too.
    pub fn of<'a>(servers: impl IntoIterator<Item = &'a McpServer>) -> Self {
        let mut found = BTreeSet::new();
        for McpServer { args, env, url, headers, .. } in servers {
            for value in args.iter().chain(env.values()).chain(url).chain(headers.values()) {
                let wholes = [value.as_str()].into_iter().chain(value.split(['?', '&', '@']));
                let words = value.split(|it: char| !it.is_alphanumeric() && !"-_".contains(it));
                found.extend(wholes.filter(|whole| whole.len() >= SHORTEST_VALUE));
                found.extend(words.filter(|word| word.len() >= SHORTEST_PART));
            }
        }
        let mut found: Vec<_> = found.into_iter().map(str::to_owned).collect();
        found.sort_by_key(|secret| Reverse(secret.len()));
        Self(found)
    }

    /// The error without them. One that held any loses its source, which would hold them too.
    pub fn hidden(&self, error: Error) -> Error {
        let mut message = error.message().to_owned();
        self.hide(&mut message);
        if message == error.message() { error } else { Error::new(error.code(), message) }
    }

    /// Covers what a host says of its troubles. What the model says or reads is left as it is.
    pub(crate) fn hide_in(&self, event: &mut HostEvent) {
        match event {
            HostEvent::Diagnostic(text) | HostEvent::Exited(text) => self.hide(text),
            HostEvent::Activity(_, Activity::Notice(notice)) => self.hide(&mut notice.message),
            HostEvent::Activity(_, Activity::ToolEnded(result))
                if !result.ok && result.name.to_lowercase().contains("mcp") =>
            {
                self.hide(&mut result.output);
            }
            HostEvent::TurnEnded(_, outcome) => {
                outcome.error.iter_mut().for_each(|failure| self.hide(&mut failure.message));
            }
            _ => {}
        }
    }

    fn hide(&self, text: &mut String) {
        for secret in &self.0 {
            *text = text.replace(secret, "[hidden]");
        }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}
