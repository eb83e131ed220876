//! TLS over a socket, with buffers only while bytes are in them.
//!
//! rustls's buffered connections, and so tokio-rustls, keep 4 KiB or more each for life. With two for a client, that is
//! most of what an idle one may cost.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustls::CommonState;
use rustls::client::UnbufferedClientConnection;
use rustls::server::UnbufferedServerConnection;
use rustls::unbuffered::{ConnectionState, EncodeError, EncryptError, UnbufferedStatus};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::inbox::Inbox;

/// The most that one write encrypts, and so that can wait for a slow reader.
const MAX_WRITE_BYTES: usize = 64 * 1024;

/// The proxy's end of a TLS session.
pub(super) enum Role {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

#[derive(Clone, Copy)]
enum Message<'a> {
    Nothing,
    Data(&'a [u8]),
    Goodbye,
}

/// Where a session stops for want of input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Handshaking,
    Open,
    /// Both sides have said goodbye, or the session has failed.
    Over,
}

/// What comes out of the session, in both directions.
#[derive(Default)]
struct Output {
    /// Plain text for which the reader had no room.
    unread: Vec<u8>,
    peer_has_finished: bool,
    unsent: Vec<u8>,
}

impl Output {
    /// Acts on one state. Returns a phase if the session can get no further.
    fn take<Data>(
        &mut self,
        status: UnbufferedStatus<'_, '_, Data>,
        message: Message<'_>,
        room: &mut ReadBuf<'_>,
    ) -> io::Result<(usize, Option<Phase>)> {
        let (mut used, mut phase) = (status.discard, None);
        match status.state.map_err(invalid)? {
            ConnectionState::ReadTraffic(mut traffic) => {
                while let Some(record) = traffic.next_record().transpose().map_err(invalid)? {
                    let (now, later) = record.payload.split_at(room.remaining().min(record.payload.len()));
                    room.put_slice(now);
                    self.unread.extend_from_slice(later);
                    used += record.discard;
                }
            }
            ConnectionState::EncodeTlsData(mut record) => {
                if let Err(EncodeError::InsufficientSize(size)) = record.encode(&mut []) {
                    record.encode(self.make_room(size.required_size)).map_err(invalid)?;
                }
            }
            ConnectionState::TransmitTlsData(records) => records.done(),
            ConnectionState::PeerClosed => self.peer_has_finished = true,
            ConnectionState::BlockedHandshake => phase = Some(Phase::Handshaking),
            ConnectionState::WriteTraffic(mut traffic) => {
                let mut encrypt = |room: &mut [u8]| match message {
                    Message::Nothing => Ok(0),
                    Message::Data(bytes) => traffic.encrypt(bytes, room),
                    Message::Goodbye => traffic.queue_close_notify(room),
                };
                let mut result = encrypt(&mut []);
                let start = self.unsent.len();
                // A change of keys can come between the question and the answer, and need more room.
                while let Err(EncryptError::InsufficientSize(size)) = result {
                    self.unsent.truncate(start);
                    result = encrypt(self.make_room(size.required_size));
                }
                self.unsent.truncate(start + result.as_ref().unwrap_or(&0));
                phase = result.map(|_| Some(Phase::Open)).map_err(invalid)?;
            }
            _ => phase = Some(Phase::Over),
        }
        Ok((used, phase))
    }

    fn make_room(&mut self, size: usize) -> &mut [u8] {
        let start = self.unsent.len();
        self.unsent.resize(start + size, 0);
        &mut self.unsent[start..]
    }
}

fn invalid(error: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}

/// Takes out the first bytes, and frees a buffer that has no more.
fn remove_front(bytes: &mut Vec<u8>, count: usize) {
    if count == bytes.len() { *bytes = Vec::new() } else { drop(bytes.drain(..count)) }
}

pub(super) struct Tls<S> {
    pub(super) socket: S,
    role: Role,
    phase: Phase,
    received: Inbox,
    output: Output,
    /// It waits until what came before it has been read.
    failure: Option<io::Error>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Tls<S> {
    pub(super) async fn handshake(socket: S, role: Role) -> io::Result<Box<Self>> {
        let (received, output) = Default::default();
        let mut tls = Box::new(Self { socket, role, phase: Phase::Handshaking, received, output, failure: None });
        poll_fn(|cx| tls.poll_handshake(cx)).await.map(|()| tls)
    }

    fn poll_handshake(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            self.advance(cx, Message::Nothing, &mut ReadBuf::new(&mut []))?;
            ready!(self.poll_send(cx))?;
            if !self.state().is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            if self.output.peer_has_finished || ready!(self.poll_receive(cx))? == 0 {
                return Poll::Ready(Err(io::Error::new(ErrorKind::UnexpectedEof, "the handshake was cut short")));
            }
        }
    }

    pub(super) fn state(&self) -> &CommonState {
        match &self.role {
            Role::Client(session) => session,
            Role::Server(session) => session,
        }
    }

    /// Works through all that has been received, and then encrypts `message`.
    fn advance(&mut self, cx: &mut Context<'_>, message: Message<'_>, room: &mut ReadBuf<'_>) -> io::Result<()> {
        while self.phase != Phase::Over {
            match self.step(message, room) {
                Ok((used, phase)) => {
                    self.received.consume(used);
                    if let Some(phase) = phase {
                        self.phase = phase;
                        break;
                    }
                }
                Err(error) => {
                    // The alert that says why, if the socket takes it at once.
                    if self.state().wants_write() && self.step(Message::Nothing, room).is_ok() {
                        let _ = self.poll_send(cx);
                    }
                    (self.phase, self.output.peer_has_finished) = (Phase::Over, true);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn step(&mut self, message: Message<'_>, room: &mut ReadBuf<'_>) -> io::Result<(usize, Option<Phase>)> {
        let received = self.received.bytes_mut();
        match &mut self.role {
            Role::Client(session) => self.output.take(session.process_tls_records(received), message, room),
            Role::Server(session) => self.output.take(session.process_tls_records(received), message, room),
        }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.received.is_full() {
            return Poll::Ready(Err(io::Error::new(ErrorKind::InvalidData, "a TLS message is over 64 KiB")));
        }
        self.received.poll_read(cx, &mut self.socket, usize::MAX)
    }

    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(cx, &self.output.unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => remove_front(&mut self.output.unsent, count),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Tls<S> {
    /// Most drivers close without TLS's goodbye, so that counts as an end too. MySQL's packets show what is cut short.
    #[inline(never)]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, room: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (before, unread) = (room.filled().len(), &mut self.output.unread);
        let count = room.remaining().min(unread.len());
        room.put_slice(&unread[..count]);
        remove_front(unread, count);
        while room.filled().len() == before && room.remaining() > 0 {
            self.failure.take().map_or(Ok(()), Err)?;
            if self.output.peer_has_finished || ready!(self.poll_receive(cx))? == 0 {
                break;
            }
            self.failure = self.advance(cx, Message::Nothing, room).err();
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Tls<S> {
    #[inline(never)]
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(cx))?;
        let bytes = &bytes[..bytes.len().min(MAX_WRITE_BYTES)];
        self.advance(cx, Message::Data(bytes), &mut ReadBuf::new(&mut []))?;
        if self.phase != Phase::Open {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        // What the socket does not take now goes with the next write or flush.
        let _ = self.poll_send(cx)?;
        Poll::Ready(Ok(bytes.len()))
    }

    #[inline(never)]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.advance(cx, Message::Goodbye, &mut ReadBuf::new(&mut []))?;
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests;
