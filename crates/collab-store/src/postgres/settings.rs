//! A URL and the `PG*` variables, read as libpq reads them.
//!
//! No error here quotes the URL: in one that is malformed, any part may be the password.

use std::{collections::BTreeMap, path::PathBuf};

use collab_core::store::StoreError;
use percent_encoding::percent_decode_str;

/// The parameters that we take, each with its variable.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// To ignore one of these would mean another server, or fewer checks, than the user asked for. Each
/// comes with the values that ask for nothing but what we do anyway.
const UNSUPPORTED: &[(&str, &[&str])] = &[
    ("PGGSSENCMODE", &["disable", "prefer"]),
    ("PGMINPROTOCOLVERSION", &["3.0"]),
    ("PGREQUIREAUTH", &[]),
    ("PGREQUIREPEER", &[]),
    ("PGSERVICE", &[]),
    ("PGSSLCERTMODE", &["allow"]),
    ("PGSSLCRL", &[]),
    ("PGSSLCRLDIR", &[]),
    ("PGSSLMAXPROTOCOLVERSION", &["TLSv1.3"]),
    ("PGSSLMINPROTOCOLVERSION", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("PGSSLNEGOTIATION", &["postgres"]),
    ("PGSSLSNI", &["1"]),
];

/// Has no `Debug`, since it holds the password.
pub(super) struct Settings {
    values: BTreeMap<&'static str, String>,
    home: Option<PathBuf>,
}

impl Settings {
    pub(super) fn parse(
        url: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, StoreError> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        for (name, harmless) in UNSUPPORTED {
            if variable(name).is_some_and(|value| !harmless.contains(&value.as_str())) {
                return Err(invalid(format!("what {name} asks for is not supported")));
            }
        }
        let defaults = PARAMETERS.iter().filter_map(|&(key, name)| Some((key, variable(name?)?)));
        let mut settings =
            Self { values: defaults.collect(), home: variable("HOME").map(Into::into) };
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            settings.values.entry("sslmode").or_insert_with(|| "require".into());
        }
        settings.read_url(url.trim())?;
        if settings.file("sslrootcert", ".postgresql/root.crt").is_some()
            && settings.file("sslcrl", ".postgresql/root.crl").is_some()
        {
            return Err(invalid("the revocation list ~/.postgresql/root.crl is not supported"));
        }
        Ok(settings)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The file that a parameter names, or else its default under the home folder, if that exists.
    pub(super) fn file(&self, key: &str, default: &str) -> Option<PathBuf> {
        let default = || Some(self.home.as_ref()?.join(default)).filter(|path| path.exists());
        self.get(key).map(PathBuf::from).or_else(default)
    }

    fn read_url(&mut self, url: &str) -> Result<(), StoreError> {
        let is_ours =
            |scheme: &str| matches!(scheme.to_lowercase().as_str(), "postgres" | "postgresql");
        let Some((_, rest)) = url.split_once("://").filter(|(scheme, _)| is_ours(scheme)) else {
            return Err(invalid("the URL must start with postgres://"));
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') {
            return Err(invalid("the URL has an @ after a /; percent-encode the password"));
        }
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        self.set("user", user)?;
        self.set("password", password)?;
        self.set("host", &hosts.join(","))?;
        self.set("port", &ports.join(","))?;
        self.set("dbname", database)?;

        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let known = pair.split_once('=').and_then(|(key, value)| {
                Some((PARAMETERS.iter().find(|(known, _)| *known == key)?.0, value))
            });
            let Some((key, value)) = known else {
                let keys: Vec<_> = PARAMETERS.iter().map(|(key, _)| *key).collect();
                return Err(invalid(format!(
                    "the URL has a parameter other than {}",
                    keys.join(", ")
                )));
            };
            self.set(key, value)?;
        }
        Ok(())
    }

    fn set(&mut self, key: &'static str, encoded: &str) -> Result<(), StoreError> {
        let value =
            percent_decode_str(encoded).decode_utf8().ok().filter(|text| !text.contains('\0'));
        let value = value.ok_or_else(|| invalid(format!("the URL's {key} is not text")))?;
        if !value.is_empty() {
            self.values.insert(key, value.into_owned());
        }
        Ok(())
    }
}

fn split_port(host: &str) -> (&str, &str) {
    match host.strip_prefix('[').and_then(|host| host.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => host.split_once(':').unwrap_or((host, "")),
    }
}

pub(super) fn invalid(problem: impl std::fmt::Display) -> StoreError {
    StoreError::Invalid(format!("bad PostgreSQL settings: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Settings, StoreError> {
        Settings::parse(url, |name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_url_wins_and_variables_fill_in() {
        let variables = [("PGHOST", "other"), ("PGPORT", "6000"), ("PGPASSWORD", "secret")];
        let settings = parse("postgres://me@db/a%20b?sslmode=require", &variables).unwrap();
        let values = ["user", "host", "port", "password", "dbname", "sslmode"]
            .map(|key| settings.get(key).unwrap());
        assert_eq!(values, ["me", "db", "6000", "secret", "a b", "require"]);
    }

    #[test]
    fn hosts_may_be_many_and_a_password_may_hold_an_at() {
        let settings = parse(" PostgreSQL://me:p@ss:1@[::1]:7,%2Ftmp\r\n", &[]).unwrap();
        let values = ["password", "host", "port"].map(|key| settings.get(key).unwrap());
        assert_eq!(values, ["p@ss:1", "::1,/tmp", "7,"]);
    }

    #[test]
    fn a_variable_that_makes_psql_stricter_is_honoured_or_refused_by_name() {
        for strict @ (name, _) in [
            ("PGSERVICE", "live"),
            ("PGREQUIREAUTH", "scram-sha-256"),
            ("PGGSSENCMODE", "require"),
            ("PGSSLCERTMODE", "require"),
            ("PGREQUIREPEER", "postgres"),
            ("PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
        ] {
            let refusal = parse("postgres://", &[strict]).err().unwrap();
            assert!(refusal.to_string().contains(name), "{refusal}");
        }
        let honoured = [("PGREQUIRESSL", "1"), ("PGGSSENCMODE", "disable")];
        assert_eq!(parse("postgres://", &honoured).unwrap().get("sslmode"), Some("require"));
    }
}
