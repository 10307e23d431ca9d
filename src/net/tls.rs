//! TLS in both directions, made from PEM files that may be replaced while the proxy runs.
//!
//! A peer's certificate is always verified. If the new files are incomplete or do not match each
//! other, the previous ones stay in use. So it does no harm to replace the files one at a time.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arc_swap::ArcSwap;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, OtherError, RootCertStore, ServerConfig,
};
use tracing::{info, warn};

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// The files of one side.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// The certificate authorities that are trusted to sign the peer's certificate.
    pub ca: Option<PathBuf>,
    /// Our own certificate, then its chain.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl TlsFiles {
    /// Changes when the files' content does.
    fn digest(&self) -> u64 {
        let mut digest = DefaultHasher::new();
        for path in [&self.ca, &self.cert, &self.key].into_iter().flatten() {
            std::fs::read(path).ok().hash(&mut digest);
        }
        digest.finish()
    }

    fn identity(&self) -> Result<Option<Identity>> {
        let (cert, key) = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => (cert, key),
            (None, None) => return Ok(None),
            _ => bail!("a certificate and its key must be given together"),
        };
        // The parser's own error may quote a line of the key.
        let Ok(private) = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes()) else {
            bail!("{} holds no unencrypted PEM private key", key.display());
        };
        Ok(Some((certificates(cert)?, private)))
    }
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path)
        .with_context(|| format!("cannot read {} as PEM", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(read(path)?.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .with_context(|| format!("{} is not valid PEM", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(all)
}

fn authorities(path: &Path) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).with_context(|| format!("bad certificate in {}", path.display()))?;
    }
    Ok(roots)
}

fn system_authorities() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(!roots.is_empty(), "this system has no root certificates: give --upstream-ca");
    Ok(roots)
}

/// A rustls configuration, and the files to make it from again.
#[derive(Debug)]
pub struct Tls<C> {
    side: &'static str,
    files: TlsFiles,
    digest: AtomicU64,
    build: fn(&TlsFiles) -> Result<C>,
    current: ArcSwap<C>,
}

pub type UpstreamTls = Tls<ClientConfig>;
pub type ListenTls = Tls<ServerConfig>;

impl<C> Tls<C> {
    fn with(
        side: &'static str,
        files: TlsFiles,
        build: fn(&TlsFiles) -> Result<C>,
    ) -> Result<Self> {
        // Taken first, so that a change during the build is not missed.
        let digest = AtomicU64::new(files.digest());
        let first = build(&files).with_context(|| format!("cannot set up TLS {side}"))?;
        Ok(Self { side, files, digest, build, current: ArcSwap::from_pointee(first) })
    }

    /// Loads the files again if they have changed, for use by new connections, and logs the result.
    /// This blocks while it reads them.
    pub fn refresh(&self) {
        let (side, digest) = (self.side, self.files.digest());
        if self.digest.swap(digest, Relaxed) == digest {
            return;
        }
        match (self.build)(&self.files) {
            Ok(next) => {
                self.current.store(Arc::new(next));
                info!("reloaded the certificates for TLS {side}");
            }
            Err(cause) => warn!("kept the previous certificates for TLS {side}: {cause:#}"),
        }
    }

    pub(super) fn current(&self) -> Arc<C> {
        self.current.load_full()
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

const OLD_VERSION: &str = "is not X.509 version 3, the only version that keyweir supports. \
    Issue it again with an extension, such as subjectAltName";

/// OpenSSL before 3.2 makes a version 1 certificate when it is given no extensions. Redis accepts
/// those, so users have them.
fn is_old_version(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) = error
    else {
        return false;
    };
    matches!(cause.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion))
}

/// Says why rustls has refused keyweir's own certificate and key.
fn explain_identity(error: rustls::Error) -> anyhow::Error {
    let cause = match &error {
        error if is_old_version(error) => return anyhow!("the certificate {OLD_VERSION}"),
        rustls::Error::InvalidCertificate(_) => "the certificate cannot be used",
        rustls::Error::InconsistentKeys(_) => "the certificate and key cannot be used together",
        _ => "the key cannot be used",
    };
    anyhow::Error::new(error).context(cause)
}

/// Says why a handshake has failed, where rustls's own words would not tell a user.
pub(super) fn explain_handshake(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(cause) if is_old_version(cause) => {
            io::Error::new(error.kind(), format!("the peer's certificate {OLD_VERSION}"))
        }
        _ => error,
    }
}

impl UpstreamTls {
    /// Without `files.ca`, the system's root certificates are trusted.
    pub fn load(files: TlsFiles) -> Result<Self> {
        Self::with("to Redis", files, |files| {
            let roots = files.ca.as_deref().map_or_else(system_authorities, authorities)?;
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
            match files.identity()? {
                Some((chain, key)) => {
                    builder.with_client_auth_cert(chain, key).map_err(explain_identity)
                }
                None => Ok(builder.with_no_client_auth()),
            }
        })
    }
}

impl ListenTls {
    /// With `files.ca`, every client must show a certificate that one of those authorities signed.
    pub fn load(files: TlsFiles) -> Result<Self> {
        Self::with("from clients", files, |files| {
            let (chain, key) = files.identity()?.context("give --listen-cert and --listen-key")?;
            let clients = match &files.ca {
                Some(ca) => WebPkiClientVerifier::builder_with_provider(
                    Arc::new(authorities(ca)?),
                    provider(),
                )
                .build()?,
                None => WebPkiClientVerifier::no_client_auth(),
            };
            let builder = ServerConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(clients);
            builder.with_single_cert(chain, key).map_err(explain_identity)
        })
    }
}
