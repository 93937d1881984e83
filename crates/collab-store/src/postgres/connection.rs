//! One connection. It keeps nothing on the server between transactions, so a pooler can carry it.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, Ordering},
};

use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
};
use tokio_postgres::{
    Client, Error, Row, Socket,
    types::{ToSql, Type},
};

use super::fault::Fault;

/// The server's code for a write in a transaction of another isolation level.
const WRONG_ISOLATION: &str = "CLB02";

/// A value that knows its type, which spares preparing its statement.
pub(super) trait Parameter: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

impl<T: ToSql + Sync> Parameter for T {
    fn sql_type(&self) -> Type {
        let scalars = [Type::INT8, Type::TEXT, Type::BYTEA];
        let arrays = [
            Type::INT4_ARRAY,
            Type::INT8_ARRAY,
            Type::TEXT_ARRAY,
            Type::BYTEA_ARRAY,
            Type::BOOL_ARRAY,
        ];
        scalars.into_iter().chain(arrays).find(T::accepts).unwrap_or(Type::UNKNOWN)
    }
}

pub(super) struct Connection {
    pub(super) client: Client,
    is_abandoned: AtomicBool,
    /// Whether the last call failed or was dropped, so that the rest of its answer may still come.
    is_unsettled: AtomicBool,
    /// Whether the server's default isolation level has turned out not to suit writes.
    names_isolation: AtomicBool,
    hang_up: mpsc::Sender<()>,
}

impl Connection {
    pub(super) fn start(
        client: Client,
        wire: tokio_postgres::Connection<
            Socket,
            impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        >,
    ) -> Self {
        let (hang_up, mut hung_up) = mpsc::channel(1);
        tokio::spawn(async move {
            // An idle connection says goodbye first; a silent one cannot.
            tokio::select! {
                biased;
                _ = wire => {}
                _ = hung_up.recv() => {}
            }
        });
        let [is_abandoned, is_unsettled, names_isolation] = [false; 3].map(AtomicBool::new);
        Self { client, is_abandoned, is_unsettled, names_isolation, hang_up }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.client.is_closed() && !self.is_abandoned.load(Ordering::Acquire)
    }

    /// Closes the socket, which fails every call that waits on it.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Release);
        let _ = self.hang_up.try_send(());
    }

    /// Runs one statement, as a transaction of its own, in one round trip. Calls must not overlap.
    pub(super) async fn query(
        &self,
        sql: &str,
        parameters: &[&dyn Parameter],
    ) -> Result<Vec<Row>, Fault> {
        let typed: Vec<_> =
            parameters.iter().map(|&it| (it as &(dyn ToSql + Sync), it.sql_type())).collect();
        if !self.names_isolation.load(Ordering::Relaxed) {
            match self.alone(self.client.query_typed(sql, &typed)).await {
                Err(error) if error.code().is_some_and(|it| it.code() == WRONG_ISOLATION) => {
                    self.names_isolation.store(true, Ordering::Relaxed);
                }
                outcome => return Ok(outcome?),
            }
        }
        // All are sent at once, so no transaction stays open for a client that vanishes.
        let transaction = async {
            let (begun, rows, committed) = tokio::join!(
                biased;
                self.client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED"),
                self.client.query_typed(sql, &typed),
                self.client.batch_execute("COMMIT"),
            );
            begun.and(rows).and_then(|rows| committed.map(|()| rows))
        };
        Ok(self.alone(transaction).await?)
    }

    /// Sends a request only once the one before has been answered in full. At that answer pgbouncer
    /// lends the server to another client, even if it has passed on half of our next request. The
    /// other half would then give its values to whatever statement another server has parsed.
    async fn alone<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        if self.is_unsettled.swap(true, Ordering::Relaxed) {
            // A single message, which cannot be split.
            self.client.batch_execute("").await?;
        }
        request.await.inspect(|_| self.is_unsettled.store(false, Ordering::Relaxed))
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
