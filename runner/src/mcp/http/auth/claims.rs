//! From a genuine token's claims to a caller, a profile and labels.

use std::borrow::Cow;

use serde_json::Value;

use super::refusal::Refusal;
use crate::config::Issuer;
use crate::mcp::identity::Identity;

pub fn identity(claims: &Value, issuer: &Issuer) -> Result<Identity, Refusal> {
    let has = |name: &str, wanted: &str| holds(name, claim(claims, name), wanted);
    let granted = |scope: &&String| SCOPES.iter().any(|name| has(name, scope));
    if let Some(scope) = issuer.scopes.iter().find(|scope| !granted(scope)) {
        return Err(Refusal::LacksScope(format!("the token lacks the scope {scope}")));
    }
    let required = |name: &str| {
        let value = text(claim(claims, name)).filter(|text| !text.is_empty());
        let lack = || format!("the token needs the claim {name:?}, with a single value");
        value.map(Cow::into_owned).ok_or_else(|| Refusal::Forbidden(lack()))
    };
    let caller = format!("{}{}", Issuer::PREFIX, required(&issuer.caller)?);
    let labels = issuer.labels.iter().map(|(label, name)| Ok((label.clone(), required(name)?)));
    let labels = labels.collect::<Result<_, _>>()?;
    let mut choices = issuer.profiles.iter();
    match choices.find(|choice| choice.claims.iter().all(|(name, wanted)| has(name, wanted))) {
        Some(choice) => Ok(Identity::new(caller, choice.profile.clone(), labels)),
        None if issuer.profiles.is_empty() => Ok(Identity::new(caller, None, labels)),
        None => Err(Refusal::Forbidden("the token's claims give it no profile here".into())),
    }
}

/// RFC 9068 has `scope`, and several issuers `scp`. Either may be words in one string.
const SCOPES: [&str; 2] = ["scope", "scp"];

fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    let found = if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) };
    found.unwrap_or(&Value::Null)
}

fn text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Bool(_) => Some(value.to_string().into()),
        // Any other number was rounded as it was read, and two callers could share it.
        Value::Number(number) if !number.is_f64() => Some(number.to_string().into()),
        _ => None,
    }
}

fn holds(name: &str, value: &Value, wanted: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| text(item).is_some_and(|it| it == wanted)),
        Value::String(words) if SCOPES.contains(&name) => words.split(' ').any(|it| it == wanted),
        single => text(single).is_some_and(|it| it == wanted),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn issuer(rest: &str) -> Issuer {
        toml::from_str(&format!("url = ''\nresource = ''\n{rest}")).unwrap()
    }

    #[test]
    fn a_caller_is_named_by_one_exact_value() {
        let caller = |sub| identity(&json!({"sub": sub}), &issuer("")).ok()?.caller;
        assert_eq!(caller(json!(u64::MAX)).unwrap(), "oidc:18446744073709551615");
        for vague in [json!(""), json!(null), json!(1e30), json!(["a"]), json!({"a": 1})] {
            assert_eq!(caller(vague), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_a_whole_value_chooses_a_profile(group in "[ab ,]{0,3}", others in ["[ab ]{0,3}"; 2]) {
            let issuer = issuer("profiles = [{ claims = { groups = 'ab' }, profile = 'p' }]");
            let chosen = |groups| identity(&json!({"sub": "s", "groups": groups}), &issuer).is_ok();
            prop_assert_eq!(chosen(json!(group)), group == "ab");
            prop_assert_eq!(chosen(json!(others)), others.contains(&"ab".into()));
        }
    }
}
