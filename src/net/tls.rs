//! TLS in both directions, made from PEM files that may be replaced while the proxy runs.
//!
//! A peer's certificate is always verified. Files that do not make a whole, matching set leave the
//! previous set in force, so a rotation caught halfway does no harm.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arc_swap::ArcSwap;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// The files of one side.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// Who may vouch for the peer.
    pub ca: Option<PathBuf>,
    /// Our own certificate, then its chain.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl TlsFiles {
    /// What the files hold now, to tell when they have changed.
    pub fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let paths = [&self.ca, &self.cert, &self.key].into_iter().flatten();
        paths.map(|path| std::fs::read(path).ok()).collect()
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
    files: TlsFiles,
    build: fn(&TlsFiles) -> Result<C>,
    current: ArcSwap<C>,
}

pub type UpstreamTls = Tls<ClientConfig>;
pub type ListenTls = Tls<ServerConfig>;

impl<C> Tls<C> {
    fn with(files: TlsFiles, build: fn(&TlsFiles) -> Result<C>) -> Result<Self> {
        Ok(Self { current: ArcSwap::from_pointee(build(&files)?), files, build })
    }

    pub fn files(&self) -> &TlsFiles {
        &self.files
    }

    /// Reads the files again, for the connections to come.
    pub fn reload(&self) -> Result<()> {
        self.current.store(Arc::new((self.build)(&self.files)?));
        Ok(())
    }

    pub(super) fn current(&self) -> Arc<C> {
        self.current.load_full()
    }
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

const MISMATCH: &str = "the certificate and key cannot be used together";

impl UpstreamTls {
    /// Without `files.ca`, the system's roots vouch for the server.
    pub fn load(files: TlsFiles) -> Result<Self> {
        Self::with(files, |files| {
            let roots = files.ca.as_deref().map_or_else(system_authorities, authorities)?;
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots);
            match files.identity()? {
                Some((chain, key)) => builder.with_client_auth_cert(chain, key).context(MISMATCH),
                None => Ok(builder.with_no_client_auth()),
            }
        })
    }
}

impl ListenTls {
    /// With `files.ca`, every client must show a certificate that it vouches for.
    pub fn load(files: TlsFiles) -> Result<Self> {
        Self::with(files, |files| {
            let (chain, key) = files.identity()?.context("a certificate and key are needed")?;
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
            builder.with_single_cert(chain, key).context(MISMATCH)
        })
    }
}
