//! The MCP configuration file, which is the same for every host.

use std::{collections::BTreeMap, fmt, path::Path};

use collab_core::{Code, Error};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use tokio::io::AsyncReadExt;

const MAX_BYTES: u64 = 1024 * 1024;

/// One entry of `mcpServers`: a program that speaks on stdio, or a URL.
///
/// It may hold secrets. Keep it out of arguments, errors and logs.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct McpServer {
    /// `stdio`, `http` or `sse`, if the file says.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub transport: Option<String>,
    /// The program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Its arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Its variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// The address of a remote server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The headers to send it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("command", &self.command).finish_non_exhaustive()
    }
}

#[derive(Deserialize)]
struct Config {
    #[serde(rename = "mcpServers")]
    servers: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(flatten)]
    server: McpServer,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

impl Entry {
    fn checked(self, name: &str) -> Result<McpServer, String> {
        // To drop a key such as `disabled` or `cwd` would start what the file does not say.
        if let Some(key) = self.unknown.keys().next() {
            return Err(format!(
                "server {name:?} has the key {key:?}; only type, command, args, env, url and headers are supported"
            ));
        }
        if self.server.command.is_some() == self.server.url.is_some() {
            return Err(format!(r#"server {name:?} needs either "command" or "url""#));
        }
        Ok(self.server)
    }
}

/// Reads the servers, by name, from a JSON file of at most 1 MiB.
pub async fn read_mcp_servers(path: &Path) -> Result<BTreeMap<String, McpServer>, Error> {
    read(path).await.map_err(|problem| {
        Error::new(
            Code::InvalidArgument,
            format!("cannot use the MCP configuration {}: {problem}", path.display()),
        )
    })
}

async fn read(path: &Path) -> Result<BTreeMap<String, McpServer>, String> {
    let file = tokio::fs::File::open(path).await.map_err(|error| error.to_string())?;
    let mut text = String::new();
    file.take(MAX_BYTES + 1).read_to_string(&mut text).await.map_err(|error| error.to_string())?;
    if text.len() as u64 > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    let Config { servers } = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        if !error.is_data() {
            return error.to_string();
        }
        // The parser's own message would quote the value, which may be a secret.
        format!(
            r#"line {} does not fit {{"mcpServers": {{NAME: {{"command": TEXT, "args": [TEXT], "env": {{NAME: TEXT}}}}}}}}"#,
            error.line()
        )
    })?;
    servers.into_iter().map(|(name, entry)| entry.checked(&name).map(|it| (name, it))).collect()
}
