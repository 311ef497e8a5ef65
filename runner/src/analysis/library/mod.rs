//! What is known about libraries: generated tables for the standard one, a rule for the others.
//!
//! `scripts/generate_library_tables.py` writes the tables. Their lines are sorted and are searched
//! in place, so nothing is set up when the process starts.

use memchr::{memchr, memrchr};

/// `path meaning...`: the usual names of what a module or class holds under another name.
/// Submodules and private functions stand for themselves.
const REEXPORTS: Table = Table(include_str!("reexports.txt"));
/// `module name... ?name...`: what `import *` binds; `?` marks names that some versions lack.
const STARS: Table = Table(include_str!("stars.txt"));
/// `module [unsurveyed]`: the top-level modules of the standard library.
const MODULES: Table = Table(include_str!("modules.txt"));
const BUILTINS: Table = Table(include_str!("builtins.txt"));

/// Standard modules whose names are also words that packages use for members of their own, such
/// as `numpy.random`, `numpy.select`, `scipy.signal` and `pandas.io`.
const COMMON_WORDS: &str = "abc array bisect calendar chunk cmd code collections compression concurrent copy \
    csv datetime decimal email encodings enum gzip html http io json keyword locale math numbers \
    parser platform pprint profile queue random resource select signal site stat statistics string struct \
    test time token tokenize trace tty turtle types warnings wave xml";

/// Modules that a later Python, or a package's namesake of a standard module, may import where the
/// tables have no entry.
const UNMISTAKABLE: [&str; 9] =
    ["builtins", "ctypes", "importlib", "inspect", "os", "pickle", "socket", "subprocess", "sys"];

/// What packages commonly import by name. Their own members are hardly ever called this.
const WELL_KNOWN: [(&str, &str); 15] = [
    ("CDLL", "ctypes.CDLL"),
    ("Popen", "subprocess.Popen"),
    ("attrgetter", "operator.attrgetter"),
    ("check_call", "subprocess.check_call"),
    ("check_output", "subprocess.check_output"),
    ("cloudpickle", "cloudpickle"),
    ("environ", "os.environ"),
    ("environb", "os.environb"),
    ("exec_", "builtins.exec"),
    ("get_type_hints", "typing.get_type_hints"),
    ("import_module", "importlib.import_module"),
    ("import_optional_dependency", "importlib.import_module"),
    ("joblib", "joblib"),
    ("methodcaller", "operator.methodcaller"),
    ("putenv", "os.putenv"),
];

/// A module's namespace holds the builtins, among all else.
pub(super) const NAMESPACE: (&str, &str) = ("__dict__", "builtins");

#[derive(Clone, Copy)]
struct Table(&'static str);

impl Table {
    /// The lines from the first whose key is not less than `key`, each as its key and the rest.
    fn from(self, key: &str) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let text = self.0.as_bytes();
        let (mut low, mut high) = (0, text.len());
        while low < high {
            let middle = low.midpoint(high);
            let newline = memrchr(b'\n', &text[low..middle]);
            let start = newline.map_or(low, |at| low + at + 1);
            // A key ends with a space or a newline, which sort before every character of a name.
            if &text[start..text.len().min(start + key.len())] < key.as_bytes() {
                low = memchr(b'\n', &text[middle..]).map_or(high, |at| middle + at + 1);
            } else {
                high = start;
            }
        }
        self.0[low..].lines().map(|line| line.split_once(' ').unwrap_or((line, "")))
    }

    fn get(self, key: &str) -> Option<&'static str> {
        self.from(key).next().filter(|(found, _)| *found == key).map(|(_, rest)| rest)
    }
}

fn root(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}

pub(super) fn is_builtin(name: &str) -> bool {
    BUILTINS.get(name).is_some()
}

pub(super) fn is_standard(path: &str) -> bool {
    MODULES.get(root(path)).is_some()
}

/// Whether the tables, rather than the rule for packages, say what lies under `path`.
pub(super) fn is_surveyed(path: &str) -> bool {
    MODULES.get(root(path)) == Some("")
}

/// The usual name of a module that an `import` statement names.
pub(super) fn module(name: &str) -> &str {
    if name == "posixpath" { "os.path" } else { name }
}

/// Every name under which the attribute `member` of `owner` is usually known.
pub(super) fn member(owner: &str, member: &str, mut found: impl FnMut(&str)) {
    let path = [owner, ".", member].concat();
    if !is_surveyed(owner) {
        found(by_rule(member).unwrap_or(&path));
    } else if let Some(meanings) = REEXPORTS.get(&path) {
        meanings.split(' ').for_each(found);
    } else {
        let is_module = member != owner && UNMISTAKABLE.contains(&member);
        found(if is_module { member } else { &path });
    }
}

/// What a package's member is taken to be: one that bears the name of a standard module, with or
/// without an underscore, is that module.
pub(super) fn by_rule(member: &str) -> Option<&'static str> {
    let name = member.strip_prefix('_').unwrap_or(member);
    if let Some((_, meaning)) = WELL_KNOWN.iter().find(|(known, _)| *known == name) {
        return Some(meaning);
    }
    let (found, _) = MODULES.from(name).next().filter(|(found, _)| *found == name)?;
    let is_word = COMMON_WORDS.split(' ').any(|word| word == name);
    (!is_word && !name.starts_with('_')).then(|| module(found))
}

/// The members of a standard module or class that lead elsewhere, each with a name it has there.
pub(super) fn ways_out(owner: &str) -> Vec<(&'static str, &'static str)> {
    // A view of a mapping holds the mapping.
    if let Some((mapping, "keys" | "items" | "values")) = owner.rsplit_once('.')
        && let Some(mapping) = ["os.environ", "os.environb"].into_iter().find(|m| *m == mapping)
    {
        return vec![("_mapping", mapping)];
    }
    let prefix = [owner, "."].concat();
    let is_module = !owner.contains('.') || REEXPORTS.get(owner) == Some(owner);
    REEXPORTS
        .from(&prefix)
        .map_while(|(path, meanings)| Some((path.strip_prefix(&prefix)?, meanings)))
        .filter(|(member, _)| !member.contains('.'))
        .flat_map(|(member, meanings)| meanings.split(' ').map(move |meaning| (member, meaning)))
        // A module's native half, such as `_random`, offers nothing more than the module.
        .filter(|(_, meaning)| meaning.strip_prefix('_') != Some(owner))
        .chain(is_module.then_some(NAMESPACE))
        .collect()
}

/// What `from module import *` binds, and whether every version does; `None` if that is unknown.
pub(super) fn star(module: &str) -> Option<impl Iterator<Item = (&'static str, bool)> + use<>> {
    let names = STARS.get(module)?.split(' ').filter(|name| !name.is_empty());
    Some(names.map(|name| name.strip_prefix('?').map_or((name, true), |name| (name, false))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_of_every_table_is_found() {
        for table in [REEXPORTS, STARS, MODULES, BUILTINS] {
            for line in table.0.lines() {
                let (key, rest) = line.split_once(' ').unwrap_or((line, ""));
                assert_eq!(table.get(key), Some(rest), "{key}");
                assert_eq!(table.get(&format!("{key}é")), None);
            }
            assert_eq!(table.get(""), None);
            assert_eq!(table.get("~"), None);
        }
    }
}
