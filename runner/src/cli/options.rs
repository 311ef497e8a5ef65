//! The flags that every command takes.

use std::path::PathBuf;

use anyhow::Result;
use codeward::config::{Access, Config, Mount};

#[derive(clap::Args)]
#[command(next_help_heading = "Configuration")]
pub struct Options {
    /// The configuration file; never looked for in the working directory [env: CODEWARD_CONFIG]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Use this profile of the configuration, in place of its top level
    #[arg(long, global = true, value_name = "NAME")]
    profile: Option<String>,
    /// The interpreter [default: $CODEWARD_PYTHON, or else python3 on PATH]
    #[arg(long, global = true, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Set a variable in the code's environment
    #[arg(long, global = true, value_name = "K=V", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Give the code a file or folder; read-only unless it ends in :rw, or in :overlay for a copy
    #[arg(long, global = true, value_name = "HOST:PATH[:ro|rw|overlay]", value_parser = mount)]
    mount: Vec<Mount>,
}

impl Options {
    /// The configuration file, if one is named, with the flags laid over it.
    pub fn config(&self) -> Result<Config> {
        let named = std::env::var_os("CODEWARD_CONFIG").filter(|path| !path.is_empty());
        let mut config = match self.config.clone().or(named.map(PathBuf::from)) {
            Some(file) => Config::load(&file)?,
            None => Config::default(),
        };
        if let Some(name) = &self.profile {
            config = config.with_profile(name)?;
        }
        config.python = self.python.clone().or(config.python);
        config.env.set.extend(self.env.iter().cloned());
        config.mounts.extend(self.mount.iter().cloned());
        Ok(config)
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn mount(text: &str) -> Result<Mount, String> {
    let (paths, access) = match text.rsplit_once(':') {
        Some((paths, "rw")) => (paths, Access::ReadWrite),
        Some((paths, "overlay")) => (paths, Access::Overlay),
        Some((paths, "ro")) => (paths, Access::ReadOnly),
        _ => (text, Access::ReadOnly),
    };
    // From the right, since a host path may hold a colon.
    match paths.rsplit_once(':') {
        Some((host, path)) if !host.is_empty() && path.starts_with('/') => {
            Ok(Mount { host: host.into(), path: path.into(), access, write_limit_bytes: None })
        }
        _ => Err("expected HOST:/PATH, optionally followed by :ro, :rw or :overlay".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_path_may_hold_colons() {
        let parsed = mount("C:/a:b:/input:rw").unwrap();
        assert_eq!((parsed.host.to_str(), parsed.path.as_str()), (Some("C:/a:b"), "/input"));
        assert_eq!(parsed.access, Access::ReadWrite);
    }

    #[test]
    fn a_misspelt_access_is_refused() {
        assert!(mount("data:/input:write").is_err());
    }
}
