//! A TOML table whose keys remember their lines.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IntoDeserializer},
};
use serde_json::{Map, Value, json};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::definition::default_keys;

/// What other tools call the key `after`.
const WORDS_FOR_AFTER: [&str; 5] = ["depends-on", "dependencies", "deps", "needs", "requires"];

/// What is wrong with a plan, and at which byte of it.
#[derive(Debug)]
pub(super) struct Fault {
    pub at: usize,
    pub problem: String,
}

#[derive(Clone, Default)]
pub(super) struct Table<'a> {
    at: usize,
    /// Keys are taken out as they are read. Their places stay.
    unread: Vec<(String, Spanned<DeValue<'a>>)>,
    places: Vec<(String, usize)>,
}

impl<'a> Table<'a> {
    /// The top of a document.
    pub(super) fn parse(text: &'a str) -> Result<Self, Fault> {
        let document = DeTable::parse(text).map_err(|error| Fault {
            at: error.span().map_or(0, |span| span.start),
            problem: error.message().to_owned(),
        })?;
        Self::new(0, document.into_inner())
    }

    /// `Check_Timeout` is the key `check-timeout`.
    pub(super) fn new(at: usize, table: DeTable<'a>) -> Result<Self, Fault> {
        let (mut unread, mut places) = (Vec::with_capacity(table.len()), BTreeMap::new());
        for (key, value) in table {
            let name = key.get_ref().to_lowercase().replace('_', "-");
            if let Some(other) = places.insert(name.clone(), key.span().start) {
                let problem = format!("the key {name} is given twice, in two spellings");
                return Err(Fault { at: other.max(key.span().start), problem });
            }
            unread.push((name, value));
        }
        Ok(Self { at, unread, places: places.into_iter().collect() })
    }

    /// Adds the keys of `defaults` that it lacks and that `applies` to it.
    pub(super) fn inherit(&mut self, defaults: &Self, applies: impl Fn(&str) -> bool) {
        for (key, value) in &defaults.unread {
            if self.place(key).is_none() && applies(key) {
                self.places.extend(defaults.place(key).map(|at| (key.clone(), at)));
                self.unread.push((key.clone(), value.clone()));
            }
        }
    }

    /// A copy with only the keys that are `wanted`.
    pub(super) fn only(&self, wanted: impl Fn(&str) -> bool) -> Self {
        let mut copy = Self { at: self.at, ..Self::default() };
        copy.inherit(self, wanted);
        copy
    }

    pub(super) fn is_table(&self, key: &str) -> bool {
        self.unread.iter().any(|(name, value)| name == key && value.get_ref().is_table())
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.place(key).is_some()
    }

    fn place(&self, key: &str) -> Option<usize> {
        self.places.iter().find(|(name, _)| name == key).map(|(_, at)| *at)
    }

    fn remove(&mut self, key: &str) -> Option<Spanned<DeValue<'a>>> {
        let index = self.unread.iter().position(|(name, _)| name == key)?;
        Some(self.unread.swap_remove(index).1)
    }

    /// A fault at the key, or at the table's head if it lacks the key.
    pub(super) fn fault(&self, key: &str, problem: impl Display) -> Fault {
        Fault { at: self.place(key).unwrap_or(self.at), problem: problem.to_string() }
    }

    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Fault> {
        let value = self.take_with(key, |value| T::deserialize(value).map(drop))?;
        Ok(value.and_then(|value| T::deserialize(value).ok()))
    }

    /// Takes the keys that are the fields of `T`.
    pub(super) fn take_fields<T: Serialize + DeserializeOwned + Default>(
        &mut self,
    ) -> Result<T, Fault> {
        let fields =
            self.take_keys(default_keys::<T>(), |value| T::deserialize(value).map(drop))?;
        T::deserialize(fields).map_err(|error| self.fault("", error))
    }

    /// Takes these keys, as an object. `fits` is given each as an object of its own.
    pub(super) fn take_keys(
        &mut self,
        keys: Map<String, Value>,
        fits: impl Fn(Value) -> serde_json::Result<()>,
    ) -> Result<Value, Fault> {
        let mut fields = Map::new();
        for (key, _) in keys {
            let value = self.take_with(&key, |value| fits(json!({ &key: value })))?;
            fields.extend(value.map(|value| (key, value)));
        }
        Ok(Value::Object(fields))
    }

    pub(super) fn take_table(&mut self, key: &str) -> Result<Option<Self>, Fault> {
        match self.remove(key).map(|value| (value.span().start, value.into_inner())) {
            None => Ok(None),
            Some((at, DeValue::Table(table))) => Self::new(at, table).map(Some),
            Some(_) => Err(self.fault(key, format!("start {key} with [{key}]"))),
        }
    }

    /// Takes the tables `[key.NAME]`. Their names are kept as they are written.
    pub(super) fn take_named_tables(&mut self, key: &str) -> Result<Vec<(String, Self)>, Fault> {
        let all = self.remove(key).map(Spanned::into_inner);
        let misshapen = || self.fault(key, format!(r#"start each {key} with [{key}."NAME"]"#));
        match all {
            None => Ok(Vec::new()),
            Some(DeValue::Table(all)) => (all.into_iter())
                .map(|(name, table)| match (table.span().start, table.into_inner()) {
                    (at, DeValue::Table(table)) => {
                        Ok((name.into_inner().into_owned(), Self::new(at, table)?))
                    }
                    _ => Err(misshapen()),
                })
                .collect(),
            Some(_) => Err(misshapen()),
        }
    }

    /// Tries each item of these keys' lists by itself, so that a fault has the item's own line.
    pub(super) fn check_items(
        &self,
        keys: &[&str],
        fits: impl Fn(Value) -> serde_json::Result<()>,
    ) -> Result<(), Fault> {
        for (key, value) in self.unread.iter().filter(|(key, _)| keys.contains(&key.as_str())) {
            let items =
                value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| &items[..]);
            for (at, item) in
                items.iter().filter_map(|it| Some((it.span().start, it.get_ref().as_str()?)))
            {
                fits(json!({ key: [item] }))
                    .map_err(|error| Fault { at, problem: format!("{key}: {error}") })?;
            }
        }
        Ok(())
    }

    /// Takes an array of tables.
    pub(super) fn take_tables(&mut self, key: &str) -> Result<Vec<Self>, Fault> {
        let array = self.remove(key).map(Spanned::into_inner);
        let misshapen = || match key {
            "subtask" => self.fault(key, "start each subtask with [[subtask]]"),
            _ => self.fault(
                key,
                format!(r#"write {key} as a list of tables, such as [{{ host = "NAME" }}]"#),
            ),
        };
        let items = match array {
            None => return Ok(Vec::new()),
            Some(DeValue::Array(items)) => items,
            Some(_) => return Err(misshapen()),
        };
        let table = |item: Spanned<DeValue<'a>>| match (item.span().start, item.into_inner()) {
            (at, DeValue::Table(table)) => Self::new(at, table),
            _ => Err(misshapen()),
        };
        items.into_iter().map(table).collect()
    }

    /// The first key that nothing has taken.
    pub(super) fn left_over(&self) -> Option<&str> {
        self.unread.iter().map(|(key, _)| key.as_str()).min_by_key(|key| self.place(key))
    }

    /// Refuses a key that is left over, with a hint from the `known` ones.
    pub(super) fn finish(&mut self, known: impl FnOnce() -> Vec<String>) -> Result<(), Fault> {
        let Some(key) = self.left_over() else {
            self.unread = Vec::new();
            return Ok(());
        };
        let known = BTreeSet::from_iter(known());
        let meant = if WORDS_FOR_AFTER.contains(&key) { "after" } else { key };
        let hint = match known.iter().map(|it| (strsim::osa_distance(meant, it), it)).min() {
            Some((..=2, known)) => format!("did you mean {known}?"),
            _ => format!("the keys here are {}", Vec::from_iter(known).join(", ")),
        };
        Err(self.fault(key, format!("unknown key {key:?}; {hint}")))
    }

    /// A string that does not fit as it is may be a list of one, or a word in another letter case.
    fn take_with(
        &mut self,
        key: &str,
        fits: impl Fn(&Value) -> serde_json::Result<()>,
    ) -> Result<Option<Value>, Fault> {
        let Some(given) = self.remove(key) else { return Ok(None) };
        let given = Value::deserialize(given.into_deserializer())
            .map_err(|error| self.fault(key, format!("{key}: {}", error.message())))?;
        let Err(error) = fits(&given) else { return Ok(Some(given)) };
        let mut readings =
            given.as_str().into_iter().flat_map(|text| [json!([text]), json!(text.to_lowercase())]);
        let reading = readings.find(|reading| fits(reading).is_ok());
        reading.map(Some).ok_or_else(|| self.fault(key, format!("{key}: {error}")))
    }
}
