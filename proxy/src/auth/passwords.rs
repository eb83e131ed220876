//! How MySQL's SHA-256 plugins protect a password on a link without TLS: masked with the nonce, then RSA-encrypted.

use rsa::pkcs8::{DecodePublicKey, EncodePublicKey, LineEnding};
use rsa::{PrivateKey, PublicKey};
use sha1::Sha1;
use tokio::sync::OnceCell;

/// The size of the keys that MySQL generates, which is what drivers are tested with.
const KEY_BITS: usize = 2048;

pub(crate) const CACHING_SHA2: &[u8] = b"caching_sha2_password";
pub(crate) const NATIVE: &[u8] = b"mysql_native_password";
pub(crate) const SHA256: &[u8] = b"sha256_password";

/// From the server under `caching_sha2_password`: its cache does not know the account, so it needs the password.
pub(crate) const NEEDS_PASSWORD: &[u8] = &[4];

/// From the server under `caching_sha2_password`: the hash was right.
pub(crate) const KNOWS_PASSWORD: &[u8] = &[3];

/// From the client: send your public key.
pub(crate) fn key_request(plugin: &[u8]) -> &'static [u8] {
    if plugin == SHA256 { &[1] } else { &[2] }
}

fn mask(bytes: &[u8], nonce: &[u8]) -> Vec<u8> {
    bytes.iter().zip(nonce.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}

/// A password for the server whose public key is `pem`.
pub(crate) fn encrypt(password: &str, nonce: &[u8], pem: &[u8]) -> Option<Vec<u8>> {
    let key = PublicKey::from_public_key_pem(std::str::from_utf8(pem).ok()?.trim_end_matches('\0')).ok()?;
    key.oaep_encrypt::<Sha1>(&mask(&[password.as_bytes(), &[0]].concat(), nonce)).ok()
}

/// The proxy's own key, made when a client first needs it.
#[derive(Default)]
pub(crate) struct PasswordKey(OnceCell<Option<PrivateKey>>);

impl PasswordKey {
    async fn get(&self) -> Option<&PrivateKey> {
        let generate = || PrivateKey::new(&mut rand::rng(), KEY_BITS).ok();
        self.0.get_or_init(async || tokio::task::spawn_blocking(generate).await.ok().flatten()).await.as_ref()
    }

    pub(crate) async fn public_pem(&self) -> Option<String> {
        self.get().await?.to_public_key().to_public_key_pem(LineEnding::LF).ok()
    }

    /// The password with its closing NUL, as the plugin sends it over TLS.
    pub(crate) async fn decrypt(&self, encrypted: Vec<u8>, nonce: &[u8]) -> Option<Vec<u8>> {
        let key = self.get().await?.clone();
        let masked = tokio::task::spawn_blocking(move || key.oaep_decrypt::<Sha1>(&encrypted)).await.ok()?.ok()?;
        Some(mask(&masked, nonce))
    }
}
