//! The messages that we read. The protocol's own crates would turn on serde_json's
//! `preserve_order` for the whole build, and that changes digests.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

pub(crate) const VERSION: u64 = 1;
pub(crate) const NOT_SIGNED_IN: i64 = -32000;
pub(crate) const NOT_FOUND: i64 = -32002;
pub(crate) const NO_SUCH_METHOD: i64 = -32601;
pub(crate) const BAD_PARAMETERS: i64 = -32602;

#[derive(Debug, Deserialize)]
pub(crate) struct Message {
    pub id: Option<Value>,
    pub method: Option<String>,
    #[serde(default)]
    pub params: Value,
    #[serde(default)]
    pub result: Value,
    pub error: Option<Fault>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Fault {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

impl Fault {
    pub(crate) fn details(&self) -> Option<&str> {
        self.data["details"].as_str().or(self.data.as_str())
    }

    pub(crate) fn words(&self) -> String {
        match self.details() {
            Some(details) => format!("{}: {details}", self.message),
            None => self.message.clone(),
        }
    }
}

/// The reply to `initialize`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Greeting {
    pub protocol_version: u64,
    #[serde(default)]
    agent_capabilities: Value,
    #[serde(default)]
    agent_info: Value,
}

impl Greeting {
    pub(crate) fn version(&self) -> String {
        self.agent_info["version"].as_str().unwrap_or("unknown").to_owned()
    }

    /// A capability is `true`, or an object.
    pub(crate) fn can(&self, pointer: &str) -> bool {
        self.agent_capabilities.pointer(pointer).is_some_and(|it| *it == true || it.is_object())
    }
}

/// A tool call, or what has changed of one.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Call {
    pub tool_call_id: String,
    pub title: Option<String>,
    pub kind: Option<String>,
    pub status: Option<String>,
    pub content: Option<Vec<Value>>,
    pub locations: Option<Vec<Location>>,
    pub raw_input: Option<Value>,
    #[serde(rename = "_meta")]
    pub meta: Option<Value>,
}

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Location {
    pub path: PathBuf,
}

impl Call {
    /// This update, with what it leaves out taken from the call so far.
    pub(crate) fn over(self, old: Self) -> Self {
        Self {
            tool_call_id: self.tool_call_id,
            title: self.title.or(old.title),
            kind: self.kind.or(old.kind),
            status: self.status.or(old.status),
            content: self.content.or(old.content),
            locations: self.locations.or(old.locations),
            raw_input: self.raw_input.or(old.raw_input),
            meta: self.meta.or(old.meta),
        }
    }

    pub(crate) fn text(&self) -> String {
        let texts = self.content.iter().flatten().filter_map(|it| it["content"]["text"].as_str());
        texts.collect::<Vec<_>>().join("\n")
    }

    /// Each change as its path, its old text unless the file is new, and its new text.
    pub(crate) fn changes(&self) -> impl Iterator<Item = (&str, Option<&str>, &str)> {
        self.content.iter().flatten().filter(|it| it["type"] == "diff").filter_map(|it| {
            Some((it["path"].as_str()?, it["oldText"].as_str(), it["newText"].as_str()?))
        })
    }
}

/// The parameters of `session/request_permission`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ask {
    pub tool_call: Call,
    pub options: Vec<AskOption>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AskOption {
    pub option_id: String,
    pub kind: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tokens {
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub thought_tokens: Option<u64>,
    pub cached_read_tokens: Option<u64>,
    pub cached_write_tokens: Option<u64>,
    pub total_tokens: Option<u64>,
}

/// A choice that a conversation offers, such as its model. An agent has one of two forms for each.
#[derive(Debug)]
pub(crate) struct Setting {
    pub current: String,
    /// Each id with its name.
    pub offered: Vec<(String, String)>,
    /// Its id among the `configOptions`, unless it has a method of its own.
    pub option: Option<String>,
}

impl Setting {
    /// Finds `mode` or `model` in the reply that opened a conversation.
    pub(crate) fn of(opened: &Value, kind: &str) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let items = |list: &'_ Value| list.as_array().cloned().unwrap_or_default();
        let options = items(&opened["configOptions"]);
        if let Some(option) = options.iter().find(|it| it["category"] == kind || it["id"] == kind) {
            // The values may come in groups.
            let values = items(&option["options"])
                .into_iter()
                .flat_map(|it| [items(&it["options"]), vec![it]].concat());
            let offered =
                values.filter_map(|it| text(&it["value"]).zip(text(&it["name"]))).collect();
            return Some(Self {
                current: text(&option["currentValue"])?,
                offered,
                option: text(&option["id"]),
            });
        }
        let (state, title) = (&opened[format!("{kind}s")], format!("M{}", &kind[1..]));
        let offered = items(&state[format!("available{title}s")]).into_iter();
        let offered = offered
            .filter_map(|it| text(&it["id"]).or(text(&it["modelId"])).zip(text(&it["name"])));
        Some(Self {
            current: text(&state[format!("current{title}Id")])?,
            offered: offered.collect(),
            option: None,
        })
    }
}
