//! Decides which modules, and which of their members, code may use.

mod lists;

use codeward_sdk::*;

const MODULE: Rule = Rule {
    id: "module",
    summary: "Only allowed modules may be imported",
    help: "Use an allowed module, or call a tool for work that needs it.",
};
const MEMBER: Rule = Rule {
    id: "member",
    summary: "Only the allowed members of a module may be used",
    help: "Use an allowed module or member, or call a tool for work that needs it.",
};
const PRIVATE: Rule = Rule {
    id: "private-member",
    summary: "The private members of standard modules may not be used",
    help: "Use the module's public, documented names.",
};
const STAR: Rule = Rule {
    id: "star",
    summary: "A module that is only partly allowed may not be star-imported",
    help: "Import the names that you need, one by one.",
};
const ESCAPE: Rule = Rule {
    id: "escape",
    summary: "A module with denied members may not go where it cannot be followed",
    help: "Use the module by name where it is needed, or pass only the function or value you need.",
};

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Preset {
    #[default]
    Default,
    LocalCodeAct,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Imports {
    preset: Preset,
    only: Option<Vec<String>>,
    allow: Vec<String>,
    deny: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Allowed,
    /// Not allowed itself, but some of its members are, as with `os`.
    Partly,
    Private,
    Denied,
}

/// The length of the longest of `entries` that covers `name`.
fn closest<'a>(entries: impl Iterator<Item = &'a str>, name: &str) -> Option<usize> {
    entries.filter(|entry| is_within(name, entry)).map(str::len).max()
}

fn last_step(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn is_private(step: &str) -> bool {
    let is_special = step.starts_with("__") && step.ends_with("__");
    step.starts_with('_') && !is_special && !lists::NAMED_TUPLE_MEMBERS.contains(&step)
}

/// The standard library's private helpers include ones that run text as code.
fn is_standard(name: &str) -> bool {
    lists::STANDARD.iter().any(|module| is_within(name, module))
}

impl Imports {
    fn presets(&self) -> impl Iterator<Item = &str> {
        let lists = match self.preset {
            _ if self.only.is_some() => &[],
            Preset::Default => lists::DEFAULT,
            Preset::LocalCodeAct => lists::LOCAL_CODE_ACT,
        };
        lists.iter().flat_map(|list| list.iter().copied()).chain(["__future__"])
    }

    fn allowed(&self) -> impl Iterator<Item = &str> {
        self.allow.iter().chain(self.only.iter().flatten()).map(String::as_str)
    }

    fn denied(&self) -> impl Iterator<Item = &str> {
        self.deny.iter().map(String::as_str)
    }

    /// The longest entry decides, except that `deny` overrules every entry of the preset.
    fn access(&self, name: &str) -> Access {
        let holds = |entry: &str| is_within(entry, name);
        let (allowed, denied) = (closest(self.allowed(), name), closest(self.denied(), name));
        if denied.is_some() && denied >= allowed {
            let has_exception = self.allowed().any(|entry| holds(entry) && entry != name);
            return if has_exception { Access::Partly } else { Access::Denied };
        }
        let allowed = allowed.max(closest(self.presets(), name));
        match allowed {
            _ if closest(lists::DENIED.iter().copied(), name) > allowed => Access::Denied,
            Some(length) if name[length..].split('.').any(is_private) && is_standard(name) => {
                Access::Private
            }
            Some(_) => Access::Allowed,
            None if self.allowed().chain(self.presets()).any(holds) => Access::Partly,
            None => Access::Denied,
        }
    }

    fn holds_denied_member(&self, name: &str) -> bool {
        let mut denied = self.denied().chain(lists::DENIED.iter().copied());
        denied.any(|entry| is_within(entry, name) && self.access(entry) != Access::Allowed)
    }

    /// The entry of `entries` that denies a member of this name on any object.
    fn denied_step(&self, entries: &[&'static str], step: &str) -> Option<&'static str> {
        let matches = |entry: &&str| entry.ends_with(step) && last_step(entry) == step;
        let entry = entries.iter().copied().find(matches)?;
        (!self.allowed().any(|allowed| allowed == entry)).then_some(entry)
    }

    fn judge_import(&self, fact: &Fact) -> Option<Finding> {
        let name = fact.name;
        let denied_step = |step| self.denied_step(lists::DENIED_ANYWHERE, step).is_some();
        match self.access(name) {
            Access::Private => Some(PRIVATE.at(fact.span, ["`", name, "` is private"].concat())),
            Access::Partly if fact.detail == Some("star") => {
                Some(STAR.at(fact.span, ["only some members of `", name, "` are allowed"].concat()))
            }
            Access::Allowed | Access::Partly if !name.split('.').skip(1).any(denied_step) => None,
            _ => Some(refusal(MODULE, fact, name)),
        }
    }

    fn judge_name(&self, fact: &Fact) -> Option<Finding> {
        let name = fact.name;
        let mut steps = name.split('.').skip(1);
        if let Some(entry) = steps.find_map(|step| self.denied_step(lists::DENIED_ANYWHERE, step)) {
            return Some(refusal(MEMBER, fact, entry));
        }
        let is_label = || {
            let Some((owner, label)) = name.find(".__").map(|at| name.split_at(at)) else {
                return false;
            };
            self.access(owner) == Access::Partly
                && label.split('.').skip(1).all(|step| lists::LABELS.contains(&step))
        };
        match self.access(name) {
            Access::Private => Some(PRIVATE.at(fact.span, ["`", name, "` is private"].concat())),
            Access::Denied if is_label() => None,
            Access::Denied => Some(refusal(MEMBER, fact, name)),
            access
                if fact.is_escape()
                    && (access == Access::Partly || self.holds_denied_member(name)) =>
            {
                let message = ["`", name, "` ", fact.whereabouts(), ", and has denied members"];
                Some(ESCAPE.at(fact.span, message.concat()))
            }
            Access::Allowed | Access::Partly => None,
        }
    }
}

fn refusal(rule: Rule, fact: &Fact, name: &str) -> Finding {
    let finding = rule.at(fact.span, ["`", name, "` is not allowed", &fact.route()].concat());
    let is_among = |words: &[&str]| name.split('.').any(|step| words.contains(&step));
    if is_among(&[
        "subprocess",
        "system",
        "popen",
        "multiprocessing",
        "ProcessPoolExecutor",
        "fork",
    ]) {
        finding.help("Code cannot start processes. Do the work in Python, with threads if need be.")
    } else if is_among(&["socket", "requests", "httpx", "aiohttp", "urllib", "urllib3", "http"]) {
        finding.help("Code has no network. Call a tool to fetch or send data.")
    } else if is_among(&["pickle", "marshal", "shelve"]) {
        finding.help("Store data with `json` or `csv`; copy it with `copy.deepcopy`.")
    } else if is_among(&["importlib", "pkgutil", "builtins"]) {
        finding.help("Use a plain `import` statement, and use builtins by their bare names.")
    } else {
        finding
    }
}

impl Policy for Imports {
    const RULES: &[Rule] = &[MODULE, MEMBER, PRIVATE, STAR, ESCAPE];

    fn prepare(&mut self) -> Result<(), String> {
        if self.only.is_some() && self.preset != Preset::Default {
            return Err("`only` replaces the preset; set one of them".into());
        }
        if let Some(entry) = self.allowed().chain(self.denied()).find(|it| !is_dotted_name(it)) {
            return Err(["`", entry, "` is not the dotted name of a module or member"].concat());
        }
        if let Some(entry) =
            self.allowed().chain(self.denied()).find(|it| it.starts_with("builtins."))
        {
            return Err(["`", entry, "` is a builtin; list it in the `reflection` policy"].concat());
        }
        match self.denied().find(|denied| self.allow.iter().any(|allowed| allowed == denied)) {
            Some(entry) => Err(["`", entry, "` is in both `allow` and `deny`"].concat()),
            None => Ok(()),
        }
    }

    fn instructions(&self) -> String {
        let list = |entries: &mut dyn Iterator<Item = &str>| entries.collect::<Vec<_>>().join(", ");
        let is_allowed =
            |entry: &&str| *entry != "__future__" && self.access(entry) == Access::Allowed;
        let mut text = if self.only.is_none() && self.preset == Preset::Default {
            let added = lists::PACKAGES[..8].iter().copied().chain(self.allowed());
            [
                "Import only standard modules for computing, text, dates, data formats, files and \
                 threads (of os and sys, only paths, files, streams and exit), and, if installed, ",
                &list(&mut added.filter(is_allowed)),
                " and the like. Other modules, such as those for processes, the network, native \
                 code, pickle and introspection, are refused.",
            ]
            .concat()
        } else {
            match &*list(&mut self.presets().chain(self.allowed()).filter(is_allowed)) {
                "" => "Use no modules.".into(),
                all => ["Use only these modules: ", all, "."].concat(),
            }
        };
        if !self.deny.is_empty() {
            text += &[" Do not use: ", &list(&mut self.denied()), "."].concat();
        }
        text
    }
}

impl Validator for Imports {
    fn validate(&self, program: &Program, report: &mut Report) {
        let facts = program.facts();
        let has_loop =
            facts.iter().any(|it| it.name.starts_with("asyncio.") && it.name.ends_with("oop"));
        // One finding for a refused import says it all.
        let mut refused: Vec<&str> = Vec::new();
        // Most facts repeat an earlier one, and an accepted fact need not be judged again.
        let mut accepted: [Option<&Fact>; 256] = [None; 256];
        for fact in
            facts.iter().filter(|fact| !fact.name.starts_with("builtins.") || fact.kind != "name")
        {
            let hash = fact.name.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31) ^ byte);
            let slot = &mut accepted[usize::from(hash ^ u8::from(fact.is_escape()))];
            let key = |it: &Fact| (it.name, it.kind, it.is_escape(), it.detail == Some("star"));
            if slot.is_some_and(|earlier| key(earlier) == key(fact)) {
                continue;
            }
            let finding = match fact.kind {
                "import" => self.judge_import(fact).inspect(|_| refused.push(fact.name)),
                "name" if refused.iter().any(|module| is_within(fact.name, module)) => None,
                "name" => self.judge_name(fact),
                "attribute" => self
                    .denied_step(lists::DENIED_ANYWHERE, fact.name)
                    .or_else(|| {
                        self.denied_step(lists::DENIED_ON_LOOPS, fact.name).filter(|_| has_loop)
                    })
                    .map(|entry| refusal(MEMBER, fact, entry)),
                _ => None,
            };
            match finding {
                None => *slot = Some(fact),
                Some(_) if report.is_full() => return,
                Some(finding) => report.add(finding),
            }
        }
    }
}

export!(Imports: Validator);
