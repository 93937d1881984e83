//! One connection: its prepared statements, and the streams that it listens to.

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use collab_core::store::StreamName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{Notify, watch},
};
use tokio_postgres::{AsyncMessage, Client, Row, Socket, Statement, types::ToSql};

use super::fault::Fault;

/// Whatever the server's defaults: locks are followed by a fresh snapshot, commits are durable, a
/// vanished client soon loses its locks, and plans made for empty tables still suit large ones.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '10s';
    SET lock_timeout = '30s';
    SET tcp_keepalives_idle = 5;
    SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = '11s';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET max_parallel_workers_per_gather = 0;
    SET jit = off";

pub(super) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Connection {
    pub(super) client: Client,
    statements: Mutex<HashMap<&'static str, Statement>>,
    shared: Arc<Shared>,
    /// Keeps `LISTEN` and `UNLISTEN` in the order of the changes to `listeners`.
    subscribing: tokio::sync::Mutex<()>,
}

/// What the task that drives the socket sees too.
#[derive(Default)]
struct Shared {
    listeners: Mutex<HashMap<StreamName, watch::Sender<()>>>,
    abandoned: AtomicBool,
    hang_up: Notify,
}

impl Connection {
    pub(super) async fn start(
        client: Client,
        mut wire: tokio_postgres::Connection<
            Socket,
            impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        >,
    ) -> Result<Self, Fault> {
        let shared = Arc::new(Shared::default());
        let connection = Self {
            client,
            statements: Mutex::default(),
            shared: shared.clone(),
            subscribing: tokio::sync::Mutex::default(),
        };
        tokio::spawn(async move {
            let drive = async {
                while let Some(Ok(message)) = poll_fn(|context| wire.poll_message(context)).await {
                    if let AsyncMessage::Notification(notice) = message
                        && let Some(listener) =
                            lock(&shared.listeners).get(&StreamName::from_stored(notice.payload()))
                    {
                        listener.send_replace(());
                    }
                }
            };
            // An idle connection says goodbye first; a silent one cannot.
            tokio::select! {
                biased;
                () = drive => {}
                () = shared.hang_up.notified() => {}
            }
            drop(wire);
            lock(&shared.listeners).clear();
        });
        connection.client.batch_execute(SESSION).await?;
        Ok(connection)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.client.is_closed() && !self.shared.abandoned.load(Ordering::Acquire)
    }

    /// Closes the socket, which fails every call that waits on it.
    pub(super) fn abandon(&self) {
        self.shared.abandoned.store(true, Ordering::Release);
        self.shared.hang_up.notify_one();
    }

    pub(super) async fn prepare(&self, sql: &'static str) -> Result<Statement, Fault> {
        if let Some(statement) = lock(&self.statements).get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        Ok(lock(&self.statements).entry(sql).or_insert(statement).clone())
    }

    pub(super) async fn query(
        &self,
        sql: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        Ok(self.client.query(&self.prepare(sql).await?, parameters).await?)
    }

    /// Marked at each later commit to the stream, and closed with the connection.
    pub(super) async fn listen(&self, stream: &StreamName) -> Result<watch::Receiver<()>, Fault> {
        let _in_order = self.subscribing.lock().await;
        let (receiver, unwatched) = {
            let mut listeners = lock(&self.shared.listeners);
            if let Some(listener) = listeners.get(stream) {
                return Ok(listener.subscribe());
            }
            let unwatched = listeners.extract_if(|_, listener| listener.is_closed());
            let unwatched: Vec<_> = unwatched.map(|(stream, _)| stream.to_string()).collect();
            (listeners.entry(stream.clone()).or_default().subscribe(), unwatched)
        };
        match self.query("SELECT collab.watch($1, $2)", &[&stream.as_str(), &unwatched]).await {
            // A standby cannot listen. The slow poll still serves.
            Ok(_) | Err(Fault::Fatal(_)) => Ok(receiver),
            Err(fault) => {
                self.abandon();
                Err(fault)
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.abandon();
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
