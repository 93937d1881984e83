//! A real file system that a test can fill.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

const VARIABLE: &str = "COLLAB_TEST_SMALL_DISK";

/// A folder on a file system of its own, which only this test and its children can see.
#[derive(Debug)]
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Runs the calling test again, in a mount namespace that has a disk of this size. That run gets
    /// the disk. The first gets `None` once the second has passed, and should return.
    ///
    /// # Panics
    ///
    /// If the second run fails. It needs Linux's `unshare`, and the right to make a user namespace.
    pub fn enter(mebibytes: u32) -> Option<Self> {
        if let Some(path) = env::var_os(VARIABLE) {
            return Some(Self(path.into()));
        }
        let folder = tempfile::tempdir().expect("cannot make a folder to mount on");
        let mount =
            format!(r#"mount -t tmpfs -o size={mebibytes}m disk "${VARIABLE}" && exec "$@""#);
        let output = Command::new("unshare")
            .args(["--map-root-user", "--mount", "sh", "-c", &mount, "sh"])
            .arg(env::current_exe().expect("cannot find the test program"))
            .args(["--exact", std::thread::current().name().expect("a test's thread has its name")])
            .env(VARIABLE, folder.path())
            .output()
            .expect("cannot run unshare");
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(stdout.contains(" 1 passed"), "{stdout}{stderr}");
        None
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Takes all the room but this many bytes.
    ///
    /// # Panics
    ///
    /// If the disk is read-only.
    pub fn leave_free(&self, bytes: u64) {
        let mut filler = fs::File::create(self.0.join("filler")).expect("cannot fill the disk");
        while filler.write_all(&[0; 4096]).is_ok() {}
        let taken = filler.metadata().map_or(0, |file| file.len());
        filler.set_len(taken.saturating_sub(bytes)).expect("cannot shorten the filler");
    }

    /// Gives back the room that [`leave_free`](Self::leave_free) took.
    pub fn make_room(&self) {
        let _ = fs::remove_file(self.0.join("filler"));
    }
}
