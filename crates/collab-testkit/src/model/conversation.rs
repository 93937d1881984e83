//! Reads a request's history, in any API's shape.

use serde_json::Value;

use super::directive;

const THEN: &str = "@@then ";
const IF: &str = "@@if ";

#[derive(Debug, Default)]
pub(super) struct Conversation<'a> {
    /// Every directive, oldest first.
    pub(super) directives: Vec<&'a str>,
    /// The newest directive, unless the model has answered it.
    pub(super) directive: Option<&'a str>,
    /// The text that holds `directive`, or else the user's last.
    pub(super) prompt: &'a str,
    /// The last tool result that follows `prompt`.
    pub(super) tool_output: Option<&'a Value>,
    /// Whether the model's last answer was the first half of an `@@cut`.
    pub(super) was_cut: bool,
    /// The prompt's `@@then` directives that are yet to come, last first.
    later: Vec<&'a str>,
    /// Whether `tool_output` belongs to the directive before this one.
    pub(super) has_moved_on: bool,
    /// Whether Codex has said that a command must ask in order to write.
    pub(super) must_ask: bool,
}

impl<'a> Conversation<'a> {
    pub(super) fn read(body: &'a Value) -> Self {
        let mut conversation = Self::default();
        let history = body.get("messages").or(body.get("contents")).unwrap_or(&body["input"]);
        if let Some(text) = history.as_str() {
            conversation.hear(text, true);
        }
        for item in elements(history) {
            let content = item.get("parts").unwrap_or(&item["content"]);
            let is_call =
                |part: &Value| part["type"] == "tool_use" || part["functionCall"].is_object();
            match (item["type"].as_str(), item["role"].as_str()) {
                (Some("function_call_output" | "custom_tool_call_output"), _) => {
                    conversation.hear_tool(&item["output"]);
                }
                (_, Some("tool")) => conversation.hear_tool(content),
                (_, Some("assistant" | "model"))
                    if !conversation.was_cut
                        && conversation.directive.is_some_and(|it| it.starts_with("@@cut")) =>
                {
                    conversation.was_cut = true;
                }
                (_, Some("developer")) => {
                    for text in texts(content).filter(|text| text.contains("`sandbox_mode` is")) {
                        conversation.must_ask = text.contains("`sandbox_mode` is `read-only`")
                            && text.contains("require_escalated");
                    }
                }
                (_, Some("assistant" | "model"))
                    if !elements(content).any(is_call) && item["tool_calls"].is_null() =>
                {
                    (conversation.directive, conversation.prompt, conversation.tool_output) =
                        (None, "", None);
                }
                // Claude Code passes a steer on as a system message.
                (_, Some(role @ ("user" | "system"))) => {
                    if let Some(output) = elements(content).rev().find_map(tool_result) {
                        conversation.hear_tool(output);
                    }
                    texts(content).for_each(|text| conversation.hear(text, role == "user"));
                }
                _ => {}
            }
        }
        conversation
    }

    fn hear_tool(&mut self, output: &'a Value) {
        self.tool_output = Some(output);
        let next = self.later.pop().filter(|_| self.directive.is_some());
        (self.directive, self.has_moved_on) = (next.or(self.directive), next.is_some());
    }

    fn hear(&mut self, text: &'a str, from_user: bool) {
        let (known, mut later, mut applies) = (self.directives.len(), Vec::new(), true);
        for (line, found) in text.lines().filter_map(|line| Some((line, directive::find(line)?))) {
            if line.starts_with(THEN) {
                later.extend(applies.then_some(found));
                continue;
            }
            applies = condition(line).is_none_or(|words| {
                text.lines().any(|other| other.contains(words) && !other.contains("@@"))
            });
            if applies {
                self.directives.push(found);
                later.clear();
            }
        }
        if let Some(&newest) = self.directives[known..].last() {
            (self.directive, self.prompt, self.tool_output) = (Some(newest), text, None);
            self.was_cut = false;
            self.later = later.into_iter().rev().collect();
        } else if from_user && self.directive.is_none() && !is_host_context(text) {
            (self.prompt, self.tool_output) = (text, None);
        }
    }
}

fn tool_result(part: &Value) -> Option<&Value> {
    match part.pointer("/functionResponse/response") {
        Some(response) => Some(response.get("output").unwrap_or(&response["error"])),
        None => (part["type"] == "tool_result").then(|| &part["content"]),
    }
}

/// The words between a line's `@@if` and its directive.
fn condition(line: &str) -> Option<&str> {
    Some(line.strip_prefix(IF)?.split_once("@@")?.0.trim())
}

/// Hosts put context of their own into user messages, inside a tag.
fn is_host_context(text: &str) -> bool {
    text.starts_with('<') && text.trim_end().ends_with('>')
}

/// The text of content that is a string or a list of parts.
pub(super) fn texts(content: &Value) -> impl Iterator<Item = &str> {
    content.as_str().into_iter().chain(elements(content).filter_map(|part| part["text"].as_str()))
}

pub(super) fn elements(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}
