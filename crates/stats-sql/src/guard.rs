//! Stands between a client and opensrv-mysql 0.7, which must see only what it handles soundly.
//!
//! Its reader uses freed memory when one read holds more than one packet, buffers a packet of any size, overflows on a
//! sequence number of 255, and answers OK to commands that it does not know.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::timeout;

pub(crate) const MAX_PACKET_BYTES: usize = 16 * 1024;
pub(crate) const IDLE_LIMIT: Duration = Duration::from_secs(3600);

/// For the login, and for the rest of any packet that has begun.
const PACKET_LIMIT: Duration = Duration::from_secs(10);

/// Queries that stand in for commands which get an error. The session knows them.
pub(crate) const TOO_LONG: &str = "\0too long";
pub(crate) const UNKNOWN_COMMAND: &str = "\0unknown command";

/// A packet of this length is continued in the next.
const FULL_PACKET_BYTES: usize = 0xFF_FFFF;

const QUIT: u8 = 0x01;
const USE_SCHEMA: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const PING: u8 = 0x0E;
const PREPARE: u8 = 0x16;
const LONG_DATA: u8 = 0x18;
const CLOSE_STATEMENT: u8 = 0x19;

/// A reader of which no read goes past the end of a packet.
pub(crate) struct OnePacketAtATime {
    packets: mpsc::Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

/// Returns the reader, and the work that feeds it. That ends when the client does, or breaks the protocol.
pub(crate) fn guard(mut client: impl AsyncRead + Unpin) -> (OnePacketAtATime, impl Future<Output = io::Result<()>>) {
    let (sender, packets) = mpsc::channel(1);
    let feed = async move {
        let login = timeout(PACKET_LIMIT, read_login(&mut client)).await??;
        let mut next = Some(packet(1, &login));
        loop {
            if let Some(packet) = next
                && sender.send(packet).await.is_err()
            {
                return Ok(());
            }
            let first_byte = timeout(IDLE_LIMIT, client.read_u8()).await??;
            let command = timeout(PACKET_LIMIT, read_command(&mut [first_byte].chain(&mut client))).await??;
            next = command.map(|payload| packet(0, &payload));
        }
    };
    (OnePacketAtATime { packets, unread: Vec::new() }, feed)
}

impl AsyncRead for OnePacketAtATime {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            self.unread = ready!(self.packets.poll_recv(cx)).unwrap_or_default();
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(self.unread.drain(..count).as_slice());
        Poll::Ready(Ok(()))
    }
}

fn packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[sequence], payload].concat()
}

async fn read_length(client: &mut (impl AsyncRead + Unpin), sequence: u8) -> io::Result<usize> {
    let header = client.read_u32_le().await?;
    if header >> 24 != u32::from(sequence) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "packets out of order"));
    }
    Ok(header as usize & FULL_PACKET_BYTES)
}

async fn read_payload(client: &mut (impl AsyncRead + Unpin), length: usize) -> io::Result<Vec<u8>> {
    let mut payload = vec![0; length];
    client.read_exact(&mut payload).await?;
    Ok(payload)
}

async fn read_login(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    match read_length(client, 1).await? {
        length @ ..=MAX_PACKET_BYTES => read_payload(client, length).await,
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "the login is too long")),
    }
}

/// Returns the payload to pass on, or `None` for a command that has no answer.
async fn read_command(client: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let with_text = |code, text: &str| Some([&[code], text.as_bytes()].concat());
    let length = read_length(client, 0).await?;
    if length == FULL_PACKET_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the command is longer than one packet"));
    }
    if length > MAX_PACKET_BYTES {
        tokio::io::copy(&mut client.take(length as u64), &mut tokio::io::sink()).await?;
        return Ok(with_text(QUERY, TOO_LONG));
    }
    Ok(match read_payload(client, length).await?.split_first() {
        Some((&code @ (QUERY | USE_SCHEMA | PREPARE), text)) => with_text(code, &String::from_utf8_lossy(text)),
        Some((&code @ (QUIT | PING | FIELD_LIST), _)) => with_text(code, ""),
        Some((&(LONG_DATA | CLOSE_STATEMENT), _)) => None,
        _ => with_text(QUERY, UNKNOWN_COMMAND),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// What each read of `size` bytes returns, when all of the client's bytes are there at once.
    fn reads(bytes: &[u8], size: usize) -> Vec<Vec<u8>> {
        let (mut reader, feed) = guard(bytes);
        let read_all = async {
            let (mut reads, mut buffer) = (Vec::new(), vec![0; size]);
            while let count @ 1.. = reader.read(&mut buffer).await.unwrap() {
                reads.push(buffer[..count].to_vec());
            }
            reads
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async { tokio::join!(feed, read_all).1 })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_read_crosses_a_packets_end(lengths in prop::collection::vec(0..20_000usize, 1..6), size in 100..40_000usize) {
            let query = |length| packet(0, &[vec![QUERY], vec![b'x'; length]].concat());
            let sent: Vec<_> = [packet(1, b"login")].into_iter().chain(lengths.iter().copied().map(query)).collect();
            let stand_in = packet(0, &[&[QUERY], TOO_LONG.as_bytes()].concat());
            let passed = sent.iter().map(|packet| if packet.len() - 4 > MAX_PACKET_BYTES { &stand_in } else { packet });
            let expected: Vec<_> = passed.flat_map(|packet| packet.chunks(size)).collect();
            prop_assert_eq!(reads(&sent.concat(), size), expected);
        }
    }

    #[test]
    fn nothing_passes_after_a_bad_header() {
        let (login, ping) = (packet(1, b"login"), packet(0, &[PING]));
        for bad in [packet(255, &[PING]), vec![0xFF, 0xFF, 0xFF, 0]] {
            assert_eq!(reads(&[&login[..], &bad, &ping].concat(), 4096), [&login[..]]);
        }
        assert!(reads(&packet(1, &[0; MAX_PACKET_BYTES + 1]), 4096).is_empty());
        assert!(reads(b"GET / HTTP/1.1\r\n\r\n", 4096).is_empty());
    }
}
