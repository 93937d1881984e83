//! Addresses, passwords, roles and TLS.

use std::{fs, os::unix::fs::PermissionsExt};

use collab_core::store::{Cursor, Head, Store, StoreError};
use collab_store::Postgres;
use collab_testkit::{ClusterOptions, PostgresCluster, Proxy};

use super::Database;
use crate::support::{
    append, appending, as_child, assert_unavailable, child, guarded, name, succeeds,
};

const PASSWORD: &str = PostgresCluster::PASSWORD;

#[tokio::test]
async fn a_failed_connect_names_the_cause_and_never_the_password() {
    let Some(db) = Database::new().await else { return };
    assert!(!format!("{:?}", db.store().await).contains(PASSWORD));
    let (closing, silent) = (Proxy::to(db.cluster.address()), Proxy::to(db.cluster.address()));
    closing.cut();
    silent.black_hole();
    let nowhere = tempfile::tempdir().unwrap();
    let address = db.cluster.address();
    for (url, cause) in [
        (db.url.replace(PASSWORD, &format!("{PASSWORD}x")), "password authentication failed"),
        (format!("{}_missing", db.url), "_missing\" does not exist"),
        (format!("{}?host={}", db.url, nowhere.path().display()), "error connecting to server"),
        (closing.reroute(&db.url), &closing.address().to_string()),
        (silent.reroute(&db.url) + "?connect_timeout=1", "does not answer"),
        (format!("{}?sslmode=require", db.url), "does not support TLS"),
        (format!("{}?sslmode={PASSWORD}", db.url), "sslmode is one of"),
        (format!("{}?password=a&{PASSWORD}=b", db.url), "a parameter other than"),
        (format!("postgres://admin:{PASSWORD}"), "invalid value for option `port`"),
        (format!("postgres://admin:1/{PASSWORD}@{address}/db"), "percent-encode"),
        (format!("postgres://admin:1?{PASSWORD}@{address}/db"), "a parameter other than"),
        (format!("postgres://admin:{PASSWORD}%ff@{address}/db"), "password is not text"),
    ] {
        let error = guarded(collab_store::open(&url)).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error} lacks {cause}");
        assert!(!format!("{error:?}").contains(PASSWORD), "{error}");
    }
}

#[tokio::test]
async fn variables_and_the_password_file_complete_a_url() {
    if let Some(url) = as_child() {
        return assert!(Postgres::connect_existing(&url).await.unwrap().is_some());
    }
    let Some(db) = Database::new().await else { return };
    db.store().await;
    let home = tempfile::tempdir().unwrap();
    let file = home.path().join(".pgpass");
    fs::write(&file, format!("127.0.0.1:*:*:admin:{PASSWORD}\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    for (variable, value) in [("PGPASSWORD", PASSWORD), ("HOME", home.path().to_str().unwrap())] {
        let mut child = child("postgres://", "unset HOME PGPASSWORD; export $NAME=\"$VALUE\"");
        child.env("NAME", variable).env("VALUE", value).env("PGUSER", "admin");
        // The first host is not there.
        child.env("PGHOST", format!("{},127.0.0.1", home.path().display()));
        child.env("PGPORT", db.cluster.address().port().to_string());
        child.env("PGDATABASE", db.url.rsplit('/').next().unwrap());
        succeeds(child).await;
    }
}

#[tokio::test]
async fn the_password_file_serves_the_login_name_when_no_variable_gives_it() {
    if let Some(url) = as_child() {
        return assert!(Postgres::connect_existing(&url).await.unwrap().is_none());
    }
    let Some(db) = Database::new().await else { return };
    let (home, login) = (tempfile::tempdir().unwrap(), whoami::username().unwrap());
    db.sql(&format!("CREATE ROLE \"{login}\" LOGIN PASSWORD '{PASSWORD}'")).await;
    let file = home.path().join(".pgpass");
    fs::write(&file, format!("*:*:*:{login}:{PASSWORD}\n")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let url = db.url.replace(&format!("admin:{PASSWORD}@"), "");
    let mut child = child(&url, "unset USER LOGNAME PGUSER PGPASSWORD");
    child.env("HOME", home.path());
    succeeds(child).await;
}

#[tokio::test]
async fn a_url_that_asks_for_the_primary_passes_over_a_standby() {
    let (Some(db), Some(standby)) = (Database::new().await, PostgresCluster::start().await) else {
        return;
    };
    let (alone, primary) = (standby.database().await, db.cluster.address().to_string());
    let database = db.sql("SELECT current_database()").await;
    standby.sql(&alone, &format!("CREATE DATABASE {database}")).await;
    let signal = "DO $$ BEGIN EXECUTE format('COPY (SELECT) TO %L', \
        current_setting('data_directory') || '/standby.signal'); END $$";
    standby.sql(&alone, signal).await;
    standby.restart().await;

    let both = db.url.replace(&primary, &format!("{},{primary}", standby.address()));
    assert_unavailable(Postgres::connect(&both).await, "read-only");
    let store = Postgres::connect(&format!("{both}?target_session_attrs=primary")).await.unwrap();
    append(&store, &name("a"), Head::EMPTY, "one").await;
    let refused = Postgres::connect(&format!("{alone}?target_session_attrs=primary")).await;
    assert_unavailable(refused, "is a standby");
}

#[tokio::test]
async fn another_programs_schema_is_refused_and_an_absent_one_is_not_made_by_a_reader() {
    let Some(db) = Database::new().await else { return };
    assert!(Postgres::connect_existing(&db.url).await.unwrap().is_none());
    db.sql("CREATE SCHEMA collab; CREATE TABLE collab.format (x int)").await;
    assert!(matches!(Postgres::connect(&db.url).await, Err(StoreError::NotAStore(_))));
    assert_eq!(db.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'collab'").await, "1");
}

#[tokio::test]
async fn a_plain_role_makes_the_store_and_a_read_only_role_follows_it() {
    let Some(db) = Database::new().await else { return };
    db.sql(&format!(
        "CREATE ROLE writer LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA collab AUTHORIZATION writer;
         CREATE ROLE watcher LOGIN PASSWORD '{PASSWORD}';
         ALTER ROLE watcher SET default_transaction_read_only = on"
    ))
    .await;
    let writer = Postgres::connect(&db.url.replace("admin", "writer")).await.unwrap();
    db.sql("GRANT USAGE ON SCHEMA collab TO watcher; GRANT SELECT ON ALL TABLES IN SCHEMA collab TO watcher")
        .await;
    let watcher = Postgres::connect(&db.url.replace("admin", "watcher")).await.unwrap();

    let mut cursor = Cursor::after(name("a"), 0);
    // At the pace of a quiet stream, this would outlast the hang guard.
    guarded(async {
        while cursor.position() < 100 {
            append(&writer, &name("a"), cursor.head(), "news").await;
            cursor.follow(&watcher).await.unwrap();
        }
    })
    .await;
    assert_unavailable(
        watcher.commit(&appending(&name("b"), Head::EMPTY, "no")).await,
        "read-only",
    );
}

#[tokio::test]
async fn every_sslmode_has_its_meaning() {
    let Some(cluster) = ClusterOptions::default().tls().start().await else { return };
    let url = cluster.database().await;
    let folder = tempfile::tempdir().unwrap();
    let stranger = folder.path().join("stranger.crt");
    let made = std::process::Command::new("openssl")
        .args("req -x509 -newkey ed25519 -nodes -subj /CN=stranger -keyout key -out".split(' '))
        .arg(&stranger)
        .current_dir(&folder)
        .output();
    assert!(made.unwrap().status.success());
    let root = format!("sslrootcert={}", cluster.root_certificate().display());
    let stranger = format!("sslrootcert={}", stranger.display());
    let alias = "host=other.test&hostaddr=127.0.0.1";

    let cases = [
        ("disable".to_owned(), Ok(false)),
        ("allow".into(), Ok(false)),
        ("prefer".into(), Ok(true)),
        (format!("prefer&{stranger}"), Ok(false)),
        ("require&channel_binding=require".into(), Ok(true)),
        (format!("require&{stranger}"), Err("UnknownIssuer")),
        (format!("verify-ca&{root}&{alias}"), Ok(true)),
        (format!("verify-ca&{stranger}"), Err("UnknownIssuer")),
        (format!("verify-full&{root}"), Ok(true)),
        (format!("verify-full&{root}&{alias}"), Err("not valid for name")),
        ("verify-full&sslrootcert=system".into(), Err("UnknownIssuer")),
        ("require&sslrootcert=system".into(), Err("needs sslmode=verify-full")),
    ];
    let check = async |label: &str, query: &str, expected: Result<bool, &str>| {
        let store =
            Postgres::connect(&format!("{url}?application_name={label}&sslmode={query}")).await;
        match (store, expected) {
            (Ok(store), Ok(encrypted)) => {
                append(&store, &name(label), Head::EMPTY, "one").await;
                let sql = format!(
                    "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                     WHERE application_name = '{label}'"
                );
                assert_eq!(
                    cluster.sql(&url, &sql).await,
                    if encrypted { "t" } else { "f" },
                    "{query}"
                );
            }
            (Err(error), Err(cause)) => {
                assert!(error.to_string().contains(cause), "{query}: {error}")
            }
            (outcome, _) => panic!("{query}: {outcome:?}"),
        }
    };
    for (index, (query, expected)) in cases.iter().enumerate() {
        check(&format!("case{index}"), query, *expected).await;
    }

    let only_tls = "DO $$ BEGIN EXECUTE format('COPY (SELECT ''hostssl all all all scram-sha-256'') TO %L', \
        current_setting('hba_file')); END $$";
    cluster.sql(&url, only_tls).await;
    cluster.restart().await;
    check("allowed", "allow", Ok(true)).await;
    check("disabled", "disable", Err("no encryption")).await;
}
