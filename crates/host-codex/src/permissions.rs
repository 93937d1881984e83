//! Permissions, in Codex's own words.

use std::{
    fmt,
    path::{Component, PathBuf},
    str::FromStr,
};

use collab_core::{Code, Error};
use harness_session::Permissions;
use serde::{Deserialize, Serialize};
use serde_json::Value;

macro_rules! words {
    ($doc:literal $name:ident $what:literal { $($variant_doc:literal $variant:ident $word:literal,)* }) => {
        #[doc = $doc]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $word, "`: ", $variant_doc)] #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Codex's word for it.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        /// Letter case, hyphens and underscores do not matter.
        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let found = Self::ALL.iter().find(|value| letters(value.as_str()) == letters(text));
                found.copied().ok_or_else(|| {
                    let message = format!("{text:?} is not {}; use {}", $what, [$($word),*].join(", "));
                    Error::new(Code::InvalidArgument, message)
                })
            }
        }
    };
}

fn letters(word: &str) -> String {
    word.trim().replace(['-', '_'], "").to_ascii_lowercase()
}

words! {
    "What the agent's commands may touch without approval." Sandbox "a sandbox of Codex" {
        "they can read, and no more." ReadOnly "read-only",
        "they can also write to the working directory, the writable roots and the temporary folders."
            WorkspaceWrite "workspace-write",
        "there is no sandbox." DangerFullAccess "danger-full-access",
    }
}

words! {
    "When Codex asks for approval." ApprovalPolicy "an approval policy of Codex" {
        "before each change to files, and each command that no rule allows. If the sandbox denies an accepted command, Codex runs it again outside." Untrusted "untrusted",
        "when the model wants to leave the sandbox." OnRequest "on-request",
        "it never asks, and what would need approval fails." Never "never",
    }
}

words! {
    "Who is asked for approval." Reviewer "a reviewer of Codex" {
        "the client, as a review." User "user",
        "a model decides, and the client is not asked." AutoReview "auto_review",
    }
}

/// What Codex may do. In settings, what is left out keeps its earlier value.
///
/// The defaults ask before writing: [`ApprovalPolicy::OnRequest`], [`Reviewer::User`] and
/// [`Sandbox::ReadOnly`]. Where nobody would be asked, as under [`ApprovalPolicy::Never`], the default
/// is [`Sandbox::WorkspaceWrite`] with no network, unless the user's `config.toml` is narrower. The
/// writable roots and the three switches shape only that sandbox.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CodexPermissions {
    /// When approval is asked.
    pub approval_policy: Option<ApprovalPolicy>,
    /// Who is asked.
    pub reviewer: Option<Reviewer>,
    /// What commands may touch.
    pub sandbox: Option<Sandbox>,
    /// More folders that commands may write to, as absolute paths.
    pub writable_roots: Option<Vec<PathBuf>>,
    /// Whether commands may use the network.
    pub network_access: Option<bool>,
    /// Whether `/tmp` is kept from being writable.
    pub exclude_slash_tmp: Option<bool>,
    /// Whether the folder in `TMPDIR` is kept from being writable.
    pub exclude_tmpdir_env_var: Option<bool>,
}

impl CodexPermissions {
    /// Permissions that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses when approval is asked.
    #[must_use]
    pub fn approval_policy(self, policy: ApprovalPolicy) -> Self {
        Self { approval_policy: Some(policy), ..self }
    }

    /// Chooses who is asked.
    #[must_use]
    pub fn reviewer(self, reviewer: Reviewer) -> Self {
        Self { reviewer: Some(reviewer), ..self }
    }

    /// Chooses the sandbox.
    #[must_use]
    pub fn sandbox(self, sandbox: Sandbox) -> Self {
        Self { sandbox: Some(sandbox), ..self }
    }

    /// Lets commands write to these folders as well. The paths must be absolute.
    #[must_use]
    pub fn writable_roots(self, roots: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self { writable_roots: Some(roots.into_iter().map(Into::into).collect()), ..self }
    }

    /// Lets commands use the network, or not.
    #[must_use]
    pub fn network_access(self, allowed: bool) -> Self {
        Self { network_access: Some(allowed), ..self }
    }

    /// Keeps `/tmp` from being writable, or not.
    #[must_use]
    pub fn exclude_slash_tmp(self, excluded: bool) -> Self {
        Self { exclude_slash_tmp: Some(excluded), ..self }
    }

    /// Keeps the folder in `TMPDIR` from being writable, or not.
    #[must_use]
    pub fn exclude_tmpdir_env_var(self, excluded: bool) -> Self {
        Self { exclude_tmpdir_env_var: Some(excluded), ..self }
    }

    /// These, with `others` for what is left out.
    pub(crate) fn or(self, others: Self) -> Self {
        Self {
            approval_policy: self.approval_policy.or(others.approval_policy),
            reviewer: self.reviewer.or(others.reviewer),
            sandbox: self.sandbox.or(others.sandbox),
            writable_roots: self.writable_roots.or(others.writable_roots),
            network_access: self.network_access.or(others.network_access),
            exclude_slash_tmp: self.exclude_slash_tmp.or(others.exclude_slash_tmp),
            exclude_tmpdir_env_var: self.exclude_tmpdir_env_var.or(others.exclude_tmpdir_env_var),
        }
    }

    /// Fills in the defaults, and leaves out what the sandbox has no use for.
    pub(crate) fn complete(self) -> Result<Self, Error> {
        let invalid = |message: String| Err(Error::new(Code::InvalidArgument, message));
        let unfit = |root: &&PathBuf| {
            let climbs = root.components().any(|part| part == Component::ParentDir);
            root.is_relative() || climbs || root.to_str().is_none()
        };
        if let Some(root) = self.writable_roots.iter().flatten().find(unfit) {
            return invalid(format!(
                "the writable root {root:?} must be absolute UTF-8, with no `..`"
            ));
        }
        let basics = Self::new()
            .approval_policy(self.approval_policy.unwrap_or(ApprovalPolicy::OnRequest))
            .reviewer(self.reviewer.unwrap_or(Reviewer::User))
            .sandbox(self.sandbox.unwrap_or(Sandbox::ReadOnly));
        let restricts = self.network_access == Some(false)
            || self.exclude_slash_tmp == Some(true)
            || self.exclude_tmpdir_env_var == Some(true);
        match basics.sandbox {
            Some(Sandbox::ReadOnly) => Ok(basics.network_access(false)),
            Some(Sandbox::DangerFullAccess) if restricts => invalid(
                "danger-full-access cannot keep commands from the network or the temporary folders"
                    .to_owned(),
            ),
            Some(Sandbox::DangerFullAccess) => Ok(basics),
            _ => {
                let switches = basics
                    .network_access(false)
                    .exclude_slash_tmp(false)
                    .exclude_tmpdir_env_var(false);
                Ok(self.or(Self { writable_roots: Some(Vec::new()), ..switches }))
            }
        }
    }

    /// Reads them as the server words them, or as a rollout does.
    pub(crate) fn reported(policy: &Value, reviewer: &Value, sandbox: &Value) -> Self {
        let field = |name: &str| {
            let mut fields = sandbox.as_object()?.iter();
            fields.find(|(key, _)| letters(key) == letters(name)).map(|(_, value)| value)
        };
        let switch = |name| field(name).and_then(Value::as_bool);
        Self {
            approval_policy: word(policy),
            reviewer: word(reviewer),
            sandbox: word(&sandbox["type"]),
            writable_roots: field("writable_roots").and_then(|roots| Vec::deserialize(roots).ok()),
            network_access: switch("network_access"),
            exclude_slash_tmp: switch("exclude_slash_tmp"),
            exclude_tmpdir_env_var: switch("exclude_tmpdir_env_var"),
        }
    }
}

fn word<T: FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

impl From<CodexPermissions> for Permissions {
    fn from(permissions: CodexPermissions) -> Self {
        Self::from_typed(&permissions)
    }
}
