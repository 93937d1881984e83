//! What can go wrong below the port, sorted by what to do next.

use std::{error::Error as _, io};

use collab_core::store::StoreError;
use tokio_postgres::error::{DbError, Severity, SqlState};

use super::schema::STEPS;

#[derive(Debug, Clone)]
pub(super) enum Fault {
    /// The store's answer.
    Refused(StoreError),
    /// Nothing was done, and trying again will not help.
    Fatal(String),
    /// Nothing was done. After a failover, a new connection may reach the server that takes writes.
    ReadOnly(String),
    /// Nothing was done, and the server may be willing soon.
    Busy(String),
    /// The connection is gone, and with it the outcome of what was sent.
    Lost(String),
}

impl Fault {
    pub(super) fn silence() -> Self {
        Self::Lost("the server does not answer".into())
    }

    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Busy(_) | Self::Lost(_))
    }

    pub(super) fn explain(self, server: &str) -> StoreError {
        match self {
            Self::Refused(error) => error,
            Self::Fatal(cause) | Self::ReadOnly(cause) | Self::Busy(cause) | Self::Lost(cause) => {
                StoreError::Unavailable(format!("cannot use the store {server}: {cause}"))
            }
        }
    }

    fn from_server(error: &DbError) -> Self {
        let (code, message) = (error.code(), error.message().to_owned());
        let busy = [
            SqlState::CANNOT_CONNECT_NOW,
            SqlState::TOO_MANY_CONNECTIONS,
            SqlState::LOCK_NOT_AVAILABLE,
            SqlState::T_R_DEADLOCK_DETECTED,
            SqlState::T_R_SERIALIZATION_FAILURE,
        ];
        // Classes 28, 3D and 42: turned away at the door.
        let turned_away = ["28", "3D", "42"].iter().any(|class| code.code().starts_with(class));
        if code.code() == "CLB01" {
            Self::Refused(STEPS.too_new(&message, error.detail().unwrap_or("?")))
        } else if *code == SqlState::READ_ONLY_SQL_TRANSACTION {
            Self::ReadOnly(message)
        } else if busy.contains(code) {
            Self::Busy(message)
        } else if turned_away || error.parsed_severity() == Some(Severity::Error) {
            Self::Fatal(message)
        } else {
            Self::Lost(message)
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return Self::from_server(error);
        }
        let Some(cause) = error.source() else { return Self::Lost(error.to_string()) };
        let message = format!("{error}: {cause}");
        match cause.downcast_ref::<io::Error>() {
            Some(cause) if !cause.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) => {
                Self::Lost(message)
            }
            _ => Self::Fatal(message),
        }
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Refused(error)
    }
}
