//! Follows one reply, a message at a time, to learn where it ends.

use crate::fields::Fields;
use crate::outcome::{EOF, ERR, OK};
use crate::{Capabilities, Command, Completion, MAX_PAYLOAD_BYTES, ProtocolError, StatementId, Status};

const FILE_REQUEST: u8 = 0xFB;

/// What one message of a reply is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// The number of columns, which starts a result set.
    ColumnCount,
    /// The description of a column or parameter.
    Definition {
        /// Whether it completes its list.
        last: bool,
    },
    /// The EOF after a list of definitions, without `DEPRECATE_EOF`.
    DefinitionsEnd,
    /// A row, text or binary.
    Row,
    /// The end of a result set, or of the rows that a cursor gave this time.
    RowsEnd(Completion),
    /// An OK packet.
    Done(Completion),
    /// An ERR packet. It always ends the reply.
    Error,
    /// The start of the answer to a prepare.
    Prepared {
        /// The new statement.
        id: StatementId,
        /// How many placeholders it has.
        parameters: u16,
        /// How many conditions the prepare raised.
        warnings: u16,
    },
    /// `LOAD DATA LOCAL` wants a file: the client sends messages up to an empty one, and the reply goes on.
    FileRequest,
    /// The line of text that answers `COM_STATISTICS`.
    Text,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Next {
    Result,
    Prepared,
    Text,
    Definitions { left: u64, then: AfterDefinitions },
    DefinitionsEnd(AfterDefinitions),
    Rows,
    Nothing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum AfterDefinitions {
    Rows,
    /// A prepare describes its parameters first.
    Columns(u16),
    Nothing,
}

/// The state of the reply to one command.
#[derive(Debug, Clone, Copy)]
pub struct Reply {
    capabilities: Capabilities,
    next: Next,
    cursor_requested: bool,
    /// False under `resultset_metadata = NONE`, which leaves out the definitions but not their EOF.
    has_definitions: bool,
}

impl Reply {
    /// How much of each message [`Reply::follow`] needs to see.
    pub const HEAD_BYTES: usize = 32;

    /// Awaits the reply to `command`, on a connection that agreed on `capabilities`.
    pub fn to(command: Command, capabilities: Capabilities) -> Self {
        let next = match command {
            _ if !command.is_answered() => Next::Nothing,
            Command::Prepare => Next::Prepared,
            Command::Statistics => Next::Text,
            Command::Fetch(_) | Command::FieldList => Next::Rows,
            _ => Next::Result,
        };
        let cursor_requested = matches!(command, Command::Execute { cursor: true, .. });
        Self { capabilities, next, cursor_requested, has_definitions: true }
    }

    /// Whether the reply has no more messages to come.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.next == Next::Nothing
    }

    /// Takes the next message, given the length of its first packet and the start of its payload.
    #[inline]
    pub fn follow(&mut self, length: usize, head: &[u8]) -> Result<Part, ProtocolError> {
        let first = head.first().copied();
        // A row can start with the EOF marker too, but only as the length of a value of 16 MB or more.
        let is_terminator = first == Some(EOF) && length < MAX_PAYLOAD_BYTES;
        if self.next == Next::Rows && !is_terminator && first != Some(ERR) {
            return Ok(Part::Row);
        }
        self.follow_structure(head, is_terminator)
    }

    fn follow_structure(&mut self, head: &[u8], is_terminator: bool) -> Result<Part, ProtocolError> {
        if head.first() == Some(&ERR) {
            self.next = Next::Nothing;
            return Ok(Part::Error);
        }
        match self.next {
            Next::Result | Next::Rows if is_terminator => {
                Ok(Part::RowsEnd(self.end_result(Completion::parse_rows_end(head, self.capabilities)?)))
            }
            Next::Result => self.start_result(head),
            Next::Prepared => self.start_prepared(head),
            Next::Text => {
                self.next = Next::Nothing;
                Ok(Part::Text)
            }
            Next::Definitions { left, then } => {
                self.expect_definitions(left - 1, then);
                Ok(Part::Definition { last: left == 1 })
            }
            Next::DefinitionsEnd(then) if is_terminator => {
                let completion = Completion::parse_rows_end(head, self.capabilities)?;
                // The flag alone is not enough: a cursor inside a stored procedure can leave it set.
                if self.cursor_requested && completion.status.contains(Status::SERVER_STATUS_CURSOR_EXISTS) {
                    return Ok(Part::RowsEnd(self.end_result(completion)));
                }
                self.after_definitions(then);
                Ok(Part::DefinitionsEnd)
            }
            Next::DefinitionsEnd(_) | Next::Rows => Err(ProtocolError::Expected("an EOF packet")),
            Next::Nothing => Err(ProtocolError::Expected("no more packets in this reply")),
        }
    }

    fn start_result(&mut self, head: &[u8]) -> Result<Part, ProtocolError> {
        match head.first() {
            Some(&OK) => Ok(Part::Done(self.end_result(Completion::parse_ok(head)?.0))),
            Some(&FILE_REQUEST) => Ok(Part::FileRequest),
            _ => {
                let mut fields = Fields(head);
                let columns = fields.number()?;
                self.read_metadata_flag(fields);
                self.expect_definitions(columns, AfterDefinitions::Rows);
                Ok(Part::ColumnCount)
            }
        }
    }

    fn start_prepared(&mut self, head: &[u8]) -> Result<Part, ProtocolError> {
        let mut fields = Fields(head);
        if fields.u8()? != OK {
            return Err(ProtocolError::Expected("the answer to a prepare"));
        }
        let (id, columns, parameters) = (StatementId(fields.u32()?), fields.u16()?, fields.u16()?);
        let warnings = fields.u8().and_then(|_| fields.u16()).unwrap_or(0);
        self.read_metadata_flag(fields);
        match parameters {
            0 => self.after_definitions(AfterDefinitions::Columns(columns)),
            _ => self.expect_definitions(parameters.into(), AfterDefinitions::Columns(columns)),
        }
        Ok(Part::Prepared { id, parameters, warnings })
    }

    fn read_metadata_flag(&mut self, mut fields: Fields<'_>) {
        let optional = self.capabilities.contains(Capabilities::CLIENT_OPTIONAL_RESULTSET_METADATA);
        self.has_definitions = !(optional && fields.u8() == Ok(0));
    }

    fn expect_definitions(&mut self, left: u64, then: AfterDefinitions) {
        if left > 0 && self.has_definitions {
            self.next = Next::Definitions { left, then };
        } else if self.capabilities.contains(Capabilities::CLIENT_DEPRECATE_EOF) {
            self.after_definitions(then);
        } else {
            self.next = Next::DefinitionsEnd(then);
        }
    }

    fn after_definitions(&mut self, then: AfterDefinitions) {
        match then {
            AfterDefinitions::Rows => self.next = Next::Rows,
            AfterDefinitions::Columns(0) | AfterDefinitions::Nothing => self.next = Next::Nothing,
            AfterDefinitions::Columns(count) => self.expect_definitions(count.into(), AfterDefinitions::Nothing),
        }
    }

    fn end_result(&mut self, completion: Completion) -> Completion {
        let more = completion.status.contains(Status::SERVER_MORE_RESULTS_EXISTS);
        self.next = if more { Next::Result } else { Next::Nothing };
        completion
    }
}
