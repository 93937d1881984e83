//! Rules that decide approvals when no person is there.

mod pattern;
mod shell;

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::{
    pattern::{Glob, Words},
    shell::Line,
};
use crate::{Approvals, ReviewKind, Subject};

/// What is accepted and what is declined without asking. Make them with serde, as from this TOML:
///
/// ```toml
/// [accept]
/// commands = ["cargo test *", "git diff *"]
/// files = ["src/**"]
/// tools = ["mcp__docs__*"]
/// unsandboxed = ["npm ci"]
///
/// [decline]
/// commands = ["git push *"]
/// ```
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub(crate) accept: Accepts,
    pub(crate) decline: Declines,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Accepts {
    commands: Vec<Words>,
    files: Vec<Glob>,
    tools: Vec<Glob>,
    /// The only commands that may leave a sandbox.
    unsandboxed: Vec<Words>,
}

/// The half of the [`Rules`] that a host has to apply even to what it would not ask about.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Declines {
    commands: Vec<Words>,
    files: Vec<Glob>,
    tools: Vec<Glob>,
}

impl Rules {
    /// These rules over those of a wider source, such as the user's configuration. Declines add up,
    /// and the wider source's accepts count only if these have none.
    #[must_use]
    pub fn over(mut self, wider: &Rules) -> Self {
        if self.accept == Accepts::default() {
            self.accept = wider.accept.clone();
        }
        add_new(&mut self.decline.commands, &wider.decline.commands);
        add_new(&mut self.decline.files, &wider.decline.files);
        add_new(&mut self.decline.tools, &wider.decline.tools);
        self
    }

    /// The rule that accepts this request of a session in `cwd`, unless another declines it.
    pub fn accepting(&self, subject: &Subject, cwd: &Path) -> Option<String> {
        let is_declined = self.decline.against(subject, cwd, Approvals::All).is_some();
        self.accept.rule_for(subject, cwd).filter(|_| !is_declined)
    }

    /// Their declines.
    pub fn declines(&self) -> &Declines {
        &self.decline
    }
}

fn add_new<T: Clone + PartialEq>(all: &mut Vec<T>, more: &[T]) {
    let new: Vec<_> = more.iter().filter(|it| !all.contains(it)).cloned().collect();
    all.extend(new);
}

impl Accepts {
    /// If it takes several rules, they are listed.
    pub(crate) fn rule_for(&self, subject: &Subject, cwd: &Path) -> Option<String> {
        let mut used: Vec<String> = match subject.kind {
            ReviewKind::Command
                if subject.cwd.as_ref().is_none_or(|other| is_within(other, cwd)) =>
            {
                let line = Line::parse(subject.command.as_ref()?);
                let inside = self.commands.iter().filter(|_| !subject.unsandboxed);
                let rule = |words: &Vec<_>| {
                    inside.clone().chain(&self.unsandboxed).find(|it| it.covers(words))
                };
                let rules = line.commands.iter().map(|words| rule(words).map(Words::to_string));
                rules.collect::<Option<_>>().filter(|_| !line.does_more && !line.is_unreadable)?
            }
            ReviewKind::FileChange => {
                // Hidden files, such as git's or a host's, make programs run later. So only a pattern
                // that names one accepts it.
                let covers = |glob: &Glob, path: &Path| {
                    let mut parts =
                        path.strip_prefix(cwd).unwrap_or(path).iter().filter_map(|it| it.to_str());
                    let is_named = |part: &str| glob.as_str().split('/').any(|named| named == part);
                    glob.covers_path(path, cwd)
                        && parts.all(|it| !it.starts_with('.') || is_named(it))
                };
                let rules = subject
                    .paths
                    .iter()
                    .map(|path| self.files.iter().find(|glob| covers(glob, path)));
                rules.map(|glob| Some(glob?.as_str().to_owned())).collect::<Option<_>>()?
            }
            ReviewKind::Tool if !subject.unsandboxed => {
                let tool = subject.tool.as_ref()?;
                vec![self.tools.iter().find(|glob| glob.covers_name(tool))?.as_str().to_owned()]
            }
            _ => return None,
        };
        used.sort();
        used.dedup();
        used.into_iter().reduce(|all, rule| format!("{all}, {rule}"))
    }
}

fn is_within(path: &Path, folder: &Path) -> bool {
    path.starts_with(folder) && path.iter().all(|part| part != "..")
}

impl Declines {
    /// The rule that declines this request of a session in `cwd`. Where all approvals are accepted,
    /// that is also the first rule for commands if the command line cannot be read.
    pub fn against(&self, subject: &Subject, cwd: &Path, approvals: Approvals) -> Option<String> {
        let tool = self
            .tools
            .iter()
            .find(|glob| subject.tool.as_ref().is_some_and(|it| glob.covers_name(it)));
        let file =
            self.files.iter().find(|glob| subject.paths.iter().any(|it| glob.covers_path(it, cwd)));
        if let Some(glob) = tool.or(file) {
            return Some(glob.as_str().to_owned());
        }
        let (first, line) =
            (self.commands.first()?, Line::parse_through_wrappers(subject.command.as_ref()?));
        let mut is_unreadable = line.is_unreadable;
        for rule in &self.commands {
            for words in &line.commands {
                match rule.catches(words) {
                    Some(true) => return Some(rule.to_string()),
                    verdict => is_unreadable |= verdict.is_none(),
                }
            }
        }
        (is_unreadable && approvals == Approvals::All)
            .then(|| format!("{first} (the command line cannot be read)"))
    }

    /// What the model is told.
    pub fn reason(rule: &str) -> String {
        format!("The user's rule declines this: {rule}")
    }

    /// One of them, to name when a host cannot apply them. None if there are none.
    pub fn first(&self) -> Option<String> {
        let glob = self.files.iter().chain(&self.tools).map(|glob| glob.as_str().to_owned());
        self.commands.iter().map(Words::to_string).chain(glob).next()
    }

    /// Also declines the tools with these names.
    #[must_use]
    pub fn with_tools(mut self, names: &[String]) -> Self {
        self.tools.extend(names.iter().filter_map(|name| Glob::try_from(name.clone()).ok()));
        self
    }
}
