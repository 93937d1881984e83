//! `sslmode` and its files, with libpq's meaning.

use std::{path::Path, sync::Arc};

use collab_core::store::StoreError;
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::{Settings, invalid};

pub(super) struct Tls {
    /// The ways to connect, in the order to try them.
    pub(super) attempts: &'static [SslMode],
    pub(super) connector: MakeRustlsConnect,
}

impl Tls {
    pub(super) fn new(settings: &Settings) -> Result<Self, StoreError> {
        let system = settings.get("sslrootcert") == Some("system");
        let mode = settings.get("sslmode").unwrap_or(if system { "verify-full" } else { "prefer" });
        let attempts: &[_] = match mode {
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            _ => {
                return Err(invalid(
                    "sslmode is one of disable, allow, prefer, require, verify-ca and verify-full",
                ));
            }
        };
        if system && mode != "verify-full" {
            return Err(invalid("sslrootcert=system needs sslmode=verify-full"));
        }
        let file = |key, default| settings.file(key, default).filter(|_| mode != "disable");

        let roots = match file("sslrootcert", ".postgresql/root.crt") {
            Some(_) if system => Some(rustls_native_certs::load_native_certs().certs),
            Some(path) => Some(certificates(&path)?),
            None if mode.starts_with("verify") => {
                return Err(invalid(format!(
                    "sslmode={mode} needs sslrootcert: a file, or `system`"
                )));
            }
            None => None,
        };
        #[allow(
            deprecated,
            reason = "it lacks post-quantum key exchange, but builds with a C compiler alone"
        )]
        let provider = ring::default_provider();
        let verifier = Verifier {
            roots: roots.map(|certificates| {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates);
                roots
            }),
            checks_name: mode == "verify-full",
            algorithms: provider.signature_verification_algorithms,
        };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(invalid)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));

        let config = match file("sslcert", ".postgresql/postgresql.crt") {
            None => config.with_no_client_auth(),
            Some(certificate) => {
                let path = file("sslkey", ".postgresql/postgresql.key")
                    .ok_or_else(|| invalid("sslcert needs sslkey"))?;
                let key = PrivateKeyDer::from_pem_file(&path)
                    .map_err(|_| invalid(format!("cannot read a key from {}", path.display())))?;
                config.with_client_auth_cert(certificates(&certificate)?, key).map_err(invalid)?
            }
        };
        Ok(Self { attempts, connector: MakeRustlsConnect::new(config) })
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(invalid(format!("{} has no certificate", path.display())))
        }
        Ok(found) => Ok(found),
        Err(error) => Err(invalid(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Checks the chain whenever there are roots, and the name only for `verify-full`.
#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
