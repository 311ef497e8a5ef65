//! `codeward mcp`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use codeward::config::Token;
use codeward::mcp;

use super::Options;

/// The name of a token that is given on the command line.
const TOKEN_NAME: &str = "default";

/// Serving takes about a fifth of a small run's processor time.
const CORES_A_THREAD: usize = 4;

const EXAMPLES: &str = "\
Examples:
  codeward mcp --config codeward.toml
  codeward mcp --http 127.0.0.1:8080 --token-file token.txt";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Serve on HTTP at /mcp, instead of on standard input and output
    #[arg(long, value_name = "ADDRESS")]
    http: Option<String>,
    /// Accept the bearer token in this file, under the name "default"
    #[arg(long, value_name = "FILE", requires = "http")]
    token_file: Option<PathBuf>,
    /// Accept the bearer token in this environment variable, under the name "default"
    #[arg(long, value_name = "NAME", requires = "http", conflicts_with = "token_file")]
    token_variable: Option<String>,
    /// Serve connections on this many threads [default: one for every four cores]
    #[arg(long, value_name = "N", requires = "http", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

pub fn run(args: Args, options: &Options) -> Result<ExitCode> {
    let mut config = options.config()?;
    let token = Token { file: args.token_file, variable: args.token_variable, ..Token::default() };
    if token != Token::default() {
        config.http.tokens.insert(TOKEN_NAME.into(), token);
    }
    let threads = match args.threads {
        Some(threads) => threads.into(),
        // Requests on one pipe are taken in order, which only one thread ensures.
        None if args.http.is_none() => 1,
        None => std::thread::available_parallelism().map_or(1, NonZeroUsize::get) / CORES_A_THREAD,
    };
    super::block_on_threads(threads, async {
        // Bound first, so that a bad address or token is reported before anything is started.
        let server = match &args.http {
            Some(address) => Some(mcp::http::Server::bind(address, &config).await?),
            None => None,
        };
        let (runner, stop) = super::signals::start_service(config).await?;
        match server {
            Some(server) => server.serve(runner, stop).await?,
            None => mcp::stdio::serve(runner, stop).await?,
        }
        Ok(ExitCode::SUCCESS)
    })
}
