//! A policy, written without the SDK, that does what its settings say: `validate`, `run`, `call`,
//! `configure` and `describe` each name an act. It uses every function of the interface.

use std::hash::{BuildHasher, RandomState};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use codeward::policy::types::*;
use exports::codeward::policy::{approver, setup, validator};

wit_bindgen::generate!({ path: "../../../wit", world: "policy" });

struct Probe;
export!(Probe);

static SETTINGS: OnceLock<String> = OnceLock::new();
static ASKED: AtomicU32 = AtomicU32::new(0);

fn setting(key: &str) -> &'static str {
    let after = SETTINGS.get().unwrap().split_once(&format!("\n\"{key}\":\""));
    after.and_then(|(_, rest)| rest.split('"').next()).unwrap_or("allow")
}

fn say(message: impl Into<String>) -> Finding {
    Finding { rule: "probe".into(), message: message.into(), help: String::new(), span: None }
}

fn recurse(depth: u32) -> u32 {
    if black_box(depth) == u32::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}

fn act(what: &str, program: Option<&Program>) -> Vec<Finding> {
    let at = |start, end| vec![Finding { span: Some(Span { start, end }), ..say("here") }];
    let mut buffer = Vec::new();
    match what {
        "allow" => Vec::new(),
        "deny" | "ask" => vec![say(what)],
        "count" => vec![say(ASKED.fetch_add(1, Ordering::Relaxed).to_string())],
        "slow" => vec![say((0..5_000_000u64).map(black_box).sum::<u64>().to_string())],
        "large" => vec![say(black_box(vec![1u8; 40 << 20]).len().to_string())],
        "try-large" => vec![say(buffer.try_reserve(40 << 20).is_ok().to_string())],
        "loop" => loop {
            black_box(());
        },
        "loop-on-host" => loop {
            black_box(program.unwrap().tree());
        },
        "loop-on-fill" => loop {
            buffer.resize(32 << 20, 0u8);
            black_box(&mut buffer).fill(1);
        },
        "loop-on-sleep" => loop {
            std::thread::sleep(Duration::from_secs(3600));
        },
        "loop-on-print" => loop {
            println!("{:1000}", "noise");
        },
        "hoard" => loop {
            black_box(Vec::<u8>::with_capacity(16 << 20)).leak();
        },
        "panic" => panic!("out of coffee"),
        "exit" => std::process::exit(0),
        "recurse" => vec![say(recurse(0).to_string())],
        "many" => (0..5000).map(|nth| say(nth.to_string())).collect(),
        "flood" => (0..500_000).map(|_| say("again and again")).collect(),
        "ramble" => vec![say("é".repeat(500_000))],
        "span-past-end" => at(0, 1 << 30),
        "span-backwards" => at(2, 1),
        "span-2-3" => at(2, 3),
        "undeclared" => vec![Finding { rule: "policy-fault".into(), ..say("not mine") }],
        "world" => world(),
        "echo" => echo(program.unwrap()),
        other => panic!("no such act: {other}"),
    }
}

/// All that can be learnt through WASI. The file and the port are the test's own.
fn world() -> Vec<Finding> {
    std::thread::sleep(Duration::from_secs(3600));
    let address = std::net::SocketAddr::from(([127, 0, 0, 1], setting("port").parse().unwrap()));
    vec![
        say(format!("variables {}", std::env::vars_os().count())),
        say(format!("arguments {}", std::env::args_os().count())),
        say(format!("input {:?}", std::io::read_to_string(std::io::stdin()).ok())),
        say(format!("file {}", std::fs::read(setting("file")).is_ok())),
        say(format!("socket {}", std::net::TcpStream::connect(address).is_ok())),
        say(format!("clock {:?}", SystemTime::UNIX_EPOCH.elapsed().map(|t| t.as_nanos()).ok())),
        say(format!("random {}", RandomState::new().hash_one(0))),
    ]
}

fn echo(program: &Program) -> Vec<Finding> {
    let packed = program.packed_facts();
    let text = |span: Span| &packed.text[span.start as usize..span.end as usize];
    let mut lines = vec![format!("source {}", program.source())];
    for fact in program.facts() {
        let arguments: Vec<_> = fact.arguments.iter().map(|a| (&a.keyword, &a.literal)).collect();
        lines.push(format!(
            "fact {} {} {} {:?} {arguments:?}",
            fact.kind, fact.usage, fact.name, fact.via
        ));
    }
    let (mut aliases, mut arguments) = (packed.aliases.iter(), packed.arguments.iter());
    for fact in &packed.facts {
        let some = |span| Some(text(span)).filter(|text| !text.is_empty());
        let via: Vec<_> = aliases.by_ref().take(fact.aliases as usize).map(|a| text(*a)).collect();
        let own = arguments.by_ref().take(fact.arguments as usize);
        let own: Vec<_> = own.map(|&(keyword, literal)| (some(keyword), some(literal))).collect();
        let [kind, usage, name] = [fact.kind, fact.usage, fact.name].map(text);
        lines.push(format!("packed {kind} {usage} {name} {via:?} {own:?}"));
    }
    for node in program.tree() {
        lines.push(format!("node {} {:?} {} {:?}", node.kind, node.parent, node.field, node.value));
    }
    for Tool { name, requires_approval } in program.tools() {
        let (description, schema) = (program.tool_description(&name), program.tool_schema(&name));
        lines.push(format!("tool {name} {requires_approval} {description:?} {schema:?}"));
    }
    lines.extend(program.mounts().iter().map(|it| format!("mount {} {}", it.path, it.writable)));
    lines.push(format!("variables {:?}", program.variables()));
    lines.push(format!("labels {:?}", program.labels()));
    lines.push(format!("caller {:?}", program.caller()));
    lines.into_iter().map(say).collect()
}

fn decide(what: &str, program: &Program) -> Decision {
    match act(what, Some(program)).pop() {
        None => Decision::Allow,
        Some(finding) if what == "ask" => Decision::Ask(finding),
        Some(finding) => Decision::Deny(finding),
    }
}

impl setup::Guest for Probe {
    fn configure(settings: String) -> Result<(), String> {
        SETTINGS.set(settings).unwrap();
        act(setting("configure"), None).pop().map_or(Ok(()), |finding| Err(finding.message))
    }

    fn describe() -> Description {
        act(setting("describe"), None);
        let rule = |id: &str| Rule { id: id.into(), summary: "Whatever it was told".into() };
        let rules = vec![rule("probe"), rule(setting("rule"))];
        Description {
            name: "probe".into(),
            version: "1.0.0".into(),
            rules,
            instructions: "Be probed.".into(),
        }
    }
}

impl validator::Guest for Probe {
    fn validate(program: &Program) -> Vec<Finding> {
        act(setting("validate"), Some(program))
    }
}

impl approver::Guest for Probe {
    fn approve_run(program: &Program) -> RunDecision {
        let (watches, covers) = (vec![setting("watches").into()], vec![setting("covers").into()]);
        RunDecision { decision: decide(setting("run"), program), watches, covers }
    }

    fn approve_call(program: &Program, request: &Request) -> Decision {
        if setting("call") != "echo" {
            return decide(setting("call"), program);
        }
        let tool = request.tool();
        let earlier = request.earlier(None).into_iter();
        let earlier: Vec<_> =
            earlier.map(|it| format!("{}{} {}", it.tool, it.arguments, it.status)).collect();
        let (arguments, count) = (request.arguments(), request.count(Some(&tool)));
        Decision::Deny(say(format!(
            "{tool}{arguments}, {count} before, after {}",
            earlier.join(", ")
        )))
    }
}
