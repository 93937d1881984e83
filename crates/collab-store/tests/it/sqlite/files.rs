//! What is on the disk, and what happens when it is not as it should be.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use collab_core::store::{Head, Store, StoreError};
use collab_store::Sqlite;
use collab_testkit::eventually;
use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::{Uid, setuid},
};

use super::{fresh, sql};
use crate::support::{
    append, appending, as_child, assert_unavailable, child, guarded, name, succeeds, verify,
};

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn pipes_in(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().filter(|path| !path.is_file()).collect()
}

fn beside(store: &Sqlite, suffix: &str) -> PathBuf {
    format!("{}{suffix}", store.path().display()).into()
}

#[tokio::test]
async fn files_and_new_folders_are_private() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("new/what? #%41");
    let store = Sqlite::open(folder.join("store.db")).await.unwrap();
    append(&store, &name("a"), Head::EMPTY, "one").await;
    let made = [entries(root.path()), vec![folder.clone()], entries(&folder)].concat();
    assert_eq!(made.len(), 6, "{made:?}");
    for path in made {
        let mode = fs::metadata(&path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}

#[tokio::test]
async fn opening_what_exists_makes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let empty = folder.path().join("empty.db");
    fs::write(&empty, "").unwrap();
    for path in [&folder.path().join("missing/store.db"), &empty] {
        assert!(Sqlite::open_existing(path).await.unwrap().is_none());
    }
    assert_eq!(entries(folder.path()), [empty]);
}

#[tokio::test]
async fn a_file_that_is_not_a_store_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name);
    fs::write(path("byte"), "\n").unwrap();
    fs::write(path("text"), "my notes\n".repeat(999)).unwrap();
    sql(&path("plain"), "CREATE TABLE theirs (x)");
    sql(&path("logged"), "PRAGMA journal_mode = WAL; CREATE TABLE theirs (x)");
    sql(&path("claimed"), "PRAGMA application_id = 7");
    let contents = || -> BTreeMap<_, _> {
        entries(folder.path()).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
    };
    let before = contents();
    for path in before.keys() {
        for outcome in [Sqlite::open(path).await.err(), Sqlite::open_existing(path).await.err()] {
            assert!(matches!(outcome, Some(StoreError::NotAStore(_))), "{path:?}: {outcome:?}");
        }
    }
    assert!(contents() == before);
}

#[tokio::test]
async fn a_path_that_cannot_hold_a_file_is_explained() {
    let (store, folder) = fresh().await.unwrap();
    assert_unavailable(Sqlite::open(folder.path()).await, "it is a directory");
    assert_unavailable(Sqlite::open(store.path().join("below")).await, "Not a directory");
}

#[tokio::test]
async fn a_deleted_store_takes_no_commit_and_does_not_come_back() {
    let (store, folder) = fresh().await.unwrap();
    fs::remove_dir_all(&folder).unwrap();
    let outcome = store.commit(&appending(&name("a"), Head::EMPTY, "lost")).await;
    assert_unavailable(outcome, "deleted or replaced");
    assert!(!folder.path().exists());
}

#[tokio::test]
async fn a_store_that_was_replaced_takes_no_commit_and_spares_the_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let old = Sqlite::open(&path).await.unwrap();
    let head = append(&old, &name("a"), Head::EMPTY, "old").await;
    fs::remove_file(&path).unwrap();

    let new = Sqlite::open(&path).await.unwrap();
    append(&new, &name("b"), Head::EMPTY, "new").await;
    assert_unavailable(old.commit(&appending(&name("a"), head, "late")).await, "replaced");
    assert_eq!(new.names("", None, 9).await.unwrap(), [name("b")]);
}

#[test]
fn once_its_last_user_has_left_the_one_file_is_the_whole_store() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (path, copy) = (folder.path().join("store.db"), folder.path().join("copy.db"));
    let head = runtime().block_on(async {
        let writer = Sqlite::open(&path).await.unwrap();
        let _reader = Sqlite::open_existing(&path).await.unwrap();
        let head = append(&writer, &name("a"), Head::EMPTY, "one").await;
        drop(writer);
        head
    });
    fs::copy(&path, &copy).unwrap();
    let found = runtime().block_on(async { verify(&Sqlite::open(&copy).await?, &name("a")).await });
    assert_eq!(found, Ok(head));
}

#[tokio::test]
async fn a_user_who_may_only_read_can_read() {
    if let Some(path) = as_child() {
        if Uid::effective().is_root() {
            setuid(Uid::from_raw(65_534)).unwrap();
        }
        let store = Sqlite::open_existing(&path).await.unwrap().unwrap();
        assert_eq!(verify(&store, &name("a")).await.unwrap().position(), 1);
        store.changed(&name("a"), 0).await.unwrap();
        let write = store.commit(&appending(&name("b"), Head::EMPTY, "no")).await;
        assert_unavailable(write, "cannot be written");
        assert_unavailable(Sqlite::open(&path).await, "cannot be written");
        return assert_unavailable(Sqlite::open(path + "2").await, "Permission denied");
    }
    let (store, folder) = fresh().await.unwrap();
    append(&store, &name("a"), Head::EMPTY, "one").await;
    let reader = child(store.path(), "");
    drop(store);
    let set_mode =
        |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    entries(folder.path()).iter().for_each(|path| set_mode(path, 0o555));
    set_mode(folder.path(), 0o555);
    succeeds(reader).await;
    set_mode(folder.path(), 0o700);
}

#[tokio::test]
async fn a_full_disk_fails_only_what_does_not_fit_and_only_until_there_is_room() {
    let Some(path) = as_child() else {
        let (store, _folder) = fresh().await.unwrap();
        return succeeds(child(store.path(), "trap '' XFSZ")).await;
    };
    let store = Sqlite::open(path).await.unwrap();
    let (room, hard) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    setrlimit(Resource::RLIMIT_FSIZE, 200_000, hard).unwrap();

    // One fails as it is committed, the other already as it overflows the cache.
    for size in [300_000, 3_000_000] {
        let large = appending(&name("large"), Head::EMPTY, vec![1; size]);
        let small = appending(&name(size), Head::EMPTY, "fits");
        let (large, small) = tokio::join!(large.apply(&store), small.apply(&store));
        assert_unavailable(large, "full");
        assert_eq!(small, Ok(()));
        assert_eq!(verify(&store, &name("large")).await, Ok(Head::EMPTY));
    }
    setrlimit(Resource::RLIMIT_FSIZE, room, hard).unwrap();
    appending(&name("large"), Head::EMPTY, vec![1; 3_000_000]).apply(&store).await.unwrap();
    assert_eq!(verify(&store, &name("large")).await.unwrap().position(), 1);
}

#[tokio::test]
async fn a_backup_is_a_store_and_a_byte_changed_in_it_is_found() {
    let (store, folder) = fresh().await.unwrap();
    let head = append(&store, &name("a"), Head::EMPTY, "one").await;
    append(&store, &name("a"), head, "pay 10").await;
    let backup = folder.path().join("backup.db");
    sql(store.path(), &format!("VACUUM INTO '{}'", backup.display()));
    let mut bytes = fs::read(&backup).unwrap();
    let place = bytes.windows(6).position(|window| window == b"pay 10").unwrap();
    bytes[place + 4] = b'9';
    fs::write(&backup, bytes).unwrap();

    let restored = Sqlite::open(&backup).await.unwrap();
    let damage = verify(&restored, &name("a")).await;
    assert!(matches!(damage, Err(StoreError::Damaged { position: 2, .. })), "{damage:?}");
    let head = append(&restored, &name("b"), Head::EMPTY, "one").await;
    assert_eq!(verify(&restored, &name("b")).await, Ok(head));
}

#[tokio::test]
async fn the_log_stays_short_when_each_opening_commits_once() {
    let (store, _folder) = fresh().await.unwrap();
    let (path, log) = (store.path().to_owned(), beside(&store, "-wal"));
    drop(store);
    for n in 0..60 {
        let store = Sqlite::open(&path).await.unwrap();
        appending(&name(n), Head::EMPTY, vec![1; 200_000]).unsynced().apply(&store).await.unwrap();
    }
    assert!(fs::metadata(log).unwrap().len() < 5_000_000);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_last_user_removes_the_pipes_and_those_that_others_left() {
    let (store, _folder) = fresh().await.unwrap();
    let (a, pipes) = (name("a"), beside(&store, "-wait"));
    nix::unistd::mkfifo(&pipes.join("left-behind"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    append(&store, &a, Head::EMPTY, "one").await;
    guarded(store.changed(&a, 0)).await.unwrap();
    assert_eq!(pipes_in(&pipes).len(), 2);
    drop(store);
    eventually("no pipe", || pipes_in(&pipes).is_empty()).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_lost_wake_up_only_delays() {
    let (store, _folder) = fresh().await.unwrap();
    let (a, pipes) = (name("a"), beside(&store, "-wait"));
    let head = append(&store, &a, Head::EMPTY, "one").await;
    store.changed(&a, 0).await.unwrap();
    fs::remove_file(&pipes_in(&pipes)[0]).unwrap();
    append(&store, &a, head, "two").await;
    guarded(store.changed(&a, 1)).await.unwrap();
}
