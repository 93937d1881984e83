//! A host that lives in the test's own process.

mod call;
mod port;
mod process;
mod script;
mod world;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use collab_core::{Error, TurnId};
use harness_session::host::{Feature, HostEvent, Recorded};
use harness_session::{HostSettings, Permissions};
use serde::{Deserialize, Serialize};

pub use call::{Call, Fault, Method, WeakStop};

use crate::HANG_GUARD;
use world::World;

const NAME: &str = "fake";

/// A [`Host`](harness_session::host::Host) with no process, for fast tests and for faults that no real host shows.
///
/// It plays the directives of the [`ScriptedModel`](crate::ScriptedModel), and touches nothing: `@@run`, `@@patch`
/// and `@@tool` raise a review and, once that is accepted, give their own argument as the tool's output. A steer is
/// absorbed when the directive that runs has ended, and its directive is played next.
///
/// Clones share conversations and records, so keep one to watch and disturb the one that a session has. All its
/// waiting goes by tokio's clock, which a test may pause.
///
/// ```
/// use collab_core::store::Memory;
/// use collab_testkit::FakeHost;
/// use harness_session::{Ending, Session};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), collab_core::Error> {
/// let host = FakeHost::new();
/// let session = Session::builder(host.clone(), Memory::new()).open().await?;
///
/// let turn = session.send("@@hold forever").await?;
/// host.wait_for_prompt("@@hold forever").await;
/// host.crash().await;
///
/// assert_eq!(turn.outcome().await?.ending, Ending::Lost);
/// assert_eq!(host.times_prompted("@@hold forever"), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
pub struct FakeHost {
    world: Arc<World>,
    lacks: Vec<Feature>,
    home: Option<PathBuf>,
    variables: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Permits {
    unasked: bool,
}

impl Permits {
    fn of(settings: &HostSettings) -> Result<Self, Error> {
        settings.permissions.to_typed(NAME)
    }
}

impl FakeHost {
    /// A host with every feature and no conversations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lacks a feature. Without [`Feature::Persistence`] it saves no conversation.
    #[must_use]
    pub fn without(mut self, feature: Feature) -> Self {
        self.lacks.push(feature);
        self
    }

    /// Names this folder as its home in its profile. It never touches it.
    #[must_use]
    pub fn home(mut self, home: impl Into<PathBuf>) -> Self {
        self.home = Some(home.into());
        self
    }

    /// Declares a variable, as a real host's `env` does: a session needs its name again at every resume.
    #[must_use]
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Keeps only this many of the newest calls, and of each conversation's prompts, so that a long run does not grow.
    #[must_use]
    pub fn remembering(self, count: usize) -> Self {
        self.world.state().memory = Some(count);
        self
    }

    /// The permissions under which its tools raise no review.
    pub fn unasked() -> Permissions {
        Permissions::from_typed(&Permits { unasked: true })
    }

    /// Lets every `@@hold NAME` and every call that is held under this name go on, later ones included.
    pub fn release(&self, name: &str) {
        self.world.release(name);
    }

    /// The calls so far, oldest first, those that failed included.
    pub fn calls(&self) -> Vec<Call> {
        self.world.state().calls.iter().cloned().collect()
    }

    /// How many calls of this sort it got.
    pub fn count(&self, method: Method) -> usize {
        self.world.state().calls.iter().filter(|call| call.method() == method).count()
    }

    /// How often it was sent exactly this text, as a prompt or a steer.
    pub fn times_prompted(&self, text: &str) -> usize {
        self.world.state().calls.iter().filter(|call| says(call, text)).count()
    }

    /// The prompts and steers in a saved conversation, oldest first: what a model would see.
    pub fn transcript(&self, native_id: &str) -> Vec<String> {
        let state = self.world.state();
        let prompts = state.saved(native_id).into_iter().flat_map(|saved| &saved.prompts);
        prompts.map(|said| said.text.clone()).collect()
    }

    /// How many of its processes have been started and have not ended.
    pub fn running(&self) -> usize {
        self.world.state().processes.len()
    }

    /// The first call, past or future, that `predicate` accepts.
    ///
    /// # Panics
    ///
    /// After [`HANG_GUARD`], listing the calls that did come.
    pub async fn wait_for(&self, mut predicate: impl FnMut(&Call) -> bool) -> Call {
        let search = async {
            loop {
                let called = self.world.called.notified();
                if let Some(call) = self.calls().into_iter().find(&mut predicate) {
                    return call;
                }
                called.await;
            }
        };
        tokio::time::timeout(HANG_GUARD, search).await.unwrap_or_else(|_| {
            panic!(
                "the awaited call did not come in {HANG_GUARD:?}; the host got {:?}",
                self.calls()
            )
        })
    }

    /// Waits, as [`wait_for`](Self::wait_for) does, until it has been sent exactly this text.
    pub async fn wait_for_prompt(&self, text: &str) {
        self.wait_for(|call| says(call, text)).await;
    }

    /// Makes the next call of this sort go wrong. Several faults for one sort take a call each, in order.
    pub fn fault(&self, method: Method, fault: Fault) {
        self.world.state().faults.push((method, fault));
    }

    /// Makes the next stop give this report in place of a proof.
    pub fn weaken_stop(&self, report: WeakStop) {
        self.world.state().weak_stops.push_back(report);
    }

    /// Makes the next open report this conversation, whichever was asked for.
    pub fn open_next_as(&self, native_id: impl Into<String>) {
        self.world.state().next_native_id = Some(native_id.into());
    }

    /// Makes its history say this of a prompt or steer that it saved.
    pub fn rewrite_history(&self, id: TurnId, recorded: Recorded) {
        for saved in self.world.state().conversations.values_mut() {
            saved.rewrite(id, &recorded);
        }
    }

    /// Loses every saved conversation.
    pub fn lose_conversations(&self) {
        self.world.state().conversations.clear();
    }

    /// Makes its newest running process emit an event. That changes neither the turn that runs nor the history.
    ///
    /// # Panics
    ///
    /// If none runs.
    pub async fn inject(&self, event: HostEvent) {
        self.newest().1.emit(event).await;
    }

    /// Makes its newest running process exit at once. The history keeps a running turn as unfinished.
    ///
    /// # Panics
    ///
    /// If none runs.
    pub async fn crash(&self) {
        let (id, process) = self.newest();
        let events = process.events();
        self.world.end_process(id);
        if let Ok(events) = events {
            let _ = events.send(HostEvent::Exited(format!("{NAME} crashed"))).await;
        }
    }

    fn newest(&self) -> (u64, Arc<process::Process>) {
        let state = self.world.state();
        let (id, process) = state.processes.last_key_value().expect("no fake process is running");
        (*id, Arc::clone(process))
    }
}

fn says(call: &Call, text: &str) -> bool {
    matches!(call, Call::Send(_, prompt) | Call::Steer(_, prompt) if prompt.text() == text)
}

impl fmt::Debug for FakeHost {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("FakeHost").field("lacks", &self.lacks).finish_non_exhaustive()
    }
}
