//! The user's configuration, and files of rules.

use std::{
    env,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use collab_core::{Code, Error, task::real_path};
use directories::ProjectDirs;
use harness_session::{Rules, host::Profile};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    step,
    table::{Fault, Table},
    tables::{self, Tables},
};
use crate::{
    Hosts, TurnOptions,
    definition::{changed_keys, default_keys},
    read_text,
};

const MAX_BYTES: usize = 1024 * 1024;

/// What the user wants of every session and task, unless a plan or a flag says otherwise.
#[derive(Debug, Clone, Default)]
pub struct Config {
    host: Option<String>,
    /// With the keys of every host that were given.
    defaults: TurnOptions,
    pub(crate) tables: Tables,
    /// The hosts of its `[host.NAME]` tables.
    commands: Vec<Profile>,
}

/// One setting of a [`Config`].
#[derive(Debug, Clone, PartialEq, Serialize, schemars::JsonSchema)]
#[non_exhaustive]
pub struct Setting {
    /// Its table and key, such as `defaults.model`.
    pub key: String,
    /// Its value.
    pub value: Value,
}

impl Config {
    /// The user's file: the one that `COLLAB_CONFIG` names, or else the usual one if it exists.
    pub async fn user_file() -> Option<PathBuf> {
        if let Some(named) = env::var_os("COLLAB_CONFIG").filter(|named| !named.is_empty()) {
            return Some(named.into());
        }
        let usual = ProjectDirs::from("", "", "collab")?.config_dir().join("config.toml");
        let found = tokio::fs::symlink_metadata(&usual).await;
        (!found.is_err_and(|error| error.kind() == ErrorKind::NotFound)).then_some(usual)
    }

    /// Reads the [user's file](Self::user_file), if there is one.
    pub async fn of_user(hosts: &Hosts) -> Result<Self, Error> {
        match Self::user_file().await {
            Some(file) => Self::load(file, hosts).await,
            None => Ok(Self::default()),
        }
    }

    /// Reads a file with `[defaults]`, `[rules]`, `[budget]`, `[price]`, `[notify]` and `[host]`. A bad one is
    /// refused with its line. A relative path in it starts at its folder.
    pub async fn load(path: impl AsRef<Path>, hosts: &Hosts) -> Result<Self, Error> {
        let mut config = parse(path.as_ref(), |top, folder| {
            let commands = top.take_named_tables("host")?.into_iter();
            let commands = commands.map(|(name, table)| take_command(&name, table, folder, hosts));
            let commands = commands.collect::<Result<Vec<_>, _>>()?;
            let hosts = &commands.iter().fold(hosts.clone(), |all, it| all.including(it));
            let mut table = top.take_table("defaults")?.unwrap_or_default();
            let host: Option<String> = table.take("host")?;
            let host = host.map(|name| hosts.find(name.trim()).map(|host| host.name().to_owned()));
            let host = host.transpose().map_err(|error| table.fault("host", error))?;
            let mut defaults: TurnOptions = table.take_fields()?;
            for host in hosts.all() {
                let own = table.take_keys(host.defaults(), |own| {
                    let options =
                        TurnOptions { own: host.normalise(own)?, ..TurnOptions::default() };
                    host.permissions(&options).map(drop).map_err(serde::de::Error::custom)
                })?;
                defaults.own.extend(host.normalise(own).map_err(|error| table.fault("", error))?);
            }
            let keys = || {
                default_keys::<TurnOptions>()
                    .into_iter()
                    .chain(hosts.all().flat_map(|it| it.defaults()))
            };
            table.finish(|| keys().map(|(key, _)| key).chain(["host".to_owned()]).collect())?;
            step::anchor_options(&table, &mut defaults, folder)?;

            let tables = Tables::take(top, folder)?;
            top.finish(|| {
                tables::NAMES.into_iter().chain(["defaults", "host"]).map(String::from).collect()
            })?;
            Ok(Self { host, defaults, tables, commands })
        })
        .await?;
        // So that its declines hold beside those of any other file.
        if let Some(file) = config.defaults.rules.take() {
            config.tables.rules =
                tables::rules_over(Some(read_rules(&file).await?), config.tables.rules.as_ref());
        }
        Ok(config)
    }

    /// These hosts, and those that it names by their commands.
    pub fn hosts(&self, hosts: &Hosts) -> Hosts {
        self.commands.iter().fold(hosts.clone(), |all, profile| all.including(profile))
    }

    /// The host for a session or subtask that names none.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    /// The options of a new session on `host`: the `given` ones, and the rest from here. A session
    /// that is part of no task gets `[budget]` as its own.
    pub async fn options(
        &self,
        given: TurnOptions,
        hosts: &Hosts,
        host: &str,
    ) -> Result<TurnOptions, Error> {
        let mut options = self.fill_in(given, |_| false, hosts, host)?;
        options.budget_tokens = options.budget_tokens.or(self.tables.budget.spending.tokens);
        options.budget_cost = options.budget_cost.or(self.tables.budget.spending.cost);
        options.take_tables(&self.tables).await?;
        Ok(options)
    }

    /// The options that change a session: only a new file of rules is laid over those from here.
    pub async fn changes(&self, mut given: TurnOptions) -> Result<TurnOptions, Error> {
        if given.rules.is_some() {
            given
                .take_tables(&Tables { rules: self.tables.rules.clone(), ..Tables::default() })
                .await?;
        }
        Ok(given)
    }

    /// Adds the defaults for the keys that are neither set nor `is_named` at their own default.
    pub(super) fn fill_in(
        &self,
        given: TurnOptions,
        is_named: impl Fn(&str) -> bool,
        hosts: &Hosts,
        host: &str,
    ) -> Result<TurnOptions, Error> {
        if self.defaults == TurnOptions::default() {
            return Ok(given);
        }
        let own = hosts.find(host)?.defaults();
        let applies = |key: &str| {
            !is_named(key) && (own.contains_key(key) || !self.defaults.own.contains_key(key))
        };
        let merged = changed_keys(&self.defaults).and_then(|mut keys| {
            keys.retain(|key, _| applies(key));
            keys.extend(changed_keys(&given)?);
            TurnOptions::deserialize(Value::Object(keys))
        });
        let mut merged = merged
            .map_err(|error| Error::caused(Code::InvalidArgument, "cannot use an option", error))?;
        merged.deny_tool =
            self.defaults.deny_tool.iter().chain(&given.deny_tool).cloned().collect();
        merged.deny_tool.dedup();
        Ok(merged)
    }

    /// All that it sets.
    pub fn settings(&self) -> Vec<Setting> {
        let Tables { rules, budget, price, notify } = &self.tables;
        let mut defaults = changed_keys(&self.defaults).unwrap_or_default();
        defaults.extend(self.host.clone().map(|host| ("host".to_owned(), host.into())));
        let all = serde_json::json!({"defaults": defaults, "rules": rules, "budget": budget, "price": price, "notify": notify});
        let mut settings = Vec::new();
        flatten("", all, &mut settings);
        for Profile { host, binary, arguments, .. } in &self.commands {
            let words = [binary.display().to_string()]
                .into_iter()
                .chain(arguments.clone().unwrap_or_default());
            settings.push(Setting { key: format!("host.{host}.command"), value: words.collect() });
        }
        settings
    }
}

fn take_command(
    name: &str,
    mut table: Table<'_>,
    folder: &Path,
    hosts: &Hosts,
) -> Result<Profile, Fault> {
    let command: Vec<String> = table.take("command")?.unwrap_or_default();
    table.finish(|| vec!["command".to_owned()])?;
    let mut profile = Profile::default();
    profile.host = name.to_lowercase();
    profile.binary = command.first().map(PathBuf::from).unwrap_or_default();
    profile.arguments = Some(command.into_iter().skip(1).collect());
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let problem = if name.is_empty() || !name.chars().all(is_plain) {
        "a host's name has only letters, digits, - and _"
    } else if hosts.find(name).is_ok_and(|known| known.profile().arguments.is_none()) {
        "that host is built in; give it host-bin under [defaults], or choose another name"
    } else if profile.binary.as_os_str().is_empty() {
        r#"it needs a command, such as command = ["my-agent", "--acp"]"#
    } else if profile.binary.to_string_lossy().contains(" -") {
        r#"give each word apart, as in command = ["my-agent", "--acp"]"#
    } else if hosts.including(&profile).find(name).is_err() {
        "this build cannot run a host by its command"
    } else {
        // A bare name is looked up on PATH.
        let path = Some(&mut profile.binary).filter(|it| it.components().count() > 1);
        return step::anchor(&table, "command", folder, path).map(|()| profile);
    };
    Err(table.fault("command", format!("host.{name}: {problem}")))
}

fn flatten(key: &str, value: Value, settings: &mut Vec<Setting>) {
    match value {
        Value::Object(fields) => flatten_fields(key, fields, settings),
        Value::Null => {}
        Value::Array(items) if items.is_empty() => {}
        value => settings.push(Setting { key: key.to_owned(), value }),
    }
}

fn flatten_fields(table: &str, fields: Map<String, Value>, settings: &mut Vec<Setting>) {
    for (key, value) in fields {
        flatten(format!("{table}.{key}").trim_start_matches('.'), value, settings);
    }
}

/// Reads a file with `[rules.accept]` and `[rules.decline]`, or with the same tables at its top.
pub(crate) async fn read_rules(path: &Path) -> Result<Rules, Error> {
    parse(path, |top, _| match top.take_table("rules")? {
        Some(mut rules) => {
            top.finish(|| vec!["rules".to_owned()]).and_then(|()| tables::take_rules(&mut rules))
        }
        None => tables::take_rules(top),
    })
    .await
}

async fn parse<T>(
    path: &Path,
    read: impl FnOnce(&mut Table<'_>, &Path) -> Result<T, Fault>,
) -> Result<T, Error> {
    let text = async { read_text(tokio::fs::File::open(path).await?, MAX_BYTES).await }.await;
    let text = text.map_err(|error| {
        Error::caused(Code::InvalidArgument, format!("cannot read {}", path.display()), error)
    })?;
    let folder: PathBuf = real_path(path.parent().unwrap_or(path).join(".")).await?;
    let text = text.replace("\r\n", "\n");
    Table::parse(&text).and_then(|mut top| read(&mut top, &folder)).map_err(
        |Fault { at, problem }| {
            let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            Error::new(Code::InvalidArgument, format!("{}, line {line}: {problem}", path.display()))
        },
    )
}
