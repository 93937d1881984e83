//! Models, sign-in, usage and limits.

use serde_json::Value;

use super::Page;

request! {
    "model/list" -> Page<Model>;
    /// Lists one page of models. [`Client::models`](crate::app_server::Client::models) lists all.
    #[derive(Default)]
    pub struct ListModels {
        /// Where the page starts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
    }
}

received! {
    /// A model of the catalogue.
    pub struct Model {
        /// What a request names it by.
        pub model: String,
        /// Its name for people.
        pub display_name: String,
        /// The efforts that it takes.
        pub supported_reasoning_efforts: Vec<EffortOption>,
        /// Whether it is used when none is chosen.
        pub is_default: bool,
    }
}

received! {
    /// An effort that a model takes.
    pub struct EffortOption {
        /// Its name.
        pub reasoning_effort: String,
    }
}

request! {
    "account/read" -> AccountStatus;
    /// Asks who is signed in.
    #[derive(Default)]
    pub struct ReadAccount {}
}

received! {
    /// The state of the sign-in.
    pub struct AccountStatus {
        /// The account, if one is signed in.
        pub account: Option<Value>,
        /// Whether the model's provider needs one.
        pub requires_openai_auth: bool,
    }
}

received! {
    /// A thread's use of tokens.
    pub struct TokenUsage {
        /// Since the thread began, across resumes and forks.
        pub total: Tokens,
        /// In the latest request to the model.
        pub last: Tokens,
    }
}

received! {
    /// Counts of tokens.
    #[derive(Copy, Default)]
    #[serde(default)]
    pub struct Tokens {
        /// Sent to the model, cached ones included.
        pub input_tokens: u64,
        /// Those of them that were read from a cache.
        pub cached_input_tokens: u64,
        /// Produced by the model, reasoning included.
        pub output_tokens: u64,
        /// Those of them that were reasoning.
        pub reasoning_output_tokens: u64,
    }
}

received! {
    /// The account's rate limits.
    pub struct RateLimits {
        /// The short window.
        pub primary: Option<RateLimitWindow>,
        /// The long window.
        pub secondary: Option<RateLimitWindow>,
    }
}

received! {
    /// One window of a rate limit.
    pub struct RateLimitWindow {
        /// How much of it is used.
        pub used_percent: f64,
        /// When it resets, in Unix seconds.
        pub resets_at: Option<i64>,
    }
}
