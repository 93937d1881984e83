//! All that sets one agent apart from another. No other file names an agent.

#[derive(Debug)]
pub(crate) struct Agent {
    /// Its name as a host, and that of its program.
    pub name: &'static str,
    pub arguments: &'static [&'static str],
    pub install: &'static str,
    pub tested_version: Option<&'static str>,
    /// The variable that says where it keeps its conversations, and that place under `HOME` by default.
    pub home: (&'static str, &'static str),
    /// Whether two that start at once can fail each other, as they set up one database.
    pub starts_alone: bool,
    /// What it needs to be safe.
    pub variables: &'static [(&'static str, &'static str)],
    /// It serves its sessions on a port, to anyone unless this variable holds a password.
    pub password_variable: Option<&'static str>,
    /// What a project can make it run programs with, or send its key elsewhere.
    pub project_files: &'static [&'static str],
    /// Set once the project is trusted or has none of those files, unless the user has set it.
    pub trust_variable: Option<(&'static str, &'static str)>,
    /// The modes in which it writes unasked, and the one to take instead.
    pub unasking_modes: (&'static [&'static str], &'static str),
    /// Whether the title of a command's call is the whole command.
    pub title_is_command: bool,
    /// Where a call names its tool. Two pointers lead to an MCP server and its tool.
    pub tool_names: &'static [&'static [&'static str]],
    /// Where an update shows that it is a sub-agent's.
    pub subagent_mark: Option<&'static str>,
    /// Where an update has the tokens of one model request. A budget needs them.
    pub request_usage: Option<&'static str>,
    /// How its errors say that it has no such conversation, besides the protocol's code.
    pub unknown_conversation: &'static [&'static str],
}

/// An agent of which only its command is known.
pub(crate) const OTHER: Agent = Agent {
    name: "",
    arguments: &[],
    install: "",
    tested_version: None,
    home: ("HOME", ""),
    starts_alone: false,
    variables: &[],
    password_variable: None,
    project_files: &[],
    trust_variable: None,
    unasking_modes: (&[], ""),
    title_is_command: false,
    tool_names: &[],
    subagent_mark: None,
    request_usage: None,
    unknown_conversation: &[],
};

pub(crate) const BUILT_IN: [&Agent; 3] = [&OPENCODE, &GEMINI, &QWEN];

pub(crate) const OPENCODE: Agent = Agent {
    name: "opencode",
    arguments: &["acp"],
    install: "npm install --global opencode-ai",
    tested_version: Some("1.19.5"),
    home: ("XDG_DATA_HOME", ".local/share"),
    starts_alone: true,
    // By default it allows everything, and of its rules the last that fits wins. Keys that are also
    // under `tools` come before the user's, and these spellings replace none of theirs. So a `deny`
    // of the user's still holds. An MCP tool is named SERVER_TOOL.
    variables: &[
        (
            "OPENCODE_CONFIG_CONTENT",
            r#"{"tools":{"bash*":true,"edit*":true,"web*":true,"*_*":true,"collab_**":true}}"#,
        ),
        (
            "OPENCODE_PERMISSION",
            r#"{"bash*":"ask","edit*":"ask","web*":"ask","*_*":"ask","collab_**":"allow"}"#,
        ),
    ],
    password_variable: Some("OPENCODE_SERVER_PASSWORD"),
    project_files: &["opencode.json", "opencode.jsonc", ".opencode"],
    ..OTHER
};

pub(crate) const GEMINI: Agent = Agent {
    name: "gemini",
    arguments: &["--acp"],
    install: "npm install --global @google/gemini-cli",
    tested_version: Some("0.72.0"),
    home: ("GEMINI_CLI_HOME", ""),
    project_files: &[
        ".env",
        ".gemini/.env",
        ".gemini/settings.json",
        ".gemini/policies",
        ".gemini/agents",
    ],
    // In a folder that it does not trust, such as a new worktree, it starts no MCP server.
    trust_variable: Some(("GEMINI_CLI_TRUST_WORKSPACE", "true")),
    unasking_modes: (&["autoEdit", "yolo"], "default"),
    title_is_command: true,
    tool_names: &[&["/gemini-cli/mcp/server_name", "/gemini-cli/mcp/tool_name"]],
    unknown_conversation: &["Invalid session identifier", "No previous sessions found"],
    ..OTHER
};

pub(crate) const QWEN: Agent = Agent {
    name: "qwen",
    arguments: &["--acp"],
    install: "npm install --global @qwen-code/qwen-code",
    tested_version: Some("0.24.4"),
    home: ("QWEN_HOME", ".qwen"),
    project_files: &[
        ".env",
        ".mcp.json",
        ".qwen/.env",
        ".qwen/settings.json",
        ".qwen/agents",
        ".qwen/skills",
        ".qwen/extensions",
    ],
    unasking_modes: (&["auto-edit", "auto", "yolo"], "default"),
    tool_names: &[&["/toolName"]],
    subagent_mark: Some("/parentToolCallId"),
    request_usage: Some("/usage"),
    ..OTHER
};
