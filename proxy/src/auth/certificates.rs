//! Certificates and their verification, for both legs.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig,
    SignatureScheme,
};

use crate::{BackendVerify, Config, ConfigError};

#[allow(deprecated, reason = "only for lacking post-quantum key exchange; it is the provider that mysql_async uses")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

fn unreadable(key: &'static str, path: &Path, problem: impl Display) -> ConfigError {
    ConfigError::new(key, format_args!("cannot read {}: {problem}", path.display()))
}

fn certificates(key: &'static str, path: &Path) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => Err(unreadable(key, path, "it holds no PEM certificate")),
        result => result.map_err(|error| unreadable(key, path, error)),
    }
}

pub(crate) fn for_clients(config: &Config) -> Result<Arc<ServerConfig>, ConfigError> {
    let (chain, key) = match (&config.tls_cert, &config.tls_key) {
        (Some(cert), Some(key)) => (
            certificates("tls_cert", cert)?,
            PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("tls_key", key, error))?,
        ),
        (Some(_), None) => return Err(ConfigError::new("tls_key", "is needed with `tls_cert`")),
        (None, Some(_)) => return Err(ConfigError::new("tls_cert", "is needed with `tls_key`")),
        (None, None) => {
            let generated = rcgen::generate_simple_self_signed(["localhost".to_owned()])
                .map_err(|error| ConfigError::new("tls_cert", format_args!("cannot generate one: {error}")))?;
            (vec![generated.cert.into()], generated.signing_key.into())
        }
    };
    let mut server = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| ConfigError::new("tls_cert", error))?
        .with_client_cert_verifier(Arc::new(NoticeOnly))
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair(chain, key)?)));
    // MySQL's drivers seldom resume a session, so tickets would only cost each login a packet.
    server.send_tls13_tickets = 0;
    Ok(Arc::new(server))
}

/// rustls's own check of the pair refuses the version 1 certificates that `openssl x509 -req` long made by default.
fn pair(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<CertifiedKey, ConfigError> {
    let key = provider().key_provider.load_private_key(key).map_err(|error| ConfigError::new("tls_key", error))?;
    let is_in_first =
        |public: &[u8]| chain.iter().take(1).flat_map(|own| own.windows(public.len())).any(|at| at == public);
    if key.public_key().is_some_and(|public| !is_in_first(&public)) {
        return Err(ConfigError::new("tls_key", "does not go with the first certificate in `tls_cert`"));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// How the proxy makes sure of the backend.
///
/// The handshake only proves that the backend has its certificate's key, and [`BackendTrust::verify`] follows it. MySQL
/// counts a handshake that is broken off towards `max_connect_errors`, so one wrong setting would get the host blocked.
pub(crate) struct BackendTrust {
    pub(crate) client: Arc<ClientConfig>,
    checks: BackendVerify,
    /// Those in `backend_ca`.
    given: Vec<CertificateDer<'static>>,
    /// The system's roots are slow to load, and most proxies never need them.
    roots: OnceLock<RootCertStore>,
}

impl BackendTrust {
    pub(crate) fn new(config: &Config, is_loopback: bool) -> Result<Self, ConfigError> {
        let (mut given, roots) = (Vec::new(), OnceLock::new());
        if let Some(path) = &config.backend_ca {
            let mut store = RootCertStore::empty();
            given = certificates("backend_ca", path)?;
            for certificate in &given {
                store.add(certificate.clone()).map_err(|error| unreadable("backend_ca", path, error))?;
            }
            roots.get_or_init(|| store);
        } else if config.backend_verify == Some(BackendVerify::Ca) {
            let problem = "\"ca\" needs `backend_ca`, as anyone can get a certificate from the system's authorities";
            return Err(ConfigError::new("backend_verify", problem));
        }
        let default = if is_loopback && given.is_empty() { BackendVerify::None } else { BackendVerify::Identity };
        let checks = config.backend_verify.unwrap_or(default);
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError::new("backend_tls", error))?;
        let client = builder.dangerous().with_custom_certificate_verifier(Arc::new(KeyOnly(checks)));
        Ok(Self { client: Arc::new(client.with_no_client_auth()), checks, given, roots })
    }

    pub(crate) fn verify(&self, chain: &[CertificateDer<'_>], name: &ServerName<'_>) -> Result<(), rustls::Error> {
        use CertificateError::{Other, UnknownIssuer};
        if self.checks == BackendVerify::None {
            return Ok(());
        }
        let (own, intermediates) = chain.split_first().ok_or(rustls::Error::NoCertificatesPresented)?;
        let roots = self.roots.get_or_init(|| {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            store
        });
        let (parsed, now) = (ParsedCertificate::try_from(own)?, UnixTime::now());
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms().all) {
            // A certificate that was itself given needs no issuer, and may be marked as an authority's, as those of
            // `openssl req -x509` are. Its dates are checked first, and have errors of their own.
            Err(rustls::Error::InvalidCertificate(Other(_) | UnknownIssuer)) if self.given.contains(own) => {}
            result => result?,
        }
        if self.checks == BackendVerify::Identity { verify_server_name(&parsed, name) } else { Ok(()) }
    }
}

/// The two signature checks and the list of schemes, which both verifier traits declare alike.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            if !self.needs_signature() {
                return Ok(HandshakeSignatureValid::assertion());
            }
            rustls::crypto::verify_tls12_signature(message, certificate, signature, &algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            if !self.needs_signature() {
                return Ok(HandshakeSignatureValid::assertion());
            }
            rustls::crypto::verify_tls13_signature(message, certificate, signature, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

/// Leaves the certificate itself to [`BackendTrust::verify`].
#[derive(Debug)]
struct KeyOnly(BackendVerify);

impl KeyOnly {
    fn needs_signature(&self) -> bool {
        self.0 != BackendVerify::None
    }
}

impl ServerCertVerifier for KeyOnly {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _ocsp: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    verify_signatures!();
}

/// Asks for a client's certificate only to explain a failed login. It grants nothing, so nothing is checked.
#[derive(Debug)]
struct NoticeOnly;

impl NoticeOnly {
    fn needs_signature(&self) -> bool {
        false
    }
}

impl ClientCertVerifier for NoticeOnly {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_must_be_its_certificates_whatever_the_version_of_that() {
        let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
        let mut version_1 = own.cert.der().to_vec();
        let version_field = version_1.windows(5).position(|at| at == [0xA0, 3, 2, 1, 2]).unwrap();
        version_1[version_field + 4] = 0;
        assert!(pair(vec![version_1.clone().into()], own.signing_key.into()).is_ok());
        assert!(pair(vec![version_1.into()], other.signing_key.into()).is_err());
    }

    #[test]
    fn a_certificate_that_is_its_own_given_root_is_trusted_while_it_is_valid() {
        let issue = |last_year| {
            let mut params = rcgen::CertificateParams::new(["db.internal".to_owned()]).unwrap();
            params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
            params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
            params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap()
        };
        let (valid, expired, stranger) = (issue(4000), issue(2001), issue(4000));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, valid.pem() + &expired.pem()).unwrap();
        let accepts = |backend_verify, certificate: &rcgen::Certificate, name: &str| {
            let config = Config { backend_ca: Some(file.path().into()), backend_verify, ..Config::default() };
            let trust = BackendTrust::new(&config, false).unwrap();
            trust.verify(&[certificate.der().clone()], &name.try_into().unwrap()).is_ok()
        };
        assert!(accepts(None, &valid, "db.internal") && !accepts(None, &valid, "other.internal"));
        let any_name = Some(BackendVerify::Ca);
        assert!(accepts(any_name, &valid, "other.internal"));
        assert!(!accepts(any_name, &expired, "db.internal") && !accepts(any_name, &stranger, "db.internal"));
    }
}
