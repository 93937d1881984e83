//! One process of a puppet.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc, oneshot};

use crate::loopback::Loopback;
use crate::waiting::guarded;

/// A line of shell, and who waits for it to be done.
type Order = (String, oneshot::Sender<()>);

/// One running process of a [`Puppet`](crate::Puppet). Dropping it ends the process.
///
/// It reads its input from the first [`read_line`](Self::read_line) on, and from then on exits at the end of it, as
/// a host does. An order to a process that has ended is lost, as its output would be.
///
/// # Panics
///
/// Each method does, if it has waited for [`HANG_GUARD`](crate::HANG_GUARD).
#[derive(Debug)]
pub struct PuppetRun {
    pid: u32,
    args: Vec<String>,
    orders: mpsc::Sender<Order>,
    input: Mutex<Option<(mpsc::Receiver<String>, Loopback)>>,
    ignores_eof: Arc<AtomicBool>,
    descendants: Mutex<Vec<Loopback>>,
}

impl PuppetRun {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its arguments, without the program.
    pub fn args(&self) -> &[String] {
        &self.args
    }

    /// The next line of its input, or `None` at the end.
    pub async fn read_line(&self) -> Option<String> {
        let mut input = self.input.lock().await;
        let (lines, _) = match &mut *input {
            Some(input) => input,
            None => input.insert(self.relay_input().await),
        };
        guarded("a line for the puppet", lines.recv()).await
    }

    /// The next line of its input, which must be there and be JSON.
    pub async fn read_json(&self) -> Value {
        let line = self.read_line().await.expect("the puppet's input ended");
        serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error} in {line:?}"))
    }

    /// Writes exactly these bytes to its stdout. It returns once the pipe has taken them.
    pub async fn write(&self, bytes: impl AsRef<[u8]>) {
        self.copy(bytes.as_ref(), 1).await;
    }

    /// Writes one line of JSON to its stdout.
    pub async fn write_json(&self, value: &Value) {
        self.write(format!("{value}\n")).await;
    }

    /// Writes exactly these bytes to its stderr.
    pub async fn write_stderr(&self, bytes: impl AsRef<[u8]>) {
        self.copy(bytes.as_ref(), 2).await;
    }

    /// Closes its stdout, and goes on running.
    pub async fn close_stdout(&self) {
        self.order("exec >&-".into()).await;
    }

    /// Exits with this code.
    pub async fn exit(&self, code: u8) {
        self.order(format!("exit {code}")).await;
    }

    /// Outlives the end of its input and `SIGTERM`, so that only `SIGKILL` ends it.
    pub async fn ignore_eof_and_term(&self) {
        self.ignores_eof.store(true, Ordering::SeqCst);
        self.order("trap '' TERM".into()).await;
    }

    /// Starts a child that holds its stdout open, also after its own exit, until it is killed or this is dropped.
    pub async fn leave_descendant(&self) {
        let hold = |mut stream: TcpStream| async move { stream.read_u8().await };
        let server = Loopback::serve("puppet-descendant", hold).expect("cannot serve a descendant");
        self.order(format!("cat <{} 3>&- &", device(&server))).await;
        self.descendants.lock().await.push(server);
    }

    /// Waits until the process has ended.
    pub async fn ended(&self) {
        guarded("the puppet to end", self.orders.closed()).await;
    }

    async fn relay_input(&self) -> (mpsc::Receiver<String>, Loopback) {
        let (sender, lines) = mpsc::channel(1024);
        // Only the one connection may hold the sender, so that its end is the end of the lines.
        let sender = std::sync::Mutex::new(Some(sender));
        let (orders, ignores_eof) = (self.orders.clone(), Arc::clone(&self.ignores_eof));
        let server = Loopback::serve("puppet-input", move |stream| {
            let sender = sender.lock().ok().and_then(|mut sender| sender.take());
            let (orders, ignores_eof) = (orders.clone(), Arc::clone(&ignores_eof));
            async move {
                let (sender, mut lines) = (sender?, BufReader::new(stream).lines());
                while let Ok(Some(line)) = lines.next_line().await {
                    sender.send(line).await.ok()?;
                }
                if !ignores_eof.load(Ordering::SeqCst) {
                    orders.send(("exit 0".into(), oneshot::channel().0)).await.ok()?;
                }
                Some(())
            }
        });
        let server = server.expect("cannot serve the puppet's input");
        let relay = format!("cat <&0 >{} 2>&- 3>&- &", device(&server));
        self.order(format!("{relay} relay=$!; trap 'kill -9 $relay 2>&-; wait $relay 2>&-' EXIT"))
            .await;
        (lines, server)
    }

    async fn copy(&self, bytes: &[u8], descriptor: u8) {
        let file = tempfile::NamedTempFile::new().expect("cannot make a scratch file");
        tokio::fs::write(&file, bytes).await.expect("cannot write a scratch file");
        let path = file.path().display().to_string().replace('\'', r"'\''");
        self.order(format!("cat '{path}' >&{descriptor} 3>&-")).await;
    }

    async fn order(&self, line: String) {
        let (done, confirmed) = oneshot::channel();
        if self.orders.send((line, done)).await.is_ok() {
            let _ = guarded("the puppet to obey", confirmed).await;
        }
    }
}

fn device(server: &Loopback) -> String {
    format!("/dev/tcp/127.0.0.1/{}", server.address().port())
}

/// Hands a new process to the test, and passes orders to it until either is gone.
pub(super) async fn serve(stream: TcpStream, started: mpsc::Sender<PuppetRun>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let pid = field(&mut stream).await?.parse().map_err(io::Error::other)?;
    let count: usize = field(&mut stream).await?.parse().map_err(io::Error::other)?;
    let mut args = Vec::new();
    for _ in 0..count {
        args.push(field(&mut stream).await?);
    }
    let (orders, mut queued) = mpsc::channel::<Order>(1);
    let (input, ignores_eof, descendants) = Default::default();
    let run = PuppetRun { pid, args, orders, input, ignores_eof, descendants };
    started.send(run).await.map_err(io::Error::other)?;
    loop {
        let order = tokio::select! {
            order = queued.recv() => order,
            _gone = stream.read_u8() => None,
        };
        let Some((line, done)) = order else { return Ok(()) };
        stream.write_all(format!("{line}\n").as_bytes()).await?;
        stream.read_u8().await?;
        let _ = done.send(());
    }
}

async fn field(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let mut bytes = Vec::new();
    stream.read_until(0, &mut bytes).await?;
    bytes.pop();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
