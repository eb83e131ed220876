//! Sends a client's command over its borrowed connection, and relays the reply.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use holdup_wire::sql::Step;
use holdup_wire::{Command, MAX_PAYLOAD_BYTES, Reframer};

use super::Session;
use super::front::{Front, IdleLimit, Stage};
use super::pins::Cleanup;
use super::request::Request;
use super::translator::{Pause, Seen, Sink, Translator, Treatment, renumber};
use crate::detour::detour;
use crate::fault::Fault;
use crate::net::LinkError;
use crate::pool::Channel;

/// A connection keeps a buffer up to this size between commands.
const KEPT_BYTES: usize = 256 * 1024;

/// How long a statement may stay silent after its client's last byte. That client may still read, or expect a quick write
/// to finish without it.
const HANG_UP_GRACE: Duration = Duration::from_secs(1);

impl Session<'_> {
    /// `payload` is the request's, or what has become of it. If the request is not all read, the rest follows.
    pub(super) async fn send(&mut self, payload: &[u8], request: &Request) -> Result<(), Fault> {
        if self.front.stage == Stage::Receiving {
            return detour(|| self.stream(payload, request)).await;
        }
        let channel = &mut self.lease()?.connection.channel;
        channel.enqueue(payload);
        channel.flush().await
    }

    async fn stream(&mut self, start: &[u8], request: &Request) -> Result<(), Fault> {
        let Self { lease: Some(lease), front, scanner, client, .. } = self else {
            return Err(Fault::backend(LinkError::Closed));
        };
        let (channel, mut reframer) = (&mut lease.connection.channel, Reframer::default());
        front.idle_limit = idle_limit(lease.idle_limit, channel);
        channel.unanswered += 1;
        reframer.expect(start.len() + request.rest_of_packet.0, request.rest_of_packet.1);
        reframer.write(&mut channel.out, start);
        while front.stage == Stage::Receiving {
            channel.flush().await?;
            let reading = front.read_piece(client.settings.config.packet_timeout, |piece| {
                piece.header.inspect(|header| reframer.expect(header.length, header.length == MAX_PAYLOAD_BYTES));
                reframer.write(&mut channel.out, piece.payload);
                request.text_start.inspect(|_| scanner.feed(piece.payload));
            });
            reading.await?;
        }
        // The server runs nothing until it has the last byte, and closing the connection takes the rest back.
        if request.text_start.is_some() && scanner.finish().session_reads > request.summary.session_reads {
            let what = "ROW_COUNT(), CONNECTION_ID() and the like after the first 1 MiB of a query";
            return Err(Fault::Unsupported(what.into()));
        }
        channel.unanswered -= usize::from(!request.command.is_answered());
        channel.flush().await
    }

    pub(super) async fn relay_reply(
        &mut self,
        command: Command,
        treatment: &Treatment,
        steps: &[Step],
    ) -> Result<Seen, Fault> {
        let status = self.status();
        let Self { lease: Some(lease), front, state, client, pool, .. } = self else {
            return Err(Fault::backend(LinkError::Closed));
        };
        let channel = &mut lease.connection.channel;
        let legs = (front.capabilities, channel.capabilities);
        let mut translator = Translator::new(command, legs, (&state.variables, status), (treatment, steps));
        front.write_timeout = state.variables.write_timeout;
        loop {
            let mut sink = Sink {
                out: &mut channel.out,
                sequence: &mut front.link.sequence,
                owed_report: &mut front.owed_report,
                progress: &mut channel.progress,
            };
            let (used, pause) = translator.translate(channel.link.unread(), &mut sink)?;
            channel.link.consume(used);
            if pause == Pause::Complete {
                channel.unanswered -= 1;
                // Before the client hears of it, and tells another.
                if let Some(scope) = &treatment.administers {
                    pool.doubt_accounts();
                    detour(|| pool.catch_up_catalogues(scope, &client.settings)).await;
                }
                // The client's time starts with the answer, and it may run before this thread does again.
                if channel.progress.in_transaction() {
                    client.meter.turn_idle(Instant::now());
                }
            }
            front.idle_limit = idle_limit(lease.idle_limit, channel);
            let sent = front.send(&channel.out).await;
            channel.out.clear();
            sent?;
            match pause {
                Pause::Complete => break,
                Pause::Upload(sequence) => {
                    detour(|| upload(front, channel, sequence, client.settings.config.packet_timeout)).await?
                }
                Pause::NeedsBytes => {
                    match await_bytes(front, channel).await {
                        // It goes on as it would directly, where the server also gives up a wait for a table's lock.
                        Err(Fault::ClientLost(_)) if treatment.outlives_client => {
                            lease.pins.cleanup = Cleanup::Close;
                            detour(|| await_bytes_without_client(channel)).await?;
                        }
                        waited => waited?,
                    }
                }
            }
        }
        channel.out.shrink_to(KEPT_BYTES);
        front.stage = Stage::Replied;
        lease.failed |= translator.seen.error.is_some();
        Ok(translator.seen)
    }
}

/// Without autocommit the statement that is running may have opened a transaction, which only its end would show.
fn idle_limit(limit: Option<Duration>, channel: &Channel) -> Option<IdleLimit> {
    let limit = limit.filter(|_| channel.progress.in_transaction() || !channel.progress.autocommits());
    limit.map(|limit| IdleLimit::new(limit, Duration::ZERO))
}

/// Waits for more of the reply, unless the client has gone.
pub(super) async fn await_bytes(front: &mut Front, channel: &mut Channel) -> Result<(), Fault> {
    let mut deadline = None;
    poll_fn(|cx| {
        if let Poll::Ready(read) = channel.link.poll_fill(cx) {
            return Poll::Ready(read.map_err(Fault::backend));
        }
        // A driver may send `COM_QUIT` before it hangs up, so unread commands do not show that it is still there.
        while !front.has_finished {
            front.has_finished = ready!(front.link.poll_fill(cx)).is_err();
        }
        ready!(front.alarm.poll_until(cx, *deadline.get_or_insert_with(|| Instant::now() + HANG_UP_GRACE)));
        Poll::Ready(Err(Fault::client(LinkError::Closed)))
    })
    .await
}

/// Tells the backend that nothing more will come, and waits for more from it.
pub(super) async fn await_bytes_without_client(channel: &mut Channel) -> Result<(), Fault> {
    let _ = poll_fn(|cx| Poll::Ready(channel.link.poll_shutdown(cx))).await;
    poll_fn(|cx| channel.link.poll_fill(cx)).await.map_err(Fault::backend)
}

/// Passes on the file of a `LOAD DATA LOCAL`, which ends with an empty message.
async fn upload(front: &mut Front, channel: &mut Channel, mut sequence: u8, limit: Duration) -> Result<(), Fault> {
    let mut has_ended = false;
    while !has_ended {
        let reading = front.read_piece(limit, |piece| {
            has_ended = piece.first_packet_length() == Some(0);
            renumber(piece, &mut channel.out, &mut sequence);
        });
        let read = reading.await;
        front.stage = Stage::Replying;
        read?;
        if has_ended || front.link.unread().len() < holdup_wire::HEADER_BYTES {
            channel.flush().await?;
        }
    }
    Ok(())
}
