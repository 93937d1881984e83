//! A thousand workers on the fake host, through pgbouncer, on a PostgreSQL server with 100 connections.

use std::{
    cell::{Cell, RefCell},
    process::Stdio,
    time::{Duration, Instant},
};

use collab_testkit::ClusterOptions;
use futures_util::future::try_join_all;
use harness_collab::{Catalog, Event, Session, open_store, store::Commit};
use jiff::Timestamp;

use crate::{
    Result, block_on,
    report::{row, table},
    rig::Rig,
    roles::fake_host,
};

const AGENTS: usize = 1000;
const AGENTS_A_NODE: usize = 50;
const POOL: u16 = 20;
/// Longer than a lease, so that every worker must have renewed its own.
const SPAN: Duration = Duration::from_secs(35);

pub(crate) fn run() -> Result {
    block_on(async {
        let Some(cluster) = ClusterOptions::default().synced().pooled(POOL).start().await else {
            return Ok(());
        };
        let (rig, url) = (Rig::new()?, cluster.database().await);
        let store = open_store(&url).await?;
        let builder = Session::builder(fake_host(), store.clone());
        let (mut followers, mut catalog) = (Vec::new(), Catalog::new(store.clone()));
        for agent in 0..AGENTS {
            if agent % AGENTS_A_NODE == 0 {
                catalog = Catalog::new(open_store(&url).await?);
            }
            let mut commit = Commit::new();
            let session = builder.stage(&mut commit, "@@stream 3600 1000").await?;
            commit.apply(&*store).await?;
            rig.role(&["worker", &url, &session.to_string()])?.stdin(Stdio::null()).spawn()?;
            followers.push(catalog.events(session, 0));
        }

        // Every record is read, over as many connections as that many nodes would have.
        let (begun, delays) = (Cell::new(0), RefCell::new(vec![Vec::new(); AGENTS]));
        let follow =
            try_join_all(followers.iter_mut().enumerate().map(async |(agent, events)| -> Result {
                let mut has_begun = false;
                loop {
                    let entry = events.wait().await?;
                    if let Event::TextDelta { .. } = entry.event {
                        begun.set(
                            begun.get() + usize::from(!std::mem::replace(&mut has_begun, true)),
                        );
                        delays.borrow_mut()[agent]
                            .push(Timestamp::now().duration_since(entry.at).as_millis_f64());
                    }
                }
            }));
        let measure = async {
            let patience = Instant::now() + Duration::from_secs(120);
            while begun.get() < AGENTS && Instant::now() < patience {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            // What was written while the others started is read by then.
            tokio::time::sleep(Duration::from_secs(5)).await;
            delays.borrow_mut().iter_mut().for_each(Vec::clear);
            tokio::time::sleep(SPAN).await;
            delays.take()
        };
        let delays =
            tokio::select! { delays = measure => delays, Err(error) = follow => return Err(error) };

        let connections =
            "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'";
        let connections = cluster.sql(&url, connections).await.parse()?;
        let behind =
            delays.iter().filter(|it| (it.len() as f64) < SPAN.as_secs_f64() * 0.9).count();
        let mut delays = delays.concat();
        delays.sort_by(f64::total_cmp);
        let at =
            |percent: usize| delays.get(delays.len() * percent / 100).copied().unwrap_or(f64::NAN);
        table("1,000 workers that each commit once a second", &["Measured"]);
        row(
            "Commits a second, all of them read",
            &[],
            delays.len() as f64 / SPAN.as_secs_f64(),
            "",
            None,
        );
        row(
            "Workers that kept less than nine tenths of that pace",
            &[],
            behind as f64,
            "",
            Some(0.0),
        );
        row("Connections to the server", &[], connections, "", Some(100.0));
        row("From a commit until it is read, median", &[], at(50), " ms", None);
        row("The same, 99th percentile", &[], at(99), " ms", None);
        Ok(())
    })
}
