//! Hands out transactions. It connects only when asked, refuses at once while the database is
//! known to be down, and tries it again every second.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::connection::{Connection, PATIENCE};
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use super::{files, schema};
use crate::config::{Config, Location};

const POSTGRES_CONNECTIONS: usize = 8;
/// After a failure to connect, before the next try.
const REST: Duration = Duration::from_secs(1);

type Open = Box<dyn Fn() -> Result<Box<dyn Connection>> + Send + Sync>;

pub struct Store {
    open: Open,
    /// Whether it is the usual file, which is made only when something is to be kept.
    is_usual: bool,
    most_connections: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Box<dyn Connection>>,
    busy: usize,
    /// Why the database is down, and when to try it again.
    outage: Option<(String, Instant)>,
    /// The failure that was logged last, unless a commit has succeeded since.
    reported: Option<String>,
}

/// Code and callers read this, so it names no host, user or path.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the store cannot be used now, and the runner's log says why")]
pub struct Failed;

/// Undone unless it is committed.
pub struct Transaction {
    store: Arc<Store>,
    /// Absent once it has ended.
    connection: Option<Box<dyn Connection>>,
}

impl Store {
    /// Touches neither the disk nor the network.
    pub fn new(config: &Config) -> Result<Self> {
        let location = config.store.location().map_err(|it| anyhow!("`store.url` {it}"))?;
        Ok(match location {
            Location::Usual => {
                Self { is_usual: true, ..Self::over(1, || Sqlite::open(&files::usual()?)) }
            }
            Location::File(file) => Self::over(1, move || Sqlite::open(&file)),
            Location::Server(mut server) => {
                if let Some(variable) = &config.store.password_variable {
                    server.settings.password(config.secret(variable).context("[store]")?);
                }
                if server.settings.get_application_name().is_none() {
                    server.settings.application_name("codeward");
                }
                Self::over(POSTGRES_CONNECTIONS, move || Postgres::open(&server))
            }
        })
    }

    pub(super) fn over<C: Connection + 'static>(
        most_connections: usize,
        open: impl Fn() -> Result<C> + Send + Sync + 'static,
    ) -> Self {
        let open: Open = Box::new(move || Ok(Box::new(open()?)));
        Self {
            open,
            is_usual: false,
            most_connections,
            state: Mutex::default(),
            changed: Condvar::new(),
        }
    }

    /// False if nothing has ever been kept, so that there is no need to look.
    pub(super) fn may_exist(&self) -> bool {
        !self.is_usual || files::usual_exists()
    }

    pub(super) fn begin(self: &Arc<Self>) -> Result<Transaction> {
        let idle = self.take_place()?;
        let mut transaction = Transaction { store: self.clone(), connection: None };
        let begun = self.begin_on(idle);
        let outage = begun.as_ref().err().map(|it| (format!("{it:#}"), Instant::now() + REST));
        self.state().outage = outage;
        transaction.connection = Some(begun.inspect_err(|_| self.changed.notify_all())?);
        Ok(transaction)
    }

    /// Does `work` in one transaction, and logs any failure. After an error, it may have been
    /// committed all the same.
    pub(super) fn transact<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut dyn Connection) -> Result<T>,
    ) -> Result<T, Failed> {
        let done = self.begin().and_then(|mut transaction| {
            let value = work(transaction.connection())?;
            transaction.commit().map(|()| value)
        });
        done.inspect_err(|failure| self.report(failure)).or(Err(Failed))
    }

    /// Logs a failure, once for as long as it stays the same.
    pub(super) fn report(&self, failure: &anyhow::Error) {
        let cause = format!("{failure:#}");
        if self.state().reported.replace(cause.clone()).as_ref() != Some(&cause) {
            tracing::error!(cause, "the store failed, so whatever needs it is refused");
        }
    }

    /// Waits for the right to use a connection. Returns one if any is open.
    fn take_place(&self) -> Result<Option<Box<dyn Connection>>> {
        let is_full = |state: &mut State| state.busy == self.most_connections;
        let must_wait = |state: &mut State| is_full(state) && state.outage.is_none();
        let waited = self.changed.wait_timeout_while(self.state(), PATIENCE, must_wait);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (has_room, now) = (!is_full(&mut state), Instant::now());
        match &mut state.outage {
            // One caller tries, and the others are still refused until it has found out.
            Some((_, next_try)) if has_room && *next_try <= now => *next_try = now + 2 * PATIENCE,
            Some((cause, _)) => bail!("{cause}"),
            None => ensure!(has_room, "no connection came free within {PATIENCE:?}"),
        }
        state.busy += 1;
        Ok(state.idle.pop())
    }

    fn begin_on(&self, idle: Option<Box<dyn Connection>>) -> Result<Box<dyn Connection>> {
        if let Some(mut connection) = idle {
            let since = Instant::now();
            match connection.begin() {
                Ok(()) => return Ok(connection),
                Err(error) if since.elapsed() >= PATIENCE => return Err(error),
                // The server has restarted or the way to it was cut, so the others are dead too.
                Err(_) => self.state().idle.clear(),
            }
        }
        let mut connection = (self.open)()?;
        schema::prepare(&mut *connection)?;
        connection.begin()?;
        Ok(connection)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transaction {
    pub fn connection(&mut self) -> &mut dyn Connection {
        self.connection.as_deref_mut().expect("it has not ended")
    }

    /// After an error, it may have been committed all the same.
    pub fn commit(mut self) -> Result<()> {
        self.connection().query("COMMIT", &[])?;
        let mut state = self.store.state();
        state.idle.extend(self.connection.take());
        if state.reported.take().is_some() {
            tracing::info!("the store works again");
        }
        Ok(())
    }
}

impl Drop for Transaction {
    /// Closing the connection undoes the transaction, and cannot hang as a `ROLLBACK` could.
    fn drop(&mut self) {
        self.connection = None;
        self.store.state().busy -= 1;
        self.store.changed.notify_one();
    }
}
