//! How versions of the configuration differ.

use std::collections::BTreeMap;

use crate::config::{Config, PolicyConfig};

/// The policies of `file`, with the changes that an embedding program made to get from `written` to
/// `started`. A policy that it added or removed stays so. Of one that it altered, the keys and
/// settings that it set stay, and the rest follows the file.
pub fn with_overrides(
    written: &Config,
    started: &Config,
    file: &Config,
) -> BTreeMap<String, PolicyConfig> {
    let mut policies = file.policies.clone();
    policies.retain(|name, _| {
        started.policies.contains_key(name) || !written.policies.contains_key(name)
    });
    for (name, ours) in &started.policies {
        let merged = match (written.policies.get(name), policies.get(name)) {
            (Some(base), _) if base == ours => continue,
            (Some(base), Some(new)) => merged(base, ours, new),
            _ => ours.clone(),
        };
        policies.insert(name.clone(), merged);
    }
    policies
}

fn merged(base: &PolicyConfig, ours: &PolicyConfig, new: &PolicyConfig) -> PolicyConfig {
    fn pick<T: PartialEq>(base: T, ours: T, new: T) -> T {
        if ours == base { new } else { ours }
    }
    let setting = |key: &String| {
        let value = pick(base.settings.get(key), ours.settings.get(key), new.settings.get(key));
        Some((key.clone(), value?.clone()))
    };
    PolicyConfig {
        component: pick(&base.component, &ours.component, &new.component).clone(),
        sha256: pick(&base.sha256, &ours.sha256, &new.sha256).clone(),
        mode: pick(base.mode, ours.mode, new.mode),
        settings: new.settings.keys().chain(ours.settings.keys()).filter_map(setting).collect(),
    }
}

/// The keys that differ and that only take effect at start-up, such as `limits.timeout_seconds`.
pub fn needing_restart(started: &Config, new: &Config) -> Vec<String> {
    let tree = |config| serde_json::to_value(config).unwrap_or_default();
    let (old, new) = (tree(started), tree(new));
    let mut keys = Vec::new();
    for key in differing(&old, &new).into_iter().filter(|key| *key != "policies") {
        match differing(&old[key], &new[key]) {
            inner if inner.is_empty() => keys.push(key.to_owned()),
            inner => keys.extend(inner.iter().map(|inner| format!("{key}.{inner}"))),
        }
    }
    keys
}

fn differing<'a>(old: &'a serde_json::Value, new: &'a serde_json::Value) -> Vec<&'a str> {
    let keys =
        [old, new].into_iter().filter_map(|value| value.as_object()).flat_map(|map| map.keys());
    let mut keys: Vec<_> = keys.map(String::as_str).filter(|key| old[key] != new[key]).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}
