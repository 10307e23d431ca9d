//! A certificate authority that lasts for one test.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{Port, Redis};

pub struct Authority {
    /// The path of its own certificate.
    pub ca: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

/// The paths of a certificate and its key.
#[derive(Debug)]
pub struct Identity {
    pub cert: String,
    pub key: String,
}

impl Authority {
    pub fn create() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("CA {}", fastrand::u64(..)));
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let directory = TempDir::new().unwrap();
        Self { ca: write(&directory, &issuer.pem()), issuer, directory }
    }

    /// For a host name or an IP address.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_until(name, 4000)
    }

    pub fn issue_until(&self, name: &str, year: i32) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate().unwrap();
        let cert = params.signed_by(&key, &self.issuer).unwrap().pem();
        let directory = &self.directory;
        Identity { cert: write(directory, &cert), key: write(directory, &key.serialize_pem()) }
    }

    /// A server that also speaks TLS, on the returned port, and trusts this authority's clients.
    pub fn redis(&self, identity: &Identity, lines: &str) -> (Redis, Port) {
        let (Identity { cert, key }, port) = (identity, Port::reserve());
        let redis = Redis::with_config(&format!(
            "tls-port {}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {}\n\
             tls-auth-clients no\n{lines}",
            port.number, self.ca
        ));
        // Its plain port may open first, but it answers only when both are open.
        redis.run("PING");
        (redis, port)
    }
}

fn write(directory: &TempDir, pem: &str) -> String {
    let path = directory.path().join(format!("{}.pem", fastrand::u64(..)));
    fs::write(&path, pem).unwrap();
    path.display().to_string()
}
