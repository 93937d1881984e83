//! One owner's access to a target: its worktrees, and its place in the queue.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use collab_core::{
    Code, Error, HeldLease,
    store::{IntoStore, Store},
};
use tokio::sync::watch;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::{
    Change, Holder, LandOutcome, LandSettings, Repository, Result, Work, Worktree,
    queue::{Input, Lander, Queue},
    target::Target,
    worktree::Pool,
};

/// Gives out worktrees, and lands changes on one target for one *owner*, such as a task.
///
/// All owners that use one store and one target share a queue, and take turns with the oldest work
/// first. An owner's changes land only while one of its processes is driving, which begins with a
/// call of [`outcome`](Self::outcome).
#[derive(Debug, Clone)]
pub struct Landing {
    lander: Arc<Lander>,
    driver: Arc<Mutex<Option<Driver>>>,
}

#[derive(Debug)]
struct Driver {
    task: AbortOnDropHandle<()>,
    failure: watch::Receiver<Option<Error>>,
}

/// What [`Landing::builder`] returns.
#[derive(Debug)]
#[must_use]
pub struct LandingBuilder {
    store: Arc<dyn Store>,
    repository: Repository,
    home: PathBuf,
    settings: LandSettings,
    lease_time: Duration,
}

impl LandingBuilder {
    /// How long a paused or unreachable process keeps its turn; 30 seconds by default.
    pub fn lease_time(self, lease_time: Duration) -> Self {
        Self { lease_time, ..self }
    }

    /// Refuses whatever would keep work from landing, and makes the default branch if it is missing.
    /// Another process that opens the same `owner` goes on with its worktrees and changes.
    pub async fn open(self, owner: &str) -> Result<Landing> {
        self.open_as(owner.to_owned(), false).await
    }

    /// Opens for an owner that ends with this process. If it dies, its changes are cancelled.
    pub async fn open_temporary(self) -> Result<Landing> {
        self.open_as(uuid::Uuid::new_v4().to_string(), true).await
    }

    /// Refuses what [`open`](Self::open) would refuse in the settings and the repository, and makes no branch.
    pub async fn check(&self, owner: &str) -> Result {
        self.settings.validate()?;
        require_identity(&self.repository).await?;
        Target::find(&self.repository, &self.settings, owner).await.map(drop)
    }

    async fn open_as(self, owner: String, temporary: bool) -> Result<Landing> {
        let Self { store, repository, home, settings, lease_time } = self;
        settings.validate()?;
        let signing = repository.git().to("config --type=bool --default=false commit.gpgSign");
        let ((), signs) = tokio::try_join!(require_identity(&repository), signing.line())?;
        let pool = Arc::new(Pool::open(&store, &repository, &owner, &home).await?);
        let repository = pool.repository.clone();
        let target = Target::open(&repository, &settings, &owner).await?;
        let queue = Queue::open(&store, target.digest()).await?;
        let (signs, moves) = (signs == "true", TaskTracker::new());
        let lander = Lander {
            repository,
            settings,
            target,
            pool,
            queue,
            owner,
            temporary,
            signs,
            lease_time,
            moves,
        };
        Ok(Landing { lander: Arc::new(lander), driver: Arc::default() })
    }
}

async fn require_identity(repository: &Repository) -> Result {
    let mut git = repository.git();
    // Git would make up an address from the host's name. The setting also shuts out `EMAIL`.
    if !repository.environment().has("EMAIL") {
        git = git.config("user.useConfigOnly=true");
    }
    let (author, committer) = (git.to("var GIT_AUTHOR_IDENT"), git.to("var GIT_COMMITTER_IDENT"));
    let (author, committer) = tokio::try_join!(author.capture(), committer.capture())?;
    if author.success() && committer.success() {
        return Ok(());
    }
    let message = "git has no name and address to commit with; \
                   set them with `git config user.name NAME` and `git config user.email ADDRESS`";
    Err(Error::new(Code::NoIdentity, message))
}

impl Landing {
    /// Worktrees are made under `home`, which must be outside the checkout.
    pub fn builder(
        store: impl IntoStore,
        repository: &Repository,
        home: impl Into<PathBuf>,
        settings: LandSettings,
    ) -> LandingBuilder {
        LandingBuilder {
            store: store.into_store(),
            repository: repository.clone(),
            home: home.into(),
            settings,
            lease_time: HeldLease::DEFAULT_TIME,
        }
    }

    /// The repository.
    pub fn repository(&self) -> &Repository {
        &self.lander.repository
    }

    /// The name of the target branch.
    pub fn branch(&self) -> &str {
        &self.lander.target.branch
    }

    pub(crate) fn remote(&self) -> Option<&str> {
        self.lander.target.remote.as_deref()
    }

    /// A worktree at the target's tip, with its included files, its submodules and `setup` done.
    /// Until it is released, the same name gives the same worktree, and leaves its files alone.
    pub async fn worktree(&self, name: &str) -> Result<Worktree> {
        Worktree::take(&self.lander, self.holder(name), false, None).await
    }

    /// A worktree to read `work` in, as uncommitted edits on the commit that it was made on. With no
    /// work, it is at the target's tip. Whatever is written there is dropped when it is released.
    pub async fn copy(&self, name: &str, work: Option<&Work>) -> Result<Worktree> {
        Worktree::take(&self.lander, self.holder(name), true, work).await
    }

    /// The worktree of this name, if there is one that was not released. It may not be ready.
    pub async fn find_worktree(&self, name: &str) -> Result<Option<Worktree>> {
        Worktree::find(&self.lander, self.holder(name)).await
    }

    fn holder(&self, name: &str) -> Holder {
        Holder { owner: self.lander.owner.clone(), name: name.to_owned() }
    }

    /// Queues a change. If this id was ever submitted or cancelled, nothing happens.
    pub async fn submit(&self, id: &str, change: Change) -> Result {
        self.lander.submit(vec![(self.lander.key(id), change)]).await
    }

    /// Queues several changes at once and in order, so that they can share a check.
    pub async fn submit_all(&self, changes: Vec<(String, Change)>) -> Result {
        let keyed = changes.into_iter().map(|(id, change)| (self.lander.key(&id), change));
        self.lander.submit(keyed.collect()).await
    }

    /// Drives the queue, and waits for what becomes of this change.
    ///
    /// An error never means that the change did not land. It is still queued, and a later call, from
    /// any process, goes on with it.
    pub async fn outcome(&self, id: &str) -> Result<LandOutcome> {
        let key = self.lander.key(id);
        if let Some(outcome) = self.lander.queue.outcome(&key).await? {
            return Ok(outcome);
        }
        let mut failure = self.drive();
        let failed = async {
            let error = failure.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
            error.unwrap_or_else(|| Error::new(Code::LandingUnsettled, "the queue was closed"))
        };
        tokio::select! {
            outcome = self.lander.queue.closed(&key) => outcome,
            error = failed => self.lander.queue.outcome(&key).await?.ok_or(error),
        }
    }

    /// Makes sure that this change never lands, unless it is too late. Returns what holds:
    /// [`LandOutcome::Cancelled`], or the outcome that came first. The id need not have been submitted.
    pub async fn cancel(&self, id: &str) -> Result<LandOutcome> {
        let key = self.lander.key(id);
        self.lander.queue.feed(&Input::Cancel(key.clone()), None).await?;
        self.lander.settle(&key).await?;
        self.lander.queue.closed(&key).await
    }

    /// Stops driving, and waits for a move of the target that is under way. To exit without this is
    /// like a kill: nothing is lost, but the user's checkout may stay locked until the next landing.
    pub async fn close(&self) {
        let driver = self.driver.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(Driver { task, .. }) = driver {
            task.abort();
            let _ = task.await;
        }
        self.lander.moves.close();
        self.lander.moves.wait().await;
    }

    /// Starts the driver unless it runs, and tells of its failure.
    fn drive(&self) -> watch::Receiver<Option<Error>> {
        let mut driver = self.driver.lock().unwrap_or_else(PoisonError::into_inner);
        driver.take_if(|driver| driver.failure.borrow().is_some() || driver.task.is_finished());
        let start = || {
            let (lander, (report, failure)) = (Arc::clone(&self.lander), watch::channel(None));
            let task =
                tokio::spawn(async move { _ = report.send_replace(lander.drive().await.err()) });
            Driver { task: AbortOnDropHandle::new(task), failure }
        };
        driver.get_or_insert_with(start).failure.clone()
    }
}
