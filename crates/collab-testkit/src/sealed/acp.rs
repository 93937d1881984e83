//! What points each ACP agent at the scripted model, and keeps it off the network.

use serde_json::{Value, json};

/// The agent's file of settings under `HOME`, its content, and its variables. Permissions are left
/// as a new user has them.
pub(super) fn setup(name: &str, url: &str) -> (&'static str, Value, Vec<(String, String)>) {
    let (versioned, key) = (format!("{url}/v1"), "scripted-model-needs-no-key");
    let quiet = json!({"usageStatisticsEnabled": false});
    let (file, settings, variables) = match name {
        "opencode" => (
            ".config/opencode/opencode.json",
            json!({
                "model": "anthropic/claude-sonnet-4-5",
                "enabled_providers": ["anthropic"],
                "provider": {"anthropic": {"options": {"baseURL": versioned}}},
                "share": "disabled",
                "agent": {"title": {"disable": true}},
            }),
            vec![
                ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
                ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
                ("OPENCODE_DISABLE_DEFAULT_PLUGINS", "1"),
                ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
                ("OPENCODE_PURE", "1"),
                // It installs a package for plugins at each start.
                ("npm_config_offline", "true"),
            ],
        ),
        "gemini" => (
            ".gemini/settings.json",
            json!({
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": quiet,
                "general": {"enableAutoUpdate": false, "maxAttempts": 1},
                "model": {"name": "gemini-2.5-pro"},
            }),
            vec![("GEMINI_API_KEY", key), ("GOOGLE_GEMINI_BASE_URL", url)],
        ),
        "qwen" => {
            let model = |id| {
                let takes = json!({"modalities": {"image": true}});
                json!({"id": id, "baseUrl": versioned, "envKey": "OPENAI_API_KEY", "generationConfig": takes})
            };
            (
                ".qwen/settings.json",
                json!({
                    "security": {"auth": {"selectedType": "openai"}},
                    "privacy": quiet,
                    "general": {"enableAutoUpdate": false},
                    "memory": {"enableManagedAutoMemory": false},
                    "model": {"name": "scripted"},
                    "modelProviders": {"openai": [model("scripted"), model("another-model")]},
                }),
                vec![("OPENAI_API_KEY", key), ("OPENAI_BASE_URL", &versioned)],
            )
        }
        _ => panic!("the ACP agents are gemini, opencode and qwen, not {name:?}"),
    };
    (
        file,
        settings,
        variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
    )
}
