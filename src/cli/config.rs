//! Finding the user's configuration.

use std::{env, path::PathBuf};

use collab_core::Error;
use collab_plan::Config;
use directories::ProjectDirs;

use super::Context;

/// The file in force. One that was named has to exist, and the usual one need not.
pub(super) async fn file() -> Option<PathBuf> {
    if let Some(named) = env::var_os("COLLAB_CONFIG").filter(|named| !named.is_empty()) {
        return Some(named.into());
    }
    let usual = ProjectDirs::from("", "", "collab")?.config_dir().join("config.toml");
    let found = tokio::fs::symlink_metadata(&usual).await;
    (!found.is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)).then_some(usual)
}

impl Context {
    pub(super) async fn config(&self) -> Result<Config, Error> {
        match file().await {
            Some(file) => Config::load(file, &crate::built_in_hosts()).await,
            None => Ok(Config::default()),
        }
    }
}
