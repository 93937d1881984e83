//! The sealed environment: what it lets in, and what it leaves behind.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use collab_testkit::{Process, Sealed, eventually};

fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_command_sees_only_the_sealed_variables_hosts_and_repository() {
    let sealed = Sealed::new();
    let seen: BTreeSet<_> = stdout(&mut sealed.command("env")).lines().map(str::to_owned).collect();
    assert_eq!(seen, sealed.env().iter().map(|(name, value)| format!("{name}={value}")).collect());

    let script = "command -v claude; command -v codex; git rev-parse --show-toplevel";
    let expected = [sealed.binary("claude"), sealed.binary("codex"), sealed.project().to_owned()];
    assert_eq!(
        stdout(sealed.command("sh").args(["-c", script])).lines().collect::<Vec<_>>(),
        expected.map(|path| path.display().to_string())
    );
}

#[test]
fn the_npm_launcher_starts_the_same_codex() {
    let sealed = Sealed::new();
    let version = |program| stdout(sealed.command(program).arg("--version"));
    assert_eq!(version(sealed.codex_launcher()), version(sealed.binary("codex")));
}

#[test]
#[should_panic(expected = "install_hosts")]
fn missing_hosts_come_with_advice() {
    Sealed::with_hosts(tempfile::tempdir().unwrap().path());
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_failed_test_kills_its_own_processes_and_no_others() {
    let (sealed, other) = (Sealed::new(), Sealed::new());
    let mut by_home = sealed.command("sleep").arg("600").current_dir("/").spawn().unwrap();
    let mut by_directory = sealed.command("/bin/sleep").arg("601").env_clear().spawn().unwrap();
    let mut bystander = other.command("sleep").arg("602").spawn().unwrap();
    let lists = |sealed: &Sealed, expected: &[&str]| {
        sealed.processes().iter().map(Process::command).collect::<BTreeSet<_>>()
            == expected.iter().copied().collect()
    };
    eventually("both to be listed", || lists(&sealed, &["sleep 600", "/bin/sleep 601"])).await;

    let home = sealed.home().to_owned();
    let failing_test = move || {
        let _sealed = sealed;
        panic!("on purpose");
    };
    catch_unwind(AssertUnwindSafe(failing_test)).unwrap_err();
    assert_eq!(
        [by_home.wait().unwrap().signal(), by_directory.wait().unwrap().signal()],
        [Some(9); 2]
    );
    assert!(!home.parent().unwrap().exists());
    eventually("the bystander to be listed", || lists(&other, &["sleep 602"])).await;

    bystander.kill().unwrap();
    eventually("a zombie not to count", || other.processes().is_empty()).await;
    bystander.wait().unwrap();
}
