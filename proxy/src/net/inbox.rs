//! Bytes that were read from a socket and not yet used.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, ReadBuf};

const CAPACITY_BYTES: usize = 64 * 1024;
const MAX_SPARES_PER_THREAD: usize = 32;

// A command's head must fit with room to spare, or reading could never get past it.
const _: () = assert!(holdup_wire::COMMAND_HEAD_BYTES + holdup_wire::HEADER_BYTES < CAPACITY_BYTES);

thread_local! {
    static SPARES: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// Has a buffer only while it has bytes. So idle connections cost no memory, and busy ones share a warm buffer.
#[derive(Default)]
pub(super) struct Inbox {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Inbox {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub(super) fn is_full(&self) -> bool {
        self.end - self.start == CAPACITY_BYTES
    }

    #[inline]
    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
        self.give_back_if_empty();
    }

    #[inline]
    fn give_back_if_empty(&mut self) {
        if self.start == self.end && !self.buffer.is_empty() {
            let Self { buffer, .. } = std::mem::take(self);
            SPARES.with_borrow_mut(|spares| {
                if spares.len() < MAX_SPARES_PER_THREAD {
                    spares.push(buffer);
                }
            });
        }
    }

    /// Reads up to `limit` more bytes into an inbox that is not full. Zero is the end of the stream.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        if self.buffer.is_empty() {
            self.buffer = SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(|| vec![0; CAPACITY_BYTES].into());
        } else if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let room = &mut self.buffer[self.end..];
        let room_length = room.len().min(limit);
        let mut room = ReadBuf::new(&mut room[..room_length]);
        let result = Pin::new(stream).poll_read(cx, &mut room).map_ok(|()| room.filled().len());
        self.end += room.filled().len();
        self.give_back_if_empty();
        result
    }
}
