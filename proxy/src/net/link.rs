//! One leg of the proxy: a connection to a client or to the backend.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use holdup_wire::{Framer, HEADER_BYTES, Header, ProtocolError, ServerError, write_message};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ServerConfig};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::inbox::Inbox;
use super::stream::Stream;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("it was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Protocol(#[from] ProtocolError),
    #[error("a packet is larger than {0} bytes")]
    TooLarge(usize),
}

pub(crate) struct Link {
    stream: Stream,
    inbox: Inbox,
    /// The number of the next packet in the current exchange, for messages that are read or written whole.
    pub(crate) sequence: u8,
    /// The message being read, kept here so that a read can be cancelled.
    partial: (Framer, Vec<u8>),
}

impl Link {
    pub(crate) fn new(socket: TcpStream) -> Self {
        Self { stream: Stream::Plain(socket), inbox: Inbox::default(), sequence: 0, partial: Default::default() }
    }

    pub(crate) async fn accept_tls(self, config: Arc<ServerConfig>) -> io::Result<Self> {
        self.start_tls(|socket| TlsAcceptor::from(config).accept(socket)).await
    }

    pub(crate) async fn connect_tls(self, config: Arc<ClientConfig>, name: ServerName<'static>) -> io::Result<Self> {
        self.start_tls(|socket| TlsConnector::from(config).connect(name, socket)).await
    }

    /// Bytes that came before the handshake must not be taken for protected ones.
    async fn start_tls<F, S>(self, handshake: impl FnOnce(TcpStream) -> F) -> io::Result<Self>
    where
        F: Future<Output = io::Result<S>>,
        S: Into<TlsStream<TcpStream>>,
    {
        match self.stream {
            Stream::Plain(socket) if self.inbox.bytes().is_empty() => {
                // Boxed, so that a login without TLS needs no room for it.
                let tls = Box::pin(handshake(socket)).await?;
                Ok(Self { stream: Stream::Tls(Box::new(tls.into())), ..self })
            }
            _ => Err(io::Error::other("the peer sent data out of turn")),
        }
    }

    /// Zero if the socket has failed.
    pub(crate) fn local_port(&self) -> u16 {
        let socket = match &self.stream {
            Stream::Plain(socket) => socket,
            Stream::Tls(tls) => tls.get_ref().0,
        };
        socket.local_addr().map_or(0, |address| address.port())
    }

    pub(crate) fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    /// The peer's own comes first.
    pub(crate) fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        match &self.stream {
            Stream::Tls(tls) => tls.get_ref().1.peer_certificates().unwrap_or_default(),
            Stream::Plain(_) => &[],
        }
    }

    #[inline]
    pub(crate) fn unread(&self) -> &[u8] {
        self.inbox.bytes()
    }

    #[inline]
    pub(crate) fn consume(&mut self, count: usize) {
        self.inbox.consume(count);
    }

    /// Reads more. While the inbox is full this stays pending, and whoever consumes from it must poll again.
    #[inline]
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), LinkError>> {
        if self.inbox.is_full() { Poll::Pending } else { self.poll_fill_at_most(cx, usize::MAX) }
    }

    fn poll_fill_at_most(&mut self, cx: &mut Context<'_>, limit: usize) -> Poll<Result<(), LinkError>> {
        Poll::Ready(match ready!(self.inbox.poll_read(cx, &mut self.stream, limit)) {
            Ok(0) => Err(LinkError::Closed),
            Ok(_) => Ok(()),
            Err(error) => Err(error.into()),
        })
    }

    /// Writes some of `bytes`, and says how many.
    #[inline]
    pub(crate) fn poll_write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(match ready!(Pin::new(&mut self.stream).poll_write(cx, bytes)) {
            Ok(0) => Err(io::ErrorKind::WriteZero.into()),
            result => result,
        })
    }

    /// Writes all of `bytes`, taking out what has gone.
    #[inline]
    pub(crate) fn poll_drain(&mut self, cx: &mut Context<'_>, bytes: &mut Vec<u8>) -> Poll<io::Result<()>> {
        while !bytes.is_empty() {
            let written = ready!(self.poll_write(cx, bytes))?;
            bytes.drain(..written);
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    pub(crate) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    pub(crate) fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }

    pub(crate) fn move_to_this_thread(&mut self) -> io::Result<()> {
        self.stream.move_to_this_thread()
    }

    /// Whether the peer has neither sent anything nor hung up, as far as the runtime has seen.
    pub(crate) fn is_silent(&mut self) -> bool {
        self.poll_fill(&mut Context::from_waker(Waker::noop())).is_pending() && self.unread().is_empty()
    }

    /// Whether the peer hangs up within `limit`, without having sent anything.
    pub(crate) async fn hangs_up_within(&mut self, limit: Duration) -> bool {
        !limit.is_zero() && matches!(timeout(limit, poll_fn(|cx| self.poll_fill_at_most(cx, 1))).await, Ok(Err(_)))
    }

    /// The error that the peer sent before it hung up, if that has arrived.
    pub(crate) fn parting_error(&mut self) -> Option<ServerError> {
        self.is_silent();
        let length = Header::parse(self.unread())?.length;
        ServerError::parse(self.unread().get(HEADER_BYTES..HEADER_BYTES + length)?)
    }

    /// Waits for the start of the next packet, and leaves it unread. Gives its number if it is an error.
    pub(crate) fn poll_error_code(&mut self, cx: &mut Context<'_>) -> Poll<Option<u16>> {
        loop {
            if let Some(&[first, low, high]) = self.unread().get(HEADER_BYTES..HEADER_BYTES + 3) {
                return Poll::Ready((first == 0xFF).then_some(u16::from_le_bytes([low, high])));
            }
            if ready!(self.poll_fill(cx)).is_err() {
                return Poll::Ready(None);
            }
        }
    }

    /// Sends what the socket takes at once, and leaves the rest in `bytes`.
    pub(crate) fn try_write(&mut self, bytes: &mut Vec<u8>) {
        let _ = self.poll_drain(&mut Context::from_waker(Waker::noop()), bytes);
    }

    /// Sends packets that are already framed.
    pub(crate) fn write_all(&mut self, mut packets: &[u8]) -> impl Future<Output = io::Result<()>> {
        poll_fn(move |cx| self.poll_write_all(cx, &mut packets))
    }

    /// The same, taking out of `packets` what has gone.
    #[inline(never)]
    pub(crate) fn poll_write_all(&mut self, cx: &mut Context<'_>, packets: &mut &[u8]) -> Poll<io::Result<()>> {
        while !packets.is_empty() {
            *packets = &packets[ready!(self.poll_write(cx, packets))?..];
        }
        self.poll_flush(cx)
    }

    /// False after a read of a message was cancelled half way.
    pub(crate) fn is_between_messages(&self) -> bool {
        self.partial.0.is_between_messages()
    }

    /// Waits for the next packet's header, and leaves it unread.
    pub(crate) async fn peek_header(&mut self) -> Result<Header, LinkError> {
        loop {
            if let Some(header) = Header::parse(self.unread()) {
                return Ok(header);
            }
            let missing = HEADER_BYTES - self.unread().len();
            poll_fn(|cx| self.poll_fill_at_most(cx, missing)).await?;
        }
    }

    /// Reads one message of at most `limit` bytes. A cancelled call loses nothing.
    pub(crate) async fn read_message(&mut self, limit: usize) -> Result<Vec<u8>, LinkError> {
        poll_fn(|cx| self.poll_message(cx, limit, usize::MAX)).await
    }

    /// Reads one packet and not a byte more, as a TLS handshake may follow it.
    pub(crate) async fn read_before_tls(&mut self, limit: usize) -> Result<Vec<u8>, LinkError> {
        let length = self.peek_header().await?.length;
        poll_fn(|cx| self.poll_message(cx, limit, length)).await
    }

    fn poll_message(&mut self, cx: &mut Context<'_>, limit: usize, most: usize) -> Poll<Result<Vec<u8>, LinkError>> {
        loop {
            let (framer, message) = &mut self.partial;
            let Some(piece) = framer.next(self.inbox.bytes(), 0) else {
                let missing = most - message.len();
                ready!(self.poll_fill_at_most(cx, missing))?;
                continue;
            };
            if let Some(header) = piece.header {
                if message.len() + header.length > limit {
                    return Poll::Ready(Err(LinkError::TooLarge(limit)));
                }
                self.sequence = header.sequence.wrapping_add(1);
            }
            message.extend_from_slice(piece.payload);
            let (size, ends_message) = (piece.size(), piece.ends_message);
            self.inbox.consume(size);
            if ends_message {
                return Poll::Ready(Ok(std::mem::take(message)));
            }
        }
    }

    /// Sends the next message of the current exchange.
    pub(crate) async fn write_message(&mut self, payload: &[u8]) -> io::Result<()> {
        let mut packets = Vec::with_capacity(HEADER_BYTES + payload.len());
        write_message(&mut packets, &mut self.sequence, payload);
        self.write_all(&packets).await
    }

    /// Sends the first message of a new exchange.
    pub(crate) async fn write_command(&mut self, payload: &[u8]) -> io::Result<()> {
        self.sequence = 0;
        self.write_message(payload).await
    }
}
