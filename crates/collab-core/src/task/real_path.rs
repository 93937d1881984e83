//! Where a path leads, or will lead once it exists.

use std::{
    fs,
    io::{self, ErrorKind},
    path::{Component, Path, PathBuf},
};

use crate::{Code, Error};

/// The limit that Linux has.
const MAX_LINKS: usize = 40;

/// The absolute path with every symlink and `..` resolved.
///
/// Unlike `canonicalize`, it follows a dangling link and accepts a path that does not exist yet. A
/// relative path starts at the current directory. The result must be UTF-8, to be recorded.
pub async fn real_path(path: impl AsRef<Path>) -> Result<PathBuf, Error> {
    let path = path.as_ref();
    let given = path.to_owned();
    let resolved = tokio::task::spawn_blocking(move || {
        let real = resolve(PathBuf::new(), &std::path::absolute(given)?, &mut 0)?;
        if real.to_str().is_some() { Ok(real) } else { Err(io::Error::other("it is not UTF-8")) }
    });
    resolved.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
        Error::new(Code::InvalidArgument, format!("cannot resolve {path:?}: {error}"))
    })
}

fn resolve(mut real: PathBuf, rest: &Path, links: &mut usize) -> io::Result<PathBuf> {
    for component in rest.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            Component::RootDir | Component::Prefix(_) => real.push(component),
            Component::Normal(name) => {
                let next = real.join(name);
                real = match fs::symlink_metadata(&next) {
                    Ok(found) if found.is_symlink() => {
                        *links += 1;
                        if *links > MAX_LINKS {
                            return Err(io::Error::other("its symlinks form a loop"));
                        }
                        resolve(real, &fs::read_link(next)?, links)?
                    }
                    // Gives the stored spelling on a file system that ignores letter case.
                    Ok(_) => fs::canonicalize(&next).unwrap_or(next),
                    Err(error) if is_absent(&error) => next,
                    Err(error) => return Err(error),
                };
            }
        }
    }
    Ok(real)
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Whether a path that arrived in an envelope has the form of a real one.
pub(super) fn looks_real(path: &Path) -> bool {
    path.is_absolute() && path.components().all(|component| component != Component::ParentDir)
}
