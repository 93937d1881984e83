//! Making a cluster's files and starting it for the first time.

use std::{
    fs,
    net::TcpStream,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use nix::unistd::{Uid, User};

use super::{ClusterOptions, PostgresCluster, keeper::Keeper};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin";

#[derive(Debug)]
pub(super) struct Site {
    binaries: PathBuf,
    pub(super) folder: PathBuf,
    /// PostgreSQL refuses to run as root.
    owner: Option<User>,
}

/// The folder with the newest installed server.
pub(super) fn find_binaries() -> Option<PathBuf> {
    let packaged = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = packaged
        .filter(|entry| entry.path().join("bin/initdb").exists())
        .max_by_key(|entry| entry.file_name().to_string_lossy().parse::<u32>().ok());
    newest.map(|entry| entry.path().join("bin")).or_else(|| {
        let output = Command::new("pg_config").arg("--bindir").output().ok()?;
        let folder = PathBuf::from(String::from_utf8_lossy(&output.stdout).trim());
        folder.join("initdb").exists().then_some(folder)
    })
}

pub(super) fn has_pooler() -> bool {
    std::env::split_paths(PATH).any(|folder| folder.join("pgbouncer").exists())
}

/// Below the ports that outgoing connections take, so that it is still free after a restart.
fn any_port() -> u16 {
    20_000 + (uuid::Uuid::new_v4().as_u128() % 12_000) as u16
}

impl Site {
    /// Gives the port too.
    pub(super) fn start(binaries: PathBuf, options: ClusterOptions) -> (Self, Keeper, u16) {
        let owner = Uid::effective()
            .is_root()
            .then(|| User::from_name("nobody").ok().flatten().expect("a user named nobody"));
        // Root's own temporary folder may be closed to others.
        let parent = if owner.is_some() { "/tmp".into() } else { std::env::temp_dir() };
        let folder = tempfile::Builder::new().prefix("collab-postgres-").tempdir_in(parent);
        let site = Self { binaries, folder: folder.expect("a temporary folder").keep(), owner };
        if let Some(owner) = &site.owner {
            chown(&site.folder, Some(owner.uid.as_raw()), None).expect("handing over the folder");
        }
        let mut keeper = Keeper::spawn(site.command("sh"), [&site.program("pg_ctl"), &site.folder])
            .expect("starting sh");

        site.write("password", PostgresCluster::PASSWORD);
        run(site.command(site.program("initdb")).args(
            "--pgdata=data --username=admin --pwfile=password --auth=scram-sha-256 --encoding=UTF8 \
             --no-locale --no-sync"
                .split_whitespace(),
        ));
        if options.tls {
            site.make_certificates();
        }
        for _ in 0..10 {
            let (port, ClusterOptions { tls, synced, pool }) = (any_port(), options);
            // A pool is what lets a server keep its default.
            let connections = if pool.is_some() { 100 } else { 400 };
            site.write(
                "data/postgresql.conf",
                &format!(
                    "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\n\
                     max_connections = {connections}\nshared_buffers = 64MB\nssl = {tls}\nfsync = {synced}\n\
                     dynamic_shared_memory_type = mmap\n"
                ),
            );
            if keeper.order("start") {
                let port = pool.map_or(port, |size| site.start_pooler(&mut keeper, port, size));
                return (site, keeper, port);
            }
        }
        panic!("PostgreSQL did not start:\n{}", site.log());
    }

    /// Gives the pooler's port.
    fn start_pooler(&self, keeper: &mut Keeper, server: u16, size: u16) -> u16 {
        let is_taken = |port: u16| TcpStream::connect(("127.0.0.1", port)).is_ok();
        let port = std::iter::repeat_with(any_port).find(|&port| !is_taken(port)).expect("a port");
        self.write("users", &format!("\"admin\" \"{}\"\n", PostgresCluster::PASSWORD));
        self.write(
            "pooler.ini",
            &format!(
                "[databases]\n* = host=127.0.0.1 port={server}\n[pgbouncer]\n\
                 listen_addr = 127.0.0.1\nlisten_port = {port}\nlisten_backlog = 4096\nunix_socket_dir =\n\
                 auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n\
                 default_pool_size = {size}\nmax_client_conn = 4000\nserver_round_robin = 1\n\
                 server_idle_timeout = 5\nlog_connections = 0\nlog_disconnections = 0\n"
            ),
        );
        keeper.order("pool");
        for _ in 0..3000 {
            if is_taken(port) {
                return port;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("pgbouncer did not start:\n{}", self.log());
    }

    fn make_certificates(&self) {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        self.write("extensions", "subjectAltName = IP:127.0.0.1\n");
        for arguments in [
            format!("req -x509 {key} -subj /CN=test-authority -keyout root.key -out root.crt"),
            format!("req {key} -subj /CN=test-server -keyout data/server.key -out server.csr"),
            "x509 -req -in server.csr -CA root.crt -CAkey root.key -set_serial 1 -extfile extensions \
             -out data/server.crt"
                .to_owned(),
        ] {
            run(self.command("openssl").args(arguments.split_whitespace()));
        }
        run(self.command("chmod").args(["600", "data/server.key"]));
    }

    pub(super) fn program(&self, name: &str) -> PathBuf {
        self.binaries.join(name)
    }

    /// A command as the cluster's owner, which sees none of the test's `PG*` variables.
    pub(super) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().current_dir(&self.folder).env("HOME", &self.folder).env("LC_ALL", "C");
        command.env("PATH", PATH);
        if let Some(owner) = &self.owner {
            command.uid(owner.uid.as_raw()).gid(owner.gid.as_raw());
        }
        command
    }

    pub(super) fn log(&self) -> String {
        fs::read_to_string(self.folder.join("log")).unwrap_or_default()
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        fs::write(&path, text).expect("writing a cluster's file");
        chown(path, self.owner.as_ref().map(|owner| owner.uid.as_raw()), None).expect("chown");
    }
}

/// The output of a command that must succeed.
pub(super) fn run(command: &mut Command) -> String {
    let program = command.get_program().display().to_string();
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}
