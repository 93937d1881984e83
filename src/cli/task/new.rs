//! `collab task new`.

use std::path::Path;

use collab_core::{Code, Error};
use tokio::{fs::File, io::AsyncWriteExt};

use crate::{
    cli::{Context, Exit, line::Line},
    hosts,
    options::RunOptions,
    plan::shell_word,
};

const TEMPLATE: &str = include_str!("template.toml");

pub(super) async fn write(context: &mut Context, file: &Path) -> Result<Exit, Error> {
    let is_installed = |name: &&str| {
        hosts::new(name, &RunOptions::default()).is_ok_and(|host| host.profile().is_ok())
    };
    let host = hosts::names().find(is_installed).or(hosts::names().next()).unwrap_or_default();
    // Task ids are shared by all projects of a store, so the time keeps this one apart.
    let id = format!("plan-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let text = TEMPLATE.replace("{id}", &id).replace("{host}", host);
    let written = async {
        let mut out = File::create_new(file).await?;
        out.write_all(text.as_bytes()).await?;
        out.flush().await
    };
    let path = file.to_string_lossy();
    written.await.map_err(|error| {
        Error::caused(Code::InvalidArgument, format!("cannot write {path}"), error)
    })?;
    let words = || format!("wrote {path}; `collab task run {}` runs it", shell_word(&path));
    context.console.result(Line::Written { path: &path }, words).await.map(|()| Exit::Done)
}
