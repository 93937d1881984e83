//! The patterns of rules. Each is checked as it is read, so a file's parser can name its line.

use std::{fmt, path::Path};

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::shell::{Line, Word, base_name};

/// A command's words. A last `*` stands for any further arguments, or none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub(super) struct Words {
    text: String,
    fixed: Vec<String>,
    is_open: bool,
}

impl TryFrom<String> for Words {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_open = text.split_whitespace().last() == Some("*");
        let start = if is_open { text.trim().trim_end_matches('*') } else { text.trim() };
        let line = Line::parse(start);
        let fixed = match &line.commands[..] {
            [] if is_open && start.is_empty() => Some(Vec::new()),
            [words] if !line.does_more && !line.is_unreadable => words.iter().cloned().collect(),
            _ => None,
        };
        match fixed {
            Some(fixed) => Ok(Self { text, fixed, is_open }),
            None => Err(format!(
                r#"{text:?} is not one command's plain words with at most a * after them, as in "cargo test *""#
            )),
        }
    }
}

impl Words {
    /// Whether the command is surely one that it stands for.
    pub(super) fn covers(&self, words: &[Word]) -> bool {
        let has_room = if self.is_open {
            words.len() >= self.fixed.len()
        } else {
            words.len() == self.fixed.len()
        };
        has_room
            && words.first().is_some_and(Option::is_some)
            && self.fixed.iter().zip(words).all(|(fixed, word)| word.as_ref() == Some(fixed))
    }

    /// Like [`covers`](Self::covers), wherever the program is and whatever options come before the
    /// other words. None if that depends on a word that is not known.
    pub(super) fn catches(&self, words: &[Word]) -> Option<bool> {
        let Some((program, fixed)) = self.fixed.split_first() else { return Some(true) };
        let Some((first, arguments)) = words.split_first() else { return Some(false) };
        if base_name(first.as_ref()?) != base_name(program) {
            return Some(false);
        }
        let is_option =
            |at: usize| arguments[at].as_ref().is_some_and(|word| word.starts_with('-'));
        let mut verdict = Some(false);
        for skipped in 0..=arguments.len() {
            let rest = &arguments[skipped..];
            let differs =
                fixed.iter().zip(rest).position(|(fixed, word)| word.as_ref() != Some(fixed));
            match differs {
                None if rest.len() == fixed.len() || (self.is_open && rest.len() > fixed.len()) => {
                    return Some(true);
                }
                Some(at) if rest[at].is_none() && (skipped == 0 || !is_option(skipped - 1)) => {
                    verdict = None
                }
                _ => {}
            }
            // Only an option, or what may be an option's value, is passed over.
            if rest.is_empty()
                || fixed.is_empty()
                || !(is_option(skipped) || (skipped > 0 && is_option(skipped - 1)))
            {
                break;
            }
        }
        verdict
    }
}

/// A glob for a path or a tool's name. `*` stays within one folder, and `**` crosses folders.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub(super) struct Glob {
    text: String,
    matcher: GlobMatcher,
}

impl TryFrom<String> for Glob {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bare = text.trim().trim_start_matches("./").trim_end_matches('/');
        if bare.is_empty()
            || bare.starts_with(['~', '!'])
            || bare.split('/').any(|part| matches!(part, "." | ".."))
        {
            return Err(format!(
                r#"{text:?} is not a pattern such as "src/**"; it takes no ".", "..", "~" or "!""#
            ));
        }
        let glob = GlobBuilder::new(bare)
            .literal_separator(true)
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self { matcher: glob.compile_matcher(), text })
    }
}

impl Glob {
    pub(super) fn covers_name(&self, name: &str) -> bool {
        self.matcher.is_match(name)
    }

    /// A pattern for a folder covers all that is in it. One that is relative starts at `cwd`.
    pub(super) fn covers_path(&self, path: &Path, cwd: &Path) -> bool {
        let path =
            if self.text.starts_with('/') { Some(path) } else { path.strip_prefix(cwd).ok() };
        path.is_some_and(|path| {
            path.ancestors().any(|it| it != Path::new("") && self.matcher.is_match(it))
        })
    }

    pub(super) fn as_str(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl From<Words> for String {
    fn from(words: Words) -> Self {
        words.text
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.text
    }
}

impl fmt::Display for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
