//! The few changes that a pooling proxy makes to the messages that it passes on.

use std::ops::Range;

use crate::fields::{Fields, put_number, put_string};
use crate::{Capabilities, Header, MAX_PAYLOAD_BYTES, ProtocolError, StatementId};

const NAMES_IN_A_DEFINITION: usize = 6;

/// Puts another id in a prepared statement's command, or in the answer to a prepare. Both have it at the same place.
pub fn set_statement_id(payload: &mut [u8], id: StatementId) {
    if let Some(field) = payload.get_mut(1..5) {
        field.copy_from_slice(&id.0.to_le_bytes());
    }
}

/// The types of an execution's parameters. A client may send them once and leave them out from then on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ParameterTypes {
    /// As they were sent, with the names of any query attributes.
    encoded: Vec<u8>,
    /// Each one's type and sign.
    pub codes: Vec<u16>,
}

impl ParameterTypes {
    /// The memory that they take.
    pub fn size_bytes(&self) -> usize {
        self.encoded.capacity() + self.codes.capacity() * size_of::<u16>()
    }

    /// Keeps the types of this `COM_STMT_EXECUTE`, or puts the kept ones in if it has none.
    pub fn exchange(
        &mut self,
        execute: &mut Vec<u8>,
        parameters: u16,
        capabilities: Capabilities,
    ) -> Result<(), ProtocolError> {
        const SENDS_COUNT: u8 = 0x08;
        let has_names = capabilities.contains(Capabilities::CLIENT_QUERY_ATTRIBUTES);
        let mut fields = Fields(execute);
        let flags = fields.take(10)?[5];
        let has_count = has_names && (parameters > 0 || flags & SENDS_COUNT != 0);
        let count = if has_count { fields.number()? } else { parameters.into() };
        if count == 0 {
            return Ok(());
        }
        fields.take(usize::try_from(count.div_ceil(8)).map_err(|_| ProtocolError::Truncated)?)?;
        let has_types = fields.u8()? != 0;
        let start = execute.len() - fields.0.len();
        if has_types {
            // Taken out meanwhile, so that a packet that is cut short leaves no types that `encoded` lacks.
            let mut codes = std::mem::take(&mut self.codes);
            codes.clear();
            for _ in 0..count {
                codes.push(fields.u16()?);
                if has_names {
                    fields.string()?;
                }
            }
            execute[start..execute.len() - fields.0.len()].clone_into(&mut self.encoded);
            self.codes = codes;
        } else if self.codes.len() as u64 == count {
            execute[start - 1] = 1;
            execute.splice(start..start, self.encoded.iter().copied());
        } else {
            return Err(ProtocolError::Expected("the types of the parameters"));
        }
        Ok(())
    }
}

/// Replaces parts of a query, and takes the replacements back out of the column names that MySQL makes from its text.
#[derive(Debug, Clone, Default)]
pub struct Substitutions(Vec<(Vec<u8>, Vec<u8>)>);

impl Substitutions {
    /// How many different texts can be replaced in one query.
    pub const MAX_SPELLINGS: usize = 32;

    /// Returns `sql` with a function call, or a statement, in each range. The ranges ascend, and the text gets no shorter.
    pub fn apply(
        sql: &[u8],
        calls: impl IntoIterator<Item = (Range<usize>, impl AsRef<[u8]>)>,
    ) -> Option<(Vec<u8>, Self)> {
        let (mut text, mut made, mut copied) = (Vec::new(), Self::default(), 0);
        for (range, call) in calls {
            let original = &sql[range.clone()];
            let known = made.0.iter().position(|(_, known)| known == original).unwrap_or_else(|| {
                // Spaces make each one unlike the others, and unlike anything that an application writes.
                let mut call = call.as_ref().to_vec();
                let spaces = vec![b' '; made.0.len() + 1 + original.len().saturating_sub(call.len())];
                let at = memchr::memchr(b'(', &call).map_or(call.len(), |parenthesis| parenthesis + 1);
                call.splice(at..at, [b'\t'].into_iter().chain(spaces));
                made.0.push((call, original.to_vec()));
                made.0.len() - 1
            });
            if known == Self::MAX_SPELLINGS {
                return None;
            }
            text.extend_from_slice(&sql[copied..range.start]);
            text.extend_from_slice(&made.0[known].0);
            copied = range.end;
        }
        text.extend_from_slice(&sql[copied..]);
        Some((text, made))
    }

    /// Whether nothing was replaced.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A column's definition with the names that the original query would have given it.
    pub fn restore_names(&self, definition: &[u8]) -> Result<Vec<u8>, ProtocolError> {
        let (mut fields, mut restored) = (Fields(definition), Vec::new());
        for _ in 0..NAMES_IN_A_DEFINITION {
            let mut name = fields.string()?.to_vec();
            for (call, original) in &self.0 {
                while let Some(at) = memchr::memmem::find(&name, call) {
                    name.splice(at..at + call.len(), original.iter().copied());
                }
            }
            put_string(&mut restored, &name);
        }
        restored.extend_from_slice(fields.0);
        Ok(restored)
    }
}

/// The id of the collation in a column's definition.
pub fn column_collation(definition: &[u8]) -> Result<u16, ProtocolError> {
    let mut fields = Fields(definition);
    (0..NAMES_IN_A_DEFINITION).try_for_each(|_| fields.string().map(drop))?;
    fields.number()?;
    fields.u16()
}

/// The name in a column's definition.
pub fn column_name(definition: &[u8]) -> Result<&[u8], ProtocolError> {
    let mut fields = Fields(definition);
    // The catalog, the schema, and the table by its alias and its own name.
    (0..4).try_for_each(|_| fields.string().map(drop))?;
    fields.string()
}

/// The values of a row of a text result. `None` is NULL.
pub fn row_values(row: &[u8]) -> Result<Vec<Option<&[u8]>>, ProtocolError> {
    const NULL: &[u8] = &[0xFB];
    let (mut fields, mut values) = (Fields(row), Vec::new());
    while !fields.0.is_empty() {
        values.push(if fields.0.starts_with(NULL) { fields.take(1).map(|_| None)? } else { Some(fields.string()?) });
    }
    Ok(values)
}

/// A row of `SHOW WARNINGS` as a prepared statement returns it, from the text form.
pub fn binary_condition_row(row: &[u8]) -> Result<Vec<u8>, ProtocolError> {
    let malformed = ProtocolError::Expected("a condition's level, code and message");
    let [Some(level), Some(code), Some(message)] = row_values(row)?[..] else { return Err(malformed) };
    let code: u32 = str::from_utf8(code).ok().and_then(|code| code.parse().ok()).ok_or(malformed)?;
    // The row's marker, and a bitmap without NULLs.
    let mut binary = vec![0, 0];
    put_string(&mut binary, level);
    binary.extend_from_slice(&code.to_le_bytes());
    put_string(&mut binary, message);
    Ok(binary)
}

/// The payload that starts a result set.
pub fn column_count_payload(count: usize) -> Vec<u8> {
    let mut payload = Vec::new();
    put_number(&mut payload, count as u64);
    payload
}

/// Cuts a message into packets anew while it streams by, after its start has grown.
#[derive(Debug, Default)]
pub struct Reframer {
    /// Bytes known to exist that no header has announced yet.
    unannounced: usize,
    another_packet_follows: bool,
    left_in_packet: usize,
    has_last_header: bool,
    /// Bytes whose header must wait until the length of the next incoming packet is known.
    waiting: Vec<u8>,
    /// The number of the next packet.
    pub sequence: u8,
}

impl Reframer {
    /// Says that `length` more bytes are coming, and whether another incoming packet follows them.
    pub fn expect(&mut self, length: usize, another_packet_follows: bool) {
        self.unannounced += length;
        self.another_packet_follows = another_packet_follows;
    }

    /// Appends to `out` as much as can be sent, once `payload` has arrived.
    pub fn write(&mut self, out: &mut Vec<u8>, payload: &[u8]) {
        let waiting = std::mem::take(&mut self.waiting);
        for mut bytes in [&waiting[..], payload] {
            loop {
                if self.left_in_packet == 0 {
                    let length_is_known = self.unannounced >= MAX_PAYLOAD_BYTES || !self.another_packet_follows;
                    if self.has_last_header || !length_is_known {
                        break self.waiting.extend_from_slice(bytes);
                    }
                    self.left_in_packet = self.unannounced.min(MAX_PAYLOAD_BYTES);
                    self.unannounced -= self.left_in_packet;
                    self.has_last_header = self.left_in_packet < MAX_PAYLOAD_BYTES;
                    out.extend_from_slice(&Header { length: self.left_in_packet, sequence: self.sequence }.to_bytes());
                    self.sequence = self.sequence.wrapping_add(1);
                } else if bytes.is_empty() {
                    break;
                }
                let (now, later) = bytes.split_at(bytes.len().min(self.left_in_packet));
                out.extend_from_slice(now);
                self.left_in_packet -= now.len();
                bytes = later;
            }
        }
    }
}
