//! How versions of the configuration differ.

use std::collections::BTreeMap;

use crate::config::{Config, PolicyConfig};

/// `started`, with the keys that can be swapped taken from `file`. What flags or an embedding
/// program did to get from `written` to `started` stays: an entry that they added or removed, and of
/// a policy that they altered, the keys and settings that they set.
pub fn following(written: &Config, started: &Config, file: &Config) -> Config {
    macro_rules! follow {
        ($next:ident, $($key:ident).+, $merge:expr) => {
            $next.$($key).+ = entries(&written.$($key).+, &started.$($key).+, &file.$($key).+, $merge)
        };
    }
    let (text, offered_tools) = (file.text.clone(), file.offered_tools.clone());
    let mut next = Config { text, offered_tools, ..started.clone() };
    follow!(next, policies, merged);
    follow!(next, profiles, ours);
    follow!(next, tools.command, ours);
    follow!(next, tools.mcp, ours);
    follow!(next, tools.http, ours);
    follow!(next, http.tokens, ours);
    if started.needs_reviewer == written.needs_reviewer {
        next.needs_reviewer = file.needs_reviewer;
    }
    if started.http.issuer == written.http.issuer {
        next.http.issuer = file.http.issuer.clone();
    }
    next
}

fn entries<T: Clone + PartialEq>(
    written: &BTreeMap<String, T>,
    started: &BTreeMap<String, T>,
    file: &BTreeMap<String, T>,
    merge: fn(&T, &T, &T) -> T,
) -> BTreeMap<String, T> {
    let mut entries = file.clone();
    entries.retain(|name, _| started.contains_key(name) || !written.contains_key(name));
    for (name, ours) in started {
        let merged = match (written.get(name), entries.get(name)) {
            (Some(base), _) if base == ours => continue,
            (Some(base), Some(new)) => merge(base, ours, new),
            _ => ours.clone(),
        };
        entries.insert(name.clone(), merged);
    }
    entries
}

fn ours<T: Clone>(_base: &T, ours: &T, _new: &T) -> T {
    ours.clone()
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
        needs_reviewer: pick(base.needs_reviewer, ours.needs_reviewer, new.needs_reviewer),
        settings: new.settings.keys().chain(ours.settings.keys()).filter_map(setting).collect(),
    }
}

/// The keys that differ and that only take effect at start-up, such as `limits.timeout_seconds`.
pub fn needing_restart(started: &Config, new: &Config) -> Vec<String> {
    let tree = |config: &Config| serde_json::to_value(config).unwrap_or_default();
    let (old, new) = (tree(&following(started, started, new)), tree(new));
    let mut keys = Vec::new();
    for key in differing(&old, &new) {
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
