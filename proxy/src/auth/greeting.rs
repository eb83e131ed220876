//! The start of a client's login, which is the same in both modes: the greeting, TLS, and who the client says it is.

use std::time::Duration;

use holdup_wire::{Capabilities, Greeting, LoginHead, ProtocolError, ServerError};
use tokio::time::timeout;

use crate::fault::{ACCESS_DENIED, Fault};
use crate::net::Link;
use crate::server::Settings;

/// Room for 64 KiB of connection attributes and a Kerberos ticket.
pub(crate) const MAX_LOGIN_PACKET_BYTES: usize = 128 * 1024;

/// How long a parting error may take to send.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

/// A client's answer to the greeting.
pub(crate) struct Hello {
    pub(crate) head: LoginHead,
    /// The user, proof, schema and attributes, unparsed.
    pub(crate) rest: Vec<u8>,
}

/// Drivers treat it as text, and MySQL avoids `$` in it too.
pub(crate) fn new_nonce() -> Vec<u8> {
    const NONCE_BYTES: usize = 20;
    (0..NONCE_BYTES).map(|_| rand::random_range(b'%'..=b'~')).collect()
}

/// Greets the client and reads its answer. On failure the client has been told, if it can be.
pub(crate) async fn greet(mut link: Link, greeting: &Greeting, settings: &Settings) -> Result<(Link, Hello), Fault> {
    let limit = settings.config.login_timeout;
    let greeted = async {
        link.write_message(&greeting.to_payload()).await.map_err(Fault::client)?;
        let mut hello = read_hello(&mut link, greeting).await?;
        if hello.head.capabilities.contains(Capabilities::CLIENT_SSL) {
            link = link.accept_tls(settings.client_tls.clone()).await.map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => Fault::BadHandshake(error.into()),
                _ => Fault::client(error),
            })?;
            hello = read_hello(&mut link, greeting).await?;
        }
        // Other drivers ask only for what is offered. PHP's asks regardless, and then waits for compressed replies.
        if hello.head.capabilities.contains(Capabilities::CLIENT_COMPRESS) {
            farewell(&mut link, Fault::Compression.to_error()).await;
            return Err(Fault::Compression);
        }
        Ok((link, hello))
    };
    timeout(limit, greeted).await.unwrap_or(Err(Fault::LoginTimeout(limit)))
}

async fn read_hello(link: &mut Link, greeting: &Greeting) -> Result<Hello, Fault> {
    let reading = async {
        if link.peek_header().await?.sequence != link.sequence {
            return Err(ProtocolError::UnknownProtocol.into());
        }
        let packet = link.read_before_tls(MAX_LOGIN_PACKET_BYTES).await?;
        let (head, rest) = LoginHead::parse(&packet)?;
        if (head.capabilities - greeting.capabilities).contains(Capabilities::CLIENT_SSL) {
            return Err(ProtocolError::Expected("no request for TLS, which the backend does not offer").into());
        }
        Ok::<_, crate::net::LinkError>(Hello { head, rest: rest.to_vec() })
    };
    let result = reading.await.map_err(Fault::handshake);
    if let Err(fault @ Fault::BadHandshake(_)) = &result {
        farewell(link, fault.to_error()).await;
    }
    result
}

/// Tells a client why it is about to be disconnected, as the next packet of the current exchange.
pub(crate) async fn farewell(link: &mut Link, mut error: ServerError) {
    if error.code == ACCESS_DENIED && !link.peer_certificates().is_empty() {
        let hint = " (holdup cannot pass a client certificate on to MySQL: an account that requires one cannot use it)";
        error.message.extend_from_slice(hint.as_bytes());
    }
    let _ = timeout(FAREWELL_TIMEOUT, link.write_message(&error.to_payload())).await;
}

/// Sends an error in place of the greeting. It has no SQLSTATE, as the client has not yet said that it knows them.
pub(crate) async fn turn_away(mut link: Link, fault: &Fault) {
    let error = ServerError { state: None, ..fault.to_error() };
    let _ = timeout(FAREWELL_TIMEOUT, link.write_message(&error.to_payload())).await;
}
