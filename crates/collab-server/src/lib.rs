#![doc = include_str!("../README.md")]

mod call;
mod gate;
mod page;
mod refusal;
mod routes;
mod sessions;
mod stream;
mod tasks;
mod token;

use std::{net::SocketAddr, sync::Arc};

use axum::{extract::DefaultBodyLimit, middleware::from_fn_with_state, serve::ListenerExt};
use collab_api::Api;
use collab_core::{Code, Error};
use tokio::{net::TcpListener, sync::Semaphore};

use self::{call::Shared, gate::Gate, routes::Routes};
pub use token::Token;

/// A server that listens, and is yet to answer.
#[derive(Debug)]
pub struct Server {
    listener: TcpListener,
    gate: Gate,
}

impl Server {
    /// The largest body of a request.
    pub const MAX_BODY_BYTES: usize = 16 * 1024 * 1024;
    /// How many event streams may be open at once.
    pub const MAX_STREAMS: usize = 2048;
    /// How many requests that change something may be under way at once.
    pub const MAX_CHANGES: usize = 256;

    /// Listens on `address`. One that other machines can reach is refused without a `public_url`,
    /// which is the `https://` address of a proxy in front of the server.
    pub async fn bind(
        address: &str,
        public_url: Option<&str>,
        token: Token,
    ) -> Result<Self, Error> {
        let cannot = |error| {
            Error::caused(Code::InvalidArgument, format!("cannot listen on {address:?}"), error)
        };
        let listener = TcpListener::bind(address).await.map_err(cannot)?;
        let gate = Gate::new(listener.local_addr().map_err(cannot)?, public_url, token)?;
        Ok(Self { listener, gate })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.gate.address
    }

    /// The link that lets a browser in with this token.
    pub fn link(&self, token: &Token) -> String {
        format!("{}/?token={}", self.gate.origin, token.reveal())
    }

    /// Answers requests until its future is dropped.
    pub async fn serve(self, api: Api) -> Result<(), Error> {
        let shared = Shared {
            api,
            streams: Arc::new(Semaphore::new(Self::MAX_STREAMS)),
            changes: Arc::new(Semaphore::new(Self::MAX_CHANGES)),
        };
        let router = page::add(Routes::all().into_router())
            .layer(DefaultBodyLimit::max(Self::MAX_BODY_BYTES))
            .layer(from_fn_with_state(Arc::new(self.gate), gate::admit))
            .with_state(shared);
        // An event is small, and must not wait for the next.
        let listener = self.listener.tap_io(|connection| _ = connection.set_nodelay(true));
        // Served as it is, the router would be copied for each connection.
        let served = axum::serve(listener, router.into_make_service()).await;
        served.map_err(|error| Error::caused(Code::Io, "cannot serve", error))
    }
}

/// The OpenAPI document of the HTTP API.
pub fn openapi() -> serde_json::Value {
    Routes::all().document()
}
