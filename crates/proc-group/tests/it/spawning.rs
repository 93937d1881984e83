//! The anchor changes nothing about how a program starts and ends.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};
use std::{fs, time::Duration};

use proc_group::{Command, Exit, Limits, Scope};

use crate::support::*;

const SCOPES: [Scope; 2] = [Scope::Contained, Scope::Observed];

async fn output(command: &Command) -> Vec<u8> {
    let captured = command.capture(Limits::new(Duration::from_secs(60))).await.unwrap();
    assert!(captured.success(), "{captured:?}");
    captured.stdout().to_vec()
}

#[tokio::test]
async fn exit_code_137_is_not_sigkill() {
    for scope in SCOPES {
        for (script, exit) in [("exit 137", Exit::Code(137)), ("kill -KILL $$", Exit::Signal(9))] {
            assert_eq!(soon(sh(script).scope(scope).spawn().await.unwrap().exited()).await, exit);
        }
    }
}

#[tokio::test]
async fn a_spawn_failure_is_the_systems_error() {
    let yard = Yard::new();
    let plain_file = yard.path().join("plain");
    fs::write(&plain_file, "").unwrap();
    fs::set_permissions(&plain_file, fs::Permissions::from_mode(0o644)).unwrap();
    for scope in SCOPES {
        let fails = async |command: &mut Command| command.scope(scope).spawn().await.unwrap_err();
        let missing = fails(&mut Command::new("no-such-program")).await;
        assert_eq!(missing.io_error().raw_os_error(), Some(libc::ENOENT));
        assert!(
            missing.to_string().starts_with("cannot start \"no-such-program\": No such file"),
            "{missing}"
        );
        assert_eq!(
            fails(&mut Command::new(&plain_file)).await.io_error().raw_os_error(),
            Some(libc::EACCES)
        );
        assert_eq!(
            fails(sh("").arg("x".repeat(4 << 20))).await.io_error().raw_os_error(),
            Some(libc::E2BIG)
        );
        assert_eq!(fails(sh("").arg("a\0b")).await.kind(), ErrorKind::InvalidInput);
        assert!(
            fails(sh("").current_dir("/no/such/folder"))
                .await
                .to_string()
                .contains("/no/such/folder")
        );
    }
}

#[tokio::test]
async fn arguments_environment_and_directory_arrive_unchanged() {
    let odd = OsStr::from_bytes(b"\xff $HOME 'a\nb'");
    for scope in SCOPES {
        let printf = output(Command::new("printf").scope(scope).args(["[%s]", ""]).arg(odd)).await;
        assert_eq!(printf, b"[][\xff $HOME 'a\nb']");

        let mut env = Command::new("/usr/bin/env");
        env.scope(scope)
            .env("EARLY", "1")
            .env_clear()
            .env("odd.name", odd)
            .env("GONE", "1")
            .env_remove("GONE");
        assert_eq!(output(&env).await, b"odd.name=\xff $HOME 'a\nb'\n");

        let here = std::env::current_dir().unwrap();
        assert_eq!(
            output(sh("pwd -P").scope(scope)).await,
            format!("{}\n", here.display()).as_bytes()
        );
        let below = format!("{}/src\n", here.display());
        assert_eq!(output(sh("pwd -P").scope(scope).current_dir("src")).await, below.as_bytes());
    }
}

#[tokio::test]
async fn signal_dispositions_and_descriptors_are_those_of_a_plain_child() {
    let _sibling = Command::new("cat").spawn().await.unwrap();
    for words in [
        &["/bin/grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"][..],
        &["/bin/ls", "/proc/self/fd"],
    ] {
        let plain = std::process::Command::new(words[0]).args(&words[1..]).output().unwrap().stdout;
        let ours = output(Command::new(words[0]).args(&words[1..])).await;
        assert_eq!(String::from_utf8(ours).unwrap(), String::from_utf8(plain).unwrap());
    }
}

#[tokio::test]
async fn an_embedder_that_ignores_signals_passes_that_on_and_still_gets_the_status() {
    let mut command = tokio::process::Command::new("env");
    command.args(["--ignore-signal=HUP,ALRM,CHLD"]).arg(std::env::current_exe().unwrap());
    assert_tests_pass(
        command
            .args(["--exact", "spawning::play_deaf_embedder", "--ignored"])
            .env("TEST_DEAF", "1"),
    )
    .await;
}

#[tokio::test]
#[ignore = "a role that another test starts"]
async fn play_deaf_embedder() {
    if std::env::var_os("TEST_DEAF").is_some() {
        let tree = sh("kill -HUP $$; (setsid sleep 300 &); exit 5").spawn().await.unwrap();
        assert_eq!(soon(tree.exited()).await, Exit::Code(5));
        assert_stopped(soon(tree.stop(forced())).await.report(), Scope::Contained);
    }
}

#[tokio::test]
async fn a_tree_outlives_the_thread_that_spawned_it() {
    let runtime = tokio::runtime::Handle::current();
    let thread = std::thread::spawn(move || runtime.block_on(Command::new("cat").spawn()).unwrap());
    until(|| thread.is_finished()).await;
    let tree = thread.join().unwrap();

    tree.write_line("still here").await.unwrap();
    assert_eq!(line(&mut tree.take_stdout().unwrap()).await, "still here");
    assert_eq!(soon(tree.stop(patient())).await.report().exit(), Some(Exit::Code(0)));
}
