//! Performing effects on the host, each after a last check.

use std::sync::Arc;

use collab_core::{Code, Error};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::Driver;
use crate::{
    Action,
    host::{Connection, Host, Launch, Profile, Started, TreeRecord},
    machine::{Effect, Input},
    paths::real_directory,
    tools::Socket,
};

impl Driver {
    /// Fails only if the store does, or the lease is lost.
    pub(super) async fn perform(&mut self, effect: Effect) -> Result<(), Error> {
        tracing::debug!(effect = effect.name());
        let admitted = self.recheck(&effect).await?;
        match effect {
            Effect::Start(launch, profile) => {
                let started = match admitted {
                    Ok(()) => self.start(*launch, &profile).await?,
                    Err(refusal) => Err(refusal),
                };
                self.results.push_back(Input::Started(started));
            }
            Effect::Open => {
                self.call(admitted, |host| async move { host.open().await }, Input::Opened)
            }
            Effect::ReadHistory(ids) => {
                self.call(
                    admitted,
                    |host| async move { host.history(&ids).await },
                    Input::HistoryRead,
                );
            }
            Effect::Send(turn, prompt) => self.call(
                admitted,
                move |host| async move { host.send(turn, &prompt).await },
                move |result| Input::Sent(turn, result),
            ),
            Effect::Steer { turn, steer, prompt } => self.call(
                admitted,
                move |host| async move { host.steer(turn, steer, &prompt).await },
                move |result| Input::Sent(steer, result),
            ),
            Effect::Interrupt(turn) => {
                self.call(
                    admitted,
                    move |host| async move { host.interrupt(turn).await },
                    |_| Input::Acknowledged,
                );
            }
            Effect::Answer { review, request, decision } => self.call(
                admitted,
                |host| async move { host.answer(&request, &decision).await },
                move |result| Input::Answered(review, result),
            ),
            Effect::Stop(tree, grace, earlier) => {
                let (connection, host) = (self.connection.clone(), self.host());
                self.calls.spawn(async move {
                    Input::Stopped(match (connection, host) {
                        (Some(connection), _) => Ok(connection.stop(grace).await),
                        (None, Ok(host)) => {
                            host.stop_abandoned(&tree).await.map(|report| match earlier {
                                Some(earlier) => report.following(&earlier),
                                None => report,
                            })
                        }
                        (None, Err(error)) => Err(error),
                    })
                });
            }
            Effect::Forget(tree) => {
                self.connection = None;
                if let Ok(host) = self.host() {
                    host.forget(&tree).await;
                }
            }
            Effect::Notify(what) => {
                self.notifier.spawn(async move { what.0.deliver(&what.1).await });
            }
            Effect::Reply(command, response) => self.intake.reply(command, response),
        }
        Ok(())
    }

    pub(super) fn host(&self) -> Result<Arc<dyn Host>, Error> {
        (self.context.hosts)(&self.machine.state().profile)
    }

    /// The outer error is a lost lease, the inner one the hook's refusal.
    async fn recheck(&mut self, effect: &Effect) -> Result<Result<(), Error>, Error> {
        // Without a hook no time has passed since the commit, which checked the fence.
        if self.context.admission.is_none() {
            return Ok(Ok(()));
        }
        let settings = self.machine.state().settings.for_host().clone();
        let action = match effect {
            Effect::Start(launch, _) => {
                Action::starting(&launch.start, &launch.cwd, &launch.settings)
            }
            Effect::Send(_, prompt) => Action::Send { prompt, settings: &settings },
            Effect::Steer { prompt, .. } => Action::Steer { prompt },
            Effect::Answer { review, decision, .. } => Action::Answer { review: *review, decision },
            _ => return Ok(Ok(())),
        };
        let verdict = self.ask_hook(self.machine.limit_deadline(), action).await?;
        self.held_lease.confirm(&*self.context.store).await?;
        Ok(verdict)
    }

    /// The outer error is the store's, the inner one the host's.
    async fn start(
        &mut self,
        mut launch: Launch,
        profile: &Profile,
    ) -> Result<Result<TreeRecord, Error>, Error> {
        let (grant, mut socket) = (launch.settings.tools.clone(), None);
        let starting = async {
            if grant.is_some() {
                let bound = socket.insert(Socket::bind(self.context.tools.as_ref())?);
                launch.own_server = Some(bound.server());
            }
            let host = (self.context.hosts)(profile)?;
            profile.check_successor(&host.profile()?)?;
            if real_directory(&launch.cwd).await? != launch.cwd {
                let message = format!("{} now leads to another directory", launch.cwd.display());
                return Err(Error::new(Code::BindingMismatch, message));
            }
            host.start(launch).await
        };
        let started = self.intake.unless_overtaken(self.machine.limit_deadline(), starting).await?;
        let late =
            || Err(Error::new(Code::HostTimeout, "the host's program did not start in time"));
        Ok(started.unwrap_or_else(late).map(|Started { connection, events, secrets }| {
            let tree = connection.tree();
            self.tools = JoinSet::new();
            if let (Some(socket), Some(grant), Ok(tree)) = (socket, grant, tree.identity()) {
                self.tools.spawn(socket.serve(self.session, grant, tree).in_current_span());
            }
            (self.connection, self.events, self.secrets) =
                (Some(connection), Some(events), secrets);
            tree
        }))
    }

    fn call<T, F>(
        &mut self,
        admitted: Result<(), Error>,
        call: impl FnOnce(Arc<dyn Connection>) -> F,
        report: impl FnOnce(Result<T, Error>) -> Input + Send + 'static,
    ) where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let gone = || Error::new(Code::HostExited, "the host is no longer running");
        match admitted.and_then(|()| self.connection.clone().ok_or_else(gone)).map(call) {
            Ok(call) => {
                let secrets = self.secrets.clone();
                let call = async move {
                    let result = call.await.map_err(|error| secrets.hidden(error));
                    if let Err(error) = &result {
                        tracing::warn!(%error, "a call to the host failed");
                    }
                    report(result)
                };
                self.calls.spawn(call.in_current_span());
            }
            Err(refusal) => self.results.push_back(report(Err(refusal))),
        }
    }
}
