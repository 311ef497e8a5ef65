//! TLS to PostgreSQL, by the library that HTTP tools use on this system. The server's certificate
//! and its name are always verified: against `roots` if given, and otherwise the system's.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

#[cfg(target_os = "linux")]
pub fn connector(roots: Option<&Path>) -> Result<tokio_postgres_rustls::MakeRustlsConnect> {
    use rustls_platform_verifier::BuilderVerifierExt;

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no CMake")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let builder = match roots {
        Some(file) => {
            let mut trusted = rustls::RootCertStore::empty();
            certificates(file)?.into_iter().try_for_each(|root| trusted.add(root))?;
            builder.with_root_certificates(trusted)
        }
        None => builder.with_platform_verifier()?,
    };
    Ok(tokio_postgres_rustls::MakeRustlsConnect::new(builder.with_no_client_auth()))
}

#[cfg(not(target_os = "linux"))]
pub fn connector(roots: Option<&Path>) -> Result<postgres_native_tls::MakeTlsConnector> {
    let mut builder = native_tls::TlsConnector::builder();
    if let Some(file) = roots {
        builder.disable_built_in_roots(true);
        for root in certificates(file)? {
            builder.add_root_certificate(native_tls::Certificate::from_der(&root)?);
        }
    }
    Ok(postgres_native_tls::MakeTlsConnector::new(builder.build()?))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = std::fs::read_to_string(file);
    let text = text.with_context(|| format!("cannot read sslrootcert {file:?}"))?;
    let found = CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
    let found: Vec<_> = found.collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "sslrootcert {file:?} is not a file of PEM certificates");
    Ok(found)
}
