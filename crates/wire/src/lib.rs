//! The MySQL protocol and SQL scanning as plain state machines.
//!
//! Nothing here owns a socket or reads a clock: bytes go in, split anywhere, and facts come out.
//! Rows are never decoded, and no message has to fit in memory.

mod command;
mod conversation;
mod fields;
mod frame;
mod handshake;
mod outcome;
mod reply;
mod rewrite;
pub mod sql;
mod tracking;

pub use command::{COMMAND_HEAD_BYTES, Command, StatementId, code, query_payload};
pub use conversation::{Conversation, Finished, Observer, Verdict};
pub use frame::{Framer, HEADER_BYTES, Header, MAX_PAYLOAD_BYTES, Piece, write_message};
pub use handshake::{AuthReply, Greeting, Login, LoginHead, MariadbCapabilities};
pub use mysql_common::constants::{CapabilityFlags as Capabilities, StatusFlags as Status};
pub use outcome::{Completion, ServerError};
pub use reply::{Part, Reply};
pub use rewrite::{
    ParameterTypes, Reframer, Substitutions, binary_condition_row, column_collation, column_count_payload, column_name,
    row_values, set_statement_id,
};
pub use tracking::{Change, OkPacket, schema_report};

/// Bytes that do not follow the MySQL protocol. The connection cannot be used after one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProtocolError {
    /// A packet ended in the middle of a field.
    #[error("a packet ends in the middle of a field")]
    Truncated,
    /// A packet of one kind came where another was due.
    #[error("expected {0}")]
    Expected(&'static str),
    /// The peer speaks a protocol older than MySQL 4.1's, or another protocol altogether.
    #[error("the peer does not speak the MySQL 4.1 protocol")]
    UnknownProtocol,
}
