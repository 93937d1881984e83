//! A shell that starts and stops the server for us, and cleans up when its input closes. That
//! happens however the test process ends.

use std::{
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, ChildStdout, Command, Stdio},
};

/// Takes `pg_ctl` as `$1` and the cluster's folder as `$2`.
const SCRIPT: &str = r#"
trap '' PIPE
while read -r order; do
    if [ "$order" = pool ]; then
        ulimit -n "$(ulimit -Hn)"
        pgbouncer "$2/pooler.ini" </dev/null >>"$2/log" 2>&1 &
        pooler=$!
        echo 0
        continue
    fi
    "$1" $order --wait --pgdata "$2/data" --log "$2/log" </dev/null >>"$2/log" 2>&1
    echo $?
done
[ -z "$pooler" ] || kill -KILL "$pooler"
"$1" stop --mode immediate --pgdata "$2/data" >/dev/null
rm -rf "$2"
"#;

#[derive(Debug)]
pub(super) struct Keeper {
    shell: Child,
    answers: BufReader<ChildStdout>,
}

impl Keeper {
    /// `shell` is a command for `sh`, as the cluster's owner.
    pub(super) fn spawn(mut shell: Command, arguments: [&std::path::Path; 2]) -> io::Result<Self> {
        // In a group of its own, so that a signal to the test's group spares it.
        let mut shell = shell
            .args(["-c", SCRIPT, "postgres-keeper"])
            .args(arguments)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let answers = BufReader::new(shell.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        Ok(Self { shell, answers })
    }

    /// Whether `pg_ctl` succeeded with these arguments. The order `pool` starts pgbouncer instead.
    pub(super) fn order(&mut self, order: &str) -> bool {
        let mut status = String::new();
        self.shell.stdin.as_mut().is_some_and(|input| writeln!(input, "{order}").is_ok())
            && self.answers.read_line(&mut status).is_ok()
            && status.trim() == "0"
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.shell.wait();
    }
}
