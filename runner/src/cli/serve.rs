//! `codeward serve`

use std::process::ExitCode;

use anyhow::Result;

use super::{Options, signals};

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  echo '{"jsonrpc":"2.0","id":1,"method":"execute","params":{"code":"6 * 7"}}' | codeward serve"#)]
pub struct Args {}

pub fn run(Args {}: Args, options: &Options) -> Result<ExitCode> {
    let config = options.config()?;
    super::block_on(async {
        let (runner, stop) = signals::start_service(config).await?;
        codeward::serve::serve(runner, stop).await?;
        Ok(ExitCode::SUCCESS)
    })
}
