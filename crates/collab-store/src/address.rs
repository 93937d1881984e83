//! Choosing a store by its address.

use std::sync::Arc;

use collab_core::store::{Store, StoreError};

/// Opens the store at a file's path or a `postgres://` or `postgresql://` URL, making it if need be.
pub async fn open(address: &str) -> Result<Arc<dyn Store>, StoreError> {
    match Kind::of(address)? {
        #[cfg(feature = "sqlite")]
        Kind::Sqlite => Ok(Arc::new(crate::Sqlite::open(address).await?)),
        #[cfg(feature = "postgres")]
        Kind::Postgres => Ok(Arc::new(crate::Postgres::connect(address).await?)),
        #[allow(unreachable_patterns, reason = "reached only when a feature is off")]
        kind => Err(kind.left_out()),
    }
}

/// Like [`open`], but gives `None` where no store has been made, and needs only the right to read.
pub async fn open_existing(address: &str) -> Result<Option<Arc<dyn Store>>, StoreError> {
    match Kind::of(address)? {
        #[cfg(feature = "sqlite")]
        Kind::Sqlite => {
            Ok(crate::Sqlite::open_existing(address).await?.map(|store| Arc::new(store) as _))
        }
        #[cfg(feature = "postgres")]
        Kind::Postgres => {
            Ok(crate::Postgres::connect_existing(address).await?.map(|store| Arc::new(store) as _))
        }
        #[allow(unreachable_patterns, reason = "reached only when a feature is off")]
        kind => Err(kind.left_out()),
    }
}

/// Refuses what other tools take for something else than a file of that very name. It would become
/// an empty store, whose name might show a password.
pub(crate) fn require_path(address: &str) -> Result<(), StoreError> {
    let starts_with_word = |end: char| {
        let word = address.split_once(end).map_or("", |(word, _)| word.trim());
        !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphabetic() || letter == '_')
    };
    let problem = if address.trim().is_empty() {
        "is empty"
    } else if starts_with_word('=') || address.contains("password=") {
        "looks like a connection string"
    } else if starts_with_word(':') || address.contains("://") || address == ":memory:" {
        "looks like another kind of URL"
    } else if address.starts_with("~/") {
        "starts with a ~ that no shell has expanded"
    } else if address.contains(char::is_control) || address.trim() != address {
        "has a control character, or a space at one end"
    } else {
        return Ok(());
    };
    Err(StoreError::Invalid(format!(
        "a store's address is a path or a postgres:// URL, and this one {problem}"
    )))
}

enum Kind {
    Sqlite,
    Postgres,
}

impl Kind {
    fn of(address: &str) -> Result<Self, StoreError> {
        let scheme = address.trim_start().split_once(':').map(|(scheme, _)| scheme.to_lowercase());
        if matches!(scheme.as_deref(), Some("postgres" | "postgresql")) {
            Ok(Self::Postgres)
        } else {
            require_path(address).map(|()| Self::Sqlite)
        }
    }

    fn left_out(self) -> StoreError {
        let feature = match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
        };
        StoreError::Invalid(format!(
            "this program was built without the `{feature}` feature, which that store needs"
        ))
    }
}
