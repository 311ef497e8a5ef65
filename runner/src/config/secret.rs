//! Credentials that the configuration names by variable.

use anyhow::{Result, bail, ensure};

use super::Config;

impl Config {
    /// Reads a credential from the runner's environment, without surrounding white space.
    pub fn secret(&self, variable: &str) -> Result<String> {
        ensure!(
            !self.all_profiles()?.iter().flat_map(|it| &it.env.pass).any(|name| name == variable),
            "{variable} is a credential, but `env.pass` would show it to the code"
        );
        // The error for a value that is not UTF-8 would quote it.
        match std::env::var(variable) {
            Ok(value) if !value.trim().is_empty() => Ok(value.trim().to_owned()),
            _ => bail!("the variable {variable} is not set, is empty or is not UTF-8"),
        }
    }
}
