//! What the stores cost, as Markdown tables. `sqlite` or `postgres` as an argument picks one.

#[cfg(feature = "postgres")]
#[path = "store/postgres.rs"]
mod postgres;
#[path = "store/sqlite.rs"]
mod sqlite;

use std::time::{Duration, Instant, SystemTime};

use collab_core::store::{Commit, Cursor, Head, Lease, Store, StreamName};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// About the size of a session's usual record.
const RECORD: [u8; 200] = [b'x'; 200];
/// How long each rate and each delay is measured.
const SPAN: Duration = Duration::from_secs(3);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [role, path] = &arguments[..] {
        return sqlite::child(role, path).await;
    }
    let wanted = |store| arguments.first().is_none_or(|only| only == store);
    if wanted("sqlite") {
        sqlite::run().await?;
    }
    #[cfg(feature = "postgres")]
    if wanted("postgres") {
        postgres::run().await?;
    }
    Ok(())
}

/// Appends to one stream under its lease, as a session does.
struct Writer<'a> {
    store: &'a dyn Store,
    lease: Lease,
    head: Head,
}

impl<'a> Writer<'a> {
    async fn new(store: &'a dyn Store, stream: StreamName) -> Result<Self> {
        let lease = store.acquire(&stream, "bench", Duration::from_secs(3600), None).await?;
        Ok(Self { store, lease, head: Head::EMPTY })
    }

    async fn append(&mut self, bytes: impl Into<Vec<u8>>, synced: bool) -> Result {
        let mut commit = Commit::new();
        self.head =
            commit.fence(&self.lease).stream(self.lease.name(), self.head).push(bytes).head();
        if !synced {
            commit.unsynced();
        }
        Ok(commit.apply(self.store).await?)
    }
}

/// Commits the time of day, with pauses in which the follower falls asleep. An empty record ends it.
async fn stamp(store: &dyn Store, stream: StreamName) -> Result {
    let mut writer = Writer::new(store, stream).await?;
    let started = Instant::now();
    while started.elapsed() < SPAN {
        tokio::time::sleep(Duration::from_millis(5)).await;
        writer.append(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().to_be_bytes(), false).await?;
    }
    writer.append("", false).await
}

/// The times from the start of each commit of `stamp` until a follower has its record.
async fn follow_stamps(store: &dyn Store, stream: StreamName) -> Result<Vec<Duration>> {
    let (mut cursor, mut delays) = (Cursor::after(stream, 0), Vec::new());
    loop {
        for record in cursor.follow(store).await? {
            if record.bytes().is_empty() {
                return Ok(delays);
            }
            let stamped =
                Duration::from_nanos_u128(u128::from_be_bytes(record.bytes().try_into()?));
            delays.push(SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(stamped));
        }
    }
}

/// Two cells: the median and the 99th percentile, in milliseconds.
fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[times.len() * percent / 100].as_secs_f64() * 1000.0;
    format!("{:.2} | {:.2}", at(50), at(99))
}
