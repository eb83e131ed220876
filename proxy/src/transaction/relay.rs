//! Sends a client's command over its borrowed connection, and relays the reply.

use std::future::poll_fn;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use holdup_wire::sql::Step;
use holdup_wire::{Command, MAX_PAYLOAD_BYTES, Reframer, ServerError};

use super::Exchange;
use super::client_conn::{ClientConn, IdleLimit, Stage};
use super::pins::Cleanup;
use super::request::Request;
use super::translator::{Pause, Seen, Sink, Translator, Treatment, renumber};
use crate::backend::Channel;
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::LinkError;

/// A connection keeps a buffer up to this size between commands.
const KEPT_BYTES: usize = 256 * 1024;

/// How long a statement may stay silent after its client's last byte. That client may still read, or expect a quick write
/// to finish without it.
const HANG_UP_GRACE: Duration = Duration::from_secs(1);

impl Exchange<'_> {
    /// `payload` is the request's, or what has become of it. If the request is not all read, the rest follows.
    pub(super) async fn send(&mut self, payload: &[u8], request: &Request) -> Result<(), Fault> {
        self.attempt.is_sent = true;
        if self.conn.stage == Stage::Receiving {
            return cold_path(|| self.stream(payload, request)).await;
        }
        let channel = &mut self.lease.connection.channel;
        channel.enqueue(payload);
        channel.flush().await
    }

    async fn stream(&mut self, start: &[u8], request: &Request) -> Result<(), Fault> {
        let Self { lease, conn, scanner, client, .. } = self;
        let (channel, mut reframer) = (&mut lease.connection.channel, Reframer::default());
        conn.idle_limit = idle_limit(lease.idle_limit, channel);
        channel.unanswered += 1;
        reframer.expect(start.len() + request.rest_of_packet.0, request.rest_of_packet.1);
        reframer.write(&mut channel.out, start);
        while conn.stage == Stage::Receiving {
            channel.flush().await?;
            let reading = conn.read_piece(client.settings.config.packet_timeout, |piece| {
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
        let status = self.state.status();
        let Self { lease, conn, state, client, attempt, .. } = self;
        let channel = &mut lease.connection.channel;
        let legs = (conn.capabilities, channel.capabilities);
        let mut translator = Translator::new(command, legs, (&state.variables, status), (treatment, steps));
        let (sequence, owed_bytes) = (conn.link.sequence, conn.owed_report.len());
        conn.write_timeout = state.variables.write_timeout;
        loop {
            let mut sink = Sink {
                out: &mut channel.out,
                sequence: &mut conn.link.sequence,
                owed_report: &mut conn.owed_report,
                progress: &mut channel.progress,
            };
            let (used, pause) = translator.translate(channel.link.unread(), &mut sink)?;
            channel.link.consume(used);
            if pause == Pause::Complete {
                channel.unanswered -= 1;
                let is_withheld = |error: &mut ServerError| {
                    conn.stage == Stage::Received && attempt.withholds(error, treatment.is_atomic)
                };
                if let Some(error) = translator.seen.error.take_if(is_withheld) {
                    channel.out.clear();
                    conn.link.sequence = sequence;
                    conn.owed_report.truncate(owed_bytes);
                    return Err(Fault::Withheld(error));
                }
                // Drop cached grants before replying, or the client's next connection could still see the old ones.
                if let Some(scope) = &treatment.administers {
                    client.shared.cluster.accounts.invalidate_logins();
                    cold_path(|| client.shared.cluster.catch_up_catalogues(scope)).await;
                }
                // The client's time starts with the answer, and it may run before this thread does again.
                if channel.progress.in_transaction() {
                    client.meter.turn_idle(Instant::now());
                }
            }
            if lease.moved_read.is_some() && conn.stage == Stage::Received && !channel.out.is_empty() {
                client.handle.activity.lock().abandonable_replica = None;
            }
            conn.idle_limit = idle_limit(lease.idle_limit, channel);
            let sent = conn.send(&channel.out).await;
            channel.out.clear();
            sent?;
            match pause {
                Pause::Complete => break,
                Pause::Upload(sequence) => {
                    cold_path(|| upload(conn, channel, sequence, client.settings.config.packet_timeout)).await?
                }
                Pause::NeedsBytes => {
                    match await_bytes(conn, channel).await {
                        // It goes on as it would directly, where the server also gives up a wait for a table's lock.
                        Err(Fault::ClientLost(_)) if treatment.outlives_client => {
                            lease.hold.pins.cleanup = Cleanup::Close;
                            cold_path(|| await_bytes_without_client(channel)).await?;
                        }
                        waited => waited?,
                    }
                }
            }
        }
        channel.out.shrink_to(KEPT_BYTES);
        conn.stage = Stage::Replied;
        lease.hold.failed |= translator.seen.error.is_some();
        Ok(translator.seen)
    }
}

/// Without autocommit the statement that is running may have opened a transaction, which only its end would show.
fn idle_limit(limit: Option<Duration>, channel: &Channel) -> Option<IdleLimit> {
    let limit = limit.filter(|_| channel.progress.in_transaction() || !channel.progress.autocommits());
    limit.map(|limit| IdleLimit::new(limit, Duration::ZERO))
}

/// Waits for more of the reply, unless the client has gone.
pub(super) async fn await_bytes(conn: &mut ClientConn, channel: &mut Channel) -> Result<(), Fault> {
    let mut deadline = None;
    poll_fn(|cx| {
        if let Poll::Ready(read) = channel.link.poll_fill(cx) {
            return Poll::Ready(read.map_err(Fault::backend));
        }
        // A driver may send `COM_QUIT` before it hangs up, so unread commands do not show that it is still there.
        while !conn.has_finished {
            conn.has_finished = ready!(conn.link.poll_fill(cx)).is_err();
        }
        ready!(conn.alarm.poll_until(cx, *deadline.get_or_insert_with(|| Instant::now() + HANG_UP_GRACE)));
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
async fn upload(conn: &mut ClientConn, channel: &mut Channel, mut sequence: u8, limit: Duration) -> Result<(), Fault> {
    let mut has_ended = false;
    while !has_ended {
        let reading = conn.read_piece(limit, |piece| {
            has_ended = piece.first_packet_length() == Some(0);
            renumber(piece, &mut channel.out, &mut sequence);
        });
        let read = reading.await;
        conn.stage = Stage::Replying;
        read?;
        if has_ended || conn.link.unread().len() < holdup_wire::HEADER_BYTES {
            channel.flush().await?;
        }
    }
    Ok(())
}
