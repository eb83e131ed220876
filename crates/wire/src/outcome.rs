//! The packets that end a result: OK, EOF and ERR.

use std::fmt;

use crate::fields::{Fields, put_number};
use crate::{Capabilities, ProtocolError, Status};

pub(crate) const OK: u8 = 0x00;
pub(crate) const EOF: u8 = 0xFE;
pub(crate) const ERR: u8 = 0xFF;

/// What an OK or EOF packet says about the statement that it ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Completion {
    /// Rows changed; zero after a result set.
    pub affected_rows: u64,
    /// The id of the row that was inserted. It is not always the value of `LAST_INSERT_ID()`.
    pub insert_id: u64,
    /// The session's status flags.
    pub status: Status,
    /// How many conditions `SHOW WARNINGS` would list.
    pub warnings: u16,
}

impl Completion {
    /// The completion of a statement that changed nothing.
    pub fn with_status(status: Status) -> Self {
        Self { affected_rows: 0, insert_id: 0, status, warnings: 0 }
    }

    /// Reads an OK packet up to its optional tail, and returns that too.
    pub(crate) fn parse_ok(payload: &[u8]) -> Result<(Self, Fields<'_>), ProtocolError> {
        let mut fields = Fields(payload);
        fields.u8()?;
        let (affected_rows, insert_id) = (fields.number()?, fields.number()?);
        let status = Status::from_bits_retain(fields.u16()?);
        Ok((Self { affected_rows, insert_id, status, warnings: fields.u16()? }, fields))
    }

    /// Reads the packet that ends a result set, in whichever form the session agreed on.
    pub(crate) fn parse_rows_end(payload: &[u8], capabilities: Capabilities) -> Result<Self, ProtocolError> {
        if capabilities.contains(Capabilities::CLIENT_DEPRECATE_EOF) {
            return Ok(Self::parse_ok(payload)?.0);
        }
        let mut fields = Fields(payload);
        fields.u8()?;
        let warnings = fields.u16()?;
        Ok(Self { warnings, ..Self::with_status(Status::from_bits_retain(fields.u16()?)) })
    }

    /// Appends the payload of an OK packet with no message.
    pub(crate) fn write_ok(&self, out: &mut Vec<u8>) {
        self.write_fields(out, OK);
    }

    /// Appends the payload of the packet that ends a result set.
    pub(crate) fn write_rows_end(&self, out: &mut Vec<u8>, capabilities: Capabilities) {
        if capabilities.contains(Capabilities::CLIENT_DEPRECATE_EOF) {
            return self.write_fields(out, EOF);
        }
        out.push(EOF);
        out.extend_from_slice(&self.warnings.to_le_bytes());
        out.extend_from_slice(&self.status.bits().to_le_bytes());
    }

    fn write_fields(&self, out: &mut Vec<u8>, marker: u8) {
        out.push(marker);
        put_number(out, self.affected_rows);
        put_number(out, self.insert_id);
        out.extend_from_slice(&self.status.bits().to_le_bytes());
        out.extend_from_slice(&self.warnings.to_le_bytes());
    }
}

/// An ERR packet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServerError {
    /// MySQL's error number.
    pub code: u16,
    /// The SQLSTATE. An error sent in place of the greeting has none.
    pub state: Option<[u8; 5]>,
    /// The message, in the session's result character set. It may quote a statement's literals.
    pub message: Vec<u8>,
}

impl ServerError {
    /// An error of the proxy's own.
    pub fn new(code: u16, state: &[u8; 5], message: impl fmt::Display) -> Self {
        Self { code, state: Some(*state), message: message.to_string().into_bytes() }
    }

    /// Reads `payload` if it is an ERR packet.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let [ERR, low, high, rest @ ..] = payload else { return None };
        let (state, message) = match rest.strip_prefix(b"#").and_then(<[u8]>::split_first_chunk) {
            Some((state, message)) => (Some(*state), message),
            None => (None, rest),
        };
        Some(Self { code: u16::from_le_bytes([*low, *high]), state, message: message.to_vec() })
    }

    /// The packet's payload.
    pub fn to_payload(&self) -> Vec<u8> {
        let mut payload = vec![ERR];
        payload.extend_from_slice(&self.code.to_le_bytes());
        if let Some(state) = &self.state {
            payload.push(b'#');
            payload.extend_from_slice(state);
        }
        payload.extend_from_slice(&self.message);
        payload
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error {}: {}", self.code, String::from_utf8_lossy(&self.message))
    }
}

impl std::error::Error for ServerError {}
