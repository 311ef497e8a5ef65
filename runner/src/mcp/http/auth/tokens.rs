//! Static bearer tokens, read from their files and variables.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;

use crate::config::{Config, Token};

const SHORTEST_TOKEN: usize = 16;

/// Digests have one length, so comparing them reveals none.
type Digest = [u8; 32];

#[derive(Clone, Default, PartialEq)]
pub struct Tokens {
    by_name: HashMap<String, Digest>,
    /// A pipe can be read only once, at start-up.
    piped: HashMap<PathBuf, Digest>,
}

impl Tokens {
    /// The tokens that can be read now, and a fault if any cannot. So removing a file revokes.
    /// `earlier` is absent at start-up. Blocks.
    pub fn read(
        config: &Config,
        mounts: &[PathBuf],
        earlier: Option<&Self>,
    ) -> (Self, Option<String>) {
        let piped = earlier.map(|earlier| earlier.piped.clone()).unwrap_or_default();
        let (mut tokens, mut fault) = (Self { piped, ..Self::default() }, None);
        let mounted: Vec<_> = mounts.iter().filter_map(|host| host.canonicalize().ok()).collect();
        let mut names = HashMap::new();
        for (name, token) in &config.http.tokens {
            match tokens.digest(token, config, &mounted, earlier.is_none()) {
                Ok(digest) => match names.insert(digest, name) {
                    None => drop(tokens.by_name.insert(name.clone(), digest)),
                    Some(twin) => {
                        tokens.by_name.remove(twin);
                        fault = Some(format!("the tokens {twin:?} and {name:?} are the same"));
                    }
                },
                Err(error) => fault = Some(format!("the token {name:?}: {error:#}")),
            }
        }
        (tokens, fault)
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn name_of(&self, token: &str) -> Option<&str> {
        let digest = Sha256::digest(token);
        let matching = self.by_name.iter().filter(|(_, known)| known.ct_eq(&digest[..]).into());
        // `fold` looks at every token, wherever the match is.
        matching.fold(None, |_, (name, _)| Some(name.as_str()))
    }

    fn digest(
        &mut self,
        token: &Token,
        config: &Config,
        mounted: &[PathBuf],
        is_start: bool,
    ) -> Result<Digest> {
        if let Some(profile) = &token.profile {
            ensure!(config.profiles.contains_key(profile), "{}", config.no_such_profile(profile));
        }
        let Some(file) = &token.file else {
            return checked(&config.secret(token.variable.as_deref().unwrap_or_default())?);
        };
        if let Some(digest) = self.piped.get(file) {
            return Ok(*digest);
        }
        let is_mounted = |file: PathBuf| mounted.iter().any(|host| file.starts_with(host));
        ensure!(
            !file.canonicalize().is_ok_and(is_mounted),
            "{file:?} is inside a mount, where code can read it"
        );
        let cannot_read = || format!("cannot read {file:?}");
        let is_pipe = !file.metadata().with_context(cannot_read)?.is_file();
        ensure!(is_start || !is_pipe, "{file:?} is not a regular file");
        let text = std::fs::read_to_string(file).with_context(cannot_read)?;
        let digest = checked(text.trim_start_matches('\u{feff}').trim())?;
        self.piped.extend(is_pipe.then(|| (file.clone(), digest)));
        Ok(digest)
    }
}

fn checked(token: &str) -> Result<Digest> {
    ensure!(token.len() >= SHORTEST_TOKEN, "it must have at least {SHORTEST_TOKEN} characters");
    ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "it must be one word of ASCII");
    Ok(Sha256::digest(token).into())
}

/// The host paths that the code of any profile can read.
pub fn mounts(config: &Config) -> Vec<PathBuf> {
    let mounts = config.all_profiles().unwrap_or_default().into_iter().flat_map(|it| it.mounts);
    mounts.map(|mount| mount.host).collect()
}
