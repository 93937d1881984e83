//! Runs one prompt on any agent, and declines all that it asks for: `ask PROMPT PROGRAM ARGUMENT…`.

use collab_core::store::Memory;
use harness_session::{Approvals, Session, Settings};
use host_acp::Acp;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (prompt, program) =
        arguments.next().zip(arguments.next()).ok_or("usage: ask PROMPT PROGRAM ARGUMENT…")?;
    let builder = Session::builder(Acp::command("agent", program, arguments), Memory::new());
    let session = builder.settings(Settings::new().approvals(Approvals::None)).open().await?;
    println!("{}", session.send(prompt).await?.outcome().await?.text());
    Ok(session.close().await.map(drop)?)
}
