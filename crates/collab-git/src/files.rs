//! Files and paths, handled off the runtime's threads.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use collab_core::{Code, Error};

use crate::Result;

/// How many paths a message names.
const NAMED: usize = 20;

/// Runs `work` on a path, and names that path if it fails.
pub(crate) async fn with<T: Send + 'static>(
    verb: &str,
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let owned = path.to_owned();
    let done = tokio::task::spawn_blocking(move || work(&owned)).await;
    done.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
        Error::caused(Code::Io, format!("cannot {verb} {}", path.display()), error)
    })
}

fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// What is at the path itself, if anything. A link is not followed.
pub(crate) async fn look(path: &Path) -> Result<Option<Metadata>> {
    with("look at", path, |path| optional(path.symlink_metadata())).await
}

pub(crate) async fn exists(path: &Path) -> Result<bool> {
    Ok(look(path).await?.is_some())
}

pub(crate) async fn is_dir(path: &Path) -> Result<bool> {
    Ok(look(path).await?.is_some_and(|found| found.is_dir()))
}

/// A file's content or a link's target, as git would store it.
pub(crate) async fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    with("read", path, |path| match optional(path.symlink_metadata())? {
        Some(found) if found.is_symlink() => {
            Ok(Some(path.read_link()?.into_os_string().into_encoded_bytes()))
        }
        Some(found) if found.is_file() => optional(fs::read(path)),
        _ => Ok(None),
    })
    .await
}

/// What a folder holds; nothing if it is missing.
pub(crate) async fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    with("list", dir, |dir| {
        optional(dir.read_dir())?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
    })
    .await
}

/// Writes a new file in place of whatever was there, and syncs it.
pub(crate) async fn write(path: &Path, bytes: Vec<u8>) -> Result {
    with("write", path, move |path| {
        remove_now(path)?;
        let mut file = File::create_new(path)?;
        file.write_all(&bytes)?;
        file.sync_all()
    })
    .await
}

/// Syncs those of these files under `root` that exist, and the folders that name them.
pub(crate) async fn sync(root: &Path, paths: Vec<PathBuf>) -> Result {
    with("sync what is in", root, move |root| {
        let all: HashSet<_> = paths.iter().flat_map(|path| path.ancestors()).collect();
        all.iter().try_for_each(|path| {
            optional(File::open(root.join(path)))?.map_or(Ok(()), |it| it.sync_all())
        })
    })
    .await
}

/// Makes `to` another name of an index, which git only ever replaces whole. Unlike a plain copy it
/// keeps the time, by which git tells the files that changed in the same instant.
pub(crate) async fn copy_index(from: &Path, to: &Path) -> Result {
    let from = from.to_owned();
    with("write", to, move |to| {
        remove_now(to)?;
        let copy = |_| {
            fs::copy(&from, to)?;
            File::open(to)?.set_modified(from.metadata()?.modified()?)
        };
        optional(fs::hard_link(&from, to).or_else(copy)).map(drop)
    })
    .await
}

/// Removes a file, a link or a whole folder, if it is there.
pub(crate) async fn remove(path: &Path) -> Result {
    with("remove", path, remove_now).await
}

pub(crate) fn remove_now(path: &Path) -> io::Result<()> {
    match optional(path.symlink_metadata())? {
        Some(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            // Some build tools make their folders read-only.
            fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
            path.read_dir()?.try_for_each(|entry| remove_now(&entry?.path()))?;
            fs::remove_dir(path)
        }),
        Some(_) => optional(fs::remove_file(path)).map(drop),
        None => Ok(()),
    }
}

/// Removes a file in a checkout, and then the folders that this leaves empty, as git does.
pub(crate) async fn remove_from(root: &Path, path: &Path) -> Result {
    let folders = parents(path).count();
    with("remove", &root.join(path), move |file| {
        optional(fs::remove_file(file))?;
        let _ = file.ancestors().skip(1).take(folders).try_for_each(fs::remove_dir);
        Ok(())
    })
    .await
}

/// The file or link that stands where `path` needs a folder. Through a link, `path` would lead out
/// of the checkout.
pub(crate) async fn obstacle(root: &Path, path: &Path) -> Result<Option<PathBuf>> {
    let path = path.to_owned();
    with("look into", root, move |root| {
        let is_obstacle =
            |it: &&Path| root.join(it).symlink_metadata().is_ok_and(|it| !it.is_dir());
        Ok(parents(&path).filter(is_obstacle).last().map(Path::to_owned))
    })
    .await
}

/// The folders that hold a relative path, the innermost first.
pub(crate) fn parents(path: &Path) -> impl Iterator<Item = &Path> {
    path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty())
}

/// Whether the set has this path, or a folder that holds it.
pub(crate) fn covers(set: &HashSet<PathBuf>, path: &Path) -> bool {
    path.ancestors().any(|it| set.contains(it))
}

pub(crate) fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// Paths as they are reported. Bytes that are not UTF-8 are replaced.
pub(crate) fn names(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<String> {
    let mut names: Vec<_> = paths.into_iter().map(|it| it.as_ref().display().to_string()).collect();
    names.sort();
    names.dedup();
    names
}

/// Paths for a sentence.
pub(crate) fn some_of(names: &[String]) -> String {
    let shown: Vec<_> = names.iter().take(NAMED).map(|name| format!("{name:?}")).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
