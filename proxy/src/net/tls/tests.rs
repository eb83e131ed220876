//! Against tokio-rustls, over pipes that cut the stream anywhere.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustls::pki_types::ServerName;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::*;
use crate::Config;
use crate::certificates::{BackendTlsConfigs, for_clients};

type Pair = (Box<Tls<DuplexStream>>, TlsStream<DuplexStream>);

fn configs() -> (Arc<ServerConfig>, Arc<ClientConfig>) {
    let config = Config::default();
    (for_clients(&config).unwrap(), BackendTlsConfigs::new(&config).unwrap().get(true))
}

fn server_role(config: Arc<ServerConfig>) -> Role {
    Role::Server(UnbufferedServerConnection::new(config).unwrap())
}

async fn connect(is_server: bool, pipe_bytes: usize, version: &'static SupportedProtocolVersion) -> Pair {
    let ((ours, theirs), name) = (duplex(pipe_bytes), ServerName::try_from("localhost").unwrap());
    let (server, client) = configs();
    let builder = ServerConfig::builder_with_provider(Arc::clone(server.crypto_provider()));
    let builder = builder.with_protocol_versions(&[version]).unwrap().with_no_client_auth();
    let server =
        if *version == TLS13 { server } else { builder.with_cert_resolver(Arc::clone(&server.cert_resolver)).into() };
    if is_server {
        let role = server_role(server);
        let peer = TlsConnector::from(client).connect(name, theirs);
        tokio::try_join!(Tls::handshake(ours, role), peer).map(|(ours, peer)| (ours, peer.into())).unwrap()
    } else {
        let role = Role::Client(UnbufferedClientConnection::new(client, name).unwrap());
        let peer = TlsAcceptor::from(server).accept(theirs);
        tokio::try_join!(Tls::handshake(ours, role), peer).map(|(ours, peer)| (ours, peer.into())).unwrap()
    }
}

fn change_keys(peer: &mut TlsStream<DuplexStream>) {
    match peer {
        TlsStream::Client(peer) => peer.get_mut().1.refresh_traffic_keys().unwrap(),
        TlsStream::Server(peer) => peer.get_mut().1.refresh_traffic_keys().unwrap(),
    }
}

async fn echo(tls: &mut Tls<DuplexStream>, length: usize, read_bytes: usize) {
    let mut message = vec![0; length];
    for part in message.chunks_mut(read_bytes) {
        tls.read_exact(part).await.unwrap();
    }
    tls.write_all(&message).await.unwrap();
    tls.flush().await.unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn messages_come_back_whole_and_leave_no_buffer(
        is_server: bool,
        version in prop::sample::select(vec![&TLS12, &TLS13]),
        pipe_bytes in prop_oneof![40usize..400, 400usize..200_000],
        messages in prop::collection::vec((prop_oneof![1usize..300, 1usize..150_000], 50usize..90_000, any::<bool>()), 1..4),
    ) {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let (mut tls, mut peer) = connect(is_server, pipe_bytes, version).await;
            assert_eq!(peer.get_ref().1.protocol_version(), Some(version.version));
            for (length, read_bytes, changes_keys) in messages {
                let (sent, mut answer) = ((0..length).map(|n| (n % 251) as u8).collect::<Vec<_>>(), vec![0; length]);
                if changes_keys && *version == TLS13 {
                    change_keys(&mut peer);
                }
                let asking = async {
                    peer.write_all(&sent).await.unwrap();
                    peer.flush().await.unwrap();
                    peer.read_exact(&mut answer).await.unwrap();
                };
                tokio::join!(asking, echo(&mut tls, length, read_bytes));
                assert!(answer == sent);
                assert_eq!(tls.output.unread.capacity() + tls.output.unsent.capacity() + tls.received.bytes().len(), 0);
            }
        });
    }
}

#[tokio::test]
async fn a_peer_that_has_said_goodbye_can_still_be_answered() {
    let (mut tls, mut peer) = connect(true, 4096, &TLS13).await;
    peer.write_all(b"last words").await.unwrap();
    peer.shutdown().await.unwrap();
    let (mut heard, mut answer) = (String::new(), String::new());
    tls.read_to_string(&mut heard).await.unwrap();
    tls.write_all(b"farewell").await.unwrap();
    tls.shutdown().await.unwrap();
    // tokio-rustls fails this read unless the end is TLS's own.
    peer.read_to_string(&mut answer).await.unwrap();
    assert_eq!([heard, answer], ["last words", "farewell"]);
}

#[tokio::test]
async fn nothing_is_read_or_written_after_a_forged_record() {
    let (mut tls, mut peer) = connect(true, 4096, &TLS13).await;
    peer.write_all(b"before").await.unwrap();
    peer.get_mut().0.write_all(&[&[23, 3, 3, 0, 32][..], &[7; 32]].concat()).await.unwrap();
    peer.write_all(b"after").await.unwrap();
    let mut heard = Vec::new();
    assert_eq!(tls.read_to_end(&mut heard).await.unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!((&heard[..], tls.read(&mut [0]).await.unwrap()), (&b"before"[..], 0));
    assert_eq!(tls.write(b"answer").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    assert!(peer.read(&mut [0]).await.unwrap_err().to_string().contains("BadRecordMac"));
}

#[tokio::test]
async fn a_handshake_that_is_garbage_endless_or_cut_short_fails() {
    let record = |payload: &[u8]| [&[22, 3, 1][..], &(payload.len() as u16).to_be_bytes(), payload].concat();
    let endless = [record(&[1, 0, 0xFF, 0xFF]), record(&[0; 100]).repeat(700)].concat();
    for (sent, kind) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), ErrorKind::InvalidData),
        (endless, ErrorKind::InvalidData),
        (record(&[1, 0, 0, 9]), ErrorKind::UnexpectedEof),
    ] {
        let (ours, mut theirs) = duplex(1 << 17);
        theirs.write_all(&sent).await.unwrap();
        theirs.shutdown().await.unwrap();
        assert_eq!(Tls::handshake(ours, server_role(configs().0)).await.err().map(|error| error.kind()), Some(kind));
    }
}
