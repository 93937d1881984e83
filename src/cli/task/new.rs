//! `collab task new`.

use std::{io, path::Path};

use collab_core::{Code, Error};
use tokio::{fs::File, io::AsyncWriteExt};

use crate::{
    cli::{Context, Exit, line::Line},
    plan::TurnOptions,
    plan::shell_word,
};

const TEMPLATE: &str = include_str!("template.toml");
/// A file at a project's top, and the check that it suggests.
const CHECKS: [(&str, &str); 2] = [("Cargo.toml", "cargo test"), ("go.mod", "go test ./...")];

pub(super) async fn write(context: &mut Context, file: &Path) -> Result<Exit, Error> {
    let hosts = context.hosts.clone();
    let is_installed = |name: &&str| {
        hosts.host(name, &TurnOptions::default()).is_ok_and(|it| it.profile().is_ok())
    };
    let host = hosts.names().find(is_installed).or(hosts.names().next()).unwrap_or_default();
    // Task ids are shared by all projects of a store, so the time keeps this one apart.
    let id = format!("plan-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
    let folder = file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let repository = collab_git::Repository::open(folder).await;
    let root = repository.as_ref().map_or(folder, |repository| repository.root());
    let (mut check, mut hint) = ("true", "         # put your tests here: this accepts anything");
    for (marker, command) in CHECKS.into_iter().rev() {
        if tokio::fs::try_exists(root.join(marker)).await.unwrap_or(false) {
            (check, hint) = (command, "");
        }
    }
    // Outside a repository, the agents work in the plan's folder.
    let land = if repository.is_ok() { "" } else { "# " };
    let blanks = [
        ("{id}", id.as_str()),
        ("{host}", host),
        ("{land}", land),
        ("{check}", check),
        ("{hint}", hint),
    ];
    let text = blanks
        .into_iter()
        .fold(TEMPLATE.to_owned(), |text, (blank, value)| text.replace(blank, value));
    let written = async {
        let mut out = File::create_new(file).await?;
        out.write_all(text.as_bytes()).await?;
        out.flush().await
    };
    let path = file.to_string_lossy();
    written.await.map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => Error::new(
            Code::InvalidArgument,
            format!("{path} exists; name another file, as in `collab task new other.toml`"),
        ),
        _ => Error::caused(Code::InvalidArgument, format!("cannot write {path}"), error),
    })?;
    let words = || format!("wrote {path}; `collab task run {}` runs it", shell_word(&path));
    context.console.result(Line::Written { path: &path }, words).await.map(|()| Exit::Done)
}
