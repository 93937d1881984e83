//! A connection that is made again whenever it is lost.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use collab_core::store::StoreError;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_postgres::Row;

use super::{
    connection::{Connection, Parameter, lock},
    fault::Fault,
    server::Server,
};

/// The pause between attempts.
pub(super) const PAUSE: Duration = Duration::from_millis(200);

/// How long a call rides out an outage.
#[derive(Debug, Clone, Copy)]
pub(super) struct Patience(pub(super) Duration);

impl Patience {
    /// How long a connection may stay silent before it counts as lost.
    pub(super) fn silence(self) -> Duration {
        self.0 / 6
    }
}

/// A parameter that another task can be given.
pub(super) trait Value: Sync {
    fn owned(&self) -> Box<dyn Parameter + Send>;
}

impl Value for i64 {
    fn owned(&self) -> Box<dyn Parameter + Send> {
        Box::new(*self)
    }
}

impl Value for Option<i64> {
    fn owned(&self) -> Box<dyn Parameter + Send> {
        Box::new(*self)
    }
}

impl Value for &str {
    fn owned(&self) -> Box<dyn Parameter + Send> {
        Some(*self).owned()
    }
}

impl Value for Option<&str> {
    fn owned(&self) -> Box<dyn Parameter + Send> {
        Box::new(self.map(str::to_owned))
    }
}

pub(super) struct Link {
    pub(super) server: Arc<Server>,
    /// Calls take turns, which a pooler needs, and so none takes another's slowness for silence.
    current: tokio::sync::Mutex<Option<Arc<Connection>>>,
    /// What last went wrong, for a caller whose patience ends while it waits in line.
    trouble: Mutex<Option<Fault>>,
}

impl Link {
    pub(super) fn new(server: Arc<Server>, first: Option<Connection>) -> Self {
        Self { server, current: first.map(Arc::new).into(), trouble: Mutex::default() }
    }

    /// Runs in a task of its own, since a caller that is not polled must not keep others from their turn.
    pub(super) async fn query(
        self: &Arc<Self>,
        patience: Patience,
        sql: &'static str,
        values: &[&dyn Value],
    ) -> Result<Vec<Row>, StoreError> {
        let (link, values) = (Arc::clone(self), Vec::from_iter(values.iter().map(|it| it.owned())));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let parameters = &Vec::from_iter(values.iter().map(|it| &**it as &dyn Parameter));
            link.persist(patience, |it| async move { it.query(sql, parameters).await }).await
        });
        let stopped = || Err(StoreError::Unavailable("the runtime has stopped".into()));
        task.join_next().await.and_then(Result::ok).unwrap_or_else(stopped)
    }

    /// Tries work that is safe to repeat until it is answered or patience ends.
    async fn persist<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        patience: Patience,
        work: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T, StoreError> {
        let attempts = async {
            let mut silence = patience.silence();
            loop {
                let started = tokio::time::Instant::now();
                match self.attempt(silence, &work).await {
                    Err(fault) if fault.may_pass() => {}
                    outcome => return outcome.map_err(|fault| fault.explain(&self.server.name)),
                }
                // The answer may only have been large, or the server slow.
                if started.elapsed() >= silence {
                    silence = silence.saturating_mul(2);
                }
                sleep(PAUSE).await;
            }
        };
        timeout(patience.0, attempts).await.unwrap_or_else(|_| Err(self.gave_up(patience)))
    }

    pub(super) async fn attempt<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        silence: Duration,
        work: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T, Fault> {
        let mut current = self.current.lock().await;
        let outcome = async {
            let connection = self.connection(&mut current).await?;
            let outcome = timeout(silence, work(connection.clone())).await;
            let outcome = outcome.unwrap_or_else(|_| Err(Fault::silence()));
            if matches!(outcome, Err(Fault::Lost(_) | Fault::ReadOnly(_))) {
                connection.abandon();
            }
            outcome
        };
        let outcome = outcome.await;
        *lock(&self.trouble) = outcome.as_ref().err().filter(|fault| fault.may_pass()).cloned();
        outcome
    }

    pub(super) fn gave_up(&self, patience: Patience) -> StoreError {
        let trouble = lock(&self.trouble).clone().unwrap_or_else(Fault::silence);
        let cause = trouble.explain(&self.server.name);
        StoreError::Unavailable(format!("{cause} (tried for {:?})", patience.0))
    }

    async fn connection(
        &self,
        current: &mut Option<Arc<Connection>>,
    ) -> Result<Arc<Connection>, Fault> {
        if let Some(connection) = current.as_ref().filter(|connection| connection.is_open()) {
            return Ok(connection.clone());
        }
        match self.server.connect().await {
            Ok(connection) => Ok(current.insert(Arc::new(connection)).clone()),
            // None of the work was sent.
            Err(Fault::Lost(cause)) => Err(Fault::Busy(cause)),
            Err(fault) => Err(fault),
        }
    }
}
