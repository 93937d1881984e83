//! A network that a test can break.

use std::{io, net::SocketAddr, sync::Arc};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
};

use crate::loopback::Loopback;

/// Forwards TCP connections from a port on loopback to a server, until told to misbehave.
///
/// ```no_run
/// # async fn test(cluster: collab_testkit::PostgresCluster) {
/// let proxy = collab_testkit::Proxy::to(cluster.address());
/// let url = proxy.reroute(&cluster.database().await);
/// proxy.black_hole(); // Whoever uses `url` is now cut off.
/// proxy.resume();
/// # }
/// ```
#[derive(Debug)]
pub struct Proxy {
    listener: Loopback,
    server: SocketAddr,
    state: watch::Sender<State>,
}

#[derive(Debug, Default)]
struct State {
    refusing: bool,
    holding: bool,
    accepted: u64,
    /// Connections are numbered from 1. Those up to these numbers are closed, or silent for good.
    cut: u64,
    stranded: u64,
    trap: Option<Trap>,
}

#[derive(Debug)]
struct Trap {
    marker: Arc<[u8]>,
    forwards: bool,
}

impl Proxy {
    /// Starts forwarding to `server`. Panics if no port can be had.
    pub fn to(server: SocketAddr) -> Self {
        let state = watch::Sender::new(State::default());
        let shared = state.clone();
        let listener =
            Loopback::serve("proxy", move |client| serve(client, server, shared.clone()));
        Self { listener: listener.expect("a port on loopback"), server, state }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    /// The URL with the proxy's address in place of the server's.
    pub fn reroute(&self, url: &str) -> String {
        url.replace(&self.server.to_string(), &self.address().to_string())
    }

    /// Closes every connection, and each new one until [`resume`](Self::resume).
    pub fn cut(&self) {
        self.state.send_modify(|state| (state.cut, state.refusing) = (state.accepted, true));
    }

    /// Passes nothing on, not even a close, until [`resume`](Self::resume). Then all of it arrives late.
    pub fn black_hole(&self) {
        self.state.send_modify(|state| state.holding = true);
    }

    /// Silences the present connections for good, as a router does that has forgotten them.
    pub fn strand(&self) {
        self.state.send_modify(|state| state.stranded = state.accepted);
    }

    /// Ends a [`cut`](Self::cut) or a [`black_hole`](Self::black_hole).
    pub fn resume(&self) {
        self.state.send_modify(|state| (state.refusing, state.holding) = (false, false));
    }

    /// Closes the next connection whose client sends these bytes, such as a record's, in place of
    /// forwarding them. It cannot see through TLS.
    pub fn cut_before(&self, marker: impl AsRef<[u8]>) {
        self.set_trap(marker.as_ref(), false);
    }

    /// Like [`cut_before`](Self::cut_before), but forwards the request and loses the server's answer.
    pub fn cut_after(&self, marker: impl AsRef<[u8]>) {
        self.set_trap(marker.as_ref(), true);
    }

    /// Whether a `cut_before` or `cut_after` still waits for its bytes.
    pub fn is_armed(&self) -> bool {
        self.state.borrow().trap.is_some()
    }

    /// How many connections clients have made.
    pub fn connections_made(&self) -> u64 {
        self.state.borrow().accepted
    }

    fn set_trap(&self, marker: &[u8], forwards: bool) {
        assert!(!marker.is_empty(), "a marker needs some bytes");
        self.state.send_modify(|state| state.trap = Some(Trap { marker: marker.into(), forwards }));
    }
}

async fn serve(client: TcpStream, server: SocketAddr, state: watch::Sender<State>) {
    let (mut number, mut refusing) = (0, false);
    state.send_modify(|state| {
        state.accepted += 1;
        (number, refusing) = (state.accepted, state.refusing);
    });
    let mut changes = state.subscribe();
    tokio::select! {
        biased;
        _ = changes.wait_for(|state| refusing || number <= state.cut) => {}
        _ = forward(client, server, number, &state) => {}
    }
}

async fn forward(
    mut client: TcpStream,
    server: SocketAddr,
    number: u64,
    state: &watch::Sender<State>,
) -> io::Result<()> {
    let passable = async || {
        let _ = state.subscribe().wait_for(|state| !state.holding && number > state.stranded).await;
    };
    passable().await;
    let mut server = TcpStream::connect(server).await?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let answer_is_lost = watch::Sender::new(false);

    let requests = async {
        let (mut buffer, mut recent) = (vec![0; 65_536], Vec::new());
        loop {
            let count = from_client.read(&mut buffer).await.unwrap_or(0);
            passable().await;
            match spring(state, &mut recent, &buffer[..count]) {
                Some(Trap { forwards: true, .. }) => drop(answer_is_lost.send_replace(true)),
                Some(_) => return Ok(()),
                None if count == 0 => return Ok(()),
                None => {}
            }
            to_server.write_all(&buffer[..count]).await?;
        }
    };
    let answers = async {
        let mut buffer = vec![0; 65_536];
        loop {
            let count = from_server.read(&mut buffer).await.unwrap_or(0);
            passable().await;
            if count == 0 || *answer_is_lost.borrow() {
                return Ok(());
            }
            to_client.write_all(&buffer[..count]).await?;
        }
    };
    tokio::select! {
        ended = requests => ended,
        ended = answers => ended,
    }
}

/// Takes the trap if its marker ends in `bytes`. `recent` keeps what a split marker may start in.
fn spring(state: &watch::Sender<State>, recent: &mut Vec<u8>, bytes: &[u8]) -> Option<Trap> {
    let marker = state.borrow().trap.as_ref()?.marker.clone();
    recent.extend_from_slice(bytes);
    let found = recent.windows(marker.len()).any(|window| *window == *marker);
    recent.drain(..recent.len().saturating_sub(marker.len() - 1));
    let mut trap = None;
    if found {
        state.send_modify(|state| trap = state.trap.take());
    }
    trap
}
