//! The field encodings that every packet is built from.

use crate::ProtocolError::{self, Truncated};

/// Reads fields off the front of a payload.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8], ProtocolError> {
        self.0.split_off(..count).ok_or(Truncated)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], ProtocolError> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Truncated)?;
        self.0 = rest;
        Ok(*array)
    }

    pub(crate) fn u8(&mut self) -> Result<u8, ProtocolError> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, ProtocolError> {
        self.array().map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, ProtocolError> {
        self.array().map(u32::from_le_bytes)
    }

    /// A length-encoded integer.
    pub(crate) fn number(&mut self) -> Result<u64, ProtocolError> {
        match self.u8()? {
            small @ ..=0xFA => Ok(small.into()),
            0xFC => self.u16().map(u64::from),
            0xFD => self.array().map(|[a, b, c]| u32::from_le_bytes([a, b, c, 0]).into()),
            0xFE => self.array().map(u64::from_le_bytes),
            0xFB | 0xFF => Err(ProtocolError::Expected("a length-encoded integer")),
        }
    }

    /// A length-encoded string.
    pub(crate) fn string(&mut self) -> Result<&'a [u8], ProtocolError> {
        let length = self.number()?;
        self.take(usize::try_from(length).map_err(|_| Truncated)?)
    }

    /// A string that ends at a NUL or, as some peers write the last one, with the packet.
    pub(crate) fn terminated(&mut self) -> &'a [u8] {
        let end = memchr::memchr(0, self.0).unwrap_or(self.0.len());
        let (string, rest) = self.0.split_at(end);
        self.0 = rest.get(1..).unwrap_or_default();
        string
    }
}

pub(crate) fn put_number(out: &mut Vec<u8>, number: u64) {
    let (marker, width): (&[u8], usize) = match number {
        ..=0xFA => (&[], 1),
        0xFB..=0xFFFF => (&[0xFC], 2),
        0x1_0000..=0xFF_FFFF => (&[0xFD], 3),
        _ => (&[0xFE], 8),
    };
    out.extend_from_slice(marker);
    out.extend_from_slice(&number.to_le_bytes()[..width]);
}

pub(crate) fn put_string(out: &mut Vec<u8>, string: &[u8]) {
    put_number(out, string.len() as u64);
    out.extend_from_slice(string);
}

pub(crate) fn put_terminated(out: &mut Vec<u8>, string: &[u8]) {
    out.extend_from_slice(string);
    out.push(0);
}
