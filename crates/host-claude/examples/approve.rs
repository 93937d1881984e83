//! One turn on the real Claude Code, with an approval. The model is scripted, so it needs no account.
//!
//! Run `cargo xtask hosts --install-only` first.

use collab_core::{Error, store::Memory};
use collab_testkit::Sealed;
use harness_session::{Decision, Event, Session};
use host_claude::Claude;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let sealed = Sealed::new();
    // With an account, this is just `Claude::new()`.
    let claude = Claude::new().env_clear().envs(sealed.env());
    let session = Session::builder(claude, Memory::new()).cwd(sealed.project()).open().await?;

    let mut turn = session.send("@@patch greeting.txt hello").await?;
    while let Some(event) = turn.next().await {
        if let Event::ReviewRequested(review) = event {
            println!("Accepting:\n{}", review.subject.diff.as_deref().unwrap_or_default());
            session.answer(&review, Decision::Accept).await?;
        }
    }
    println!("{}", turn.outcome().await?.text());
    println!("stopped: {}", session.close().await?.stopped());
    Ok(())
}
