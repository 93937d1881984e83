//! A plain app-server client: one turn, with its command approved.
//!
//! The real Codex runs against a scripted model. For your own Codex and account, use `Codex::new()`.

use collab_testkit::Sealed;
use host_codex::app_server::protocol::{Ask, Notification, StartThread, StartTurn};
use host_codex::app_server::{Client, Event, Options};
use host_codex::{ApprovalPolicy, Codex, Reviewer};
use proc_group::Grace;
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sealed = Sealed::new();
    let codex = Codex::new().env_clear().envs(sealed.env());
    let (client, mut events) =
        Client::connect(&codex, Options::new().cwd(sealed.project())).await?;

    let mut start = StartThread::default();
    start.settings.approval_policy = Some(ApprovalPolicy::Untrusted);
    start.settings.approvals_reviewer = Some(Reviewer::User);
    let thread = client.request(start).await?.thread.id;
    client.request(StartTurn::text(&thread, "@@run git log --oneline")).await?;

    while let Some(event) = events.next().await {
        match event {
            // Any other request is dropped, which answers it with an error.
            Event::Request(request) => {
                if let Ask::Command(approval) = request.ask() {
                    println!("approving {:?}", approval.command);
                    request.respond(json!({"decision": "accept"})).await?;
                }
            }
            Event::Notification(Notification::MessageDelta(text)) => print!("{}", text.delta),
            Event::Notification(Notification::TurnCompleted(_)) => break,
            Event::Exited(last_words) => return Err(last_words.into()),
            _ => {}
        }
    }
    println!("stopped: {}", client.stop(Grace::default()).await.report().stopped());
    Ok(())
}
