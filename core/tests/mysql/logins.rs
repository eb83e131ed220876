//! MariaDB's own login plugins, against a stand-in: the packaged servers that the tests run on lack them.

use holdup_core::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// What the stand-in answers once it has a signature.
const NO_SUCH_DATABASE: u16 = 1049;
const ACCESS_DENIED: u16 = 1045;

/// Sends a packet, and returns the next one.
async fn exchange(client: &mut TcpStream, sequence: u8, parts: &[&[u8]]) -> std::io::Result<Vec<u8>> {
    let payload = parts.concat();
    client.write_all(&[&[payload.len() as u8, 0, 0, sequence], &payload[..]].concat()).await?;
    let mut answer = vec![0; (client.read_u32_le().await? & 0xff_ffff) as usize];
    client.read_exact(&mut answer).await.map(|_| answer)
}

/// Returns the client's signature, which it answers with the error `code`.
async fn challenge(listener: &TcpListener, plugin: &str, code: u16) -> std::io::Result<Vec<u8>> {
    let (mut client, _) = listener.accept().await?;
    let greeting: [&[u8]; 4] = [
        b"\x0a5.5.5-11.8.2-MariaDB\0\x01\0\0\0abcdefgh\0",
        b"\xfe\xf7\x2d\x02\0\xff\x81\x15",
        &[0; 10],
        b"ijklmnopqrst\0mysql_native_password\0",
    ];
    exchange(&mut client, 0, &greeting).await?;
    let mut signature = exchange(&mut client, 2, &[b"\xfe", plugin.as_bytes(), b"\0", &[7; 32]]).await?;
    let mut sequence = 4;
    if plugin == "parsec" {
        signature = exchange(&mut client, sequence, &[b"P\0", &[9; 18]]).await?;
        sequence += 2;
    }
    exchange(&mut client, sequence, &[b"\xff", &code.to_le_bytes(), b"#28000refused"]).await.unwrap_err();
    Ok(signature)
}

async fn connect(listener: &TcpListener, account: &str) -> Error {
    let url = format!("mysql://{account}@{}/shop", listener.local_addr().unwrap());
    Inventory::connect(Config::from_url(&url).unwrap()).await.unwrap_err()
}

#[tokio::test]
async fn ed25519_and_parsec_challenges_are_signed_and_get_a_second_try() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for (plugin, length) in [("client_ed25519", 64), ("parsec", 96)] {
        let server = async {
            challenge(&listener, plugin, ACCESS_DENIED).await.unwrap();
            challenge(&listener, plugin, NO_SUCH_DATABASE).await.unwrap()
        };
        let (error, signature) = tokio::join!(connect(&listener, "app:secret"), server);
        assert!(matches!(error, Error::Database { code: NO_SUCH_DATABASE, .. }), "{error}");
        assert_eq!(signature.len(), length);
    }
}

#[tokio::test]
async fn a_login_that_the_driver_cannot_finish_is_an_error() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = async {
        for _ in 0..2 {
            challenge(&listener, "parsec", ACCESS_DENIED).await.unwrap_err();
        }
    };
    let (error, ()) = tokio::join!(connect(&listener, "app"), server);
    assert!(error.to_string().contains("failed during the login"), "{error}");
}
