//! Where state that outlasts a run is kept. The URL may hold a password, so nothing here shows it.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio_postgres::config::SslMode;

use super::validate::{Invalid, Key};

/// The database that holds the totals of budgets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    /// `sqlite:PATH` or `postgres://…`; a file in the user's state folder if absent.
    pub url: Option<String>,
    /// The variable that holds PostgreSQL's password, so that the URL need not.
    pub password_variable: Option<String>,
    /// Saves a session when it goes idle or the runner drains, and restores it on its next call.
    pub save_sessions: bool,
    /// The size of all saved sessions together.
    pub total_snapshot_bytes: u64,
    /// What paths in the URL are relative to.
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            url: None,
            password_variable: None,
            save_sessions: false,
            total_snapshot_bytes: 16 << 30,
            folder: PathBuf::new(),
        }
    }
}

/// What a store's URL says.
pub(crate) enum Location {
    /// The file in the user's state folder.
    Usual,
    File(PathBuf),
    Server(Box<Server>),
}

pub(crate) struct Server {
    pub settings: tokio_postgres::Config,
    /// A file of certificates to trust, in place of the system's.
    pub roots: Option<PathBuf>,
}

impl Store {
    /// The error reads on from the key's name.
    pub(crate) fn location(&self) -> Result<Location, String> {
        let Some(url) = &self.url else { return Ok(Location::Usual) };
        match url.trim().split_once(':') {
            Some(("sqlite", path)) => {
                let path = path.strip_prefix("//").unwrap_or(path);
                match path.is_empty() || path.starts_with(':') || path.contains(['?', '\0']) {
                    true => Err("must name a file, without parameters: sqlite:state.db".into()),
                    false => Ok(Location::File(self.folder.join(path))),
                }
            }
            Some(("postgres" | "postgresql", rest)) if rest.starts_with("//") => {
                Ok(Location::Server(server(&rest[2..], &self.folder)?.into()))
            }
            _ => Err("must start with sqlite: or postgres://, or be left out".into()),
        }
    }

    /// An empty URL is refused: a template that failed to fill it in must not give each replica
    /// budgets of its own.
    pub(super) fn validate(&self, key: &Key) -> Result<(), Invalid> {
        key.name("total_snapshot_bytes").within(self.total_snapshot_bytes, 0..=1 << 60)?;
        match self.location() {
            Err(problem) => key.name("url").require(false, problem),
            Ok(Location::Server(_)) => Ok(()),
            Ok(_) => (key.name("password_variable"))
                .require(self.password_variable.is_none(), "needs a postgres:// URL"),
        }
    }
}

/// Reads what follows `postgres://`.
fn server(url: &str, folder: &Path) -> Result<Server, String> {
    // Otherwise part of a password would be taken for a host or a user, which errors name.
    if url.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
        return Err("must have each @, / and ? in a name or password percent-encoded".into());
    }
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut mode, mut roots, mut others) = (None, None, Vec::new());
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("sslmode", value)) => mode = Some(value),
            Some(("sslrootcert", path)) => {
                roots = Some(percent_decode_str(path).decode_utf8_lossy())
            }
            _ => others.push(parameter),
        }
    }
    let mode = match mode {
        None if roots.is_none() => SslMode::Disable,
        Some("disable") => SslMode::Disable,
        Some("prefer") => SslMode::Prefer,
        None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
        _ => return Err("needs an sslmode of disable, prefer, require or verify-full".into()),
    };
    let parsed = format!("postgres://{address}?{}", others.join("&")).parse();
    let mut settings: tokio_postgres::Config = parsed.map_err(|error: tokio_postgres::Error| {
        match error.source().filter(|_| !query.contains("password")) {
            Some(cause) => format!("is not a PostgreSQL URL: {cause}"),
            None => "has a bad parameter, or a password that is not percent-encoded".into(),
        }
    })?;
    if settings.get_hosts().is_empty() && settings.get_hostaddrs().is_empty() {
        return Err("must name a host, or a socket's folder as in ?host=/run/postgresql".into());
    }
    settings.ssl_mode(mode);
    let roots = roots.filter(|path| path != "system").map(|path| folder.join(&*path));
    Ok(Server { settings, roots })
}

impl fmt::Debug for Store {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let scheme = self.url.as_ref().and_then(|url| Some(url.split_once(':')?.0));
        out.debug_struct("Store").field("scheme", &scheme).finish_non_exhaustive()
    }
}
