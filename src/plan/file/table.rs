//! A TOML table whose keys remember their lines.

use std::{collections::BTreeMap, fmt::Display};

use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IntoDeserializer},
};
use serde_json::{Map, Value, json};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::plan::definition::default_keys;

/// What is wrong with a plan, and at which byte of it.
#[derive(Debug)]
pub(super) struct Fault {
    pub at: usize,
    pub problem: String,
}

pub(super) struct Table<'a> {
    at: usize,
    /// Keys are taken out as they are read. Their places stay.
    unread: BTreeMap<String, Spanned<DeValue<'a>>>,
    places: BTreeMap<String, usize>,
    known: Vec<String>,
}

impl<'a> Table<'a> {
    /// `Check_Timeout` is the key `check-timeout`.
    pub(super) fn new(at: usize, table: DeTable<'a>) -> Result<Self, Fault> {
        let (mut unread, mut places) = (BTreeMap::new(), BTreeMap::new());
        for (key, value) in table {
            let name = key.get_ref().to_lowercase().replace('_', "-");
            if let Some(other) = places.insert(name.clone(), key.span().start) {
                let problem = format!("the key {name} is given twice, in two spellings");
                return Err(Fault { at: other.max(key.span().start), problem });
            }
            unread.insert(name, value);
        }
        Ok(Self { at, unread, places, known: Vec::new() })
    }

    /// A fault at the key, or at the table's head if it lacks the key.
    pub(super) fn fault(&self, key: &str, problem: impl Display) -> Fault {
        Fault { at: self.places.get(key).copied().unwrap_or(self.at), problem: problem.to_string() }
    }

    pub(super) fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Fault> {
        let value = self.take_with(key, |value| T::deserialize(value).map(drop))?;
        Ok(value.and_then(|value| T::deserialize(value).ok()))
    }

    /// Takes the keys that are the fields of `T`.
    pub(super) fn take_fields<T: Serialize + DeserializeOwned + Default>(
        &mut self,
    ) -> Result<T, Fault> {
        let mut fields = Map::new();
        for (key, _) in default_keys::<T>() {
            let value =
                self.take_with(&key, |value| T::deserialize(json!({ &key: value })).map(drop))?;
            fields.extend(value.map(|value| (key, value)));
        }
        T::deserialize(Value::Object(fields)).map_err(|error| self.fault("", error))
    }

    /// Takes an array of tables.
    pub(super) fn take_tables(&mut self, key: &str) -> Result<Vec<Self>, Fault> {
        self.known.push(key.to_owned());
        let array = self.unread.remove(key).map(Spanned::into_inner);
        let misshapen = || self.fault(key, format!("start each {key} with [[{key}]]"));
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

    /// Refuses the first key that nothing has taken.
    pub(super) fn finish(&self) -> Result<(), Fault> {
        let Some(key) = self.unread.keys().min_by_key(|key| self.places.get(*key)) else {
            return Ok(());
        };
        let nearest =
            self.known.iter().map(|known| (strsim::osa_distance(key, known), known)).min();
        let hint = match nearest {
            Some((..=2, known)) => format!("did you mean {known}?"),
            _ => format!("the keys here are {}", self.known.join(", ")),
        };
        Err(self.fault(key, format!("unknown key {key:?}; {hint}")))
    }

    /// A string that does not fit as it is may be a list of one, or a word in another letter case.
    fn take_with(
        &mut self,
        key: &str,
        fits: impl Fn(&Value) -> serde_json::Result<()>,
    ) -> Result<Option<Value>, Fault> {
        self.known.push(key.to_owned());
        let Some(given) = self.unread.remove(key) else { return Ok(None) };
        let given = Value::deserialize(given.into_deserializer())
            .map_err(|error| self.fault(key, format!("{key}: {}", error.message())))?;
        let Err(error) = fits(&given) else { return Ok(Some(given)) };
        let mut readings =
            given.as_str().into_iter().flat_map(|text| [json!([text]), json!(text.to_lowercase())]);
        let reading = readings.find(|reading| fits(reading).is_ok());
        reading.map(Some).ok_or_else(|| self.fault(key, format!("{key}: {error}")))
    }
}
