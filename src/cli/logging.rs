//! `COLLAB_LOG`, which turns `tracing` on.

use std::{
    env,
    fs::{DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
};

use collab_core::{Code, Error};
use tracing_subscriber::{filter::Targets, fmt, fmt::writer::BoxMakeWriter, prelude::*};

use super::stores::state_folder;

/// A worker has no stderr, so it appends to a file in the user's state folder.
pub(super) fn start(is_worker: bool) -> Result<(), Error> {
    let Some(wanted) = env::var("COLLAB_LOG").ok().filter(|wanted| !wanted.is_empty()) else {
        return Ok(());
    };
    let targets: Targets = wanted.trim().parse().map_err(|error| {
        let what =
            "COLLAB_LOG takes a level such as debug, or a list such as warn,host_codex=trace";
        Error::caused(Code::InvalidArgument, what, error)
    })?;
    let writer = match is_worker {
        // A log that cannot be written is no reason to stop an agent.
        true => workers_log().map_or(BoxMakeWriter::new(io::sink), BoxMakeWriter::new),
        false => BoxMakeWriter::new(io::stderr),
    };
    let _ = tracing_subscriber::registry()
        .with(fmt::layer().with_writer(writer))
        .with(targets)
        .try_init();
    Ok(())
}

fn workers_log() -> Option<File> {
    let folder = state_folder()?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    File::options().create(true).append(true).mode(0o600).open(folder.join("workers.log")).ok()
}
