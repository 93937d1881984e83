//! A project's own configuration, and whether the user has trusted it.
//!
//! In a terminal, Claude Code asks before it loads a project's hooks, helpers and MCP servers. With
//! `--print` it loads them unasked, so we keep to the answer that the user gave there.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use super::read_json;
use crate::wire::tolerant;

tolerant! {
    struct State {
        projects: HashMap<PathBuf, Project>,
    }

    #[serde(rename_all = "camelCase")]
    struct Project {
        has_trust_dialog_accepted: bool,
    }

    struct Settings {
        permissions: Rules,
    }

    /// The permission rules that only take rights away.
    #[derive(serde::Serialize)]
    struct Rules {
        deny: Vec<String>,
        ask: Vec<String>,
    }
}

/// The rules that still apply, if `cwd` has configuration of its own that the user has not trusted.
/// `home` is the user's configuration folder, and `state` the file that records trust.
pub(super) fn untrusted(cwd: &Path, home: &Path, state: &Path) -> Option<Rules> {
    let home = fs::canonicalize(home).unwrap_or_else(|_| home.to_owned());
    let root = cwd.ancestors().find(|folder| folder.join(".git").exists());
    let main = root.and_then(main_checkout);
    let inside =
        || cwd.ancestors().filter(|folder| root.is_none_or(|root| folder.starts_with(root)));
    let own = |folder: &Path| Some(folder.join(".claude")).filter(|it| it.exists() && *it != home);
    let is_configured = cwd.ancestors().any(|folder| folder.join(".mcp.json").exists())
        || inside().chain(main.as_deref()).any(|folder| own(folder).is_some());
    if !is_configured {
        return None;
    }

    let projects = read_json::<State>(state).unwrap_or_default().projects;
    let is_trusted = |folder| projects.get(folder).is_some_and(|it| it.has_trust_dialog_accepted);
    if inside().chain(main.as_deref()).any(is_trusted) {
        return None;
    }

    let mut rules = Rules::default();
    let mut folders = vec![cwd];
    folders.extend(root.into_iter().chain(main.as_deref()).filter(|folder| *folder != cwd));
    for folder in folders {
        for file in ["settings.json", "settings.local.json"] {
            let read = own(folder).and_then(|own| read_json::<Settings>(&own.join(file)));
            let Rules { deny, ask } = read.unwrap_or_default().permissions;
            rules.deny.extend(deny.into_iter().map(|rule| anchored(rule, folder)));
            rules.ask.extend(ask.into_iter().map(|rule| anchored(rule, folder)));
        }
    }
    Some(rules)
}

/// The checkout that a linked worktree belongs to. Any folder can claim one, so it must agree.
fn main_checkout(root: &Path) -> Option<PathBuf> {
    let follow = |file: &Path, prefix| {
        let text = file.is_file().then(|| fs::read_to_string(file))?.ok()?;
        fs::canonicalize(file.parent()?.join(text.strip_prefix(prefix)?.trim())).ok()
    };
    let entry = follow(&root.join(".git"), "gitdir:")?;
    let agrees = follow(&entry.join("gitdir"), "")? == root.join(".git");
    let worktrees = entry.parent().filter(|folder| agrees && folder.ends_with(".git/worktrees"))?;
    Some(worktrees.parent()?.parent()?.to_owned())
}

/// In a project's rule, `/path` starts at the project. Two slashes start at the file system's root.
fn anchored(rule: String, folder: &Path) -> String {
    match rule.split_once("(/") {
        Some((tool @ ("Read" | "Edit" | "Write" | "NotebookEdit" | "Glob" | "Grep"), rest))
            if !rest.starts_with('/') =>
        {
            let folder = folder.to_string_lossy().replace(['*', '[', ']', '\\', '(', ')'], "?");
            format!("{tool}(/{folder}/{rest}")
        }
        _ => rule,
    }
}
