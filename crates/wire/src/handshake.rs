//! The packets of a login.

pub use mysql_common::constants::MariadbCapabilities;

use crate::fields::{Fields, put_string, put_terminated};
use crate::outcome::{EOF, ERR, OK};
use crate::{Capabilities, ProtocolError, ServerError, Status};

const PROTOCOL_VERSION: u8 = 10;
const NONCE_FIRST_PART_BYTES: usize = 8;
const NONCE_SECOND_PART_MIN_BYTES: usize = 13;

/// The server's first packet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Greeting {
    /// Such as `8.4.2`.
    pub version: Vec<u8>,
    /// What `CONNECTION_ID()` returns and `KILL` takes.
    pub connection_id: u32,
    /// The challenge for the password, without its closing NUL.
    pub nonce: Vec<u8>,
    /// What the server offers.
    pub capabilities: Capabilities,
    /// What a MariaDB server offers besides.
    pub mariadb: MariadbCapabilities,
    /// The server's default collation.
    pub collation: u8,
    /// A new session's status flags.
    pub status: Status,
    /// The authentication plugin that the nonce is for.
    pub plugin: Vec<u8>,
}

impl Greeting {
    /// Reads a greeting.
    pub fn parse(payload: &[u8]) -> Result<Self, ProtocolError> {
        let mut fields = Fields(payload);
        if fields.u8()? != PROTOCOL_VERSION {
            return Err(ProtocolError::UnknownProtocol);
        }
        let version = fields.terminated().to_vec();
        let connection_id = fields.u32()?;
        let mut nonce = fields.take(NONCE_FIRST_PART_BYTES)?.to_vec();
        fields.u8()?;
        let low = u32::from(fields.u16()?);
        let (collation, status) = (fields.u8()?, Status::from_bits_retain(fields.u16()?));
        let capabilities = Capabilities::from_bits_retain(low | u32::from(fields.u16()?) << 16);
        if !capabilities.contains(Capabilities::CLIENT_PROTOCOL_41) {
            return Err(ProtocolError::UnknownProtocol);
        }
        let second_part = usize::from(fields.u8()?).saturating_sub(NONCE_FIRST_PART_BYTES);
        fields.take(6)?;
        let mariadb = MariadbCapabilities::from_bits_retain(fields.u32()?);
        nonce.extend_from_slice(fields.take(second_part.max(NONCE_SECOND_PART_MIN_BYTES))?);
        nonce.pop();
        let plugin = fields.terminated().to_vec();
        Ok(Self { version, connection_id, nonce, capabilities, mariadb, collation, status, plugin })
    }

    /// Whether the server is MariaDB.
    pub fn is_mariadb(&self) -> bool {
        memchr::memmem::find(&self.version, b"MariaDB").is_some()
    }

    /// The packet's payload.
    pub fn to_payload(&self) -> Vec<u8> {
        let (first, second) = self.nonce.split_at(self.nonce.len().min(NONCE_FIRST_PART_BYTES));
        let capabilities = self.capabilities.bits().to_le_bytes();
        let mut out = vec![PROTOCOL_VERSION];
        put_terminated(&mut out, &self.version);
        out.extend_from_slice(&self.connection_id.to_le_bytes());
        put_terminated(&mut out, first);
        out.extend_from_slice(&capabilities[..2]);
        out.push(self.collation);
        out.extend_from_slice(&self.status.bits().to_le_bytes());
        out.extend_from_slice(&capabilities[2..]);
        out.push(u8::try_from(self.nonce.len() + 1).unwrap_or(u8::MAX));
        out.extend_from_slice(&[0; 6]);
        out.extend_from_slice(&self.mariadb.bits().to_le_bytes());
        put_terminated(&mut out, second);
        put_terminated(&mut out, &self.plugin);
        out
    }
}

/// The fixed start of a client's answer to the greeting. Alone, it is the request to switch to TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LoginHead {
    /// What the client asks for.
    pub capabilities: Capabilities,
    /// What it asks of a MariaDB server besides.
    pub mariadb: MariadbCapabilities,
    /// The largest packet that the client accepts.
    pub max_packet_bytes: u32,
    /// The session's first collation.
    pub collation: u8,
}

impl LoginHead {
    /// Reads the head, and returns the rest of the packet too.
    pub fn parse(payload: &[u8]) -> Result<(Self, &[u8]), ProtocolError> {
        let mut fields = Fields(payload);
        let capabilities = Capabilities::from_bits_retain(fields.u32()?);
        if !capabilities.contains(Capabilities::CLIENT_PROTOCOL_41) {
            return Err(ProtocolError::UnknownProtocol);
        }
        let (max_packet_bytes, collation) = (fields.u32()?, fields.u8()?);
        fields.take(19)?;
        let mariadb = MariadbCapabilities::from_bits_retain(fields.u32()?);
        Ok((Self { capabilities, mariadb, max_packet_bytes, collation }, fields.0))
    }

    /// The payload of a packet that has this head, then `rest`.
    pub fn to_payload(&self, rest: &[u8]) -> Vec<u8> {
        let (capabilities, mariadb) = (self.capabilities.bits().to_le_bytes(), self.mariadb.bits().to_le_bytes());
        [&capabilities[..], &self.max_packet_bytes.to_le_bytes(), &[self.collation], &[0; 19], &mariadb, rest].concat()
    }
}

/// Who a client says it is, at login or in `COM_CHANGE_USER`. It has no `Debug`: `proof` may be a password.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    /// The account's user name.
    pub user: Vec<u8>,
    /// The plugin's answer to the nonce.
    pub proof: Vec<u8>,
    /// The first default schema.
    pub schema: Option<Vec<u8>>,
    /// The authentication plugin that made the proof. Empty if the client names none.
    pub plugin: Vec<u8>,
}

impl Login {
    /// Reads what follows the [`LoginHead`], in the form that `capabilities` give it.
    pub fn parse(rest: &[u8], capabilities: Capabilities) -> Result<Self, ProtocolError> {
        let mut fields = Fields(rest);
        let user = fields.terminated().to_vec();
        let proof = if capabilities.contains(Capabilities::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA) {
            fields.string()?
        } else {
            fields.u8().and_then(|length| fields.take(length.into()))?
        };
        let mut optional = |flag| if capabilities.contains(flag) { fields.terminated().to_vec() } else { Vec::new() };
        let schema = Some(optional(Capabilities::CLIENT_CONNECT_WITH_DB)).filter(|schema| !schema.is_empty());
        Ok(Self { user, proof: proof.to_vec(), schema, plugin: optional(Capabilities::CLIENT_PLUGIN_AUTH) })
    }

    /// Reads a `COM_CHANGE_USER`, and returns the collation that it asks for too.
    pub fn parse_change_user(payload: &[u8]) -> Result<(Self, Option<u16>), ProtocolError> {
        let mut fields = Fields(payload);
        fields.u8()?;
        let user = fields.terminated().to_vec();
        let proof = fields.u8().and_then(|length| fields.take(length.into()))?.to_vec();
        let schema = Some(fields.terminated().to_vec()).filter(|schema| !schema.is_empty());
        let collation = fields.u16().ok();
        Ok((Self { user, proof, schema, plugin: fields.terminated().to_vec() }, collation))
    }

    /// `head` with the flags that describe this login. A request for TLS needs them too: the server keeps its flags.
    pub fn fit(&self, mut head: LoginHead) -> LoginHead {
        head.capabilities |= Capabilities::CLIENT_PROTOCOL_41
            | Capabilities::CLIENT_SECURE_CONNECTION
            | Capabilities::CLIENT_PLUGIN_AUTH
            | Capabilities::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA;
        head.capabilities.remove(Capabilities::CLIENT_CONNECT_ATTRS);
        head.capabilities.set(Capabilities::CLIENT_CONNECT_WITH_DB, self.schema.is_some());
        head
    }

    /// The whole handshake response.
    pub fn to_payload(&self, head: LoginHead) -> Vec<u8> {
        let mut rest = Vec::new();
        put_terminated(&mut rest, &self.user);
        put_string(&mut rest, &self.proof);
        if let Some(schema) = &self.schema {
            put_terminated(&mut rest, schema);
        }
        put_terminated(&mut rest, &self.plugin);
        self.fit(head).to_payload(&rest)
    }
}

/// What a server says while it authenticates a client.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AuthReply<'a> {
    /// The client is in.
    Accepted(Status),
    /// The client is not.
    Refused(ServerError),
    /// The client must answer with another plugin, for this factor or for the next.
    Switch {
        /// The plugin's name.
        plugin: &'a [u8],
        /// Its challenge, without a closing NUL.
        nonce: &'a [u8],
    },
    /// Data for the plugin in use.
    Data(&'a [u8]),
}

impl<'a> AuthReply<'a> {
    /// Reads a packet from the server.
    pub fn parse(payload: &'a [u8]) -> Result<Self, ProtocolError> {
        const MORE_DATA: u8 = 0x01;
        const NEXT_FACTOR: u8 = 0x02;
        match payload {
            [OK, ..] => Ok(Self::Accepted(crate::Completion::parse_ok(payload)?.0.status)),
            [ERR, ..] => ServerError::parse(payload).map(Self::Refused).ok_or(ProtocolError::Truncated),
            [EOF | NEXT_FACTOR, rest @ ..] => {
                let mut fields = Fields(rest);
                let plugin = fields.terminated();
                Ok(Self::Switch { plugin, nonce: fields.0.strip_suffix(&[0]).unwrap_or(fields.0) })
            }
            // MariaDB leaves the marker out when the data cannot be mistaken for another packet.
            [MORE_DATA, data @ ..] | data => Ok(Self::Data(data)),
        }
    }

    /// The payload that sends `data` to the client's plugin.
    pub fn data_payload(data: &[u8]) -> Vec<u8> {
        [&[0x01], data].concat()
    }

    /// The payload that asks the client to answer `nonce` with `plugin`.
    pub fn switch_payload(plugin: &[u8], nonce: &[u8]) -> Vec<u8> {
        [&[EOF], plugin, &[0], nonce, &[0]].concat()
    }
}
