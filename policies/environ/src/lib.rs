//! Lets code read the environment, and never change it.

use codeward_sdk::*;

const WRITE: Rule = Rule {
    id: "write",
    summary: "The environment may not be changed",
    help: "Keep the value in a variable, or change a copy: `env = dict(os.environ)`.",
};
const ESCAPE: Rule = Rule {
    id: "escape",
    summary: "The environment's mapping may not go where it cannot be followed",
    help: "Pass a copy, `dict(os.environ)`, or only the value that is needed.",
};
const KEY: Rule = Rule {
    id: "key",
    summary: "Only the keys in the `keys` setting may be read",
    help: "Read an allowed variable by its literal name, as in `os.environ.get(\"NAME\")`.",
};

const MAPPINGS: &[&str] = &["os.environ", "os.environb", "posix.environ", "nt.environ"];
#[rustfmt::skip]
const WRITERS: &[&str] = &[
    "os.putenv", "os.unsetenv", "os.reload_environ", "nt.putenv", "nt.unsetenv",
];
/// These read whichever keys a text names.
const EXPANDERS: &[&str] = &["os.path.expandvars", "ntpath.expandvars"];
/// Methods that read the key that they are given.
const KEY_READERS: &[&str] = &[".get", ".__getitem__", ".__contains__"];
/// Methods that read it all.
#[rustfmt::skip]
const READERS: &[&str] = &[
    ".copy", ".items", ".keys", ".values", ".__iter__", ".__len__", ".__repr__", ".__str__",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Environ {
    keys: Option<Vec<String>>,
}

/// What a fact does to the environment.
enum Act {
    Nothing,
    /// Reads the key in its first argument.
    ReadsKey,
    ReadsAll,
    Changes,
    Escapes,
}

/// What happens to a function that does `act` when it is called.
fn calling(fact: &Fact, act: Act) -> Act {
    match fact.usage {
        "call" => act,
        "escape" => Act::ReadsAll,
        _ => Act::Nothing,
    }
}

fn act(fact: &Fact) -> Act {
    let name = fact.name;
    let Some(mapping) = MAPPINGS.iter().find(|mapping| is_within(name, mapping)) else {
        return match name {
            _ if WRITERS.iter().any(|writer| is_within(name, writer)) => Act::Changes,
            _ if MAPPINGS.iter().any(|mapping| fact.reaches(mapping)) => Act::Escapes,
            _ if is_within(name, "os.__dict__") => Act::Escapes,
            "os.getenv" | "os.getenvb" => calling(fact, Act::ReadsKey),
            _ if EXPANDERS.iter().any(|it| fact.reaches(it)) => calling(fact, Act::ReadsAll),
            _ => Act::Nothing,
        };
    };
    match (&name[mapping.len()..], fact.usage) {
        (_, "write" | "delete") => Act::Changes,
        ("", "escape") => Act::Escapes,
        ("", _) => match fact.detail {
            Some("alias") => Act::Nothing,
            Some("item") => Act::ReadsKey,
            _ => Act::ReadsAll,
        },
        (".__class__", "read") | (".__class__.__name__" | ".__doc__", _) => Act::Nothing,
        (method, _) if KEY_READERS.contains(&method) => calling(fact, Act::ReadsKey),
        (method, _) if READERS.contains(&method) => calling(fact, Act::ReadsAll),
        _ => Act::Changes,
    }
}

impl Environ {
    fn judge(&self, fact: &Fact) -> Option<Finding> {
        let say = |rule: Rule, what: &[&str]| {
            Some(rule.at(fact.span, ["`", fact.name, "` ", &what.concat(), &fact.route()].concat()))
        };
        match (act(fact), &self.keys) {
            (Act::Changes, _) if fact.usage == "read" => {
                say(WRITE, &["can change the environment"])
            }
            (Act::Changes, _) => say(WRITE, &["is used to change the environment"]),
            (Act::Escapes, _) => {
                let finding =
                    say(ESCAPE, &[fact.whereabouts(), ", where the environment could be changed"])?;
                Some(match fact.name.contains("environ") {
                    true => finding,
                    false => finding
                        .help("Use `os` by name where it is needed, or pass only the function."),
                })
            }
            (Act::Nothing, _) | (_, None) => None,
            (Act::ReadsAll, _) => say(KEY, &["is read whole, and only some keys may be read"]),
            (Act::ReadsKey, Some(keys)) => {
                match fact.argument(0, "key").and_then(Argument::value::<String>) {
                    Some(key) if keys.contains(&key) => None,
                    Some(key) => say(KEY, &["may not be asked for `", &key, "`"]),
                    None => say(KEY, &["is asked for a computed key, and only some may be read"]),
                }
            }
        }
    }
}

impl Policy for Environ {
    const RULES: &[Rule] = &[WRITE, ESCAPE, KEY];

    fn prepare(&mut self) -> Result<(), String> {
        let is_invalid = |key: &&String| key.is_empty() || key.contains(['=', '*', '\0']);
        match self.keys.iter().flatten().find(is_invalid) {
            Some(key) => Err(["`keys`: `", key, "` is not the exact name of a variable"].concat()),
            None => Ok(()),
        }
    }

    fn instructions(&self) -> String {
        match self.keys.as_deref() {
            None => {
                "You may read os.environ, but not change it; to pass it on, pass a copy.".into()
            }
            Some([]) => "Do not read or change os.environ.".into(),
            Some(keys) => {
                let keys = keys.join(", ");
                ["Do not change os.environ, and read only these keys, by name: ", &keys, "."]
                    .concat()
            }
        }
    }
}

impl Validator for Environ {
    fn validate(&self, program: &Program, report: &mut Report) {
        let names = program.facts().iter().filter(|fact| fact.kind == "name");
        names.filter_map(|fact| self.judge(fact)).for_each(|finding| report.add(finding));
    }
}

export!(Environ: Validator);
