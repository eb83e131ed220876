//! Broken clients and backends end one connection, with the reason, and harm no other.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use holdup_proxy::{Config, Proxy};
use holdup_throwaway_servers::Mysql;
use holdup_wire::{Capabilities, Login, LoginHead, MariadbCapabilities, ServerError, write_message};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::client::{CLASSIC, Target, read_until_closed};
use crate::rig::{Rig, config, eventually, loopback, new_account, new_schema};

fn refusal_from(backend: &TcpListener, toml: &str) -> (Rig, ServerError) {
    let direct = Target { address: backend.local_addr().unwrap(), ..new_schema(Mysql::shared().unwrap()) };
    let rig = Rig::on(direct, toml);
    let error = rig.proxied().try_connect().err().unwrap();
    (rig, error)
}

#[test]
fn an_unreachable_backend_is_named_with_the_cause() {
    let silent = TcpListener::bind(loopback(0)).unwrap();
    let address = silent.local_addr().unwrap();
    let (rig, error) = refusal_from(&silent, "connect_timeout = '200ms'");
    let expected =
        format!("error 1429: holdup: cannot reach the backend {address}: no greeting within 200ms (`connect_timeout`)");
    assert_eq!(error.to_string(), expected);
    let (status, reason) = rig.get("/readyz");
    assert!(status == 503 && reason.contains("no greeting"), "{reason}");
    assert_eq!(rig.get("/healthz").0, 200);

    // A socket that is bound and does not listen refuses connections, and keeps the port from other tests.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&loopback(0).into()).unwrap();
    assert!(refusal_from(&closed.into(), "").1.to_string().contains("refused"));
}

#[test]
fn a_backend_that_is_not_mysql_is_named() {
    let other = TcpListener::bind(loopback(0)).unwrap();
    thread::scope(|scope| {
        let answering = scope.spawn(|| {
            let (mut socket, _) = other.accept().unwrap();
            socket.write_all(b"SSH-2.0-OpenSSH_9.2\r\n").unwrap();
            socket
        });
        assert!(refusal_from(&other, "").1.to_string().contains("not MySQL"));
        answering.join().unwrap();
    });
}

#[test]
fn garbage_or_silence_in_place_of_a_login_is_disconnected() {
    for rig in Rig::in_each_mode("login_timeout = '2s'") {
        let mut bystander = rig.connect();
        let ssl_request = [&b"\x20\0\0\x01\0\x0a\0\0"[..], &[0; 28]].concat();
        let openings: [&[u8]; 7] = [
            b"",
            b"GET / HTTP/1.1\r\n\r\n",
            b"\xff\xff\xff\x01 announces 16 MB",
            b"\x40\0\0\x01 half a packet",
            b"\x02\0\0\x01\0\x02",
            &ssl_request,
            &[&ssl_request[..], b"and then no TLS"].concat(),
        ];
        let sockets = openings.map(|opening| {
            let mut socket = TcpStream::connect(rig.proxy.address()).unwrap();
            socket.write_all(opening).unwrap();
            socket
        });
        for mut socket in sockets {
            read_until_closed(&mut socket);
        }
        eventually("only the bystander is left", || rig.proxy.stats().clients == 1);
        assert_eq!(bystander.error("SELECT nothing").code, 1054);
    }
}

#[test]
fn half_a_packet_is_disconnected_and_an_idle_client_is_not() {
    for rig in Rig::in_each_mode("packet_timeout = '200ms'") {
        let mut idle = rig.connect();
        let long = [&b"\0\0\x20\0\x03SELECT '"[..], &vec![b'x'; 1_500_000]].concat();
        for half in [&b"\x09\0"[..], b"\x09\0\0\0\x03SEL", &long] {
            let mut client = rig.connect();
            client.run("BEGIN; /* conn_tag:half */ DO 1");
            client.socket.write_all(half).unwrap();
            client.expect_close();
        }
        rig.settled("half", 3);
        assert_eq!(idle.value("SELECT 1"), "1");
    }
}

#[test]
fn random_bytes_after_a_login_harm_nobody_else() {
    for rig in Rig::in_each_mode("packet_timeout = '200ms'") {
        let account = rig.via(&if rig.direct.user == Mysql::USER {
            new_account(&rig.direct, "", "")
        } else {
            rig.direct.clone()
        });
        let mut random = StdRng::seed_from_u64(2);
        for _ in 0..40 {
            let mut client = account.connect();
            for _ in 0..random.random_range(1..6) {
                let length = random.random_range(0..24);
                let mut payload: Vec<u8> = (0..length).map(|_| random.random_range(0..34)).collect();
                payload.splice(..0, [length + random.random_range(0..2), 0, 0, random.random_range(0..20) / 19]);
                let _ = client.socket.write_all(&payload);
            }
        }
        eventually("every client is gone", || rig.proxy.stats().clients == 0);
        assert!(rig.proxy.stats().tags.iter().all(|tag| tag.open_holds == 0));
        assert_eq!(rig.connect().value("SELECT 1"), "1");
    }
}

#[test]
fn clients_past_the_limit_are_told_the_setting() {
    let rig = Rig::session("max_clients = 1");
    let first = rig.connect();
    assert_eq!(
        rig.proxied().try_connect().err().unwrap().to_string(),
        "error 1040: holdup: too many clients: `max_clients` is 1"
    );
    drop(first);
    eventually("the place is free again", || rig.proxied().try_connect().is_ok());
}

#[test]
fn a_bad_setting_is_named() {
    for (toml, expected) in [
        ("tag_keys = ['conn tag']", "`tag_keys`: \"conn tag\" is not a comment key"),
        ("login_timeout = '0s'", "`login_timeout`: must be between"),
        ("tls_cert = 'cert.pem'", "`tls_key`: is needed"),
        ("backend_ca = '/nowhere/ca.pem'", "`backend_ca`: cannot read /nowhere/ca.pem"),
        ("backend_verify = 'ca'", "`backend_verify`: \"ca\" needs `backend_ca`"),
        ("budget = [{ tag = 'a', max = 1 }]", "`budget`: has no effect in session mode"),
        ("pool.mode = 'transaction'", "`user`: transaction mode needs at least one"),
        ("pool = { mode = 'transaction', size = 0 }", "`pool.size`: must be between"),
    ] {
        let error = Proxy::start(config(loopback(1), toml)).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(toml::from_str::<Config>("lisen = '127.0.0.1:1'").unwrap_err().message().contains("`lisen`"));

    for (toml, expected) in [
        ("", "`user.password_env`: NO_SUCH_VARIABLE is not set"),
        ("budget = [{ tag = 'a*b' }]", "`budget.tag`"),
        ("budget = [{ tag = 'a' }, { tag = 'a' }]", "`budget`: \"a\" is listed twice"),
        ("budget = [{ tag = 'a', reserved = 2, max = 1 }]", "`budget.max`"),
        ("budget = [{ tag = 'a', reserved = 30 }, { tag = 'b', reserved = 20 }]", "`budget.reserved`: 50 in all"),
    ] {
        let pooled = "pool.mode = 'transaction'\nuser = [{ name = 'app', password_env = 'NO_SUCH_VARIABLE' }]";
        let error = Proxy::start(config(loopback(1), &format!("{pooled}\n{toml}"))).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }

    let taken = TcpListener::bind(loopback(0)).unwrap();
    let error = Proxy::start(Config { http: taken.local_addr().unwrap(), ..config(loopback(1), "") }).unwrap_err();
    assert!(error.to_string().contains("(`http`)"), "{error}");
}

#[test]
fn a_client_that_compresses_unasked_is_refused_by_name() {
    for rig in Rig::in_each_mode("") {
        let mut socket = TcpStream::connect(rig.proxy.address()).unwrap();
        let head = LoginHead {
            capabilities: CLASSIC | Capabilities::CLIENT_COMPRESS,
            mariadb: MariadbCapabilities::empty(),
            max_packet_bytes: 1 << 24,
            collation: 45,
        };
        let mut packet = Vec::new();
        write_message(&mut packet, &mut 1, &Login { user: b"php".into(), ..Login::default() }.to_payload(head));
        socket.write_all(&packet).unwrap();
        assert!(String::from_utf8_lossy(&read_until_closed(&mut socket)).contains("compression is not supported"));
    }
}
