//! Limits on what agents spend: a session's own, and one that many sessions share.

use std::sync::Arc;

use collab_core::{
    Error,
    store::{Commit, Cursor, Head, Store, StoreError, StreamName},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::json;

use crate::{Usage, clock};

/// What has been spent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Spent {
    /// Input that was not cached, plus output.
    pub tokens: u64,
    /// US dollars.
    pub cost: f64,
}

/// The most that may be spent. What is left out has no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Budget {
    /// Input that was not cached, plus output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// US dollars.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "some_dollars")]
    pub cost: Option<f64>,
}

/// What a model costs, in US dollars for a million tokens, on a host that reports no cost.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Price {
    #[serde(deserialize_with = "dollars")]
    input: f64,
    /// As `input` if it is left out.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "some_dollars")]
    cached_input: Option<f64>,
    #[serde(deserialize_with = "dollars")]
    output: f64,
}

fn dollars<'de, D: Deserializer<'de>>(source: D) -> Result<f64, D::Error> {
    let amount = f64::deserialize(source)?;
    if is_amount(amount) {
        Ok(amount)
    } else {
        Err(de::Error::custom("dollars are a number of 0 or more"))
    }
}

fn some_dollars<'de, D: Deserializer<'de>>(source: D) -> Result<Option<f64>, D::Error> {
    dollars(source).map(Some)
}

pub(crate) fn is_amount(dollars: f64) -> bool {
    (0.0..1e12).contains(&dollars)
}

impl Price {
    pub(crate) fn of(&self, usage: &Usage) -> f64 {
        let fresh =
            usage.input_tokens.saturating_sub(usage.cached_input_tokens) as f64 * self.input;
        let cached = usage.cached_input_tokens as f64 * self.cached_input.unwrap_or(self.input);
        (fresh + cached + usage.output_tokens as f64 * self.output) / 1e6
    }
}

impl Spent {
    pub(crate) fn of(usage: &Usage) -> Self {
        let fresh = usage.input_tokens.saturating_sub(usage.cached_input_tokens);
        let cost = usage.cost_usd.filter(|cost| is_amount(*cost)).unwrap_or(0.0);
        Self { tokens: fresh.saturating_add(usage.output_tokens), cost }
    }

    pub(crate) fn add(&mut self, more: Self) {
        (self.tokens, self.cost) = (self.tokens.saturating_add(more.tokens), self.cost + more.cost);
    }

    pub(crate) fn beyond(self, counted: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(counted.tokens),
            cost: (self.cost - counted.cost).max(0.0),
        }
    }
}

impl Budget {
    /// These limits, with those of a `wider` source for what they leave out.
    #[must_use]
    pub fn over(self, wider: Self) -> Self {
        Self { tokens: self.tokens.or(wider.tokens), cost: self.cost.or(wider.cost) }
    }

    /// Which limit has been reached, in words.
    pub(crate) fn reached(&self, spent: Spent) -> Option<String> {
        let Spent { tokens, cost } = spent;
        let of_tokens = self
            .tokens
            .filter(|most| tokens >= *most)
            .map(|most| format!("{tokens} of {most} tokens"));
        of_tokens
            .or(self.cost.filter(|most| cost >= *most).map(|most| format!("${cost:.4} of ${most}")))
    }
}

/// A budget that sessions [share](crate::Settings::shared_budget), such as those of one task.
///
/// Each worker adds what its agent spends at each model request, and looks at the total every
/// second, so the budget holds with no other process alive.
#[derive(Debug, Clone)]
pub struct SharedBudget {
    store: Arc<dyn Store>,
    stream: StreamName,
}

/// A [`SharedBudget`] at one instant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Balance {
    /// The limits.
    pub budget: Budget,
    /// When all work has to end.
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    /// What the sessions have spent together.
    pub spent: Spent,
}

impl Balance {
    /// Which limit has been reached, in words, if one has.
    pub fn reached(&self) -> Option<String> {
        let over = self.until.filter(|until| *until <= clock::wall());
        self.budget
            .reached(self.spent)
            .or(over.map(|until| format!("its time ended at {until:.0}")))
    }
}

impl SharedBudget {
    /// The budget of this name. Until it is given limits, it has none.
    pub fn new(store: Arc<dyn Store>, name: &str) -> Self {
        Self { store, stream: StreamName::new("budget", name) }
    }

    /// The stream that keeps it.
    pub fn stream(&self) -> &StreamName {
        &self.stream
    }

    /// Its limits, and what has been spent.
    pub async fn balance(&self) -> Result<Balance, Error> {
        Ok(self.load().await?.0)
    }

    /// Sets its limits. What has been spent stays counted.
    pub async fn limit(&self, budget: Budget, until: Option<Timestamp>) -> Result<Balance, Error> {
        Ok(self
            .change(&Commit::new(), |balance| (balance.budget, balance.until) = (budget, until))
            .await?)
    }

    /// Applies a commit together with a change to the balance, whoever else is changing that.
    pub(crate) async fn change(
        &self,
        with: &Commit,
        change: impl Fn(&mut Balance),
    ) -> Result<Balance, StoreError> {
        loop {
            let ((mut balance, head), mut commit) = (self.load().await?, with.clone());
            change(&mut balance);
            // Two workers can write the same balance, and each must be able to tell its own.
            let record = json!({"balance": balance, "id": collab_core::CommandId::random()});
            commit.stream(&self.stream, head).push_checkpoint(record.to_string().into_bytes());
            match commit.apply(&*self.store).await {
                Err(StoreError::Conflict(stream)) if stream == self.stream => {}
                applied => return applied.map(|()| balance),
            }
        }
    }

    async fn load(&self) -> Result<(Balance, Head), StoreError> {
        #[derive(Deserialize)]
        struct Stored {
            balance: Balance,
        }

        let mut cursor = Cursor::at_checkpoint(&*self.store, self.stream.clone()).await?;
        let Some(last) = cursor.next_page(&*self.store).await?.pop() else {
            return Ok((Balance::default(), Head::EMPTY));
        };
        let stored = serde_json::from_slice::<Stored>(last.bytes());
        let stored =
            stored.map_err(|error| StoreError::damaged(&self.stream, last.position(), error))?;
        Ok((stored.balance, last.head()))
    }
}
