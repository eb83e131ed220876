//! A relay between the core and its server, which can fail at a chosen point.

use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The server never gets the statements.
    CutBefore,
    /// The server runs them only up to a chosen statement, and the client never hears.
    CutAfter,
    /// The client is cut off at once, and the server gets them only after the client has had time to try again.
    DeliverLate,
    /// The server gets them, and [`Relay::reached`] is told.
    Announce,
    /// The server never gets them, and the connection stays open.
    Swallow,
}

#[derive(Default)]
pub(crate) struct Relay {
    pub(crate) port: u16,
    /// Where new connections go.
    pub(crate) backend: AtomicU16,
    /// The fault, and how many of the core's round trips to let through first, or statements for `CutAfter`.
    plan: Mutex<Option<(Fault, usize)>>,
    pub(crate) reached: Notify,
    pub(crate) faults_at_commit: AtomicUsize,
    pub(crate) queries: Mutex<Vec<String>>,
}

impl Relay {
    pub(crate) async fn start(backend: u16) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let relay = Arc::new(Self { port, backend: backend.into(), ..Self::default() });
        let shared = Arc::clone(&relay);
        tokio::spawn(async move {
            loop {
                tokio::spawn(Arc::clone(&shared).serve(listener.accept().await.unwrap().0));
            }
        });
        relay
    }

    pub(crate) fn arm(&self, fault: Fault, step: usize) {
        *self.plan.lock().unwrap() = Some((fault, step));
    }

    /// Says whether the fault happened.
    pub(crate) fn disarm(&self) -> bool {
        self.plan.lock().unwrap().take().is_none()
    }

    /// Also drops the statements that `CutAfter` keeps from the server.
    fn fault_for(&self, packet: &mut Vec<u8>) -> Option<Fault> {
        let text = String::from_utf8_lossy(packet[4..].strip_prefix(b"\x03")?).into_owned();
        let is_work = text.contains("conn_tag:") && !text.contains("inventory_connect");
        self.queries.lock().unwrap().push(text.clone());
        let mut plan = self.plan.lock().unwrap();
        let (fault, left) = plan.as_mut().filter(|_| is_work)?;
        let steps: Vec<_> = if *fault == Fault::CutAfter { text.split("; ").collect() } else { vec![&text] };
        if *left >= steps.len() {
            *left -= steps.len();
            return None;
        }
        let sent = steps[..=*left].join("; ");
        self.faults_at_commit.fetch_add(sent.ends_with("COMMIT").into(), Ordering::SeqCst);
        packet.truncate(5 + sent.len());
        packet[..3].copy_from_slice(&(1 + sent.len()).to_le_bytes()[..3]);
        plan.take().map(|(fault, _)| fault)
    }

    async fn serve(self: Arc<Self>, mut client: TcpStream) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", self.backend.load(Ordering::SeqCst))).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (mut reply, mut first) = (vec![0; 65_536], [0]);
        loop {
            tokio::select! {
                read = server.read(&mut reply) => match read? {
                    0 => return Ok(()),
                    length => { client.write_all(&reply[..length]).await?; continue }
                },
                peeked = client.peek(&mut first) => peeked?,
            };
            let mut packet = vec![0; 4];
            client.read_exact(&mut packet).await?;
            packet.resize(4 + u32::from_le_bytes([packet[0], packet[1], packet[2], 0]) as usize, 0);
            client.read_exact(&mut packet[4..]).await?;
            match self.fault_for(&mut packet) {
                None => server.write_all(&packet).await?,
                Some(Fault::Announce) => {
                    server.write_all(&packet).await?;
                    self.reached.notify_one();
                }
                Some(Fault::Swallow) => return std::future::pending().await,
                Some(Fault::CutBefore) => return Ok(()),
                Some(Fault::CutAfter) => return run_unheard(server, &packet).await,
                Some(Fault::DeliverLate) => {
                    drop(client);
                    tokio::time::sleep(Duration::from_millis(70)).await;
                    return run_unheard(server, &packet).await;
                }
            }
        }
    }
}

async fn run_unheard(mut server: TcpStream, packet: &[u8]) -> std::io::Result<()> {
    server.write_all(packet).await?;
    server.shutdown().await?;
    server.read_to_end(&mut Vec::new()).await.map(drop)
}
