//! Reply tracking: where the streams are cut changes nothing that either side receives, or that is measured.
#![no_main]

use std::sync::Arc;

use holdup_wire::sql::{Dialect, Summary, TagKeys};
use holdup_wire::{Capabilities, Conversation, Finished, Observer, ProtocolError, Status, Verdict, write_message};

#[derive(Debug, Default, PartialEq)]
struct Record {
    to_backend: Vec<u8>,
    to_client: Vec<u8>,
    finished: Vec<Finished>,
}

impl Observer for Record {
    fn started(&mut self, _: &Summary) {}

    fn finished(&mut self, finished: Finished) {
        self.finished.push(finished);
    }
}

/// Each message is the client's, or else the backend's.
fn relay(capabilities: Capabilities, messages: &[(bool, &[u8])], chunk: usize) -> Result<Record, ProtocolError> {
    let keys = Arc::new(TagKeys::new(TagKeys::DEFAULT).unwrap());
    let mut conversation = Conversation::new(capabilities, Dialect::default(), Status::SERVER_STATUS_AUTOCOMMIT, keys);
    let (mut record, mut commands, mut replies) = (Record::default(), Vec::new(), Vec::new());
    for &(is_clients, payload) in messages {
        let mut stream = Vec::new();
        write_message(&mut stream, &mut 0, payload);
        for chunk in stream.chunks(chunk) {
            if is_clients { &mut commands } else { &mut replies }.extend_from_slice(chunk);
            loop {
                match conversation.backend_bytes(&replies, &mut record)? {
                    Verdict::Forward(0) => break,
                    Verdict::Forward(count) => record.to_client.extend(replies.drain(..count)),
                    Verdict::Replace(count, bytes) => {
                        assert!(replies.drain(..count).len() > 0, "the relay would spin");
                        record.to_client.extend(bytes);
                    }
                }
            }
            record.to_backend.extend(conversation.take_probe().unwrap_or_default());
            let count = conversation.client_bytes(&commands, &mut record);
            record.to_backend.extend(commands.drain(..count));
        }
    }
    Ok(record)
}

libfuzzer_sys::fuzz_target!(|input: (u32, u8, Vec<(bool, &[u8])>)| {
    let (flags, chunk, messages) = input;
    let capabilities = Capabilities::from_bits_retain(flags);
    assert_eq!(relay(capabilities, &messages, usize::from(chunk) + 1), relay(capabilities, &messages, usize::MAX));
});
