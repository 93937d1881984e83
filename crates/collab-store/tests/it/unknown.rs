//! `Commit::apply` over a store that leaves outcomes in doubt.

use std::{collections::VecDeque, sync::Mutex, time::Duration};

use async_trait::async_trait;
use collab_core::store::{Commit, Head, Memory, Page, Store, StoreError, StreamName};

use crate::support::{appending, name, verify};

/// What becomes of one offer that is answered `Unknown`.
#[derive(Debug, Clone, Copy)]
enum Doubt {
    Landed,
    Lost,
    /// It lands just before the next offer.
    Late,
    /// Another writer lands in its place.
    Overtaken,
}

#[derive(Debug, Default)]
struct Doubtful {
    inner: Memory,
    script: Mutex<VecDeque<Doubt>>,
    in_flight: Mutex<Option<Commit>>,
    unreadable: bool,
}

fn doubtful(script: &[Doubt]) -> Doubtful {
    Doubtful { script: Mutex::new(script.iter().copied().collect()), ..Doubtful::default() }
}

type Outcome<T> = Result<T, StoreError>;

#[async_trait]
impl Store for Doubtful {
    async fn commit(&self, commit: &Commit) -> Outcome<()> {
        let late = self.in_flight.lock().unwrap().take();
        if let Some(late) = late {
            self.inner.commit(&late).await?;
        }
        let doubt = self.script.lock().unwrap().pop_front();
        match doubt {
            None => return self.inner.commit(commit).await,
            Some(Doubt::Landed) => self.inner.commit(commit).await?,
            Some(Doubt::Lost) => {}
            Some(Doubt::Late) => *self.in_flight.lock().unwrap() = Some(commit.clone()),
            Some(Doubt::Overtaken) => {
                self.inner.commit(&appending(&name("a"), Head::EMPTY, "theirs")).await?;
            }
        }
        Err(StoreError::Unknown("cut".into()))
    }

    async fn read(&self, stream: &StreamName, after: u64, limit: usize) -> Outcome<Page> {
        if self.unreadable {
            return Err(StoreError::Unavailable("down".into()));
        }
        self.inner.read(stream, after, limit).await
    }

    collab_testkit::forward_to!(inner: reach, changed, newest, names, key, acquire, renew, holding);
}

#[tokio::test]
async fn a_doubtful_commit_takes_effect_once_whichever_way_it_went() {
    use Doubt::{Landed, Late, Lost};
    for script in [&[Landed][..], &[Lost], &[Late], &[Lost, Late], &[Lost, Lost, Landed]] {
        let store = doubtful(script);
        let lease = store.acquire(&name("a"), "me", Duration::MAX, None).await.unwrap();
        let mut commit = appending(&name("a"), Head::EMPTY, "ours");
        commit.key("key", "value").release(&lease).stream(&name("b"), Head::EMPTY).remove();

        assert_eq!(commit.apply(&store).await, Ok(()), "{script:?}");
        assert_eq!(verify(&store, &name("a")).await, Ok(commit.appends()[0].head()));
        assert_eq!(store.holding(&name("a")).await, Ok(None));
    }
}

#[tokio::test]
async fn another_writers_record_is_not_taken_for_ours() {
    let commit = appending(&name("a"), Head::EMPTY, "ours");
    let outcome = commit.apply(&doubtful(&[Doubt::Overtaken])).await;
    assert_eq!(outcome, Err(StoreError::Conflict(name("a"))));
}

#[tokio::test]
async fn what_cannot_be_settled_stays_unknown() {
    let unreadable = Doubtful { unreadable: true, ..doubtful(&[Doubt::Landed]) };
    for store in [unreadable, doubtful(&[Doubt::Lost; 9])] {
        let outcome = appending(&name("a"), Head::EMPTY, "ours").apply(&store).await;
        assert!(matches!(outcome, Err(StoreError::Unknown(_))), "{outcome:?}");
    }
}
