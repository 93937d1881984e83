//! What the model remembers of a request.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::conversation::Conversation;
use super::tools::Tools;

/// The API that a request used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ModelApi {
    /// Anthropic's Messages API, which Claude Code and OpenCode speak.
    Messages,
    /// OpenAI's Responses API, which Codex speaks.
    Responses,
    /// OpenAI's Chat Completions API, which Qwen Code speaks.
    Chat,
    /// Google's API, which Gemini CLI speaks.
    Gemini,
}

/// One request for a reply. Cheap to clone.
#[derive(Clone)]
pub struct Request {
    summary: Arc<Summary>,
    body: Option<Arc<String>>,
}

#[derive(Debug)]
struct Summary {
    api: ModelApi,
    model: String,
    prompt: String,
    directives: Vec<String>,
    has_directive: bool,
    after_tool: bool,
    tools: Vec<String>,
}

impl Request {
    pub(super) fn new(
        api: ModelApi,
        model: &str,
        conversation: &Conversation<'_>,
        tools: &Tools<'_>,
        body: String,
    ) -> Self {
        let summary = Summary {
            api,
            model: model.to_owned(),
            prompt: conversation.prompt.to_owned(),
            directives: conversation
                .directives
                .iter()
                .map(|&directive| directive.to_owned())
                .collect(),
            has_directive: conversation.directive.is_some(),
            after_tool: conversation.tool_output.is_some(),
            tools: tools.names(),
        };
        Self { summary: Arc::new(summary), body: Some(Arc::new(body)) }
    }

    /// The API that it used.
    pub fn api(&self) -> ModelApi {
        self.summary.api
    }

    /// The model that it asked for.
    pub fn model(&self) -> &str {
        &self.summary.model
    }

    /// The newest prompt: the text that holds [`directive`](Self::directive), or else the last that the user wrote.
    pub fn prompt(&self) -> &str {
        &self.summary.prompt
    }

    /// The directive that decided the reply, such as `@@say hello`.
    pub fn directive(&self) -> Option<&str> {
        self.summary.directives.last().filter(|_| self.summary.has_directive).map(String::as_str)
    }

    /// Every directive in the conversation, oldest first. It shows which earlier turns the host remembers.
    pub fn directives(&self) -> &[String] {
        &self.summary.directives
    }

    /// Whether a tool's result follows the newest prompt.
    pub fn after_tool(&self) -> bool {
        self.summary.after_tool
    }

    /// Whether `text` is the newest prompt, with no tool result after it.
    ///
    /// `text` is the whole prompt, or its directive, or one whole line of it: hosts wrap a steer in words of their own.
    pub fn is_prompted_by(&self, text: &str) -> bool {
        let (prompt, text) = (self.prompt().trim(), text.trim());
        !self.after_tool()
            && (prompt == text
                || self.directive() == Some(text)
                || prompt.lines().any(|line| line.trim() == text))
    }

    /// The names of the tools on offer, as `@@tool` takes them.
    pub fn tools(&self) -> &[String] {
        &self.summary.tools
    }

    /// The body as it was sent. The model keeps the newest body, and older ones up to 32 MiB in all.
    pub fn body(&self) -> Option<&str> {
        self.body.as_deref().map(String::as_str)
    }

    /// [`body`](Self::body), parsed.
    pub fn json(&self) -> Option<Value> {
        serde_json::from_str(self.body()?).ok()
    }

    /// Returns the number of bytes let go.
    pub(super) fn forget_body(&mut self) -> usize {
        self.body.take().map_or(0, |body| body.len())
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Request").field(&self.summary).finish_non_exhaustive()
    }
}
