//! Moves bytes both ways at once, showing them to a [`Conversation`] on the way.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use holdup_wire::{Conversation, Verdict};

use crate::backend::Backend;
use crate::fault::Fault;
use crate::net::{Alarm, Link, LinkError};
use crate::server::{Client, Signal};

/// Why the relay stopped.
pub(super) enum Stop {
    Closed,
    /// The proxy is shutting down or another server has become the primary, and the client is between holds.
    Draining,
    /// The client's next command is a login.
    ChangeUser,
    /// Its transaction has been idle for longer than this limit of its tag's budget.
    IdleInTransaction(Duration),
}

/// How far the client-to-backend direction has got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Upstream {
    Open,
    /// The client has sent its last byte. It may still read, and the server may still be working for it.
    ClientDone,
    Ended,
}

pub(super) struct Relay<'a> {
    client: &'a mut Link,
    backend: &'a mut Link,
    server: &'a Backend,
    conversation: Conversation,
    owner: &'a mut Client,
    /// How many of each link's unread bytes the conversation has seen, and are waiting to be written.
    to_backend: usize,
    to_client: usize,
    /// The proxy's own bytes for each link, which follow those.
    probe: Vec<u8>,
    replacement: Vec<u8>,
    upstream: Upstream,
    /// Since when a client that owes the rest of a packet, or that has left, has seen no bytes move.
    stalled_since: Option<Instant>,
    alarm: Alarm,
}

impl<'a> Relay<'a> {
    pub(super) fn new(
        client: &'a mut Link,
        backend: &'a mut Link,
        server: &'a Backend,
        conversation: Conversation,
        owner: &'a mut Client,
    ) -> Self {
        Self {
            client,
            backend,
            server,
            conversation,
            owner,
            to_backend: 0,
            to_client: 0,
            probe: Vec::new(),
            replacement: Vec::new(),
            upstream: Upstream::Open,
            stalled_since: None,
            alarm: Alarm::default(),
        }
    }

    pub(super) async fn run(&mut self) -> Result<Stop, Fault> {
        poll_fn(|cx| self.poll(cx)).await
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Stop, Fault>> {
        // Replies first: one that ends lets pipelined commands or a probe go out.
        if let Poll::Ready(ended) = self.poll_replies(cx) {
            return Poll::Ready(ended.map(|()| Stop::Closed));
        }
        // A backend that takes no more may have said why, so its replies are still relayed until it closes.
        if self.upstream != Upstream::Ended && self.poll_commands(cx).is_ready() {
            self.upstream = Upstream::Ended;
        }
        if self.to_backend == 0 && self.is_answered() {
            let is_open = self.upstream == Upstream::Open && self.owner.meter.fenced_until.is_none();
            if self.conversation.is_change_user(self.client.unread()) && is_open {
                return Poll::Ready(Ok(Stop::ChangeUser));
            }
            if (self.owner.handle.is_set(Signal::Drain) || self.server.is_replaced())
                && !self.owner.meter.is_holding()
                && self.client.unread().is_empty()
            {
                return self.client.poll_flush(cx).map(|_| Ok(Stop::Draining));
            }
            if self.owner.meter.is_holding()
                && let Poll::Ready(limit) = self.poll_idle_limit(cx)
            {
                return Poll::Ready(Ok(Stop::IdleInTransaction(limit)));
            }
        }
        self.poll_stalled(cx)
    }

    fn poll_idle_limit(&mut self, cx: &mut Context<'_>) -> Poll<Duration> {
        if self.owner.handle.take(Signal::Reload) {
            self.owner.settings = self.owner.shared.settings();
        }
        let Client { settings, meter, .. } = &self.owner;
        if !settings.config.budgets.is_empty()
            && let Some((tag, since)) = meter.idle_hold()
            && let Some(limit) = settings.budget(&tag).and_then(|(_, budget)| budget.max_idle_in_transaction)
        {
            return self.alarm.poll_until(cx, since + limit).map(|()| limit);
        }
        Poll::Pending
    }

    fn is_answered(&self) -> bool {
        self.to_client == 0 && self.replacement.is_empty() && self.conversation.is_quiet()
    }

    /// Ready when the backend has closed and the client has all that it sent.
    fn poll_replies(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Fault>> {
        loop {
            while self.to_client > 0 {
                let bytes = &self.backend.unread()[..self.to_client];
                let written = ready!(self.client.poll_write(cx, bytes)).map_err(Fault::client)?;
                self.backend.consume(written);
                self.to_client -= written;
                self.stalled_since = None;
            }
            ready!(self.client.poll_drain(cx, &mut self.replacement)).map_err(Fault::client)?;
            match self.conversation.backend_bytes(self.backend.unread(), &mut self.owner.meter)? {
                Verdict::Forward(count @ 1..) => self.to_client = count,
                Verdict::Replace(count, bytes) => {
                    self.backend.consume(count);
                    self.replacement = bytes;
                }
                Verdict::Forward(_) => {
                    ready!(self.client.poll_flush(cx)).map_err(Fault::client)?;
                    match ready!(self.backend.poll_fill(cx)) {
                        Ok(()) => {}
                        Err(LinkError::Closed) => return Poll::Ready(Ok(())),
                        Err(_) if self.upstream != Upstream::Open => return Poll::Ready(Ok(())),
                        Err(error) => return Poll::Ready(Err(Fault::backend(error))),
                    }
                }
            }
        }
    }

    /// Ready when nothing more can go to the backend.
    fn poll_commands(&mut self, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        loop {
            // Before the write, because it may take a command to show that the fenced caller's work is over.
            if let Some(until) = self.owner.meter.fenced_until {
                ready!(self.alarm.poll_until(cx, until));
                self.owner.meter.fenced_until = None;
            }
            while self.to_backend > 0 {
                let written = ready!(self.backend.poll_write(cx, &self.client.unread()[..self.to_backend]))?;
                self.client.consume(written);
                self.to_backend -= written;
            }
            if let Some(probe) = self.conversation.take_probe() {
                self.probe = probe;
            }
            ready!(self.backend.poll_drain(cx, &mut self.probe))?;
            self.to_backend = self.conversation.client_bytes(self.client.unread(), &mut self.owner.meter);
            if self.to_backend > 0 {
                continue;
            }
            ready!(self.backend.poll_flush(cx))?;
            if self.upstream == Upstream::ClientDone {
                let commands_wait_their_turn = !self.client.unread().is_empty() && self.conversation.awaits_reply();
                return if commands_wait_their_turn { Poll::Pending } else { self.backend.poll_shutdown(cx) };
            }
            if ready!(self.client.poll_fill(cx)).is_err() {
                self.upstream = Upstream::ClientDone;
            }
            self.stalled_since = None;
        }
    }

    fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<Result<Stop, Fault>> {
        let has_left = self.upstream != Upstream::Open;
        if has_left && self.is_answered() {
            return self.client.poll_flush(cx).map(|_| Ok(Stop::Closed));
        }
        let owes_bytes = self.to_backend == 0 && self.conversation.is_client_mid_message(self.client.unread());
        if !has_left && !owes_bytes {
            self.stalled_since = None;
            return Poll::Pending;
        }
        let limit = self.owner.settings.config.packet_timeout;
        ready!(self.alarm.poll_until(cx, *self.stalled_since.get_or_insert_with(Instant::now) + limit));
        Poll::Ready(if has_left { Ok(Stop::Closed) } else { Err(Fault::PacketTimeout(limit)) })
    }
}
