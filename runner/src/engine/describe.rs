//! What a model needs to know to write code that runs here.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::given::{self, Inventory};
use super::packages;
use super::profile::Profile;
use super::request::{Request, RunError};
use super::server::Server;
use crate::config::{Isolation, Mode};
use crate::tools::{ToolSpec, Toolbox, index, signatures};
use crate::worker::Mounts;

/// With the instructions, this stays under 2,000 tokens.
const INDEX_BYTES: usize = 3000;
/// No stub is shorter, so for many tools none needs to be written to know that they do not fit.
const LEAST_STUB_BYTES: usize = 20;
const LISTED_PACKAGES: usize = 150;
const SEARCH: &str = "Look up the async functions that code in `execute_code` can call. Give a \
    few words about the task, or names; you get the best matches' full signatures.";
const READ_ON: &str = "\n(Cut short. Call `find_tools` with an empty query to read the rest.)";

/// The `execute_code` tool, as a model should be told of it.
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    /// The version of the `serve` protocol.
    pub protocol: u32,
    /// The tool's description, with a stub for each tool that code can call, or else an index.
    pub description: String,
    /// For the system prompt: how to use the tool, its files and limits, and the rules in force.
    pub instructions: String,
    /// The JSON Schema of the tool's arguments.
    pub input_schema: Value,
    /// A second tool for the model, when the description has no room for every stub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub find_tools: Option<Search>,
}

/// The `find_tools` tool, whose calls [`Runner::find_tools`](crate::Runner::find_tools) answers.
#[derive(Clone, Debug, Serialize)]
pub struct Search {
    /// For the model.
    pub description: String,
    /// The JSON Schema of the tool's arguments.
    pub input_schema: Value,
}

/// What a run would have.
pub struct Scene {
    profile: Arc<Profile>,
    toolbox: Arc<Toolbox>,
    mounts: Arc<Mounts>,
    given: Inventory,
    packages: Vec<String>,
}

impl Scene {
    /// Blocks.
    pub fn of(server: &Server, request: &Request) -> Result<Self, RunError> {
        let (session, profile) = server.find(request)?;
        let given = session.map(|it| it.opened_with.clone()).unwrap_or_default().with(request);
        let toolbox = profile.rulebook.toolbox(request)?;
        let mounts = given::mounts(&profile, &given.mounts)?;
        given::check(&profile, &toolbox, request, &mounts)?;
        Ok(Self { packages: packages::usable(&profile, request), profile, toolbox, mounts, given })
    }
}

pub fn describe(scene: &Scene) -> Description {
    let (profile, tools) = (&scene.profile, &scene.toolbox.specs);
    let (room, instructions) = (profile.limits.stub_bytes, instructions(scene));
    match with_stubs(profile, tools, room) {
        Some(description) => Description::new(description, instructions, None),
        None => {
            let index = index(tools, INDEX_BYTES.min(room));
            let description = format!("{}\n\n{index}", without_stubs(profile, tools));
            Description::new(description, instructions, Some(SEARCH.into()))
        }
    }
}

/// For a model that sees only descriptions, and at most `most` bytes of each. The instructions are
/// in that of `execute_code`, and where the stubs do not fit beside them they go to `find_tools`.
pub fn describe_within(scene: &Scene, most: usize) -> Description {
    let (profile, tools, instructions) =
        (&scene.profile, &scene.toolbox.specs, instructions(scene));
    let whole = with_stubs(profile, tools, most).map(|text| format!("{text}\n\n{instructions}"));
    if let Some(whole) = whole.filter(|text| text.len() <= most) {
        return Description::new(whole, instructions, None);
    }
    let purpose = without_stubs(profile, tools);
    let mut description = format!("{purpose}\n\n{instructions}");
    if description.len() > most {
        // The rules come first, since breaking one costs the model a turn.
        description = format!("{purpose}{}\n\n{}", rules(profile), usage(scene));
        let fitting = description.floor_char_boundary(most.saturating_sub(READ_ON.len()));
        description.truncate(description[..fitting].rfind('\n').unwrap_or(fitting));
        description += READ_ON;
    }
    let room = most.saturating_sub(SEARCH.len() + "\n\n".len());
    let listed = stubs(tools, room).unwrap_or_else(|| index(tools, room));
    Description::new(description, instructions, Some(format!("{SEARCH}\n\n{listed}")))
}

/// What `find_tools` tells a model. Without words, that is the instructions and the index.
pub fn find_tools(scene: &Scene, query: &str) -> String {
    let found = scene.toolbox.find(query, scene.profile.limits.stub_bytes);
    match query.trim() {
        "" => format!("{}\n\n{found}", instructions(scene)),
        _ => found,
    }
}

impl Description {
    fn new(description: String, instructions: String, search: Option<String>) -> Self {
        let one_text = |name: &str, about: &str| {
            let properties = json!({name: {"type": "string", "description": about}});
            json!({"type": "object", "properties": properties, "required": [name]})
        };
        let input_schema = one_text("query", "Words about the task, or the names of functions.");
        let find_tools = search.map(|description| Search { description, input_schema });
        let input_schema = one_text("code", "The Python program.");
        Self { protocol: 1, description, instructions, input_schema, find_tools }
    }
}

fn purpose(profile: &Profile) -> String {
    let [major, minor, _] = profile.workers.pool.interpreter().version;
    format!(
        "Run a Python {major}.{minor} program. You get back what it printed, the value of its last \
         expression (or of a variable `result`), and the files that it wrote."
    )
}

fn stubs(tools: &[ToolSpec], room: usize) -> Option<String> {
    let may_fit = !tools.is_empty() && tools.len() * LEAST_STUB_BYTES <= room;
    let stubs = may_fit.then(|| format!("```python\n{}```", signatures(tools)));
    stubs.filter(|text| text.len() <= room)
}

/// The description, if the stubs take at most `room` bytes.
fn with_stubs(profile: &Profile, tools: &[ToolSpec], room: usize) -> Option<String> {
    if tools.is_empty() {
        return Some(purpose(profile));
    }
    Some(format!(
        "{} Top-level `await` works. These async functions need no import, and \
         `await call_tool(\"name\", argument=...)` calls one by name:\n\n{}",
        purpose(profile),
        stubs(tools, room)?
    ))
}

fn without_stubs(profile: &Profile, tools: &[ToolSpec]) -> String {
    match tools.len() {
        0 => purpose(profile),
        count => format!(
            "{} Top-level `await` works. The code has async functions that need no import \
             ({count} in all). Look up their signatures first: with the tool `find_tools` if you have \
             it, or in code with `print(await find_tools(\"words or names\"))`.",
            purpose(profile)
        ),
    }
}

fn instructions(scene: &Scene) -> String {
    usage(scene) + &rules(&scene.profile)
}

fn usage(scene: &Scene) -> String {
    let (profile, tools) = (&scene.profile, &scene.toolbox.specs);
    let (pool, config) = (&profile.workers.pool, &profile.rulebook.config);
    let mut points = vec![
        "Each run starts afresh, unless it is in a session. Standard input is empty.".to_owned(),
        format!(
            "A run may take {} seconds and {} MiB.",
            config.limits.timeout_seconds,
            config.limits.memory_bytes >> 20
        ),
    ];
    if !tools.is_empty() {
        points.push(
            "Call tools from the code, with keyword arguments and `await`; `asyncio.gather` runs \
             calls concurrently. A call that fails or is refused raises `ToolError`. Do a task's \
             steps in one program, and return only what you need."
                .into(),
        );
    }
    if profile.rulebook.configured.is_incomplete() {
        points.push("Some tools are missing for now, since their server cannot be reached.".into());
    }
    if pool.confinement().tier != Isolation::Process {
        points
            .push("There is no network, and no other process can be started; threads work.".into());
    }
    points.push(match &scene.packages[..scene.packages.len().min(LISTED_PACKAGES)] {
        [] => "There is only the standard library. Nothing can be installed.".into(),
        listed => {
            let more = if listed.len() < scene.packages.len() { " and more" } else { "" };
            format!("Packages: {}{more}. Nothing can be installed.", listed.join(", "))
        }
    });
    if !config.preload.is_empty() {
        points.push(format!("These import at once: {}.", config.preload.join(", ")));
    }
    points.extend(files(scene));
    if scene.given.files.listed().is_some_and(|names| names.contains(".py\"")) {
        points.push("The `.py` files among them can be imported.".into());
    }
    if let Some(names) = scene.given.inputs.listed() {
        points.push(format!("These variables are set already: {names}."));
    }
    format!("Use `execute_code` to run Python.\n- {}", points.join("\n- "))
}

/// A paragraph to append, or nothing.
fn rules(profile: &Profile) -> String {
    let policies = profile.rulebook.policies.policies();
    let enforced = policies.filter(|policy| policy.mode == Mode::Enforce);
    let rules: Vec<_> =
        enforced.map(|policy| policy.instructions.trim()).filter(|text| !text.is_empty()).collect();
    if rules.is_empty() {
        return String::new();
    }
    let heading = "Code that breaks one of these rules is refused before it runs:";
    format!("\n\n{heading}\n- {}", rules.join("\n- "))
}

fn files(Scene { profile, mounts, given, .. }: &Scene) -> Vec<String> {
    let private_root = profile.workers.pool.confinement().has_private_root();
    let most = profile.limits.file_bytes;
    let start = given.files.listed().map_or("empty".into(), |names| format!("with {names}"));
    let most =
        if most >> 20 > 0 { format!("{} MiB", most >> 20) } else { format!("{} KiB", most >> 10) };
    let working = match mounts.working_directory(private_root) {
        Some(folder) => format!("The working directory is {folder:?}."),
        None => format!(
            "The working directory is private and starts {start}. Files that you write there come \
             back to you, up to {most} each: save charts and reports by a relative path."
        ),
    };
    let mounted = mounts.all.iter().map(|mount| {
        let seen =
            mounts.relative_path(mount).map_or(mount.seen_at(private_root).into(), PathBuf::from);
        let kind = if mount.is_folder { "folder" } else { "file" };
        let access = match (mount.is_overlay(), mount.writable) {
            (true, _) => "read and change your own copy of",
            (false, true) => "read and change",
            (false, false) => "read",
        };
        let known = if seen.as_os_str() == &*mount.path {
            String::new()
        } else {
            format!(" (known as {:?})", mount.path)
        };
        format!("You may {access} the {kind} {seen:?}{known}.")
    });
    [working].into_iter().chain(mounted).collect()
}
