//! Waits for a client's next command, and reads it.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use holdup_wire::sql::Summary;
use holdup_wire::{Command, MAX_PAYLOAD_BYTES, ProtocolError, ServerError};

use super::client_conn::{IdleLimit, Stage};
use super::{Lease, Pipeline};
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::server::Signal;
use crate::stats::Role;

/// A command up to this size is read whole before it borrows a connection. The rest of a longer one streams.
pub(super) const BUFFERED_BYTES: usize = 1 << 20;

/// A buffer up to this size is kept for the next command.
const KEPT_BYTES: usize = 2048;

/// `pool.max_waiting` alone bounds the memory of commands up to this size, so long ones cannot crowd them out.
const UNCHARGED_BYTES: usize = 8 * 1024;

pub(super) struct Request {
    pub(super) command: Command,
    /// All of it, or its start while the stage is [`Stage::Receiving`].
    pub(super) payload: Vec<u8>,
    /// How much of its first packet is still to be read, and whether another follows that.
    pub(super) rest_of_packet: (usize, bool),
    pub(super) text_start: Option<usize>,
    pub(super) summary: Summary,
    pub(super) arrived: Instant,
    /// There was no room to keep it, so only its command is known.
    pub(super) is_over_quota: bool,
}

impl Default for Request {
    fn default() -> Self {
        let (payload, summary, arrived) = (Vec::new(), Summary::default(), Instant::now());
        Self {
            command: Command::Other,
            payload,
            rest_of_packet: (0, false),
            text_start: None,
            summary,
            arrived,
            is_over_quota: false,
        }
    }
}

impl Request {
    pub(super) fn clear(&mut self) {
        self.payload.clear();
        self.payload.shrink_to(KEPT_BYTES);
    }
}

enum Wake {
    Command,
    Leave,
    IdleInTransaction(Fault),
}

impl Pipeline<'_> {
    fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.primary.iter().chain(&self.replica)
    }

    /// The `max_idle_in_transaction` of the open transaction.
    fn idle_limit(&self) -> Option<Duration> {
        self.leases().find_map(|lease| lease.idle_limit.filter(|_| lease.in_transaction()))
    }

    /// Returns false when the client is done, or the proxy is shutting down and the client has no transaction.
    pub(super) async fn await_request(&mut self) -> Result<bool, Fault> {
        // An error that is sent now is read as the answer to the client's next command.
        (self.session.conn.stage, self.session.conn.link.sequence) = (Stage::Replied, 1);
        let mut since = Instant::now();
        loop {
            match poll_fn(|cx| self.poll_idle(cx, since)).await? {
                Wake::Command => {
                    let limit = self.idle_limit();
                    self.session.conn.idle_limit = limit.map(|limit| IdleLimit::new(limit, since.elapsed()));
                    return Ok(true);
                }
                Wake::Leave => return Ok(false),
                Wake::IdleInTransaction(fault) => {
                    cold_path(|| self.end_leases()).await;
                    (self.session.pending_fault, since) = (Some(fault), Instant::now());
                }
            }
        }
    }

    fn poll_idle(&mut self, cx: &mut Context<'_>, since: Instant) -> Poll<Result<Wake, Fault>> {
        if self.session.client.handle.is_set(Signal::Kill) {
            return Poll::Ready(Err(Fault::Killed));
        }
        let lost = [(Role::Primary, &mut self.primary), (Role::Replica, &mut self.replica)].into_iter().find_map(
            |(role, lease)| {
                let link = &mut lease.as_mut()?.connection.channel.link;
                let Poll::Ready(read) = link.poll_fill(cx) else { return None };
                let unasked = || Fault::backend(read.err().unwrap_or(ProtocolError::Expected("silence").into()));
                Some((role, link.parting_error().map_or_else(unasked, Fault::Server)))
            },
        );
        if let Some((role, fault)) = lost {
            self.abandon(role);
            self.session.conn.link.sequence = u8::from(!matches!(fault, Fault::Server(_)));
            return Poll::Ready(Err(fault));
        }
        let in_transaction = self.leases().any(Lease::in_transaction);
        if !in_transaction && self.primary.as_ref().is_some_and(|pinned| pinned.slot.backend().is_replaced()) {
            return Poll::Ready(Err(Fault::PrimaryReplaced));
        }
        let has_passing_pin = || self.leases().any(|lease| lease.hold.pins.will_pass());
        if self.session.client.handle.is_set(Signal::Drain)
            && !(in_transaction || self.session.state.deferred.has_begun() || has_passing_pin())
        {
            return Poll::Ready(Ok(Wake::Leave));
        }
        if !self.session.conn.link.unread().is_empty() {
            return Poll::Ready(Ok(Wake::Command));
        }
        if let Poll::Ready(read) = self.session.conn.link.poll_fill(cx) {
            return Poll::Ready(Ok(if read.is_ok() { Wake::Command } else { Wake::Leave }));
        }
        let wait_timeout = self.session.state.variables.wait_timeout;
        let budget = self.idle_limit().filter(|limit| *limit < wait_timeout);
        let grace = self.session.pending_fault.is_some().then_some(self.session.client.settings.config.packet_timeout);
        ready!(self.session.conn.alarm.poll_until(cx, since + grace.or(budget).unwrap_or(wait_timeout)));
        Poll::Ready(match (self.session.pending_fault.take(), budget) {
            (Some(pending_fault), _) => Err(pending_fault),
            (None, Some(limit)) => Ok(Wake::IdleInTransaction(Fault::IdleInTransaction(limit))),
            (None, None) => {
                // Drivers know MySQL's own notice by this number, and reconnect.
                self.session.conn.link.sequence = 0;
                Err(ServerError::new(4031, b"HY000", "The client was idle for longer than its wait_timeout").into())
            }
        })
    }

    pub(super) async fn read_request(&mut self, request: &mut Request) -> Result<(), Fault> {
        self.session.conn.stage = Stage::Receiving;
        let mut first_packet = 0;
        let mut limit = BUFFERED_BYTES;
        while self.session.conn.stage == Stage::Receiving && request.payload.len() < limit {
            let mut sequence = 0;
            let reading = self.session.conn.read_piece(self.session.client.settings.config.packet_timeout, |piece| {
                if let Some(header) = piece.header.filter(|_| piece.starts_message) {
                    (first_packet, sequence) = (header.length, header.sequence);
                }
                request.payload.extend_from_slice(piece.payload);
            });
            match reading.await {
                // The rest is still read, so that the client gets the reason as its answer.
                Err(fault @ Fault::IdleInTransaction(_)) => {
                    cold_path(|| self.end_leases()).await;
                    self.session.pending_fault = Some(fault);
                }
                read => read?,
            }
            if sequence != 0 {
                return Err(Fault::OutOfOrder);
            }
            request.command = Command::parse(&request.payload);
            if !self.charge_for_waiting(request.payload.len()) {
                (request.payload, request.is_over_quota) = (Vec::new(), true);
                break;
            }
            // A prepared statement's text is kept, so it is read whole.
            if request.command == Command::Prepare && first_packet < MAX_PAYLOAD_BYTES {
                limit = MAX_PAYLOAD_BYTES;
            }
        }
        request.rest_of_packet = (first_packet - request.payload.len(), first_packet == MAX_PAYLOAD_BYTES);
        request.arrived = Instant::now();
        let text_start = request.command.text_start(&request.payload, self.session.conn.capabilities);
        request.text_start = text_start.filter(|_| !request.is_over_quota);
        request.summary = request.text_start.map_or_else(Summary::default, |start| {
            self.session.scanner.start(self.session.state.variables.dialect);
            self.session.scanner.feed(&request.payload[start..]);
            if self.session.conn.stage == Stage::Receiving {
                self.session.scanner.so_far()
            } else {
                self.session.scanner.finish()
            }
        });
        Ok(())
    }

    /// Says whether there is room for the current command to take `bytes` in all. One with a connection will not wait.
    #[inline]
    pub(super) fn charge_for_waiting(&mut self, bytes: usize) -> bool {
        if bytes <= UNCHARGED_BYTES || self.primary.is_some() {
            return true;
        }
        let (charge, limit) =
            (&mut self.session.state.waiting_bytes, self.session.client.settings.config.pool.max_waiting_bytes);
        let fits = charge.grow(&self.session.client.shared.waiting_bytes, bytes.saturating_sub(charge.bytes()), limit);
        if !fits {
            charge.clear();
        }
        fits
    }
}
