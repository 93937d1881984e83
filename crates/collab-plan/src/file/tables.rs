//! The tables that a plan and the user's configuration share: rules, budget, prices and notify.

use std::{collections::BTreeMap, path::Path};

use harness_session::{Budget, Notify, Price, Rules};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::table::{Fault, Table};
use crate::Span;

pub(super) const NAMES: [&str; 4] = ["rules", "budget", "price", "notify"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tables {
    pub rules: Option<Rules>,
    pub budget: TaskBudget,
    pub price: BTreeMap<String, Price>,
    pub notify: Option<Notify>,
}

/// The most that all the agents of a task may spend together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskBudget {
    #[serde(flatten)]
    pub spending: Budget,
    /// By the clock, from the task's start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Span>,
}

impl Tables {
    /// The notify command runs in `folder`.
    pub(super) fn take(top: &mut Table<'_>, folder: &Path) -> Result<Self, Fault> {
        let rules = top.take_table("rules")?.map(|mut rules| take_rules(&mut rules)).transpose()?;
        let budget = top.take_table("budget")?;
        let budget =
            budget.map(|table| read(table, &["tokens", "cost", "time"], json!({}))).transpose()?;

        let mut price = BTreeMap::new();
        for (model, table) in top.take_named_tables("price")? {
            let whole = json!({"input": 0, "output": 0});
            price.insert(model, read(table, &["input", "cached-input", "output"], whole)?);
        }

        let mut notify = None;
        if let Some(table) = top.take_table("notify")? {
            let empty = table.fault("command", "the notify command is empty");
            let mut read: Notify = read(table, &["command", "on"], json!({"command": ""}))?;
            if read.command.trim().is_empty() {
                return Err(empty);
            }
            read.cwd = Some(folder.to_owned());
            notify = Some(read);
        }
        Ok(Self { rules, budget: budget.unwrap_or_default(), price, notify })
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn has_budget(&self) -> bool {
        self.budget != TaskBudget::default()
    }

    /// These, with those of a `wider` source for what they leave out. Declines add up.
    pub(crate) fn over(self, wider: &Self) -> Self {
        let spending = self.budget.spending.over(wider.budget.spending);
        Self {
            rules: rules_over(self.rules, wider.rules.as_ref()),
            budget: TaskBudget { spending, time: self.budget.time.or(wider.budget.time) },
            price: wider.price.clone().into_iter().chain(self.price).collect(),
            notify: self.notify.or_else(|| wider.notify.clone()),
        }
    }
}

pub(crate) fn rules_over(own: Option<Rules>, wider: Option<&Rules>) -> Option<Rules> {
    match (own, wider) {
        (Some(own), Some(wider)) => Some(own.over(wider)),
        (own, wider) => own.or(wider.cloned()),
    }
}

/// Takes `accept` and `decline`, and refuses any other key.
pub(super) fn take_rules(rules: &mut Table<'_>) -> Result<Rules, Fault> {
    let mut halves = Map::new();
    for (half, keys) in [
        ("accept", &["commands", "files", "tools", "unsandboxed"][..]),
        ("decline", &["commands", "files", "tools"]),
    ] {
        if let Some(mut table) = rules.take_table(half)? {
            table.check_items(keys, |item| Rules::deserialize(json!({ half: item })).map(drop))?;
            let lists =
                take(&mut table, keys, |one| Rules::deserialize(json!({ half: one })).map(drop))?;
            halves.insert(half.to_owned(), lists);
        }
    }
    rules.finish(|| vec!["accept".to_owned(), "decline".to_owned()])?;
    Rules::deserialize(Value::Object(halves)).map_err(|error| rules.fault("", error))
}

/// Each key is tried by itself, laid over a `whole` value, so that a fault has that key's line.
fn read<T: DeserializeOwned>(
    mut table: Table<'_>,
    keys: &[&str],
    whole: Value,
) -> Result<T, Fault> {
    let fields = take(&mut table, keys, |one| {
        let both = [&whole, &one].into_iter().filter_map(Value::as_object).flat_map(Map::clone);
        T::deserialize(both.collect::<Value>()).map(drop)
    })?;
    T::deserialize(fields).map_err(|error| table.fault("", error))
}

fn take(
    table: &mut Table<'_>,
    keys: &[&str],
    fits: impl Fn(Value) -> serde_json::Result<()>,
) -> Result<Value, Fault> {
    let fields =
        table.take_keys(keys.iter().map(|&key| (key.to_owned(), Value::Null)).collect(), fits)?;
    table.finish(|| keys.iter().map(|&key| key.to_owned()).collect())?;
    Ok(fields)
}
