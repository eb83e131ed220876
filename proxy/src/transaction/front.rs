//! The client's side of a pooled session.

use std::future::poll_fn;
use std::hint::cold_path;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use holdup_wire::{Capabilities, Framer, Piece, write_message};

use crate::detour::detour;
use crate::fault::Fault;
use crate::net::{Alarm, Link};

/// How far the current command has got. An error can take the place of a reply, but not interrupt one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Part of it is still to be read.
    Receiving,
    Received,
    Replying,
    Replied,
}

pub(super) struct Front {
    pub(super) link: Link,
    pub(super) capabilities: Capabilities,
    framer: Framer,
    pub(super) stage: Stage,
    pub(super) alarm: Alarm,
    /// Whether the client has sent its last byte. It may still read.
    pub(super) has_finished: bool,
    /// How long it may keep a borrowed connection waiting by not reading.
    pub(super) write_timeout: Duration,
    /// Session changes that the server reported to the proxy's own statement, for the client's next OK packet.
    pub(super) owed_report: Vec<u8>,
}

impl Front {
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
            owed_report: Vec::new(),
        }
    }

    /// Shows `take` the next piece of the client's message, if that comes within `limit`.
    pub(super) async fn read_piece(&mut self, limit: Duration, take: impl FnOnce(Piece<'_>)) -> Result<(), Fault> {
        loop {
            let Some(piece) = self.framer.next(self.link.unread(), 0) else {
                detour(|| self.fill(limit)).await?;
                continue;
            };
            let (size, header, ends_message) = (piece.size(), piece.header, piece.ends_message);
            take(piece);
            self.link.consume(size);
            self.link.sequence = header.map_or(self.link.sequence, |header| header.sequence.wrapping_add(1));
            self.stage = if ends_message { Stage::Received } else { Stage::Receiving };
            return Ok(());
        }
    }

    async fn fill(&mut self, limit: Duration) -> Result<(), Fault> {
        let mut deadline = None;
        poll_fn(|cx| match self.link.poll_fill(cx) {
            Poll::Ready(filled) => Poll::Ready(filled.map_err(Fault::client)),
            Poll::Pending => {
                ready!(self.alarm.poll_until(cx, *deadline.get_or_insert_with(|| Instant::now() + limit)));
                Poll::Ready(Err(Fault::PacketTimeout(limit)))
            }
        })
        .await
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
            cold_path();
            deadline.take_if(|_| packets.len() < unsent);
            ready!(self.alarm.poll_until(cx, *deadline.get_or_insert_with(|| Instant::now() + self.write_timeout)));
            Poll::Ready(Err(Fault::SlowReader(self.write_timeout)))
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
