//! `codeward approvals`.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use codeward::mcp::http::review::{Client, Shown};

use super::{report, terminal};

const EXAMPLES: &str = "\
Examples:
  export CODEWARD_URL=https://agents.example.com
  codeward approvals list --token-file tokens/dana
  codeward approvals show ID --token-file tokens/dana
  codeward approvals deny ID --reason 'refunded last week' --token-file tokens/dana";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Where `codeward mcp --http` serves
    #[arg(long, global = true, env = "CODEWARD_URL")]
    url: Option<String>,
    /// The file that holds an approver's token or JWT
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The environment variable that holds it, if no file does
    #[arg(long, global = true, value_name = "NAME", default_value = "CODEWARD_TOKEN")]
    token_variable: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the questions that you can answer, oldest first
    List {
        /// Print a line of JSON for each
        #[arg(long)]
        json: bool,
    },
    /// Show a question with its code and arguments
    Show {
        id: String,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Say yes
    Approve(Said),
    /// Say no
    Deny(Said),
}

#[derive(clap::Args)]
struct Said {
    id: String,
    /// For the audit log; after a no, the code is told too
    #[arg(long)]
    reason: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let url = args.url.as_deref().context("name the server with --url or CODEWARD_URL")?;
    let client = Client::new(url, token(&args)?)?;
    super::block_on(async {
        match args.command {
            Command::List { json } => list(&client, json).await?,
            Command::Show { id, json: true } => report::json(&client.show(&id).await?)?,
            Command::Show { id, json: false } => print(&in_full(&client.show(&id).await?))?,
            Command::Approve(Said { id, reason }) => {
                client.answer(&id, true, reason).await?;
                print(&format!("approved {id}\n"))?;
            }
            Command::Deny(Said { id, reason }) => {
                client.answer(&id, false, reason).await?;
                print(&format!("denied {id}\n"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

fn token(Args { token_file, token_variable, .. }: &Args) -> Result<String> {
    let text = match token_file {
        Some(file) => {
            std::fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?
        }
        // The error for a value that is not UTF-8 would quote it.
        None => std::env::var(token_variable).ok().with_context(|| {
            format!("give an approver's token with --token-file, or in {token_variable}")
        })?,
    };
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

async fn list(client: &Client, json: bool) -> Result<()> {
    let (mut after, mut count) = (None, 0);
    loop {
        let listing = client.list(after.as_deref()).await?;
        for shown in &listing.approvals {
            if json { report::json(shown) } else { print(&in_brief(shown)) }?;
        }
        (after, count) = (listing.next, count + listing.approvals.len());
        if after.is_none() {
            break;
        }
    }
    if count == 0 && !json {
        report::note("no question is waiting for you");
    }
    Ok(())
}

fn in_brief(Shown { id, asked, caller, tool, reason, .. }: &Shown) -> String {
    let (caller, about) = (caller.as_deref().unwrap_or("-"), tool.as_deref().unwrap_or("(run)"));
    format!("{id}  {asked}  {caller}  {about}  {reason}\n")
}

/// The code comes first, so that long code cannot push the question off the screen.
fn in_full(shown: &Shown) -> String {
    let joined = |items: Vec<String>| Some(items.join(", ")).filter(|text| !text.is_empty());
    let labels = shown.labels.iter().map(|(name, value)| format!("{name}={value}"));
    let about = shown.tool.as_ref().map_or("the whole run".into(), |it| format!("a call of {it}"));
    let fields = [
        ("id", Some(shown.id.clone())),
        ("run", Some(shown.run.clone())),
        ("caller", shown.caller.clone()),
        ("profile", shown.profile.clone()),
        ("labels", joined(labels.collect())),
        ("asked", Some(shown.asked.clone())),
        ("expires", Some(shown.expires.clone())),
        ("rules", joined(shown.rules.clone())),
        ("reason", Some(shown.reason.clone())),
        ("about", Some(about)),
        ("arguments", shown.arguments.clone()),
    ];
    let lines =
        fields.into_iter().filter_map(|(name, value)| Some(format!("{name:10} {}\n", value?)));
    terminal::numbered(shown.code.as_deref().unwrap_or_default()) + "\n" + &String::from_iter(lines)
}

fn print(text: &str) -> io::Result<()> {
    terminal::write(io::stdout(), text)
}
