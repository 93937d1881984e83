//! Where the server is, and how to get a connection to it.

use std::{error::Error as _, fmt::Write as _, path::Path, time::Duration};

use collab_core::store::StoreError;
use tokio::time::timeout;
use tokio_postgres::{Config, config::SslMode};

use super::{
    connection::Connection,
    fault::Fault,
    passfile,
    settings::{Settings, invalid},
    tls::Tls,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The parameters that tokio-postgres reads as libpq does.
const PASSED_ON: &[&str] = &[
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "options",
    "password",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];

pub(super) struct Server {
    /// Hosts and database, for messages.
    pub(super) name: String,
    hosts: Vec<Host>,
    tls: Tls,
    /// What `pg_is_in_recovery` must say.
    is_standby: Option<bool>,
}

struct Host {
    config: Config,
    is_socket: bool,
}

impl Server {
    /// Reads files, so it blocks.
    pub(super) fn find(url: &str) -> Result<Self, StoreError> {
        let settings = Settings::parse(url, |name| std::env::var(name).ok())?;
        let list = |key| settings.get(key).unwrap_or("").split(',').collect::<Vec<_>>();
        let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = names.len().max(addresses.len());
        if ports.len() > 1 && ports.len() != count {
            return Err(invalid("there must be one port, or one for each host"));
        }
        let is_standby = match settings.get("target_session_attrs") {
            Some("primary") => Some(false),
            Some("standby") => Some(true),
            _ => None,
        };
        let login = whoami::username().unwrap_or_default();
        let user = settings.get("user").unwrap_or(&login);
        let database = settings.get("dbname").unwrap_or(user);

        let (mut hosts, mut places) = (Vec::new(), Vec::new());
        for index in 0..count {
            let address = given(&addresses, index);
            let name = given(&names, index).or(address).unwrap_or_else(|| default_socket_folder());
            let port = given(&ports, index.min(ports.len() - 1)).unwrap_or("5432");
            let place = [("host", Some(name)), ("hostaddr", address), ("port", Some(port))];
            let passed = PASSED_ON
                .iter()
                .filter(|&&key| key != "target_session_attrs" || is_standby.is_none())
                .map(|&key| (key, settings.get(key)));
            let mut config = config(passed.chain(place))?;

            let is_socket = address.is_none() && name.starts_with('/');
            let alias = if name == default_socket_folder() { "localhost" } else { name };
            if config.get_password().is_none()
                && let Some(path) = settings.file("passfile", ".pgpass")
                && let Some(password) = passfile::password(&path, [alias, port, database, user])
            {
                config.password(password);
            }
            hosts.push(Host { config, is_socket });
            places.push(format!("{name}:{port}"));
        }
        let name = format!("postgres://{}/{database}", places.join(","));
        Ok(Self { name, hosts, tls: Tls::new(&settings)?, is_standby })
    }

    /// A connection to the first host that gives one.
    pub(super) async fn connect(&self) -> Result<Connection, Fault> {
        let mut fault = Fault::silence();
        for host in &self.hosts {
            let limit = host.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
            match timeout(limit, self.connect_to(host)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(latest)) => fault = latest,
                Err(_) => fault = Fault::silence(),
            }
        }
        Err(fault)
    }

    async fn connect_to(&self, host: &Host) -> Result<Connection, Fault> {
        let attempts = if host.is_socket { &[SslMode::Disable] } else { self.tls.attempts };
        let mut refusals = Vec::new();
        for &mode in attempts {
            let mut config = host.config.clone();
            match config.ssl_mode(mode).connect(self.tls.connector.clone()).await {
                Ok((client, wire)) => {
                    return self.check_role(Connection::start(client, wire)).await;
                }
                Err(error) => match error.into() {
                    Fault::Fatal(refusal) => refusals.push(refusal),
                    passing => return Err(passing),
                },
            }
        }
        refusals.dedup();
        Err(Fault::Fatal(refusals.join("; then ")))
    }

    async fn check_role(&self, connection: Connection) -> Result<Connection, Fault> {
        let Some(wanted) = self.is_standby else { return Ok(connection) };
        let row = connection.client.query_typed_one("SELECT pg_is_in_recovery()", &[]).await?;
        match row.try_get(0)? {
            is_standby if is_standby == wanted => Ok(connection),
            // A failover may change that.
            true => Err(Fault::Busy("the server is a standby".into())),
            false => Err(Fault::Busy("the server is not a standby".into())),
        }
    }
}

fn given<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
    list.get(index).copied().filter(|value| !value.is_empty())
}

fn default_socket_folder() -> &'static str {
    let packaged = "/var/run/postgresql";
    if Path::new(packaged).is_dir() { packaged } else { "/tmp" }
}

/// The parser's errors name a parameter, never its value.
fn config<'a>(
    pairs: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<Config, StoreError> {
    let mut text = String::from("application_name=collab");
    for (key, value) in pairs.filter_map(|(key, value)| Some((key, value?))) {
        let _ = write!(text, " {key}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"));
    }
    text.parse().map_err(|error: tokio_postgres::Error| invalid(error.source().unwrap_or(&error)))
}
