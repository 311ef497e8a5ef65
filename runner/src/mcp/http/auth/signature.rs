//! Has the JWT library check signatures with ring, which TLS uses already. Only public-key
//! algorithms are here, so no public key can be taken for a shared secret.

use jsonwebtoken::crypto::{CryptoProvider, JwkUtils, JwtVerifier};
use jsonwebtoken::errors::{ErrorKind, Result};
use jsonwebtoken::signature::{Error, Verifier};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, DecodingKeyKind};
use ring::signature as rings;

static PROVIDER: CryptoProvider = CryptoProvider {
    signer_factory: |_, _| Err(ErrorKind::InvalidAlgorithm.into()),
    verifier_factory: verifier,
    jwk_utils: JwkUtils::new_unimplemented(),
};

/// A program that embeds the library may have chosen a provider already, and keeps it.
pub fn install() {
    let _ = PROVIDER.install_default();
}

struct Check {
    algorithm: Algorithm,
    key: DecodingKey,
}

fn verifier(algorithm: &Algorithm, key: &DecodingKey) -> Result<Box<dyn JwtVerifier>> {
    Ok(Box::new(Check { algorithm: *algorithm, key: key.clone() }))
}

impl JwtVerifier for Check {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl Verifier<Vec<u8>> for Check {
    fn verify(&self, message: &[u8], signature: &Vec<u8>) -> std::result::Result<(), Error> {
        let rsa = |parameters| match self.key.kind() {
            DecodingKeyKind::RsaModulusExponent { n, e } => {
                // Some issuers pad the modulus with a zero, as a signed integer would be.
                let n = n.strip_prefix(&[0]).unwrap_or(n);
                let key = rings::RsaPublicKeyComponents { n, e: e.as_slice() };
                key.verify(parameters, message, signature).is_ok()
            }
            DecodingKeyKind::SecretOrDer(_) => false,
        };
        let curve = |family, algorithm: &'static dyn rings::VerificationAlgorithm| {
            self.key.family() == family && {
                let key = rings::UnparsedPublicKey::new(algorithm, self.key.as_bytes());
                key.verify(message, signature).is_ok()
            }
        };
        let is_genuine = match self.algorithm {
            Algorithm::RS256 => rsa(&rings::RSA_PKCS1_2048_8192_SHA256),
            Algorithm::RS384 => rsa(&rings::RSA_PKCS1_2048_8192_SHA384),
            Algorithm::RS512 => rsa(&rings::RSA_PKCS1_2048_8192_SHA512),
            Algorithm::PS256 => rsa(&rings::RSA_PSS_2048_8192_SHA256),
            Algorithm::PS384 => rsa(&rings::RSA_PSS_2048_8192_SHA384),
            Algorithm::PS512 => rsa(&rings::RSA_PSS_2048_8192_SHA512),
            Algorithm::ES256 => curve(AlgorithmFamily::Ec, &rings::ECDSA_P256_SHA256_FIXED),
            Algorithm::ES384 => curve(AlgorithmFamily::Ec, &rings::ECDSA_P384_SHA384_FIXED),
            Algorithm::EdDSA => curve(AlgorithmFamily::Ed, &rings::ED25519),
            _ => false,
        };
        is_genuine.then_some(()).ok_or_else(Error::new)
    }
}
