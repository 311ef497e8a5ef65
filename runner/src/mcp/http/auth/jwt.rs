//! Whether a JWT is the issuer's, and still good.

use jsonwebtoken::dangerous::insecure_decode;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, TokenData, Validation};
use serde_json::Value;

use super::keys::{Keys, Reading};
use super::refusal::Refusal;
use crate::config::Issuer;

const TOKEN_BYTES: usize = 32 << 10;
/// For clocks that differ a little.
const LEEWAY_SECONDS: u64 = 5;

/// The token's claims. A key that is not known yet is asked for.
pub async fn verify(token: &str, issuer: &Issuer, keys: &Keys) -> Result<Value, Refusal> {
    if token.len() > TOKEN_BYTES {
        return Err(Refusal::Invalid("the token is over 32 KiB"));
    }
    // What is read before the signature is checked serves only to refuse.
    let TokenData::<Value> { header, claims } = insecure_decode(token)
        .map_err(|_| Refusal::Invalid("the token is neither a known one nor a signed JWT"))?;
    if claims["iss"] != issuer.url {
        return Err(Refusal::Invalid("the token is from another issuer"));
    }
    if AlgorithmFamily::Hmac.algorithms().contains(&header.alg) {
        return Err(Refusal::Invalid("the token is signed with a shared secret"));
    }
    if header.crit.is_some() {
        return Err(Refusal::Invalid("the token has a `crit` header"));
    }
    if let Some(judged) = judge(token, &header, issuer, &keys.known()) {
        return judged;
    }
    let fresh = keys.fresh().await;
    judge(token, &header, issuer, &fresh).unwrap_or(Err(match fresh.is_current {
        true => Refusal::Invalid("the token is not signed with any of the issuer's keys"),
        false => Refusal::IssuerUnreachable,
    }))
}

pub fn audience(issuer: &Issuer) -> &str {
    issuer.audience.as_deref().unwrap_or(&issuer.resource)
}

/// `None` if none of these keys signed it.
fn judge(
    token: &str,
    header: &Header,
    issuer: &Issuer,
    keys: &Reading,
) -> Option<Result<Value, Refusal>> {
    let mut rules = Validation::new(header.alg);
    rules.set_required_spec_claims(&["exp", "iss", "aud"]);
    rules.set_issuer(&[&issuer.url]);
    rules.set_audience(&[audience(issuer)]);
    (rules.validate_nbf, rules.leeway) = (true, LEEWAY_SECONDS);
    keys.candidates(header).find_map(|key| {
        let cause = match jsonwebtoken::decode(token, key, &rules).map_err(|it| it.into_kind()) {
            Ok(genuine) => return Some(Ok(genuine.claims)),
            Err(ErrorKind::InvalidSignature) => return None,
            Err(ErrorKind::ExpiredSignature) => "the token has expired",
            Err(ErrorKind::ImmatureSignature) => "the token is not valid yet",
            Err(ErrorKind::InvalidAudience) => "the token is for another audience",
            Err(ErrorKind::MissingRequiredClaim(_)) => "the token needs the claims `exp` and `aud`",
            Err(_) => "the token is malformed",
        };
        Some(Err(Refusal::Invalid(cause)))
    })
}
