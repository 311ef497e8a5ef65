//! What a model needs to know to write code that runs here.

use serde::Serialize;
use serde_json::{Value, json};

use super::profile::Profile;
use super::rulebook::Rulebook;
use crate::config::{Config, Isolation, Mode};
use crate::tools::{ToolSpec, signatures};
use crate::worker::Pool;

/// The `execute_code` tool, as a model should be told of it.
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    /// The version of the `serve` protocol.
    pub protocol: u32,
    /// The tool's description, with a signature for each tool that code can call.
    pub description: String,
    /// For the system prompt: how to use the tool, its files and limits, and the rules in force.
    pub instructions: String,
    /// The JSON Schema of the tool's arguments.
    pub input_schema: Value,
}

pub fn describe(profile: &Profile, tools: &[ToolSpec]) -> Description {
    let (pool, Rulebook { config, policies, .. }) = (&profile.workers.pool, &profile.rulebook);
    let [major, minor, _] = pool.interpreter().version;
    let mut description = format!(
        "Run a Python {major}.{minor} program. You get back what it printed, the value of its last \
         expression (or of a variable `result`), and the files that it wrote."
    );
    if !tools.is_empty() {
        description += &format!(
            " Top-level `await` works. These async functions need no import, and \
             `await call_tool(\"name\", argument=...)` calls one by name:\n\n```python\n{}```",
            signatures(tools)
        );
    }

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
    if pool.confinement().tier != Isolation::Process {
        points
            .push("There is no network, and no other process can be started; threads work.".into());
    }
    if !config.preload.is_empty() {
        points.push(format!("These import at once: {}.", config.preload.join(", ")));
    }
    points.extend(files(config, pool));
    let mut instructions = format!("Use `execute_code` to run Python.\n- {}", points.join("\n- "));

    let enforced = policies.policies().filter(|policy| policy.mode == Mode::Enforce);
    let rules: Vec<_> =
        enforced.map(|policy| policy.instructions.trim()).filter(|text| !text.is_empty()).collect();
    if !rules.is_empty() {
        instructions += "\n\nCode that breaks one of these rules is refused before it runs:\n- ";
        instructions += &rules.join("\n- ");
    }

    let input_schema = json!({
        "type": "object",
        "properties": {"code": {"type": "string", "description": "The Python program."}},
        "required": ["code"],
    });
    Description { protocol: 1, description, instructions, input_schema }
}

fn files(config: &Config, pool: &Pool) -> Vec<String> {
    let (mounts, private_root) = (pool.mounts(), pool.confinement().has_private_root());
    let most = config.limits.file_bytes;
    let most =
        if most >> 20 > 0 { format!("{} MiB", most >> 20) } else { format!("{} KiB", most >> 10) };
    let working = match mounts.working_directory(private_root) {
        Some(folder) => format!("The working directory is {folder:?}."),
        None => format!(
            "The working directory is private and starts empty. Files left there come back to you, \
             up to {most} each: save charts and reports by a relative path."
        ),
    };
    let mounted = mounts.all.iter().map(|mount| {
        let (seen, kind) =
            (mount.seen_at(private_root), if mount.is_folder { "folder" } else { "file" });
        let access = if mount.writable { "read and change" } else { "read" };
        let known =
            if private_root { String::new() } else { format!(" (known as {:?})", mount.path) };
        format!("You may {access} the {kind} {seen:?}{known}.")
    });
    [working].into_iter().chain(mounted).collect()
}
