use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use holdup_stats_sql::{StartError, StatsPort};

use crate::{figures, start};

fn packet(sequence: u8, payload: &[u8]) -> Vec<u8> {
    [&payload.len().to_le_bytes()[..3], &[sequence], payload].concat()
}

fn login() -> Vec<u8> {
    const PROTOCOL_41_AND_SECURE_CONNECTION: u32 = 0x8200;
    packet(
        1,
        &[&PROTOCOL_41_AND_SECURE_CONNECTION.to_le_bytes()[..], &[0, 0, 0, 1, 45], &[0; 23], b"admin\0\0"].concat(),
    )
}

/// Sends everything in one write, and returns all that comes back.
fn exchange(port: &StatsPort, bytes: &[u8]) -> String {
    let mut socket = TcpStream::connect(port.address()).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    socket.write_all(bytes).unwrap();
    socket.shutdown(Shutdown::Write).unwrap();
    let mut reply = Vec::new();
    // The port may close with bytes unread, which resets the connection.
    let _ = socket.read_to_end(&mut reply);
    String::from_utf8_lossy(&reply).into_owned()
}

#[test]
fn many_packets_in_one_write_are_each_answered_in_order() {
    let queries =
        (0..200).map(|n| packet(0, format!("\x03SELECT '<{n}>' AS n {}", " ".repeat(n * 37 % 5000)).as_bytes()));
    let reply = exchange(&start(), &[login()].into_iter().chain(queries).collect::<Vec<_>>().concat());
    let mut rest = &*reply;
    for n in 0..200 {
        rest = rest.split_once(&format!("<{n}>")).unwrap_or_else(|| panic!("no answer {n}")).1;
    }
}

#[test]
fn unknown_commands_get_an_error_and_nonsense_ends_only_its_own_connection() {
    let port = start();
    let asks = packet(0, b"\x03SELECT @@version_comment");
    for command in [&b"\x08"[..], b"\x0c\x01\0\0\0", b"\x11root\0", b"\x17\x01\0\0\0", b""] {
        let reply = exchange(&port, &[login(), packet(0, command), asks.clone()].concat());
        assert!(reply.contains("does not support this command") && reply.contains("holdup statistics"), "{reply:?}");
    }
    let asks_for_tls = packet(1, &[&0x8A00u32.to_le_bytes()[..], &[0; 28]].concat());
    for nonsense in [packet(1, b""), packet(1, b"\xff\xff"), asks_for_tls, b"GET / HTTP/1.1\r\n\r\n".to_vec()] {
        assert!(!exchange(&port, &[nonsense, asks.clone()].concat()).contains("holdup statistics"));
    }
    assert!(exchange(&port, &[login(), asks].concat()).contains("holdup statistics"));
}

#[test]
fn clients_past_the_limit_are_told_so() {
    let port = start();
    let crowd: Vec<_> = (0..32).map(|_| TcpStream::connect(port.address()).unwrap()).collect();
    crowd.iter().for_each(|mut socket| socket.read_exact(&mut [0]).unwrap());
    assert!(exchange(&port, b"").contains("Too many connections"));
}

#[test]
fn it_listens_on_loopback_only() {
    assert!(matches!(StatsPort::start(([0, 0, 0, 0], 0).into(), figures), Err(StartError::NotLoopback(_))));
}
