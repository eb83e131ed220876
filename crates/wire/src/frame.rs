//! Packet framing. A message is one packet, or several when it has 16 MB or more.

/// The size of a packet's header.
pub const HEADER_BYTES: usize = 4;

/// The largest payload of one packet. A packet of this size is always followed by another of the same message.
pub const MAX_PAYLOAD_BYTES: usize = 0xFF_FFFF;

/// What precedes each packet's payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Header {
    /// The payload's size, at most [`MAX_PAYLOAD_BYTES`].
    pub length: usize,
    /// Counts the packets of one exchange, in both directions, from zero.
    pub sequence: u8,
}

impl Header {
    /// Reads the header at the start of `bytes`, once all of it is there.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let word = u32::from_le_bytes(*bytes.first_chunk()?);
        Some(Self { length: word as usize & MAX_PAYLOAD_BYTES, sequence: (word >> 24) as u8 })
    }

    /// The header as it is sent.
    #[inline]
    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        (self.length as u32 | u32::from(self.sequence) << 24).to_le_bytes()
    }
}

/// Appends `payload` as one message, numbering its packets from `sequence` and advancing that.
pub fn write_message(out: &mut Vec<u8>, sequence: &mut u8, mut payload: &[u8]) {
    loop {
        let (packet, rest) = payload.split_at(payload.len().min(MAX_PAYLOAD_BYTES));
        out.extend_from_slice(&Header { length: packet.len(), sequence: *sequence }.to_bytes());
        out.extend_from_slice(packet);
        *sequence = sequence.wrapping_add(1);
        if packet.len() < MAX_PAYLOAD_BYTES {
            return;
        }
        payload = rest;
    }
}

/// A run of bytes within one packet.
#[derive(Debug, Clone, Copy)]
pub struct Piece<'a> {
    /// Present when the piece starts a packet.
    pub header: Option<Header>,
    /// The piece's share of the payload.
    pub payload: &'a [u8],
    /// Whether this is the message's first piece.
    pub starts_message: bool,
    /// Whether this is the message's last piece.
    pub ends_message: bool,
}

impl Piece<'_> {
    /// How many bytes of the stream the piece covers.
    #[inline]
    pub fn size(&self) -> usize {
        self.payload.len() + if self.header.is_some() { HEADER_BYTES } else { 0 }
    }

    /// The size of the message's first packet, if this piece starts the message.
    #[inline]
    pub fn first_packet_length(&self) -> Option<usize> {
        self.header.filter(|_| self.starts_message).map(|header| header.length)
    }
}

/// Cuts one direction of a connection into [`Piece`]s without copying it.
#[derive(Debug, Default, Clone)]
pub struct Framer {
    left_in_packet: usize,
    another_packet_follows: bool,
}

impl Framer {
    /// Takes the piece at the start of `bytes`, or `None` if the caller must offer the same bytes again with more.
    ///
    /// A message's first piece waits for `head` bytes of payload, or for the whole of a shorter message.
    #[inline]
    pub fn next<'a>(&mut self, bytes: &'a [u8], head: usize) -> Option<Piece<'a>> {
        let starts_message = self.is_between_messages();
        let (header, body) = if self.left_in_packet > 0 {
            (None, Some(bytes).filter(|bytes| !bytes.is_empty())?)
        } else {
            let header = Header::parse(bytes)?;
            let body = &bytes[HEADER_BYTES..];
            if starts_message && body.len() < header.length.min(head) {
                return None;
            }
            self.left_in_packet = header.length;
            self.another_packet_follows = header.length == MAX_PAYLOAD_BYTES;
            (Some(header), body)
        };
        let payload = &body[..body.len().min(self.left_in_packet)];
        self.left_in_packet -= payload.len();
        Some(Piece { header, payload, starts_message, ends_message: self.is_between_messages() })
    }

    /// Whether the last piece ended its message.
    #[inline]
    pub fn is_between_messages(&self) -> bool {
        self.left_in_packet == 0 && !self.another_packet_follows
    }
}
