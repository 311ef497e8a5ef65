//! From a genuine token's claims to a caller with a profile and labels, or to an approver.

use std::borrow::Cow;

use serde_json::Value;

use super::bearer::Bearer;
use super::refusal::Refusal;
use crate::config::{Issuer, ProfileChoice, Role};
use crate::mcp::identity::Identity;
use crate::{Approver, Remit};

pub fn bearer(claims: &Value, issuer: &Issuer) -> Result<Bearer, Refusal> {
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
    let name = format!("{}{}", Issuer::PREFIX, required(&issuer.caller)?);
    let labels = |only: Option<&Vec<String>>| {
        let wanted =
            issuer.labels.iter().filter(|(it, _)| only.is_none_or(|only| only.contains(it)));
        wanted.map(|(label, name)| Ok((label.clone(), required(name)?))).collect::<Result<_, _>>()
    };
    let fits = |choice: &&ProfileChoice| choice.claims.iter().all(|(name, it)| has(name, it));
    let choices = issuer.profiles.iter().filter(fits);
    match choices.clone().next() {
        Some(ProfileChoice { role: Role::Approver, .. }) => {
            let remits = choices.filter(|choice| choice.role == Role::Approver).map(|choice| {
                let labels = labels(choice.same_labels.as_ref())?;
                Ok(Remit { profile: choice.profile.clone(), labels })
            });
            Ok(Bearer::Approver(Approver { name, remits: remits.collect::<Result<_, _>>()? }))
        }
        None if !issuer.profiles.is_empty() => {
            Err(Refusal::Forbidden("the token's claims give it no profile here".into()))
        }
        first => {
            let profile = first.and_then(|choice| choice.profile.clone());
            Ok(Bearer::Caller(Identity::new(name, profile, labels(None)?)))
        }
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
        let caller = |sub| match bearer(&json!({"sub": sub}), &issuer("")) {
            Ok(Bearer::Caller(identity)) => identity.caller,
            _ => None,
        };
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
            let chosen = |groups| bearer(&json!({"sub": "s", "groups": groups}), &issuer).is_ok();
            prop_assert_eq!(chosen(json!(group)), group == "ab");
            prop_assert_eq!(chosen(json!(others)), others.contains(&"ab".into()));
        }
    }
}
