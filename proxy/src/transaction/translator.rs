//! Rewrites a reply from the form that pooled connections use into the one that the client agreed on.
//!
//! The backend always has `DEPRECATE_EOF` and tracks everything. Rows pass through unread.

use holdup_wire::sql::Step;
use holdup_wire::{
    COMMAND_HEAD_BYTES, Capabilities, Change, Command, Completion, Framer, HEADER_BYTES, Header, OkPacket, Part, Piece,
    ProtocolError, Reply, ServerError, StatementId, Status, Substitutions, set_statement_id, write_message,
};

use super::counts::Tally;
use super::diagnostics::Listings;
use crate::backend::{Progress, Scope, Variables};

/// How one reply differs from the usual.
#[derive(Default)]
pub(super) struct Treatment {
    pub(super) substitutions: Substitutions,
    /// The id under which the client will know the statement that is being prepared.
    pub(super) statement_id: Option<StatementId>,
    /// The backend has the client's tracking settings for this statement, so its reports are right as they are.
    pub(super) has_own_tracking: bool,
    pub(super) keeps_report: bool,
    /// It changes accounts, global variables or definitions, perhaps of these stored programs.
    pub(super) administers: Option<Box<Scope>>,
    /// It was prepared in another schema than the current one.
    pub(super) visits_schema: bool,
    /// The server's own list of conditions has been emptied, and these rows are added to it.
    pub(super) listings: Listings,
    /// The statement is not cancelled if its client hangs up.
    pub(super) outlives_client: bool,
    /// An error leaves nothing of it committed.
    pub(super) is_atomic: bool,
}

/// What a reply showed.
#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) error: Option<ServerError>,
    /// The end of its last result, and whether that had rows.
    pub(super) last: Option<(Completion, bool)>,
    /// Of its last statement.
    pub(super) warnings: u16,
    /// In its last result set.
    pub(super) rows: Option<u64>,
    pub(super) tally: Tally,
    pub(super) has_insert_id: bool,
    pub(super) prepared: Option<(StatementId, u16)>,
    pub(super) variables: Vec<(String, String)>,
    pub(super) schema: Option<String>,
    pub(super) changed_something: bool,
    /// What the client was told of these changes, if the treatment keeps it.
    pub(super) report: Vec<u8>,
}

impl Seen {
    pub(super) fn note(&mut self, change: &Change<'_>) {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match *change {
            // The server sets these itself: MySQL the first with every statement, MariaDB the second with every commit.
            Change::Variable { name: b"statement_id" | b"last_gtid", .. } => {}
            Change::Variable { name, value } => self.variables.push((text(name), text(value))),
            Change::Schema(name) => self.schema = Some(text(name)),
            Change::Something => self.changed_something = true,
            _ => {}
        }
    }

    pub(super) fn leaves_cursor(&self) -> bool {
        let status =
            self.last.filter(|_| self.error.is_none()).map_or(Status::empty(), |(completion, _)| completion.status);
        status.contains(Status::SERVER_STATUS_CURSOR_EXISTS) && !status.contains(Status::SERVER_STATUS_LAST_ROW_SENT)
    }
}

/// Why [`Translator::translate`] stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    NeedsBytes,
    /// The client must send a file, whose first packet has this number on the backend's leg.
    Upload(u8),
    Complete,
}

/// Where a translation writes, and what it keeps up to date.
pub(super) struct Sink<'a> {
    pub(super) out: &'a mut Vec<u8>,
    pub(super) sequence: &'a mut u8,
    pub(super) owed_report: &'a mut Vec<u8>,
    pub(super) progress: &'a mut Progress,
}

pub(super) struct Translator<'a> {
    client: Capabilities,
    variables: &'a Variables,
    treatment: &'a Treatment,
    steps: &'a [Step],
    command: Command,
    reply: Reply,
    framer: Framer,
    /// For the EOF packets that the backend does not send.
    status: Status,
    /// A classic client is owed an EOF after the columns, unless a cursor's end takes its place.
    owes_eof: bool,
    /// Where that EOF's flags are in the output, while it has not been sent.
    eof_status_at: Option<usize>,
    pub(super) seen: Seen,
}

impl<'a> Translator<'a> {
    pub(super) fn new(
        command: Command,
        (client, backend): (Capabilities, Capabilities),
        (variables, status): (&'a Variables, Status),
        (treatment, steps): (&'a Treatment, &'a [Step]),
    ) -> Self {
        let (reply, framer, seen) = (Reply::to(command, backend), Framer::default(), Seen::default());
        Self {
            client,
            variables,
            treatment,
            steps,
            command,
            reply,
            framer,
            status,
            owes_eof: false,
            eof_status_at: None,
            seen,
        }
    }

    /// Returns how many of the backend's bytes it used. The rest must be offered again.
    pub(super) fn translate(&mut self, bytes: &[u8], sink: &mut Sink<'_>) -> Result<(usize, Pause), ProtocolError> {
        let mut used = 0;
        self.eof_status_at = None;
        while let Some(piece) = self.framer.next(&bytes[used..], COMMAND_HEAD_BYTES) {
            used += piece.size();
            let part =
                piece.first_packet_length().map(|length| self.reply.follow(length, piece.payload)).transpose()?;
            match part {
                None => pass(piece, sink),
                Some(Part::Row) => {
                    self.pay_eof(sink);
                    self.seen.rows = Some(self.seen.rows.unwrap_or(0) + 1);
                    pass(piece, sink);
                }
                Some(Part::FileRequest) => {
                    pass(whole(piece)?, sink);
                    return Ok((used, Pause::Upload(piece.header.map_or(0, |header| header.sequence.wrapping_add(1)))));
                }
                Some(part) => self.structure(part, piece, sink)?,
            }
            if piece.ends_message && self.reply.is_complete() {
                return Ok((used, Pause::Complete));
            }
        }
        Ok((used, Pause::NeedsBytes))
    }

    fn structure(&mut self, part: Part, piece: Piece<'_>, sink: &mut Sink<'_>) -> Result<(), ProtocolError> {
        match part {
            Part::Done(_) => self.end_result(whole(piece)?.payload, false, sink)?,
            Part::RowsEnd(completion) => {
                let has_cursor = completion.status.contains(Status::SERVER_STATUS_CURSOR_EXISTS);
                self.owes_eof &= !(has_cursor && matches!(self.command, Command::Execute { cursor: true, .. }));
                self.pay_eof(sink);
                // Drivers look there for the flag that marks a procedure's OUT parameters.
                if let Some(field) = self.eof_status_at.take().and_then(|at| sink.out.get_mut(at..at + 2)) {
                    let status = completion.status - Status::SERVER_SESSION_STATE_CHANGED;
                    field.copy_from_slice(&status.bits().to_le_bytes());
                }
                if !self.treatment.listings.is_empty() {
                    self.list_conditions(sink);
                }
                self.end_result(whole(piece)?.payload, true, sink)?;
            }
            Part::Error => {
                self.pay_eof(sink);
                (self.seen.error, self.seen.warnings) = (ServerError::parse(piece.payload), 0);
                pass(piece, sink);
            }
            Part::Prepared { id, parameters, warnings } => {
                (self.seen.prepared, self.seen.warnings) = (Some((id, parameters)), warnings);
                let mut payload = whole(piece)?.payload.to_vec();
                set_statement_id(&mut payload, self.treatment.statement_id.unwrap_or(id));
                write_message(sink.out, sink.sequence, &payload);
            }
            Part::Definition { last } => {
                if self.treatment.substitutions.is_empty() {
                    pass(whole(piece)?, sink);
                } else {
                    write_message(
                        sink.out,
                        sink.sequence,
                        &self.treatment.substitutions.restore_names(whole(piece)?.payload)?,
                    );
                }
                self.owes_eof = last && !self.client.contains(Capabilities::CLIENT_DEPRECATE_EOF);
                if self.command == Command::Prepare {
                    self.pay_eof(sink);
                }
            }
            Part::ColumnCount => {
                self.seen.rows = Some(0);
                pass(piece, sink);
            }
            _ => pass(piece, sink),
        }
        Ok(())
    }

    /// The client's earlier conditions count only until a statement of this query raises its own.
    #[cold]
    fn list_conditions(&self, sink: &mut Sink<'_>) {
        let tally = &self.seen.tally;
        let due = self.treatment.listings.iter().filter(|(index, _)| *index == tally.finished && !tally.has_warnings);
        due.flat_map(|(_, rows)| rows).for_each(|row| write_message(sink.out, sink.sequence, row));
    }

    #[inline]
    fn pay_eof(&mut self, sink: &mut Sink<'_>) {
        if std::mem::take(&mut self.owes_eof) {
            let warnings = if self.command == Command::Prepare { self.seen.warnings } else { 0 };
            let completion = Completion { warnings, ..Completion::with_status(self.status) };
            self.write(OkPacket { completion, info: &[], report: &[] }, true, sink);
            self.eof_status_at = Some(sink.out.len() - 2);
        }
    }

    fn end_result(&mut self, payload: &[u8], ends_rows: bool, sink: &mut Sink<'_>) -> Result<(), ProtocolError> {
        let ok = OkPacket::parse(payload)?;
        let tracks = self.client.contains(Capabilities::CLIENT_SESSION_TRACK);
        sink.progress.note_status(ok.completion.status);
        for change in ok.changes() {
            let (change, encoded) = change?;
            sink.progress.note(&change);
            self.seen.note(&change);
            if (tracks || self.treatment.keeps_report)
                && (self.treatment.has_own_tracking || self.variables.reports(&change))
            {
                sink.owed_report.extend_from_slice(encoded);
            }
        }
        if self.treatment.keeps_report {
            self.seen.report.clone_from(sink.owed_report);
        }
        // A classic EOF has no room for a report, which then waits for the next OK packet.
        let has_room = !ends_rows || self.client.contains(Capabilities::CLIENT_DEPRECATE_EOF);
        let report = if has_room || sink.owed_report.len() > COMMAND_HEAD_BYTES {
            std::mem::take(sink.owed_report)
        } else {
            Vec::new()
        };
        self.write(OkPacket { report: &report, ..ok }, ends_rows, sink);

        self.seen.tally.follow(self.steps, &ok, self.seen.rows.filter(|_| ends_rows), self.variables);
        self.seen.has_insert_id |= ok.completion.insert_id != 0;
        (self.seen.last, self.seen.warnings) = (Some((ok.completion, ends_rows)), ok.completion.warnings);
        self.status =
            ok.completion.status & (self.status | Status::SERVER_STATUS_IN_TRANS | Status::SERVER_STATUS_AUTOCOMMIT);
        Ok(())
    }

    fn write(&self, ok: OkPacket<'_>, ends_rows: bool, sink: &mut Sink<'_>) {
        // It is far shorter than a full packet, so its header can be filled in afterwards.
        let start = sink.out.len();
        sink.out.extend_from_slice(&[0; HEADER_BYTES]);
        ok.write(sink.out, ends_rows, self.client);
        let header = Header { length: sink.out.len() - start - HEADER_BYTES, sequence: *sink.sequence };
        sink.out[start..][..HEADER_BYTES].copy_from_slice(&header.to_bytes());
        *sink.sequence = sink.sequence.wrapping_add(1);
    }
}

fn whole(piece: Piece<'_>) -> Result<Piece<'_>, ProtocolError> {
    if piece.ends_message { Ok(piece) } else { Err(ProtocolError::Expected("only rows to be longer than 32 KiB")) }
}

/// Packets are numbered anew, as the two legs differ by the EOF packets.
#[inline]
pub(super) fn renumber(piece: Piece<'_>, out: &mut Vec<u8>, sequence: &mut u8) {
    if let Some(header) = piece.header {
        out.extend_from_slice(&Header { sequence: *sequence, ..header }.to_bytes());
        *sequence = sequence.wrapping_add(1);
    }
    out.extend_from_slice(piece.payload);
}

#[inline]
fn pass(piece: Piece<'_>, sink: &mut Sink<'_>) {
    renumber(piece, sink.out, sink.sequence);
}
