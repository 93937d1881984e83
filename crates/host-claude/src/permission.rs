//! What Claude Code may do without asking.

use std::{fmt, str::FromStr};

use collab_core::{Code, Error};
use harness_session::{HostSettings, Permissions};
use serde::{Deserialize, Serialize};

/// Claude Code's permission mode. It is written and parsed in the host's own words.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum PermissionMode {
    /// `default`, or `manual`: asks before it writes.
    #[default]
    #[serde(alias = "manual")]
    Default,
    /// `acceptEdits`: changes files in its working directories without asking.
    AcceptEdits,
    /// `plan`: only reads, until its plan is approved.
    Plan,
    /// `dontAsk`: denies whatever it would have asked about.
    DontAsk,
    /// `auto`: lets a model decide.
    Auto,
    /// `bypassPermissions`: never asks. Claude Code refuses it as root.
    BypassPermissions,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Typed {
    #[serde(default)]
    permission_mode: PermissionMode,
}

impl PermissionMode {
    /// Every mode.
    pub const ALL: &[Self] = &[
        Self::Default,
        Self::AcceptEdits,
        Self::Plan,
        Self::DontAsk,
        Self::Auto,
        Self::BypassPermissions,
    ];

    /// The mode that the settings name, or else the one that does what they ask.
    pub(crate) fn of(settings: &HostSettings) -> Result<Self, Error> {
        match settings.edit_directory {
            Some(true) if settings.permissions.is_empty() => Ok(Self::AcceptEdits),
            _ => Self::try_from(&settings.permissions),
        }
    }
}

impl From<PermissionMode> for Permissions {
    fn from(permission_mode: PermissionMode) -> Self {
        Self::from_typed(&Typed { permission_mode })
    }
}

impl TryFrom<&Permissions> for PermissionMode {
    type Error = Error;

    /// No permissions give the default mode. Another host's are refused by name.
    fn try_from(permissions: &Permissions) -> Result<Self, Error> {
        permissions.to_typed(crate::NAME).map(|typed: Typed| typed.permission_mode)
    }
}

impl fmt::Display for PermissionMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for PermissionMode {
    type Err = Error;

    /// Ignores letter case, `-` and `_`, so `accept-edits` is `acceptEdits`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let word = text.trim().replace(['-', '_'], "");
        let word = if word.eq_ignore_ascii_case("manual") { "default" } else { &word };
        let found = Self::ALL.iter().find(|mode| mode.to_string().eq_ignore_ascii_case(word));
        found.copied().ok_or_else(|| {
            let modes: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            let message = format!("{text:?} is no permission mode; use {}", modes.join(", "));
            Error::new(Code::InvalidArgument, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_survives_text_and_the_journal() {
        for &mode in PermissionMode::ALL {
            assert_eq!(mode.to_string().parse(), Ok(mode));
            assert_eq!(PermissionMode::try_from(&Permissions::from(mode)), Ok(mode));
        }
        assert_eq!("Accept-Edits".parse(), Ok(PermissionMode::AcceptEdits));
        assert_eq!("manual".parse(), Ok(PermissionMode::Default));
        assert!("yolo".parse::<PermissionMode>().unwrap_err().message().contains("dontAsk"));
    }
}
