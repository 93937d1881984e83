//! PostgreSQL, on a throw-away cluster that syncs, beside plain inserts on the same one.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use collab_core::store::{Cursor, Store, StreamName};
use collab_store::Postgres;
use collab_testkit::ClusterOptions;
use futures_util::future::try_join_all;
use tokio::try_join;

use crate::{RECORD, Result, SPAN, Writer, follow_stamps, spread, stamp};

#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    /// One `Postgres`, as in a program that holds many sessions.
    Shared,
    /// One each, as in workers.
    Apart,
    /// One each, and another that reads every record of all, as a node does.
    FollowedByOne,
    /// One each, and for each another that reads every record, as `collab run` does.
    FollowedByMany,
}

pub(crate) async fn run() -> Result {
    let Some(cluster) = ClusterOptions::default().synced().start().await else { return Ok(()) };
    println!(
        "\n| PostgreSQL writers | connections | plain inserts/s | commits/s | ratio \
         | commit until read, under that load: median, ms | 99th percentile, ms |\n\
         |---|---|---|---|---|---|---|"
    );
    for writers in [1, 10, 100] {
        let plain = plain_inserts(&cluster.database().await, writers).await?;
        for (sharing, label) in [
            (Sharing::Shared, "shared"),
            (Sharing::Apart, "their own"),
            (Sharing::FollowedByOne, "their own, all followed by one process"),
            (Sharing::FollowedByMany, "their own, each followed by another process"),
        ] {
            let (rate, delays) = commits(&cluster.database().await, writers, sharing).await?;
            let (ratio, delays) = (rate / plain, spread(delays));
            println!("| {writers} | {label} | {plain:.0} | {rate:.0} | {ratio:.2} | {delays} |");
        }
    }
    Ok(())
}

async fn plain_inserts(url: &str, writers: usize) -> Result<f64> {
    let mut clients = Vec::new();
    for _ in 0..writers {
        let (client, wire) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
        tokio::spawn(wire);
        client
            .batch_execute(
                "CREATE TABLE IF NOT EXISTS plain (id bigserial PRIMARY KEY, bytes bytea)",
            )
            .await?;
        clients.push((client.prepare("INSERT INTO plain (bytes) VALUES ($1)").await?, client));
    }
    rate(&mut clients, async |(insert, client)| {
        Ok(client.execute(&*insert, &[&&RECORD[..]]).await.map(drop)?)
    })
    .await
}

async fn commits(url: &str, writers: usize, sharing: Sharing) -> Result<(f64, Vec<Duration>)> {
    let mut stores = vec![Postgres::connect(url).await?];
    while stores.len() < writers {
        let shared = sharing == Sharing::Shared;
        stores.push(if shared { stores[0].clone() } else { Postgres::connect(url).await? });
    }
    let (mut writers, mut waiters) = (Vec::new(), tokio::task::JoinSet::new());
    let mut follower = Postgres::connect(url).await?;
    for (n, store) in stores.iter().enumerate() {
        writers.push(Writer::new(store, StreamName::new("bench", n)).await?);
        // A worker always waits on its inbox.
        let (store, inbox) = (store.clone(), StreamName::new("inbox", n));
        waiters.spawn(async move { store.changed(&inbox, 0).await });
        match sharing {
            Sharing::Shared | Sharing::Apart => continue,
            Sharing::FollowedByOne => {}
            Sharing::FollowedByMany => follower = Postgres::connect(url).await?,
        }
        let (store, mut cursor) = (follower.clone(), Cursor::after(StreamName::new("bench", n), 0));
        waiters.spawn(async move {
            loop {
                cursor.follow(&store).await?;
            }
        });
    }
    // The follower that is timed is one of those under load.
    let stamps = StreamName::new("stamps", 0);
    let alone = rate(&mut writers, async |it| it.append(RECORD, true).await).await?;
    let endless = try_join_all(writers.iter_mut().map(async |writer| -> Result<Infallible> {
        loop {
            writer.append(RECORD, true).await?;
        }
    }));
    let timed =
        async { try_join!(follow_stamps(&follower, stamps.clone()), stamp(&stores[0], stamps)) };
    let (delays, ()) =
        tokio::select! { timed = timed => timed, Err(error) = endless => Err(error) }?;
    waiters.try_join_next().transpose()?.transpose()?;
    Ok((alone, delays))
}

/// Writes a second, with every writer going as fast as it can.
async fn rate<W>(writers: &mut [W], write: impl AsyncFn(&mut W) -> Result) -> Result<f64> {
    // A connection's first statements are planned, and a stream's first commit makes it.
    for writer in writers.iter_mut() {
        write(writer).await?;
        write(writer).await?;
    }
    let started = Instant::now();
    let counts = try_join_all(writers.iter_mut().map(async |writer| -> Result<u32> {
        let mut count = 0;
        while started.elapsed() < SPAN {
            write(writer).await?;
            count += 1;
        }
        Ok(count)
    }));
    Ok(f64::from(counts.await?.iter().sum::<u32>()) / started.elapsed().as_secs_f64())
}
