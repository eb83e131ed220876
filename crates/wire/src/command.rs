//! What a client can ask of a server.

use mysql_common::constants::ColumnType;

use crate::fields::Fields;
use crate::{Capabilities, ProtocolError};

/// The first byte of each command.
#[allow(missing_docs, reason = "each is named after its variant of `Command`")]
pub mod code {
    pub const QUIT: u8 = 0x01;
    pub const USE_SCHEMA: u8 = 0x02;
    pub const QUERY: u8 = 0x03;
    pub const FIELD_LIST: u8 = 0x04;
    pub const STATISTICS: u8 = 0x09;
    pub const KILL: u8 = 0x0C;
    pub const PING: u8 = 0x0E;
    pub const CHANGE_USER: u8 = 0x11;
    pub(super) const BINLOG_DUMP: u8 = 0x12;
    pub const PREPARE: u8 = 0x16;
    pub const EXECUTE: u8 = 0x17;
    pub const LONG_DATA: u8 = 0x18;
    pub const CLOSE_STATEMENT: u8 = 0x19;
    pub const RESET_STATEMENT: u8 = 0x1A;
    pub const SET_OPTION: u8 = 0x1B;
    pub const FETCH: u8 = 0x1C;
    pub(super) const BINLOG_DUMP_GTID: u8 = 0x1E;
    pub const RESET: u8 = 0x1F;
    pub(super) const CLONE: u8 = 0x20;
    pub(super) const GROUP_REPLICATION: u8 = 0x21;
    pub const MARIADB_BULK_EXECUTE: u8 = 0xFA;
}

/// How much of a command is read before any of it is forwarded. Query attributes must fit for the SQL to be found.
pub const COMMAND_HEAD_BYTES: usize = 32 * 1024;

/// A prepared statement's number on one connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StatementId(pub u32);

impl StatementId {
    /// MariaDB's name for the statement that was prepared last, so that an execute can be pipelined behind it.
    pub const LAST_PREPARED: Self = Self(u32::MAX);
}

/// A command, as far as its first bytes tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Command {
    /// `COM_QUIT`.
    Quit,
    /// `COM_INIT_DB`.
    UseSchema,
    /// `COM_QUERY`.
    Query,
    /// `COM_FIELD_LIST`.
    FieldList,
    /// `COM_STATISTICS`.
    Statistics,
    /// `COM_PROCESS_KILL`, with the connection's id.
    Kill(u32),
    /// `COM_PING`.
    Ping,
    /// `COM_CHANGE_USER`.
    ChangeUser,
    /// `COM_RESET_CONNECTION`.
    Reset,
    /// `COM_SET_OPTION`.
    SetOption {
        /// Whether a query may have several statements from now on.
        multi_statements: bool,
    },
    /// `COM_STMT_PREPARE`.
    Prepare,
    /// `COM_STMT_EXECUTE`, or MariaDB's bulk form of it.
    Execute {
        /// The statement to run.
        id: StatementId,
        /// Whether the client asks to fetch the rows later.
        cursor: bool,
    },
    /// `COM_STMT_SEND_LONG_DATA`.
    LongData(StatementId),
    /// `COM_STMT_FETCH`.
    Fetch(StatementId),
    /// `COM_STMT_RESET`.
    ResetStatement(StatementId),
    /// `COM_STMT_CLOSE`.
    CloseStatement(StatementId),
    /// Replication or cloning: from here on the connection speaks a protocol of its own.
    Stream,
    /// Anything else, known to the server or not. It is answered like a query.
    Other,
}

impl Command {
    /// Classifies a command by the start of its payload. A malformed one is [`Command::Other`]: the server objects.
    pub fn parse(head: &[u8]) -> Self {
        let Some((&first, rest)) = head.split_first() else { return Self::Other };
        let argument = Fields(rest).u32().ok();
        let statement = |command: fn(StatementId) -> Self| argument.map_or(Self::Other, |id| command(StatementId(id)));
        match first {
            code::QUERY => Self::Query,
            code::EXECUTE => match (argument, rest.get(4)) {
                (Some(id), Some(flags)) => Self::Execute { id: StatementId(id), cursor: flags & 0b111 != 0 },
                _ => Self::Other,
            },
            code::MARIADB_BULK_EXECUTE => statement(|id| Self::Execute { id, cursor: false }),
            code::PREPARE => Self::Prepare,
            code::CLOSE_STATEMENT => statement(Self::CloseStatement),
            code::RESET_STATEMENT => statement(Self::ResetStatement),
            code::FETCH => statement(Self::Fetch),
            code::LONG_DATA => statement(Self::LongData),
            code::PING => Self::Ping,
            code::QUIT => Self::Quit,
            code::USE_SCHEMA => Self::UseSchema,
            code::FIELD_LIST => Self::FieldList,
            code::STATISTICS => Self::Statistics,
            code::KILL => argument.map_or(Self::Other, Self::Kill),
            code::CHANGE_USER => Self::ChangeUser,
            code::RESET => Self::Reset,
            code::SET_OPTION => {
                Fields(rest).u16().map_or(Self::Other, |option| Self::SetOption { multi_statements: option == 0 })
            }
            code::BINLOG_DUMP | code::BINLOG_DUMP_GTID | code::CLONE | code::GROUP_REPLICATION => Self::Stream,
            _ => Self::Other,
        }
    }

    /// Whether the server replies to the command.
    pub fn is_answered(self) -> bool {
        !matches!(self, Self::Quit | Self::LongData(_) | Self::CloseStatement(_))
    }

    /// The prepared statement that the command is about.
    pub fn statement(self) -> Option<StatementId> {
        match self {
            Self::Execute { id, .. }
            | Self::LongData(id)
            | Self::Fetch(id)
            | Self::ResetStatement(id)
            | Self::CloseStatement(id) => Some(id),
            _ => None,
        }
    }

    /// Where the command's SQL starts in its payload, if it has any and `head` reaches that far.
    pub fn text_start(self, head: &[u8], capabilities: Capabilities) -> Option<usize> {
        match self {
            Self::Query => query_text_start(head, capabilities).ok(),
            Self::Prepare => Some(1),
            _ => None,
        }
    }
}

/// The payload of a `COM_QUERY` without attributes.
pub fn query_payload(sql: &[u8], capabilities: Capabilities) -> Vec<u8> {
    let attributes: &[u8] = if capabilities.contains(Capabilities::CLIENT_QUERY_ATTRIBUTES) { &[0, 1] } else { &[] };
    [&[code::QUERY], attributes, sql].concat()
}

/// Where the SQL starts in a `COM_QUERY`, behind any query attributes.
fn query_text_start(head: &[u8], capabilities: Capabilities) -> Result<usize, ProtocolError> {
    let mut fields = Fields(head);
    fields.u8()?;
    if capabilities.contains(Capabilities::CLIENT_QUERY_ATTRIBUTES) {
        let count = usize::try_from(fields.number()?).map_err(|_| ProtocolError::Truncated)?;
        fields.number()?;
        if count > 0 {
            skip_attributes(&mut fields, count)?;
        }
    }
    Ok(head.len() - fields.0.len())
}

fn skip_attributes(fields: &mut Fields<'_>, count: usize) -> Result<(), ProtocolError> {
    let nulls = fields.take(count.div_ceil(8))?;
    fields.u8()?;
    let mut declarations = *fields;
    for _ in 0..count {
        fields.u16()?;
        fields.string()?;
    }
    for index in 0..count {
        let kind = declarations.u16()? as u8;
        declarations.string()?;
        if nulls[index / 8] & (1 << (index % 8)) == 0 {
            skip_value(fields, kind)?;
        }
    }
    Ok(())
}

fn skip_value(fields: &mut Fields<'_>, kind: u8) -> Result<(), ProtocolError> {
    use ColumnType::*;
    match ColumnType::try_from(kind) {
        Ok(MYSQL_TYPE_NULL) => fields.take(0),
        Ok(MYSQL_TYPE_TINY) => fields.take(1),
        Ok(MYSQL_TYPE_SHORT | MYSQL_TYPE_YEAR) => fields.take(2),
        Ok(MYSQL_TYPE_LONG | MYSQL_TYPE_INT24 | MYSQL_TYPE_FLOAT) => fields.take(4),
        Ok(MYSQL_TYPE_LONGLONG | MYSQL_TYPE_DOUBLE) => fields.take(8),
        _ => fields.string(),
    }
    .map(drop)
}
