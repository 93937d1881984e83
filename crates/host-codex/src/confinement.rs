//! Choosing a thread's sandbox, so that it is never wider than the user's own configuration.
//!
//! A sandbox that is named in a request replaces the user's permissions profile, denials and all.
//! Where there is such a profile, we therefore name one of our own that extends it.

use std::{iter, path::Path};

use collab_core::{Code, Error};
use serde_json::{Map, Value, json};

use crate::{CodexPermissions, Sandbox};

/// The name of the profile that extends the user's.
pub(crate) const PROFILE: &str = "harness-collab";
const WORKSPACE: &str = ":workspace_roots";
const TEMPORARY: [&str; 2] = [":tmpdir", ":slash_tmp"];

#[derive(Debug)]
pub(crate) struct Confinement {
    /// With nothing left open.
    pub permissions: CodexPermissions,
    /// The definition of [`PROFILE`], if that takes the place of the sandbox.
    pub profile: Option<Value>,
    pub notices: Vec<String>,
}

/// `edits` says whether the agent is meant to edit unasked. `config` is the user's, as Codex reads it.
pub(crate) fn choose(
    mut asked: CodexPermissions,
    edits: bool,
    config: &Value,
) -> Result<Confinement, Error> {
    let (users, is_named, mut notices) = (Profile::of(config), asked.sandbox.is_some(), Vec::new());
    let is_read_only = match &users {
        Some(profile) => !profile.writes_workspace(),
        None => {
            config["sandbox_mode"] == "read-only" || config["default_permissions"] == ":read-only"
        }
    };
    if !is_named {
        asked.sandbox =
            Some(if edits && !is_read_only { Sandbox::WorkspaceWrite } else { Sandbox::ReadOnly });
        let switch = |name| config["sandbox_workspace_write"][name].as_bool();
        asked.exclude_slash_tmp = asked.exclude_slash_tmp.or(switch("exclude_slash_tmp"));
        asked.exclude_tmpdir_env_var =
            asked.exclude_tmpdir_env_var.or(switch("exclude_tmpdir_env_var"));
        if edits && is_read_only {
            notices.push(
                "your Codex configuration keeps the sandbox read-only; --sandbox workspace-write lets the agent edit".to_owned(),
            );
        }
    }
    if asked.sandbox == Some(Sandbox::ReadOnly) && asked.network_access == Some(true) {
        notices.push(
            "a read-only sandbox has no network; that takes --sandbox workspace-write".to_owned(),
        );
    }
    let permissions = asked.complete()?;
    let profile = users.map(|users| users.narrowed(&permissions)).transpose()?.flatten();
    Ok(Confinement { permissions, profile, notices })
}

/// The user's permissions profile, with those that it extends folded in.
struct Profile<'a> {
    name: &'a str,
    /// From a path to `read`, `write` or `deny`, or to such a table of the paths below it.
    files: Map<String, Value>,
}

impl<'a> Profile<'a> {
    fn of(config: &'a Value) -> Option<Self> {
        let (name, all) =
            (config["default_permissions"].as_str()?, config["permissions"].as_object()?);
        all.get(name)?;
        let parent = |name: &&str| all.get(*name)?["extends"].as_str();
        let names: Vec<_> = iter::successors(Some(name), parent).take(all.len() + 1).collect();
        let mut files = Map::new();
        if names.last() == Some(&":workspace") {
            files.extend(TEMPORARY.map(|folder| (folder.to_owned(), json!("write"))));
            files.insert(WORKSPACE.to_owned(), json!({".": "write"}));
        }
        let tables =
            names.iter().rev().filter_map(|name| all.get(*name)?["filesystem"].as_object());
        for (path, access) in tables.flatten() {
            match (files.get_mut(path), access) {
                (Some(Value::Object(known)), Value::Object(more)) => known.extend(more.clone()),
                _ => drop(files.insert(path.clone(), access.clone())),
            }
        }
        Some(Self { name, files })
    }

    fn writes_workspace(&self) -> bool {
        self.files.get(WORKSPACE).is_some_and(|access| access == "write" || access["."] == "write")
    }

    fn denials(&self) -> impl Iterator<Item = &String> {
        let is_denial = |access: &Value| access == "deny" || access == "none";
        let denies = move |access: &Value| {
            is_denial(access)
                || access.as_object().is_some_and(|below| below.values().any(is_denial))
        };
        self.files.iter().filter(move |(_, access)| denies(access)).map(|(path, _)| path)
    }

    /// A profile with its denials, that writes no more than the sandbox would.
    fn narrowed(&self, permissions: &CodexPermissions) -> Result<Option<Value>, Error> {
        let refusal = |path: &str, what: &str| {
            let name = self.name;
            let message = format!(
                "your Codex permissions profile {name:?} denies {path}, which {what} would open"
            );
            Error::new(Code::PermissionMismatch, message)
        };
        if permissions.sandbox == Some(Sandbox::DangerFullAccess) {
            return self
                .denials()
                .next()
                .map_or(Ok(None), |path| Err(refusal(path, "danger-full-access")));
        }
        let writes = permissions.sandbox == Some(Sandbox::WorkspaceWrite);
        let stays_writable = |path: &str| match path {
            ":tmpdir" => permissions.exclude_tmpdir_env_var == Some(false),
            ":slash_tmp" => permissions.exclude_slash_tmp == Some(false),
            path => path == WORKSPACE && writes,
        };
        let others = self.files.iter().filter(|(path, _)| !stays_writable(path));
        let mut files: Map<_, _> =
            others.filter_map(|(path, access)| Some((path.clone(), read_only(access)?))).collect();
        if writes && !self.writes_workspace() {
            files.insert(WORKSPACE.to_owned(), json!({".": "write"}));
        }
        for root in permissions.writable_roots.iter().flatten() {
            if let Some(path) = self.denials().find(|path| root.starts_with(Path::new(path))) {
                return Err(refusal(path, "the extra directory"));
            }
            files.insert(root.to_string_lossy().into_owned(), json!("write"));
        }
        let network = json!({"enabled": permissions.network_access});
        Ok(Some(json!({"extends": self.name, "filesystem": files, "network": network})))
    }
}

/// What takes the writing out of an entry, if it has any.
fn read_only(access: &Value) -> Option<Value> {
    match access {
        Value::Object(below) => {
            let changed =
                below.iter().filter_map(|(path, it)| Some((path.clone(), read_only(it)?)));
            Some(changed.collect::<Map<_, _>>()).filter(|all| !all.is_empty()).map(Value::Object)
        }
        access => (access == "write").then(|| json!("read")),
    }
}
