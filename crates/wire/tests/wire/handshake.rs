use holdup_wire::{
    AuthReply, Capabilities, Command, Greeting, Login, LoginHead, MariadbCapabilities, ServerError, Status,
};
use proptest::prelude::*;

use crate::seeded;

proptest! {
    #![proptest_config(seeded(3))]

    #[test]
    fn a_greeting_survives_a_round_trip(
        version in "[ -~]{1,30}", connection_id: u32, nonce in prop::collection::vec(1..128u8, 20), flags: (u32, u32, u16),
    ) {
        let greeting = Greeting {
            version: version.into_bytes(),
            connection_id,
            nonce,
            capabilities: Capabilities::from_bits_retain(flags.0) | Capabilities::CLIENT_PROTOCOL_41,
            mariadb: MariadbCapabilities::from_bits_retain(flags.1),
            collation: 255,
            status: Status::from_bits_retain(flags.2),
            plugin: b"caching_sha2_password".to_vec(),
        };
        prop_assert_eq!(Greeting::parse(&greeting.to_payload()), Ok(greeting));
    }

    #[test]
    fn a_login_survives_a_round_trip(
        user in "[^\0]{0,20}", proof in prop::collection::vec(any::<u8>(), 0..300), schema in prop::option::of("[^\0]{1,9}"), flags: u32,
    ) {
        let login = Login { user: user.into(), proof, schema: schema.map(Into::into), plugin: b"plugin".to_vec() };
        let capabilities = Capabilities::from_bits_retain(flags);
        let payload = login.to_payload(LoginHead { capabilities, mariadb: MariadbCapabilities::empty(), max_packet_bytes: 1, collation: 8 });
        let (head, rest) = LoginHead::parse(&payload).unwrap();
        prop_assert!(Login::parse(rest, head.capabilities) == Ok(login));
    }

    #[test]
    fn whatever_is_read_from_arbitrary_bytes_lies_within_them(
        first in prop::sample::select(vec![0u8, 1, 2, 3, 10, 0x11, 0x17, 0xFE, 0xFF]),
        rest in prop::collection::vec(prop_oneof![any::<u8>(), 0..3u8], 0..80),
    ) {
        let bytes = [&[first], &rest[..]].concat();
        let lengths = [
            Greeting::parse(&bytes).ok().map(|greeting| greeting.nonce.len()),
            LoginHead::parse(&bytes).ok().map(|(_, rest)| rest.len()),
            Login::parse(&bytes, Capabilities::all()).ok().map(|login| login.proof.len()),
            Login::parse_change_user(&bytes).ok().map(|(login, _)| login.proof.len()),
            ServerError::parse(&bytes).map(|error| error.message.len()),
            Command::parse(&bytes).text_start(&bytes, Capabilities::all()),
            match AuthReply::parse(&bytes) {
                Ok(AuthReply::Switch { nonce: data, .. } | AuthReply::Data(data)) => Some(data.len()),
                _ => None,
            },
        ];
        prop_assert!(lengths.into_iter().flatten().all(|length| length <= bytes.len()));
    }
}
