//! The servers of an MCP file as Codex's configuration.

use std::collections::BTreeMap;

use collab_core::{Code, Error};
use harness_session::host::McpServer;
use serde_json::{Map, Value, json};

/// Codex merges a server with the user's of the same name, so these would go to the wrong one.
const PRIVATE: [&str; 7] =
    ["env", "env_vars", "cwd", "http_headers", "env_http_headers", "bearer_token_env_var", "oauth"];

/// Refuses what Codex has no way to do.
pub(crate) fn check(servers: &BTreeMap<String, McpServer>) -> Result<(), Error> {
    for (name, server) in servers {
        let transport = server.transport.as_deref().filter(|it| !matches!(*it, "stdio" | "http"));
        let transport = transport.map(|transport| format!("{transport} transport"));
        let key =
            ["headersHelper", "oauth"].into_iter().find(|key| server.other.contains_key(*key));
        if let Some(lack) = transport.or(key.map(str::to_owned)) {
            let message = format!("codex does not support the {lack} of MCP server {name:?}");
            return Err(Error::new(Code::Unsupported, message));
        }
    }
    Ok(())
}

/// The `mcp_servers` to lay over the `users`. A server of the file takes the place of a namesake.
pub(crate) fn config(servers: &BTreeMap<String, McpServer>, users: &Value) -> Map<String, Value> {
    let mut config = Map::new();
    for (name, server) in servers {
        let mut name = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
        while config.contains_key(&name) || clashes(server, &users[&name]) {
            config.entry(&name).or_insert(json!({"enabled": false}));
            name.push_str("_2");
        }
        config.insert(name, entry(server));
    }
    config
}

fn entry(server: &McpServer) -> Value {
    let mut entry = match &server.command {
        Some(command) => json!({"command": command, "args": server.args, "env": server.env}),
        None => json!({"url": server.url, "http_headers": server.headers}),
    };
    // Unless it is required, a server that fails to start is only left out.
    (entry["enabled"], entry["required"]) = (true.into(), true.into());
    if let Some(millis) = server.timeout {
        entry["tool_timeout_sec"] = json!(millis as f64 / 1000.0);
    }
    entry
}

/// The entry of the session's own server. It keeps its name, and so overrides the user's namesake.
pub(crate) fn own(server: &McpServer) -> Value {
    let mut entry = entry(server);
    entry["env_vars"] = json!([]);
    entry["default_tools_approval_mode"] = json!("approve");
    // In code mode a call could outlive its turn.
    entry["omit_tools_from"] = json!(["code_mode", "deferred"]);
    entry
}

/// Adds a tool to its server's `disabled_tools`, if it is `mcp__SERVER__TOOL` of a known server.
pub(crate) fn disable_tool(name: &str, config: &mut Map<String, Value>, users: &Value) {
    let Some((server, tool)) = name.strip_prefix("mcp__").and_then(|rest| rest.split_once("__"))
    else {
        return;
    };
    if config.contains_key(server) || users.get(server).is_some() {
        let entry = config.entry(server).or_insert(json!({}));
        let known = [&entry["disabled_tools"], &users[server]["disabled_tools"]]
            .into_iter()
            .find_map(Value::as_array);
        entry["disabled_tools"] =
            known.into_iter().flatten().cloned().chain([tool.into()]).collect();
    }
}

fn clashes(server: &McpServer, users: &Value) -> bool {
    let is_set = |key: &str| ![json!(null), json!([]), json!({})].contains(&users[key]);
    is_set(if server.command.is_some() { "url" } else { "command" })
        || PRIVATE.into_iter().any(is_set)
}
