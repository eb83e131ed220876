//! Follows both directions of a relayed connection after login, without changing a byte.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::sql::{Dialect, QueryText, Scanner, Summary, TagKeys};
use crate::{
    COMMAND_HEAD_BYTES, Capabilities, Command, Framer, HEADER_BYTES, OkPacket, Part, Piece, ProtocolError, Reply,
    StatementId, Status, query_payload, write_message,
};

/// Past this many unanswered commands, the client's next ones wait in its socket.
const MAX_PIPELINED_COMMANDS: usize = 128;

/// An ERR packet has no status flags. This statement returns them, and leaves the warnings and counts as they were.
const STATUS_PROBE: &[u8] = b"SHOW WARNINGS LIMIT 0";

/// Enough for any report of session changes that a real statement causes.
const WHOLE_OK_BYTES: usize = COMMAND_HEAD_BYTES;

/// Hears when the server starts and stops working for the client.
pub trait Observer {
    /// The server has a command to work on. A long command is announced early with an empty summary, then again.
    fn started(&mut self, summary: &Summary);

    /// The server has answered it.
    fn finished(&mut self, finished: Finished);

    /// The text of a query, or of a statement to prepare, is passing.
    fn saw(&mut self, _summary: &Summary, _query: &QueryText<'_>) {}
}

/// How a command ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Finished {
    /// Whether the reply was an error.
    pub failed: bool,
    /// How many transactions it opened.
    pub transactions: u32,
    /// Whether a transaction is open now, or may be.
    pub in_transaction: bool,
}

/// What to do with the first bytes of the backend's output. Zero bytes means that more are needed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// Send them to the client.
    Forward(usize),
    /// Send these bytes in their place. Only the probe causes this.
    Replace(usize, Vec<u8>),
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would be an allocation for each command")]
enum Awaited {
    Command(Command, Summary),
    Probe,
}

/// One client's session with one backend connection.
#[derive(Debug)]
pub struct Conversation {
    capabilities: Capabilities,
    dialect: Dialect,
    status: Status,
    scanner: Scanner,
    statements: HashMap<StatementId, Summary>,
    client: Framer,
    backend: Framer,
    /// The command that is still arriving, and whether its text is being scanned.
    arriving: Option<(Command, bool)>,
    awaited: VecDeque<Awaited>,
    reply: Reply,
    outcome: Finished,
    uploading: bool,
    probe_due: bool,
    /// Session changes that the server reported to the probe and not to the client.
    owed_report: Vec<u8>,
    /// Whether the backend's current message belongs to a reply. It may also send an error unasked, then close.
    in_reply: bool,
    streaming: bool,
}

impl Conversation {
    /// Starts after a login that agreed on `capabilities` and ended with `status`.
    pub fn new(capabilities: Capabilities, dialect: Dialect, status: Status, tag_keys: Arc<TagKeys>) -> Self {
        Self {
            capabilities,
            dialect,
            status,
            scanner: Scanner::new(tag_keys),
            statements: HashMap::new(),
            client: Framer::default(),
            backend: Framer::default(),
            arriving: None,
            awaited: VecDeque::with_capacity(1),
            reply: Reply::to(Command::Quit, capabilities),
            outcome: Finished::default(),
            uploading: false,
            probe_due: false,
            owed_report: Vec::new(),
            in_reply: false,
            streaming: false,
        }
    }

    /// Whether every command has been answered in full.
    pub fn is_quiet(&self) -> bool {
        self.awaited.is_empty() && self.client.is_between_messages() && self.backend.is_between_messages()
    }

    /// Whether the server owes a reply.
    pub fn awaits_reply(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Whether the server is waiting for the rest of something from a client of which `unread` is left over.
    pub fn is_client_mid_message(&self, unread: &[u8]) -> bool {
        self.awaited.is_empty() && (!unread.is_empty() || !self.client.is_between_messages())
    }

    /// Whether `unread` starts with a `COM_CHANGE_USER`, which the caller must relay as a login once all is quiet.
    pub fn is_change_user(&self, unread: &[u8]) -> bool {
        let at_command = self.client.is_between_messages() && !self.uploading && !self.streaming;
        at_command
            && crate::Header::parse(unread).is_some_and(|header| header.length > 0)
            && unread.get(HEADER_BYTES..=HEADER_BYTES).map(Command::parse) == Some(Command::ChangeUser)
    }

    /// A packet to send to the backend before any more of the client's bytes.
    pub fn take_probe(&mut self) -> Option<Vec<u8>> {
        std::mem::take(&mut self.probe_due).then(|| {
            let mut packet = Vec::new();
            write_message(&mut packet, &mut 0, &query_payload(STATUS_PROBE, self.capabilities));
            packet
        })
    }

    /// Reads the client's bytes, and returns how many of them to forward. The rest must be offered again.
    pub fn client_bytes(&mut self, bytes: &[u8], observer: &mut impl Observer) -> usize {
        let mut used = 0;
        while !self.streaming {
            let rest = &bytes[used..];
            let pipeline_is_full = self.awaited.len() >= MAX_PIPELINED_COMMANDS;
            if self.probe_due || pipeline_is_full || self.is_change_user(rest) {
                return used;
            }
            let head = if self.uploading { 0 } else { COMMAND_HEAD_BYTES };
            let Some(piece) = self.client.next(rest, head) else { return used };
            used += piece.size();
            if self.uploading {
                self.uploading = piece.first_packet_length() != Some(0);
            } else {
                self.read_command(piece, observer);
            }
        }
        bytes.len()
    }

    fn read_command(&mut self, piece: Piece<'_>, observer: &mut impl Observer) {
        let mut text = piece.payload;
        if piece.starts_message {
            let command = Command::parse(text);
            let text_start = command.text_start(text, self.capabilities);
            if let Some(start) = text_start {
                self.scanner.start(self.dialect.with_status(self.status));
                text = &text[start..];
            }
            self.arriving = Some((command, text_start.is_some()));
            if !piece.ends_message && self.awaited.is_empty() && command.is_answered() {
                observer.started(&Summary::default());
            }
        }
        let Some((command, scanned)) = self.arriving else { return };
        if scanned {
            self.scanner.feed(text);
        }
        let summary = match (scanned, piece.ends_message) {
            (true, true) => self.scanner.finish(),
            (true, false) => self.scanner.so_far(),
            (false, _) => Summary::default(),
        };
        // The first piece has all the text that a fingerprint covers.
        if piece.starts_message && summary.fingerprint.is_some() {
            let (is_prepared, dialect) = (command == Command::Prepare, self.dialect.with_status(self.status));
            observer.saw(&summary, &QueryText { sql: text, is_whole: piece.ends_message, is_prepared, dialect });
        }
        if piece.ends_message {
            self.arriving = None;
            self.awaited.push_back(Awaited::Command(command, summary));
            if self.awaited.len() == 1 {
                self.start_next(observer);
            }
        }
    }

    /// Commands take effect in the order that the server reaches them, which may be long after they were read.
    fn start_next(&mut self, observer: &mut impl Observer) {
        self.skip_unanswered();
        let Some(Awaited::Command(command, summary)) = self.awaited.front_mut() else { return };
        self.reply = Reply::to(*command, self.capabilities);
        if let Some(prepared) = command.statement().and_then(|id| self.statements.get(&id)) {
            *summary = *prepared;
        }
        match command {
            Command::Query | Command::Execute { .. } => observer.started(summary),
            Command::Stream => {
                self.streaming = true;
                observer.finished(Finished::default());
            }
            _ => observer.started(&summary.only_tag()),
        }
    }

    fn skip_unanswered(&mut self) {
        while let Some(&Awaited::Command(command, _)) = self.awaited.front()
            && !command.is_answered()
        {
            if let Command::CloseStatement(id) = command {
                self.statements.remove(&id);
            }
            self.awaited.pop_front();
        }
    }

    /// Reads the backend's bytes, and says what to do with the first of them. The rest must be offered again.
    pub fn backend_bytes(&mut self, bytes: &[u8], observer: &mut impl Observer) -> Result<Verdict, ProtocolError> {
        if self.streaming {
            return Ok(Verdict::Forward(bytes.len()));
        }
        let probing = self.is_probing();
        let head = if probing || !self.owed_report.is_empty() { WHOLE_OK_BYTES } else { Reply::HEAD_BYTES };
        let mut used = 0;
        while let Some(piece) = self.backend.next(&bytes[used..], head) {
            let mut amended = None;
            if let Some(length) = piece.first_packet_length() {
                self.in_reply = !self.awaited.is_empty();
                if self.in_reply {
                    match self.reply.follow(length, piece.payload)? {
                        Part::Row => {}
                        part => {
                            self.note(part)?;
                            amended = self.hand_on_report(part, piece)?;
                        }
                    }
                }
            }
            let before = used;
            used += piece.size();
            let ends_reply = piece.ends_message && self.in_reply && self.reply.is_complete();
            if ends_reply {
                self.finish_reply(observer);
            }
            if let Some(packet) = amended {
                return Ok(Verdict::Replace(used, [&bytes[..before], &packet].concat()));
            }
            if ends_reply && (self.streaming || self.is_probing() != probing) {
                break;
            }
        }
        Ok(if probing && used > 0 { Verdict::Replace(used, Vec::new()) } else { Verdict::Forward(used) })
    }

    /// The server reports what a failed statement changed in its next OK packet, and that is the probe's. The client
    /// gets the report in its own next one, as it would have. Returns that packet.
    fn hand_on_report(&mut self, part: Part, piece: Piece<'_>) -> Result<Option<Vec<u8>>, ProtocolError> {
        let ends_rows = match part {
            Part::Done(_) => false,
            Part::RowsEnd(_) if self.capabilities.contains(Capabilities::CLIENT_DEPRECATE_EOF) => true,
            _ => return Ok(None),
        };
        let concerned = piece.ends_message && (self.is_probing() || !self.owed_report.is_empty());
        let Some(mut header) = piece.header.filter(|_| concerned) else { return Ok(None) };
        let ok = OkPacket::parse(piece.payload)?;
        self.owed_report.extend_from_slice(ok.report);
        if self.is_probing() {
            let excess = self.owed_report.len() > WHOLE_OK_BYTES;
            self.owed_report.drain(..if excess { self.owed_report.len() - ok.report.len() } else { 0 });
            return Ok(None);
        }
        let (mut payload, mut packet) = (Vec::new(), Vec::new());
        OkPacket { report: &std::mem::take(&mut self.owed_report), ..ok }.write(
            &mut payload,
            ends_rows,
            self.capabilities,
        );
        write_message(&mut packet, &mut header.sequence, &payload);
        Ok(Some(packet))
    }

    fn is_probing(&self) -> bool {
        matches!(self.awaited.front(), Some(Awaited::Probe))
    }

    fn note(&mut self, part: Part) -> Result<(), ProtocolError> {
        match part {
            Part::Done(completion) | Part::RowsEnd(completion) => {
                let opened = completion.status - self.status;
                self.outcome.transactions += u32::from(opened.contains(Status::SERVER_STATUS_IN_TRANS));
                self.status = completion.status;
            }
            Part::Error => self.outcome.failed = true,
            Part::Prepared { id, .. } => {
                if let Some(Awaited::Command(_, summary)) = self.awaited.front() {
                    self.statements.extend([(id, *summary), (StatementId::LAST_PREPARED, *summary)]);
                }
            }
            // The server would take a pipelined command for the file's contents.
            Part::FileRequest if self.awaited.len() > 1 || self.arriving.is_some() => {
                return Err(ProtocolError::Expected("no command pipelined behind LOAD DATA LOCAL"));
            }
            Part::FileRequest => self.uploading = true,
            _ => {}
        }
        Ok(())
    }

    fn finish_reply(&mut self, observer: &mut impl Observer) {
        self.uploading = false;
        let in_transaction = self.status.contains(Status::SERVER_STATUS_IN_TRANS);
        let status_is_unknown = match self.awaited.pop_front() {
            Some(Awaited::Command(Command::Query | Command::Execute { .. }, summary)) if self.outcome.failed => {
                in_transaction || !self.status.contains(Status::SERVER_STATUS_AUTOCOMMIT) || !summary.is_lone_dml()
            }
            Some(Awaited::Command(Command::Reset, _)) if !self.outcome.failed => {
                self.statements.clear();
                false
            }
            _ => false,
        };
        // Behind a pipelined command the probe would come too late, and that command's reply tells the status anyway.
        if status_is_unknown {
            self.skip_unanswered();
            if self.awaited.is_empty() && self.arriving.is_none() {
                self.awaited.push_back(Awaited::Probe);
                self.reply = Reply::to(Command::Query, self.capabilities);
                self.probe_due = true;
                return;
            }
        }
        let in_transaction = in_transaction || (status_is_unknown && !self.awaited.is_empty());
        observer.finished(Finished { in_transaction, ..std::mem::take(&mut self.outcome) });
        self.start_next(observer);
    }
}
