//! Decides which modules, and which of their members, code may use.

mod help;
mod lists;
mod members;

use codeward_sdk::*;
use members::{Member, last_step};

const MODULE: Rule = Rule {
    id: "module",
    summary: "Only allowed modules may be imported",
    help: "Use the standard library or a package that the instructions list, or call a tool. \
           Nothing can be installed.",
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

const DENIED_HERE: &str =
    "This runner's settings forbid it. Do the work without it, or call a tool.";
const MAY_BE_DENIED: &str = "This runner's settings forbid that member. If the object is of another \
    class, take the member of what its constructor returns, or give the member another name.";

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
        // A class's members are denied on unknown objects too, so the class may go anywhere.
        let is_hidden = |entry| Member::of(entry).is_none_or(|member| member.class != name);
        denied.any(|entry| {
            is_within(entry, name) && self.access(entry) != Access::Allowed && is_hidden(entry)
        })
    }

    /// Whether code may ask `key in name`, though it may not take what that holds.
    fn may_ask(&self, name: &str) -> bool {
        let is_default = self.only.is_none() && self.preset == Preset::Default;
        name == "sys.modules" && is_default && closest(self.denied(), name).is_none()
    }

    fn refusal(&self, rule: Rule, fact: &Fact, name: &str) -> Finding {
        let finding = rule.at(fact.span, ["`", name, "` is not allowed", &fact.route()].concat());
        match help::for_name(name) {
            _ if closest(self.denied(), name).is_some() => finding.help(DENIED_HERE),
            Some(help) => finding.help(help),
            None => finding,
        }
    }

    fn judge_members(&self, facts: &[Fact], report: &mut Report) {
        for member in self.denied().filter_map(Member::of) {
            for (fact, is_sure) in member.uses(facts) {
                let name = member.entry;
                report.add(match fact.kind {
                    _ if is_sure => self.refusal(MEMBER, fact, name),
                    "earlier" => {
                        let message = ["a function of an earlier call could use `", name, "`"];
                        MEMBER.at(fact.span, message.concat()).help("Start a new session.")
                    }
                    _ => {
                        let message = ["this may be `", name, "`, which is not allowed"];
                        MEMBER.at(fact.span, message.concat()).help(MAY_BE_DENIED)
                    }
                });
            }
        }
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
            _ => Some(self.refusal(MODULE, fact, name)),
        }
    }

    fn judge_name(&self, fact: &Fact) -> Option<Finding> {
        let name = fact.name;
        let mut steps = name.split('.').skip(1);
        if let Some(entry) = steps.find_map(|step| self.denied_step(lists::DENIED_ANYWHERE, step)) {
            return Some(self.refusal(MEMBER, fact, entry));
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
            Access::Denied if fact.detail == Some("membership") && self.may_ask(name) => None,
            Access::Denied => Some(self.refusal(MEMBER, fact, name)),
            // It may be read, and appended to.
            Access::Partly if name == "sys.path" && matches!(fact.usage, "write" | "delete") => {
                Some(self.refusal(MEMBER, fact, name))
            }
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
            let usual = "Import only standard modules for computing, text, dates, data formats, \
                files and threads (of os and sys, only paths, files, streams and exit), and the \
                allowed packages. Modules for processes, the network, native code, pickle and \
                introspection are refused.";
            match &*list(&mut self.allowed().filter(is_allowed)) {
                "" => usual.into(),
                added => [usual, " Also allowed: ", added, "."].concat(),
            }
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
            let key = |it: &Fact| {
                let detail = it.detail.filter(|detail| matches!(*detail, "star" | "membership"));
                (it.name, it.kind, it.is_escape(), matches!(it.usage, "write" | "delete"), detail)
            };
            if slot.is_some_and(|earlier| key(earlier) == key(fact)) {
                continue;
            }
            let finding = match fact.kind {
                "import" => self.judge_import(fact).map(|finding| {
                    refused.push(fact.name);
                    help::for_imported_tool(fact, program).into_iter().fold(finding, Finding::help)
                }),
                "name" if refused.iter().any(|module| is_within(fact.name, module)) => None,
                "name" => self.judge_name(fact),
                "attribute" => self
                    .denied_step(lists::DENIED_ANYWHERE, fact.name)
                    .or_else(|| {
                        self.denied_step(lists::DENIED_ON_LOOPS, fact.name).filter(|_| has_loop)
                    })
                    .map(|entry| self.refusal(MEMBER, fact, entry)),
                _ => None,
            };
            match finding {
                None => *slot = Some(fact),
                Some(_) if report.is_full() => return,
                Some(finding) => report.add(finding),
            }
        }
        self.judge_members(facts, report);
    }
}

export!(Imports: Validator);
