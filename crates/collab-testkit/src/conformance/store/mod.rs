//! The rules of [`Store`]. Each function checks one on an empty store, and panics if it is broken.
//!
//! [`store_conformance!`](crate::store_conformance) makes a test of each:
//!
//! ```
//! # use collab_core::store::Memory as MyStore;
//! /// An empty store and whatever must outlive it, or `None` after a skip.
//! async fn fresh() -> Option<(MyStore, ())> {
//!     Some((MyStore::new(), ()))
//! }
//!
//! collab_testkit::store_conformance!(fresh);
//! ```

mod commits;
mod leases;
mod listing;
mod reading;
mod waking;

use collab_core::store::{Commit, Cursor, Head, IntoStore, Store, StreamName};

pub use self::{commits::*, leases::*, listing::*, reading::*, waking::*};
use crate::HANG_GUARD;

/// Makes a `#[test]` of each rule in [`conformance::store`](crate::conformance::store).
#[macro_export]
macro_rules! store_conformance {
    ($fresh:path) => {
        $crate::store_conformance! { $fresh:
            a_stale_head_is_refused,
            a_commit_across_streams_is_atomic,
            a_check_alone_makes_no_stream,
            fences_are_checked_before_heads_and_heads_before_keys,
            a_key_is_set_once,
            removal_leaves_a_tombstone_and_the_keys,
            one_of_many_racing_commits_wins,
            simultaneous_commits_are_judged_alone,
            a_dropped_commit_is_whole_or_absent,
            limits_are_refused_and_all_below_them_kept,
            records_come_back_as_committed,
            a_page_ends_at_its_count_or_size,
            loading_starts_at_the_latest_checkpoint,
            a_20_megabyte_record_comes_back_whole,
            streams_are_listed_newest_first,
            names_are_listed_in_byte_order,
            a_lease_has_one_holder_and_a_rising_fence,
            unreleased_leases_are_listed_by_kind,
            an_expired_lease_fences_until_it_is_taken,
            a_dead_holder_is_replaced_at_once,
            a_release_is_part_of_its_commit,
            one_of_many_racing_claimants_gets_the_lease,
            a_follower_sees_every_record_once,
            a_past_change_returns_at_once,
            removal_wakes_a_follower,
            a_call_that_is_begun_and_not_polled_holds_up_no_other,
        }
    };
    ($fresh:path: $($rule:ident,)*) => {$(
        #[test]
        fn $rule() {
            $crate::conformance::store::run($fresh(), $crate::conformance::store::$rule);
        }
    )*};
}

#[doc(hidden)]
pub fn run<S: IntoStore, G>(
    fresh: impl Future<Output = Option<(S, G)>>,
    rule: impl AsyncFnOnce(&dyn Store),
) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let Some((store, _guard)) = fresh.await else { return };
        let store = store.into_store();
        tokio::time::timeout(HANG_GUARD, rule(&*store)).await.expect("the rule hangs");
    });
}

fn name(id: impl std::fmt::Display) -> StreamName {
    StreamName::new("test", id)
}

fn appending(stream: &StreamName, head: Head, text: &str) -> Commit {
    let mut commit = Commit::new();
    commit.stream(stream, head).push(text);
    commit
}

async fn append(store: &dyn Store, stream: &StreamName, head: Head, text: &str) -> Head {
    let commit = appending(stream, head, text);
    store.commit(&commit).await.unwrap();
    commit.appends()[0].head()
}

async fn remove(store: &dyn Store, stream: &StreamName, head: Head) {
    let mut commit = Commit::new();
    commit.stream(stream, head).remove();
    store.commit(&commit).await.unwrap();
}

async fn texts(store: &dyn Store, stream: &StreamName) -> Vec<String> {
    let (mut cursor, mut texts) = (Cursor::after(stream.clone(), 0), Vec::new());
    while !cursor.is_at_end() {
        let page = cursor.next_page(store).await.unwrap();
        texts
            .extend(page.iter().map(|record| String::from_utf8_lossy(record.bytes()).into_owned()));
    }
    texts
}
