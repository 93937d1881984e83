//! The MCP configuration file, which has the common `.mcp.json` format for every host.

use std::{collections::BTreeMap, fmt, path::Path};

use collab_core::{Code, Error};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::io::AsyncReadExt;

const MAX_BYTES: u64 = 1024 * 1024;

/// Keys of other programs that say where a server runs or which of its tools are off. The format
/// has none of them, and to ignore one would start something else than the file says.
const UNSUPPORTED: [&str; 8] = [
    "cwd",
    "envFile",
    "disabledTools",
    "disabled_tools",
    "enabledTools",
    "enabled_tools",
    "excludeTools",
    "includeTools",
];

/// One entry of `mcpServers`: a program that speaks on stdio, or a URL.
///
/// It may hold secrets. Keep it out of arguments, errors and logs: see [`Secrets`](super::Secrets).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct McpServer {
    /// `stdio`, `http`, `sse` or `ws`. It is set in every server that was read from a file.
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
    /// How long a call of one of its tools may take, in milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<u64>,
    /// The other keys, such as `alwaysLoad` or `description`.
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpServer").field("command", &self.command).finish_non_exhaustive()
    }
}

type Servers = BTreeMap<String, McpServer>;

impl McpServer {
    /// The name of a session's [own server](super::Launch::own_server).
    pub const OWN: &str = "collab";

    fn is_disabled(&self) -> bool {
        let says = |key, value: bool| self.other.get(key) == Some(&value.into());
        says("disabled", true) || says("enabled", false)
    }

    fn normalise(&mut self) -> Result<(), String> {
        if let Some(key) = UNSUPPORTED.iter().find(|key| self.other.contains_key(**key)) {
            return Err(format!("has the key {key:?}, which is not supported"));
        }
        let named =
            self.transport.as_deref().map(|name| name.replace(['-', '_'], "").to_lowercase());
        let transport = match (named.as_deref(), &self.command, &self.url) {
            (None | Some("stdio"), Some(_), None) => "stdio",
            (None | Some("http" | "streamablehttp"), None, Some(_)) => "http",
            (Some(remote @ ("sse" | "ws")), None, Some(_)) => remote,
            _ => {
                let shapes = r#"either "command" or "url", and a "type" that fits it"#;
                return Err(format!("needs {shapes}: stdio, http, sse or ws"));
            }
        };
        self.transport = Some(transport.to_owned());
        Ok(())
    }

    fn values(&mut self) -> impl Iterator<Item = &mut String> {
        let Self { command, args, env, url, headers, .. } = self;
        command
            .iter_mut()
            .chain(args)
            .chain(env.values_mut())
            .chain(url)
            .chain(headers.values_mut())
    }
}

/// Checks all but the variables, which only the host's process knows.
pub(crate) async fn check_mcp_file(path: &Path) -> Result<(), Error> {
    read_expanded(path, |_| Some(String::new())).await.map(drop)
}

/// Reads the servers that are not disabled, by name, from a JSON file of at most 1 MiB.
pub(super) async fn read_expanded(
    path: &Path,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Servers, Error> {
    let unusable = |problem: String| {
        let message = format!("cannot use the MCP configuration {}: {problem}", path.display());
        Error::new(Code::InvalidArgument, message)
    };
    let mut servers = read(path).await.map_err(unusable)?;
    servers.retain(|_, server| !server.is_disabled());
    for (name, server) in &mut servers {
        let ready = server.normalise().and_then(|()| {
            server.values().try_for_each(|value| expand(value, &variable).map(|it| *value = it))
        });
        ready.map_err(|problem| unusable(format!("server {name:?} {problem}")))?;
    }
    Ok(servers)
}

async fn read(path: &Path) -> Result<Servers, String> {
    #[derive(Deserialize)]
    struct Config {
        #[serde(rename = "mcpServers")]
        servers: Servers,
    }

    let file = tokio::fs::File::open(path).await.map_err(|error| error.to_string())?;
    let mut text = String::new();
    file.take(MAX_BYTES + 1).read_to_string(&mut text).await.map_err(|error| error.to_string())?;
    if text.len() as u64 > MAX_BYTES {
        return Err(format!("it is over the limit of {MAX_BYTES} bytes"));
    }
    let config = serde_json::from_str::<Config>(text.trim_start_matches('\u{feff}'));
    config.map(|config| config.servers).map_err(|error| {
        if !error.is_data() {
            return error.to_string();
        }
        // The parser's own message would quote the value, which may be a secret.
        format!(
            r#"line {} does not fit {{"mcpServers": {{NAME: {{"command": TEXT, "args": [TEXT], "env": {{NAME: TEXT}}}}}}}}"#,
            error.line()
        )
    })
}

/// Unlike a shell, the format leaves `$NAME` and `$$` alone, so they can be meant for a script.
fn expand(mut rest: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once("${")
        && let Some((inside, after)) = after.split_once('}')
    {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(a, b)| (a, Some(b)));
        let is_name = !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || it == '_');
        let value = match is_name {
            true => variable(name).or(default.map(str::to_owned)),
            false => Some(format!("${{{inside}}}")),
        };
        let value = value.ok_or_else(|| format!("needs the variable {name}, which is not set"))?;
        expanded.extend([before, &value]);
        rest = after;
    }
    Ok(expanded + rest)
}
