//! Turning a caller's paths into ones that the journal can keep.

use std::{
    fs::Metadata,
    io,
    path::{Path, PathBuf},
};

use collab_core::{Code, Error};

/// The real path of a directory.
pub(crate) async fn real_directory(path: &Path) -> Result<PathBuf, Error> {
    let problem = match resolve(path).await {
        Ok((real, metadata)) if metadata.is_dir() => return Ok(real),
        Ok(_) => "it is not a directory".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::new(Code::MissingDirectory, format!("cannot work in {}: {problem}", path.display())))
}

/// The real path and the size of a file that serves as `role`.
pub(crate) async fn real_file(role: &str, path: &Path) -> Result<(PathBuf, u64), Error> {
    let problem = match resolve(path).await {
        Ok((real, metadata)) if metadata.is_file() => return Ok((real, metadata.len())),
        // A pipe, as from a shell's `<(…)`, exists and has no real path.
        Err(error) if !tokio::fs::metadata(path).await.is_ok_and(|found| !found.is_file()) => {
            error.to_string()
        }
        _ => "it is not a regular file".to_owned(),
    };
    Err(Error::new(
        Code::InvalidArgument,
        format!("cannot use the {role} {}: {problem}", path.display()),
    ))
}

async fn resolve(path: &Path) -> io::Result<(PathBuf, Metadata)> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || {
        let real = path.canonicalize()?;
        if real.to_str().is_none() {
            return Err(io::Error::other("its path is not UTF-8"));
        }
        real.metadata().map(|metadata| (real, metadata))
    })
    .await?
}
