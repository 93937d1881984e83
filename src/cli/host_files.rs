//! The commands about a host's own conversations and models. They need no store.

use std::sync::Arc;

use collab_core::Error;
use harness_session::host::{Conversation, Host};
use serde_json::json;

use super::{
    Context, Exit,
    args::{ConversationArgs, HostArgs},
    line::Line,
};
use crate::options::RunOptions;

impl HostArgs {
    pub(super) fn into_host(self, context: &Context) -> Result<Arc<dyn Host>, Error> {
        let options = RunOptions { host_bin: self.host_bin, ..RunOptions::default() };
        context.hosts.host(&self.host, &options.shared()?)
    }
}

pub(super) async fn inspect(
    context: &mut Context,
    host: HostArgs,
    native_id: Option<String>,
    limit: usize,
) -> Result<Exit, Error> {
    let host = host.into_host(context)?;
    let found = match native_id {
        Some(native_id) => vec![host.inspect(&native_id).await?],
        None => host.conversations(limit).await?,
    };
    for conversation in &found {
        context
            .console
            .result(Line::Conversation { host: host.name(), conversation }, || row(conversation))
            .await?;
    }
    Ok(Exit::Done)
}

pub(super) async fn set_archived(
    context: &mut Context,
    args: ConversationArgs,
    archived: bool,
) -> Result<Exit, Error> {
    let host = args.host.into_host(context)?;
    host.set_archived(&args.native_id, archived).await?;
    let conversation = &host.inspect(&args.native_id).await?;
    context
        .console
        .result(Line::Conversation { host: host.name(), conversation }, || row(conversation))
        .await?;
    Ok(Exit::Done)
}

pub(super) async fn models(context: &mut Context, host: HostArgs) -> Result<Exit, Error> {
    for model in host.into_host(context)?.models().await? {
        let default = if model.is_default { "  (default)" } else { "" };
        let row = || {
            format!("{:<28}  {:<24}  {}{default}", model.id, model.name, model.efforts.join(" "))
        };
        context.console.result(Line::Model(&model), row).await?;
    }
    Ok(Exit::Done)
}

fn row(conversation: &Conversation) -> String {
    let mut parts = vec![conversation.native_id.clone()];
    parts.extend(conversation.updated_at.map(|at| format!("{at:.0}")));
    parts.extend(conversation.cwd.iter().map(|cwd| cwd.display().to_string()));
    parts.extend(
        (!conversation.permissions.is_empty()).then(|| json!(conversation.permissions).to_string()),
    );
    parts.extend(conversation.archived.then(|| "archived".to_owned()));
    parts.extend(conversation.owner.iter().map(|owner| {
        let process = owner.pid.map_or("a process".to_owned(), |pid| format!("process {pid}"));
        match owner.alive {
            Some(true) => format!("held by {process}"),
            Some(false) => format!("last held by {process}, which has ended"),
            None => format!("last held by {process}, which cannot be seen from here"),
        }
    }));
    parts.join("  ")
}
