//! The packets of a login: what is read can be written and read again.
#![no_main]

use holdup_wire::{AuthReply, Greeting, Login, LoginHead};

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    // A longer nonce does not fit the field for its length, and no server sends one.
    if let Some(greeting) = Greeting::parse(payload).ok().filter(|greeting| greeting.nonce.len() < 255) {
        assert_eq!(Greeting::parse(&greeting.to_payload()), Ok(greeting));
    }
    if let Ok((head, rest)) = LoginHead::parse(payload)
        && let Ok(login) = Login::parse(rest, head.capabilities)
    {
        let written = login.to_payload(head);
        let (head, rest) = LoginHead::parse(&written).unwrap();
        assert!(Login::parse(rest, head.capabilities) == Ok(login));
    }
    let _ = (Login::parse_change_user(payload), AuthReply::parse(payload));
});
