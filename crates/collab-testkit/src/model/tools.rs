//! The tools that a host offers, and how to call them.

use serde_json::{Value, json};

use super::conversation::elements;
use super::directive;

#[derive(Debug)]
pub(super) struct Call {
    pub(super) namespace: Option<String>,
    pub(super) name: String,
    pub(super) input: Input,
}

#[derive(Debug)]
pub(super) enum Input {
    Json(Value),
    /// For the Responses API's custom tools.
    Text(String),
}

impl Input {
    pub(super) fn into_json(self) -> Value {
        match self {
            Self::Json(value) => value,
            Self::Text(text) => text.into(),
        }
    }
}

impl Call {
    fn new(name: &str, input: Input) -> Self {
        Self { namespace: None, name: name.to_owned(), input }
    }
}

#[derive(Debug)]
struct Tool<'a> {
    namespace: Option<&'a str>,
    name: &'a str,
    takes_text: bool,
}

impl Tool<'_> {
    /// With `__` between the parts, Codex's MCP tools get the names that Claude Code gives them.
    fn full_name(&self) -> String {
        match self.namespace {
            Some(namespace) => format!("{}__{}", namespace.trim_end_matches('_'), self.name),
            None => self.name.to_owned(),
        }
    }
}

#[derive(Debug)]
pub(super) struct Tools<'a>(Vec<Tool<'a>>);

impl<'a> Tools<'a> {
    pub(super) fn read(body: &'a Value) -> Self {
        let tool = |namespace, spec: &'a Value| {
            let name =
                spec.get("function").unwrap_or(spec)["name"].as_str().or(spec["type"].as_str())?;
            Some(Tool {
                namespace,
                name,
                takes_text: spec["type"] == "custom" && spec.get("input_schema").is_none(),
            })
        };
        // For some models Codex lists the tools in the history.
        let listed = elements(&body["input"]).flat_map(|item| elements(&item["tools"]));
        let declared =
            elements(&body["tools"]).flat_map(|it| elements(&it["functionDeclarations"]));
        let mut tools = Vec::new();
        for spec in elements(&body["tools"]).chain(listed).chain(declared) {
            if spec["type"] == "namespace" {
                tools.extend(
                    elements(&spec["tools"]).filter_map(|inner| tool(spec["name"].as_str(), inner)),
                );
            } else {
                tools.extend(tool(None, spec));
            }
        }
        Self(tools)
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.iter().map(Tool::full_name).collect()
    }

    fn find(&self, name: &str) -> Option<&Tool<'a>> {
        // Gemini CLI writes `mcp_SERVER_TOOL`, and OpenCode `SERVER_TOOL`.
        let short = name.replace("__", "_");
        let spellings = [name, &short, short.trim_start_matches("mcp_")];
        self.0
            .iter()
            .find(|tool| tool.full_name() == name)
            .or_else(|| self.0.iter().find(|tool| spellings.contains(&tool.name)))
    }

    fn offered(&self, name: &str, input: Input) -> Option<Call> {
        let tool = self.find(name)?;
        Some(Call { namespace: tool.namespace.map(str::to_owned), ..Call::new(tool.name, input) })
    }

    /// A call of any tool. One that is not on offer is called all the same: it may be deferred.
    pub(super) fn any(&self, name: &str, input: &str) -> Result<Call, String> {
        let tool = self.find(name);
        let input = match tool {
            Some(tool) if tool.takes_text => Input::Text(input.to_owned()),
            _ if input.is_empty() => Input::Json(json!({})),
            _ => Input::Json(directive::json(input)?),
        };
        let namespace = tool.and_then(|tool| tool.namespace).map(str::to_owned);
        Ok(Call { namespace, ..Call::new(tool.map_or(name, |tool| tool.name), input) })
    }

    pub(super) fn shell(&self, command: &str, escalated: bool) -> Option<Call> {
        let mut exec = json!({"cmd": command, "yield_time_ms": 30_000});
        if escalated {
            exec["sandbox_permissions"] = "require_escalated".into();
            exec["justification"] = "It may write.".into();
        }
        let script = format!("text((await tools.exec_command({exec})).output)");
        let input = json!({"command": command, "description": "scripted command"});
        ["Bash", "bash", "run_shell_command"]
            .into_iter()
            .find_map(|name| self.offered(name, Input::Json(input.clone())))
            .or_else(|| self.offered("exec_command", Input::Json(exec)))
            // Most of Codex's catalogue models reach tools only through JavaScript.
            .or_else(|| self.offered("exec", Input::Text(script)))
    }

    pub(super) fn create_file(&self, file: &str, line: &str) -> Option<Call> {
        let patch = format!("*** Begin Patch\n*** Add File: {file}\n+{line}\n*** End Patch");
        let write = |(name, key): (&str, &str)| {
            self.offered(name, Input::Json(json!({key: file, "content": format!("{line}\n")})))
        };
        [("Write", "file_path"), ("write_file", "file_path"), ("write", "filePath")]
            .into_iter()
            .find_map(write)
            .or_else(|| self.offered("apply_patch", Input::Text(patch.clone())))
            // Codex offers an unknown model no `apply_patch`, but takes this command for one and runs no shell.
            .or_else(|| self.shell(&format!("apply_patch <<'PATCH'\n{patch}\nPATCH"), false))
    }

    /// Claude Code takes structured output by a tool, Codex as the answer's text.
    pub(super) fn structured_output(&self, value: &Value) -> Option<Call> {
        self.offered("StructuredOutput", Input::Json(value.clone()))
    }
}
