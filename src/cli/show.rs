//! `collab show`: a session's conversation, with nothing cut.

use collab_core::Error;
use harness_session::{Catalog, Event};

use super::{Context, Exit, args::SessionArg, describe, text::quoted};

pub(super) async fn show(context: &mut Context, session: &SessionArg) -> Result<Exit, Error> {
    let (store, id) = context.stores.find(session).await?;
    let (mut events, mut last_message) = (Catalog::new(store).events(id, 0), String::new());
    while let Some(entry) = events.next().await? {
        let part = |heading: &str, text: &str| format!("{heading}\n{}\n\n", quoted(text));
        let words = match &entry.event {
            Event::TurnStarted { prompt: Some(prompt), .. } | Event::SteerSent { prompt, .. } => {
                last_message.clear();
                part(&format!("you, at {:.0}", entry.at), prompt.text())
            }
            Event::Message { text, .. } => {
                last_message.clone_from(text);
                part("agent", text)
            }
            Event::ToolStarted { tool, .. } => {
                let command = tool.input["command"].as_str().map(str::to_owned);
                part(
                    &format!("calls {:?}", tool.name),
                    &command.unwrap_or_else(|| format!("{:#}", tool.input)),
                )
            }
            Event::ToolEnded { tool, .. } => {
                part(if tool.ok { "result" } else { "failed" }, &tool.output)
            }
            Event::ReviewRequested(review) => describe::review(review) + "\n\n",
            event @ Event::ReviewDecided { .. } => describe::event(event) + "\n\n",
            Event::TurnEnded { outcome, .. } => {
                let is_new = !outcome.text.is_empty() && outcome.text != last_message;
                let answer = if is_new { part("answer", &outcome.text) } else { String::new() };
                let denied: String =
                    outcome.denied.iter().map(|it| describe::denial(it) + "\n").collect();
                format!("{answer}{denied}{}\n\n", describe::outcome(outcome))
            }
            _ => continue,
        };
        context.console.result(&entry, || words).await?;
    }
    Ok(Exit::Done)
}
