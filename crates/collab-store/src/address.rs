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

/// A URL must not become a file, whose name would then show the password.
pub(crate) fn may_be_path(address: &str) -> bool {
    !(address.is_empty() || address.contains("://") || address.contains("password="))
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
        } else if !may_be_path(address) {
            Err(StoreError::Invalid("a store's address is a path or a postgres:// URL".into()))
        } else {
            Ok(Self::Sqlite)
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
