//! Single messages: framing, and the ones that transaction mode reads or rewrites.
#![no_main]

use holdup_wire::{
    Capabilities, Command, Framer, OkPacket, ParameterTypes, Reframer, ServerError, Substitutions, column_collation,
    row_values, write_message,
};

fn reassemble(stream: &[u8], chunk: usize) -> Vec<u8> {
    let (mut framer, mut unread, mut message) = (Framer::default(), Vec::new(), Vec::new());
    for chunk in stream.chunks(chunk) {
        unread.extend_from_slice(chunk);
        while let Some(piece) = framer.next(&unread, 8) {
            message.extend_from_slice(piece.payload);
            unread.drain(..piece.size());
        }
    }
    assert!(unread.is_empty() && framer.is_between_messages());
    message
}

libfuzzer_sys::fuzz_target!(|input: (u32, u8, &[u8], &[u8])| {
    let (flags, number, payload, next) = input;
    let capabilities = Capabilities::from_bits_retain(flags);
    let mut stream = Vec::new();
    write_message(&mut stream, &mut { number }, payload);
    assert_eq!(reassemble(&stream, usize::from(number) + 1), payload);
    let (mut reframer, mut reframed) = (Reframer::default(), Vec::new());
    reframer.sequence = number;
    reframer.expect(payload.len(), false);
    payload.chunks(usize::from(number) + 1).chain([&[][..]]).for_each(|chunk| reframer.write(&mut reframed, chunk));
    assert_eq!(reframed, stream);

    let text_start = Command::parse(payload).text_start(payload, capabilities);
    assert!(text_start.is_none_or(|start| start <= payload.len()));
    if let Some(error) = ServerError::parse(payload) {
        assert_eq!(error.to_payload(), payload);
    }
    if let Ok(ok) = OkPacket::parse(payload) {
        assert!(ok.changes().flatten().map(|(_, encoded)| encoded.len()).sum::<usize>() <= ok.report.len());
        let mut written = Vec::new();
        ok.write(&mut written, false, Capabilities::CLIENT_SESSION_TRACK);
        let again = OkPacket::parse(&written).unwrap();
        assert_eq!(
            (again.info, again.report, again.completion.insert_id),
            (ok.info, ok.report, ok.completion.insert_id)
        );
    }
    let mut types = ParameterTypes::default();
    for mut execute in [payload.to_vec(), next.to_vec()] {
        if types.exchange(&mut execute, number.into(), capabilities).is_ok() {
            let mut again = execute.clone();
            ParameterTypes::default().exchange(&mut again, number.into(), capabilities).unwrap();
            assert_eq!(again, execute, "it now has its types");
        }
    }
    let (_, substitutions) = Substitutions::apply(b"row_count()", [(0..11, "CAST(1)".to_owned())]).unwrap();
    let _ = (substitutions.restore_names(payload), column_collation(payload), row_values(payload));
});
