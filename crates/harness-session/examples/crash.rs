//! A host dies in mid-turn. The turn is settled, its prompt is not sent again, and the conversation goes on.

use collab_core::{Error, store::Memory};
use collab_testkit::FakeHost;
use harness_session::{Event, Prompt, Session};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let host = FakeHost::new();
    let session = Session::builder(host.clone(), Memory::new()).open().await?;

    let job = Prompt::new("@@hold forever").key("job-1");
    let mut turn = session.send(job.clone()).await?;
    while let Some(event) = turn.next().await {
        match event {
            Event::TextDelta { text, .. } => {
                println!("the agent says {text:?}, and its host is killed");
                host.crash().await;
            }
            Event::Stopped(report) => println!("its processes are gone: {}", report.stopped()),
            _ => {}
        }
    }
    println!("the turn is {}", turn.outcome().await?.ending);

    let repeat = session.send(job.clone()).await?.outcome().await?;
    let sends = host.times_prompted(job.text());
    println!("the same key again gives that {} turn; prompts sent: {sends}", repeat.ending);

    let next = session.send("@@say back at work").await?.outcome().await?;
    println!("the next turn says {:?}", next.text());
    session.close().await?;
    Ok(())
}
