//! `collab serve`.

use std::path::PathBuf;

use clap::Args;
use collab_core::{Code, Error};
use collab_server::{Server, Token};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::{Context, Exit, line::Line};

/// Room for the server's streams, with as many again for all else.
const OPEN_FILES: u64 = 2 * Server::MAX_STREAMS as u64;

#[derive(Debug, Args)]
pub(super) struct ServeArgs {
    /// Where to listen; port 0 is any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: String,
    /// The https:// address of a proxy that brings requests from elsewhere
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Keep the token in this file, so that links outlast a restart
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub(super) async fn serve(context: &mut Context, args: ServeArgs) -> Result<Exit, Error> {
    if let Ok((soft @ ..OPEN_FILES, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // Without it, only fewer streams fit.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, OPEN_FILES.clamp(soft, hard), hard);
    }
    let token = match &args.token_file {
        Some(file) => Token::from_file(file).await?,
        None => Token::random(),
    };
    let server = Server::bind(&args.listen, args.public_url.as_deref(), token.clone()).await?;
    let api = context.api(context.stores.open().await?)?;
    let listen = |kind| {
        signal(kind).map_err(|error| Error::caused(Code::Io, "cannot listen for signals", error))
    };
    let (mut interrupt, mut terminate) =
        (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);

    let reader = token.for_reading();
    let (url, read_url) = (&server.link(&token), &server.link(&reader));
    let (token, read_token) = (token.reveal(), reader.reveal());
    let line = Line::Serving { address: server.address(), url, token, read_url, read_token };
    context.console.result(line, || url.clone()).await?;
    let advice = format!(
        "Whoever has that link can run commands as you. This one can only read:\n{read_url}\n\
         Ctrl-C ends the server, and leaves the agents running."
    );
    context.console.note(&advice).await?;
    tokio::select! {
        served = server.serve(api) => served?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(Exit::Done)
}
