//! The client's side of a pooled session.

use std::future::poll_fn;
use std::hint;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use holdup_wire::{Capabilities, Framer, Piece, write_message};

use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::{Alarm, Link};

/// A client that sends this much of a command is at work, however long all of it takes.
const PROGRESS_BYTES: usize = 64 * 1024;

/// How far the current command has got. An error can take the place of a reply, but not interrupt one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Part of it is still to be read.
    Receiving,
    Received,
    Replying,
    Replied,
}

/// A transaction's `max_idle_in_transaction`, which also runs while the proxy waits for the rest of a command.
#[derive(Debug, Clone, Copy)]
pub(super) struct IdleLimit {
    limit: Duration,
    waited: Duration,
    received_bytes: usize,
}

impl IdleLimit {
    pub(super) fn new(limit: Duration, waited: Duration) -> Self {
        Self { limit, waited, received_bytes: 0 }
    }

    fn left(&self) -> Duration {
        self.limit.saturating_sub(self.waited)
    }

    fn count_received(&mut self, bytes: usize) {
        self.received_bytes += bytes;
        if self.received_bytes >= PROGRESS_BYTES {
            *self = Self::new(self.limit, Duration::ZERO);
        }
    }
}

pub(super) struct ClientConn {
    pub(super) link: Link,
    pub(super) capabilities: Capabilities,
    framer: Framer,
    pub(super) stage: Stage,
    pub(super) alarm: Alarm,
    /// Whether the client has sent its last byte. It may still read.
    pub(super) has_finished: bool,
    /// How long it may keep a borrowed connection waiting by not reading.
    pub(super) write_timeout: Duration,
    pub(super) idle_limit: Option<IdleLimit>,
    /// Session changes that the server reported to the proxy's own statement, for the client's next OK packet.
    pub(super) owed_report: Vec<u8>,
}

impl ClientConn {
    pub(super) fn new(link: Link, capabilities: Capabilities, write_timeout: Duration) -> Self {
        let (framer, alarm) = (Framer::default(), Alarm::default());
        Self {
            link,
            capabilities,
            framer,
            stage: Stage::Replied,
            alarm,
            has_finished: false,
            write_timeout,
            idle_limit: None,
            owed_report: Vec::new(),
        }
    }

    /// Shows `take` the next piece of the client's message, if that comes within `limit`.
    pub(super) async fn read_piece(&mut self, limit: Duration, take: impl FnOnce(Piece<'_>)) -> Result<(), Fault> {
        loop {
            let Some(piece) = self.framer.next(self.link.unread(), 0) else {
                cold_path(|| self.fill(limit)).await?;
                continue;
            };
            let (size, header, ends_message) = (piece.size(), piece.header, piece.ends_message);
            take(piece);
            self.link.consume(size);
            self.idle_limit.iter_mut().for_each(|idle| idle.count_received(size));
            self.link.sequence = header.map_or(self.link.sequence, |header| header.sequence.wrapping_add(1));
            self.stage = if ends_message { Stage::Received } else { Stage::Receiving };
            return Ok(());
        }
    }

    async fn fill(&mut self, limit: Duration) -> Result<(), Fault> {
        let (since, idle) = (Instant::now(), self.idle_limit.filter(|idle| idle.left() < limit));
        let filling = poll_fn(|cx| match self.link.poll_fill(cx) {
            Poll::Ready(filled) => Poll::Ready(filled.map_err(Fault::client)),
            Poll::Pending => {
                ready!(self.alarm.poll_until(cx, since + idle.map_or(limit, |idle| idle.left())));
                Poll::Ready(Err(idle.map_or(Fault::PacketTimeout(limit), |idle| Fault::IdleInTransaction(idle.limit))))
            }
        });
        filling.await?;
        self.idle_limit.iter_mut().for_each(|idle| idle.waited += since.elapsed());
        Ok(())
    }

    /// Sends packets of the reply.
    pub(super) fn send(&mut self, mut packets: &[u8]) -> impl Future<Output = Result<(), Fault>> {
        if !packets.is_empty() {
            self.stage = Stage::Replying;
        }
        let mut deadline = None;
        poll_fn(move |cx| {
            let unsent = packets.len();
            if let Poll::Ready(sent) = self.link.poll_write_all(cx, &mut packets) {
                return Poll::Ready(sent.map_err(Fault::client));
            }
            hint::cold_path();
            deadline.take_if(|_| packets.len() < unsent);
            let idle_limit = self.idle_limit.map(|idle| idle.limit).filter(|limit| *limit < self.write_timeout);
            let limit = idle_limit.unwrap_or(self.write_timeout);
            ready!(self.alarm.poll_until(cx, *deadline.get_or_insert_with(|| Instant::now() + limit)));
            Poll::Ready(Err(idle_limit.map_or(Fault::SlowReader(limit), Fault::IdleInTransaction)))
        })
    }

    /// Sends a whole reply of the proxy's own.
    pub(super) async fn send_messages<'a>(
        &mut self,
        payloads: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<(), Fault> {
        let mut packets = Vec::new();
        payloads.into_iter().for_each(|payload| write_message(&mut packets, &mut self.link.sequence, payload));
        self.send(&packets).await?;
        self.stage = Stage::Replied;
        Ok(())
    }
}
