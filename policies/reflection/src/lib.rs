//! Keeps code readable to the other policies: no text run as code, and no way around names.

mod lists;

use codeward_sdk::*;
use lists::Condition;

const BUILTIN: Rule = Rule {
    id: "builtin",
    summary: "Denied builtins may not be used, and no builtin may be replaced",
    help: "Do the work without this builtin, or give your own function another name.",
};
const ATTRIBUTE: Rule = Rule {
    id: "attribute",
    summary: "Attributes that lead to builtins, namespaces, code or frames may not be used",
    help: "Use the object's ordinary attributes, and import what you need by name.",
};
const COMPUTED: Rule = Rule {
    id: "computed-attribute",
    summary: "An attribute may not be read by a name that is computed",
    help: "Write the name out, loop over a tuple of literal names, or look the value up in a dict \
           (for a named tuple, `row._asdict()[name]`; for a data frame, `df[name]`).",
};
const EVALUATOR: Rule = Rule {
    id: "evaluator",
    summary: "Library calls that run text as code may not be used",
    help: "Write the code out and call it directly.",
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
struct Reflection {
    preset: Preset,
    only: Option<Vec<String>>,
    allow: Vec<String>,
    deny: Vec<String>,
    allow_attributes: Vec<String>,
    deny_attributes: Vec<String>,
}

fn lists(entries: &[String], name: &str) -> bool {
    entries.iter().any(|entry| entry == name)
}

fn is_literal_name(argument: &Argument) -> bool {
    argument.keyword.is_none() && argument.literal.is_some_and(|json| json.starts_with('"'))
}

impl Reflection {
    fn is_allowed(&self, name: &str) -> bool {
        let name = name.strip_prefix("builtins.").unwrap_or(name);
        self.allow.iter().any(|entry| is_within(name, entry))
    }

    fn denies_builtin(&self, name: &str) -> bool {
        let by_default = match &self.only {
            Some(only) => !lists(only, name),
            None if lists::BUILTINS.contains(&name) => true,
            None => self.preset == Preset::LocalCodeAct && lists::LOCAL_CODE_ACT.contains(&name),
        };
        lists(&self.deny, name) || (by_default && !lists(&self.allow, name))
    }

    /// `"x" in locals()` hands out nothing, and `vars(x)` is judged as `x.__dict__`.
    fn shows_no_namespace(&self, fact: &Fact) -> bool {
        let name = fact.name.trim_start_matches("builtins.");
        let is_default = self.only.is_none() && self.preset == Preset::Default;
        let is_harmless = matches!(
            (name, fact.detail),
            ("globals" | "locals" | "vars", Some("membership")) | ("vars", Some("attribute"))
        );
        is_harmless && fact.is_call() && is_default && !lists(&self.deny, name)
    }

    fn denies_attribute(&self, name: &str, is_namespace: bool) -> bool {
        let by_default = name.contains('_')
            && (lists::ATTRIBUTES.contains(&name)
                || (is_namespace && lists::NAMESPACES.contains(&name)));
        lists(&self.deny_attributes, name) || (by_default && !lists(&self.allow_attributes, name))
    }

    fn judge_attribute(&self, fact: &Fact) -> Option<Finding> {
        let (name, span) = (fact.name, fact.span);
        if self.denies_attribute(name, fact.detail == Some("class")) {
            let finding =
                ATTRIBUTE.at(span, ["the attribute `", name, "` is not allowed"].concat());
            return Some(
                lists::instead_of_attribute(name).into_iter().fold(finding, Finding::help),
            );
        }
        // As `namespace["__globals__"]` is, but by a method.
        if matches!(name, "get" | "__getitem__")
            && let Some(key) = fact.arguments.first().and_then(|it| it.literal)
            && key.starts_with("\"__")
            && self.denies_attribute(key.trim_matches('"'), false)
        {
            return Some(ATTRIBUTE.at(span, ["the key ", key, " is not allowed"].concat()));
        }
        let is_computed = match (name, fact.usage) {
            ("__match_args__", "write") => true,
            ("__dict__", "read") => fact.arguments.iter().any(|key| key.literal.is_none()),
            _ => false,
        };
        if is_computed && !self.is_allowed("getattr") {
            return Some(
                COMPUTED.at(span, ["`", name, "` is given a computed name"].concat()).help(
                    match name {
                        "__dict__" => "Write the name out, or loop over `.items()`.",
                        _ => "Give it a tuple of literal names.",
                    },
                ),
            );
        }
        // A data frame's `eval` and `query` take formulas, which can spell attributes too.
        let is_formula = matches!(name, "eval" | "query") && fact.is_call();
        is_formula.then(|| self.judge_formula(fact))?
    }

    fn judge_formula(&self, fact: &Fact) -> Option<Finding> {
        let formula = fact.argument(0, "expr")?.literal?;
        let is_denied = |word: &&str| {
            matches!(*word, "@os" | "@sys")
                || (word.contains('_') && self.denies_attribute(word.trim_start_matches('@'), true))
        };
        let is_in_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '@');
        let word = formula.split(|c| !is_in_word(c)).find(is_denied)?;
        Some(
            EVALUATOR
                .at(fact.span, ["the formula uses `", word, "`, which is not allowed"].concat()),
        )
    }

    fn judge_name(&self, fact: &Fact) -> Option<Finding> {
        let say =
            |rule: Rule, what: &[&str]| Some(rule.at(fact.span, what.concat() + &fact.route()));
        let name = fact.name;
        if let Some(rest) = name.strip_prefix("builtins.") {
            let builtin = rest.split('.').next().unwrap_or(rest);
            if self.denies_builtin(builtin) && !self.shows_no_namespace(fact) {
                let finding = say(BUILTIN, &["`", builtin, "` is not allowed"])?;
                return Some(lists::instead_of(builtin).into_iter().fold(finding, Finding::help));
            }
            if rest == builtin && matches!(fact.usage, "write" | "delete") && fact.detail.is_none()
            {
                return say(BUILTIN, &["the builtin `", builtin, "` may not be replaced"]);
            }
        }
        // The usual case, and so a short cut: a builtin that is called or read as it is.
        let builtin = name.strip_prefix("builtins.");
        if builtin.is_some_and(|it| it != "getattr" && !it.contains('.')) {
            return None;
        }
        if let Some(step) = name.split('.').skip(1).find(|step| self.denies_attribute(step, true)) {
            let finding = say(ATTRIBUTE, &["the attribute `", step, "` is not allowed"])?;
            return Some(
                lists::instead_of_attribute(step).into_iter().fold(finding, Finding::help),
            );
        }
        // Packages are passed around for their version and the like, and hold too much to list.
        let is_package = matches!(name, "numpy" | "pandas" | "torch");
        let reaches = |entry: &str| !is_package && fact.reaches(entry) && !self.is_allowed(entry);
        let evaluator = lists::EVALUATORS.iter().find_map(|(entries, help)| {
            Some((*entries.iter().find(|entry| reaches(entry))?, *help))
        });
        let conditional = lists::CONDITIONAL.iter().find(|(entry, _)| reaches(entry));
        if name == "builtins" && fact.is_escape() {
            return say(BUILTIN, &["`builtins` ", fact.whereabouts()]);
        }
        match (evaluator, conditional) {
            (Some((entry, help)), _) if !self.is_allowed(name) => {
                say(EVALUATOR, &["`", entry, "` can run text or a file as code"])
                    .map(|it| it.help(help))
            }
            (_, Some((entry, condition))) => self.judge_call(fact, entry, *condition),
            _ if name == "types.FunctionType" && fact.is_call() && !self.is_allowed(name) => {
                say(EVALUATOR, &["`", name, "` builds a function from raw code"])
            }
            _ if name.starts_with("sympy.") && fact.is_call() => self.judge_formula(fact),
            _ => None,
        }
    }

    fn judge_call(&self, fact: &Fact, entry: &str, condition: Condition) -> Option<Finding> {
        if fact.name == entry && fact.usage == "read" {
            return None;
        }
        let arguments = fact.arguments;
        let is_met = match condition {
            Condition::NoPickle if !fact.is_call() => true,
            _ if fact.name != entry || !fact.is_call() => false,
            Condition::LiteralAt(position) => {
                fact.argument(position, "").is_some_and(is_literal_name)
            }
            Condition::AllLiteral => arguments.iter().all(is_literal_name),
            Condition::AtMost(count) => {
                let names_more = |it: &Argument| matches!(it.keyword, Some("assigned" | "updated"));
                arguments.len() <= count && !fact.unpacks() && !arguments.iter().any(names_more)
            }
            Condition::TimesLambda => times_lambda(fact),
            Condition::PlainFormula
                if fact.argument(0, "expr").is_some_and(|it| it.literal.is_some()) =>
            {
                return self.judge_formula(fact);
            }
            Condition::PlainFormula => false,
            Condition::NoPickle => {
                fact.argument(2, "allow_pickle").is_none_or(|it| it.literal == Some("false"))
            }
        };
        let (rule, what) = match condition {
            _ if is_met => return None,
            Condition::TimesLambda | Condition::PlainFormula => {
                (EVALUATOR, "` can run text as code")
            }
            Condition::NoPickle => (EVALUATOR, "` can run code from a file, with `allow_pickle`"),
            _ if fact.is_call() => (COMPUTED, "` is given a computed name"),
            _ => (COMPUTED, "` could be given a computed name"),
        };
        let function = entry.strip_prefix("builtins.").unwrap_or(entry);
        let finding = rule.at(fact.span, ["`", function, what, &fact.route()].concat());
        Some(match condition {
            Condition::TimesLambda => {
                finding.help("Time a `lambda`, and give only `number` or `repeat` besides.")
            }
            Condition::PlainFormula => {
                finding.help("Write the formula as a literal, or as Python.")
            }
            Condition::NoPickle => finding.help(lists::NO_PICKLES),
            Condition::AtMost(_) => finding.help("Leave out `assigned` and `updated`."),
            Condition::LiteralAt(_) if function == "getattr" => finding,
            Condition::LiteralAt(_) | Condition::AllLiteral => {
                finding.help("Give a literal name, or write a `lambda` that takes the attribute.")
            }
        })
    }
}

/// Whether the call's first argument is a `lambda`, and the others are only counts.
fn times_lambda(fact: &Fact) -> bool {
    let is_count = |it: &Argument| matches!(it.keyword, Some("number" | "repeat"));
    fact.detail == Some("lambda")
        && fact.argument(0, "stmt").is_some()
        && fact.arguments.iter().skip(1).all(is_count)
}

impl Policy for Reflection {
    const RULES: &[Rule] = &[BUILTIN, ATTRIBUTE, COMPUTED, EVALUATOR];

    fn prepare(&mut self) -> Result<(), String> {
        if self.only.is_some() && self.preset != Preset::Default {
            return Err("`only` replaces the preset; set one of them".into());
        }
        let bare = [&self.deny, &self.allow_attributes, &self.deny_attributes];
        let mut bare = bare.into_iter().chain(&self.only).flatten();
        if let Some(entry) = bare.find(|it| !is_dotted_name(it) || it.contains('.')) {
            return Err(["`", entry, "` is not the bare name of a builtin or attribute"].concat());
        }
        if let Some(entry) =
            self.allow.iter().find(|it| !is_dotted_name(it) || it.starts_with("builtins."))
        {
            return Err([
                "`allow`: `",
                entry,
                "` is neither a bare builtin nor a library function",
            ]
            .concat());
        }
        let pairs = [(&self.allow, &self.deny), (&self.allow_attributes, &self.deny_attributes)];
        match pairs.iter().find_map(|(allow, deny)| allow.iter().find(|entry| deny.contains(entry)))
        {
            Some(entry) => Err(["`", entry, "` is both allowed and denied"].concat()),
            None => Ok(()),
        }
    }

    fn instructions(&self) -> String {
        let mut sentences = Vec::new();
        let mut say = |opening: &str, names: Vec<&str>| {
            if !names.is_empty() {
                sentences.push([opening, &names.join(", "), "."].concat());
            }
        };
        let usual = lists::BUILTINS.iter().chain(lists::LOCAL_CODE_ACT).copied();
        let usual =
            usual.filter(|name| !matches!(*name, "__builtins__" | "__loader__" | "__spec__"));
        let denied = usual.filter(|name| self.denies_builtin(name) && !lists(&self.deny, name));
        say("Do not use ", denied.chain(self.deny.iter().map(String::as_str)).collect());
        say("Use only these builtins: ", self.only.iter().flatten().map(String::as_str).collect());
        let examples = ["__globals__", "__subclasses__"].into_iter();
        let examples = examples.filter(|name| self.denies_attribute(name, false));
        let attributes = examples.chain(self.deny_attributes.iter().map(String::as_str));
        say("Avoid introspection, and attributes such as ", attributes.collect());
        if !self.is_allowed("getattr") && !self.denies_builtin("getattr") {
            say("Give getattr ", vec!["only a literal name, or one from a tuple of literals"]);
        }
        sentences.join(" ")
    }
}

impl Validator for Reflection {
    fn validate(&self, program: &Program, report: &mut Report) {
        let judge = |fact: &Fact| match fact.kind {
            "attribute" => self.judge_attribute(fact),
            "name" => self.judge_name(fact),
            _ => None,
        };
        program.facts().iter().filter_map(judge).for_each(|finding| report.add(finding));
    }
}

export!(Reflection: Validator);
