mod connecting;
mod outages;
mod pooled;
mod sharing;

use collab_store::Postgres;
use collab_testkit::PostgresCluster;

use crate::damage;

/// An empty database on the shared cluster.
struct Database {
    cluster: PostgresCluster,
    url: String,
}

impl Database {
    async fn new() -> Option<Self> {
        let cluster = PostgresCluster::shared().await?;
        Some(Self { url: cluster.database().await, cluster })
    }

    async fn store(&self) -> Postgres {
        Postgres::connect(&self.url).await.unwrap()
    }

    async fn sql(&self, sql: &str) -> String {
        self.cluster.sql(&self.url, &format!("SET search_path = collab; {sql}")).await
    }
}

async fn fresh() -> Option<(Postgres, ())> {
    Some((Database::new().await?.store().await, ()))
}

collab_testkit::store_conformance!(fresh);

#[tokio::test]
async fn damage_is_reported_with_stream_and_position() {
    let Some(db) = Database::new().await else { return };
    damage::is_reported_with_stream_and_position(&db.store().await, async |sql| {
        drop(db.sql(sql).await)
    })
    .await;
}

#[tokio::test]
async fn a_rising_format_stops_writes_and_then_reads() {
    let Some(db) = Database::new().await else { return };
    damage::a_rising_format_stops_writes_and_then_reads(&db.url, async |sql| {
        drop(db.sql(sql).await)
    })
    .await;
}
