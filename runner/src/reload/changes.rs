//! What a reload changes, for the audit log.

use serde_json::{Map, Value};

use super::sets::PolicySets;
use crate::audit::record::ChangeRecord;
use crate::config::Config;

/// The keys that differ.
pub fn of_keys(old: &Config, new: &Config) -> Vec<ChangeRecord> {
    let [old, new] = [old, new].map(|config| serde_json::to_value(config).unwrap_or_default());
    let mut changes = Vec::new();
    compare("", &old, &new, &mut changes);
    changes
}

/// The policies whose component has other bytes.
pub fn of_components(old: &PolicySets, new: &PolicySets) -> Vec<ChangeRecord> {
    let (old, new) = (old.components(), new.0.iter());
    let rebuilt = new.flat_map(|(profile, set)| {
        let within = profile.as_ref().map(|name| format!("profiles.{name}.")).unwrap_or_default();
        let old = &old;
        set.policies().filter_map(move |policy| {
            let key = format!("{within}policies.{}.component", policy.name);
            let is_other = *old.get(policy.component.as_ref()?)? != policy.sha256;
            is_other.then_some(ChangeRecord { key, change: "changed" })
        })
    });
    rebuilt.collect()
}

fn compare(path: &str, old: &Value, new: &Value, changes: &mut Vec<ChangeRecord>) {
    let change = match (members(old), members(new)) {
        _ if old == new => return,
        (Some(old), Some(new)) if old != new => {
            for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
                let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
                let [old, new] = [&old, &new].map(|all| all.get(name).unwrap_or(&Value::Null));
                compare(&path, old, new, changes);
            }
            return;
        }
        _ if old.is_null() => "added",
        _ if new.is_null() => "removed",
        _ => "changed",
    };
    changes.push(ChangeRecord { key: path.into(), change });
}

/// A table's members, or a list's by their `id`.
fn members(value: &Value) -> Option<Map<String, Value>> {
    let by_id = |item: &Value| Some((item["id"].as_str()?.into(), item.clone()));
    value.as_object().cloned().or_else(|| value.as_array()?.iter().map(by_id).collect())
}
