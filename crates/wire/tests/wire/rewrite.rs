//! The changes that a pooling proxy makes to messages.

use holdup_wire::{Capabilities, MAX_PAYLOAD_BYTES, ParameterTypes, Reframer, Substitutions, write_message};

#[test]
fn an_execution_without_types_gets_the_ones_sent_before() {
    let execute = |rest: &[u8]| [b"\x17\x01\0\0\0\0\x01\0\0\0\0", rest].concat();
    let (typed, untyped) = (execute(b"\x01\x01\x80\x07"), execute(b"\0\x07"));
    let mut types = ParameterTypes::default();
    assert!(types.exchange(&mut untyped.clone(), 1, Capabilities::empty()).is_err());
    for mut sent in [typed.clone(), untyped] {
        types.exchange(&mut sent, 1, Capabilities::empty()).unwrap();
        assert_eq!((&sent, &types.codes[..]), (&typed, &[0x8001][..]));
    }
}

#[test]
fn a_column_keeps_the_name_that_the_original_query_gave_it() {
    let (sql, substitutions) =
        Substitutions::apply(b"row_count() + 1", [(0..11, "CAST(3 AS SIGNED)".to_owned())]).unwrap();
    let definition = |name: &[u8]| [b"\x03def\0\0\0", &[name.len() as u8][..], name, b"\0\x0c\x3f\0"].concat();
    assert!(sql.ends_with(b"3 AS SIGNED) + 1"));
    assert_eq!(substitutions.restore_names(&definition(&sql)).unwrap(), definition(b"row_count() + 1"));
}

#[test]
fn a_message_whose_start_has_grown_is_cut_into_packets_anew() {
    const GROWTH: usize = 3;
    let grown: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(MAX_PAYLOAD_BYTES / 250);
    for length in [10, MAX_PAYLOAD_BYTES - GROWTH, MAX_PAYLOAD_BYTES - 1, MAX_PAYLOAD_BYTES, MAX_PAYLOAD_BYTES + 1] {
        let (first, second) = grown[..GROWTH + length].split_at(GROWTH + length.min(MAX_PAYLOAD_BYTES));
        let (mut reframer, mut out, mut expected) = (Reframer::default(), Vec::new(), Vec::new());
        reframer.expect(first.len(), length >= MAX_PAYLOAD_BYTES);
        first.chunks(1 << 20).for_each(|chunk| reframer.write(&mut out, chunk));
        if length >= MAX_PAYLOAD_BYTES {
            reframer.expect(second.len(), false);
            reframer.write(&mut out, second);
        }
        write_message(&mut expected, &mut 0, &grown[..GROWTH + length]);
        assert!(out == expected, "a message of {length} bytes");
    }
}

#[test]
fn an_execution_that_is_cut_short_leaves_no_types_to_lend() {
    let (mut types, head) = (ParameterTypes::default(), [0x17, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 0]);
    let mut exchange =
        |rest: &[u8]| types.exchange(&mut [&head, rest].concat(), 1, Capabilities::CLIENT_QUERY_ATTRIBUTES);
    // A type and the length of its name, which is missing.
    assert!(exchange(&[1, 8, 0, 5]).is_err());
    assert!(exchange(&[0]).is_err());
}
