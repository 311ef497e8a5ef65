//! The bytes of snapshots. PostgreSQL holds them in rows. With SQLite each has a file beside the
//! database: through the log they would be written twice, hold up every other writer meanwhile,
//! and leave the database large for good.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::config::{Config, Location};
use crate::store::connection::Value::{Bytes, Integer, Text};
use crate::store::files;
use crate::store::pool::{Failed, Store};

const ROW_BYTES: usize = 1 << 20;
/// Few enough for a statement's time limit.
const ROWS_DELETED_AT_ONCE: i64 = 64;
const READ_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Blobs {
    store: Arc<Store>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Rows,
    /// Beside this database, or else the usual one.
    Files(Option<PathBuf>),
}

/// One snapshot's bytes, to be either written or read, from the start.
pub struct Blob {
    blobs: Blobs,
    id: String,
    file: Option<File>,
    rows: i64,
    unwritten: Vec<u8>,
}

impl Blobs {
    pub fn new(store: Arc<Store>, config: &Config) -> Self {
        let place = match config.store.location() {
            Ok(Location::File(database)) => Place::Files(Some(database)),
            Ok(Location::Usual) => Place::Files(None),
            Ok(Location::Server(_)) | Err(_) => Place::Rows,
        };
        Self { store, place }
    }

    /// `id` must be one of the runner's own.
    pub fn blob(&self, id: &str) -> Blob {
        Blob { blobs: self.clone(), id: id.into(), file: None, rows: 0, unwritten: Vec::new() }
    }

    pub fn remove(&self, id: &str) -> Result<(), Failed> {
        if let Place::Files(_) = self.place {
            return self.with_files(|folder| match std::fs::remove_file(folder()?.join(id)) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            });
        }
        let sql = "DELETE FROM codeward_snapshot_chunks WHERE snapshot = $1 AND number IN \
                   (SELECT number FROM codeward_snapshot_chunks WHERE snapshot = $1 LIMIT $2) \
                   RETURNING number";
        let values = [Text(id), Integer(ROWS_DELETED_AT_ONCE)];
        while self.store.transact(|it| it.rows(sql, &values))?.len() as i64 == ROWS_DELETED_AT_ONCE
        {
        }
        Ok(())
    }

    /// Logs a failure. `work` is given a way to the folder.
    fn with_files<T>(
        &self,
        work: impl FnOnce(&dyn Fn() -> Result<PathBuf>) -> Result<T>,
    ) -> Result<T, Failed> {
        let folder = || match &self.place {
            Place::Files(Some(database)) => files::make_snapshot_folder(database),
            _ => files::make_snapshot_folder(&files::usual()?),
        };
        let done = work(&folder).context("cannot use a snapshot's file");
        done.inspect_err(|failure| self.store.report(failure)).or(Err(Failed))
    }
}

impl Blob {
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Failed> {
        if let Place::Rows = self.blobs.place {
            for part in bytes.chunks(ROW_BYTES) {
                self.unwritten.extend_from_slice(part);
                if self.unwritten.len() >= ROW_BYTES {
                    self.write_row()?;
                }
            }
            return Ok(());
        }
        self.blobs.with_files(|folder| {
            let file = match &mut self.file {
                Some(file) => file,
                absent => absent.insert(File::create_new(folder()?.join(&self.id))?),
            };
            Ok(file.write_all(bytes)?)
        })
    }

    /// Returns once all that was written is on the disk.
    pub fn finish(&mut self) -> Result<(), Failed> {
        if let Place::Rows = self.blobs.place {
            return self.write_row();
        }
        self.blobs.with_files(|folder| {
            self.file.take().context("nothing was written")?.sync_data()?;
            // The file's name must outlast a power cut too. Windows cannot open a folder so.
            if cfg!(unix) {
                File::open(folder()?)?.sync_all()?;
            }
            Ok(())
        })
    }

    /// The next bytes; none at the end, or if the snapshot has been deleted.
    pub fn read(&mut self) -> Result<Vec<u8>, Failed> {
        if let Place::Rows = self.blobs.place {
            let sql =
                "SELECT content FROM codeward_snapshot_chunks WHERE snapshot = $1 AND number = $2";
            self.rows += 1;
            return self.blobs.store.transact(|connection| {
                let row = connection.rows(sql, &[Text(&self.id), Integer(self.rows)])?.pop();
                row.map_or(Ok(Vec::new()), |mut row| row.bytes())
            });
        }
        self.blobs.with_files(|folder| {
            let file = match &mut self.file {
                Some(file) => file,
                absent => match File::open(folder()?.join(&self.id)) {
                    Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
                    opened => absent.insert(opened?),
                },
            };
            let mut bytes = Vec::with_capacity(READ_BYTES);
            file.take(READ_BYTES as u64).read_to_end(&mut bytes)?;
            Ok(bytes)
        })
    }

    fn write_row(&mut self) -> Result<(), Failed> {
        self.rows += 1;
        let values = [Text(&self.id), Integer(self.rows), Bytes(&self.unwritten)];
        self.blobs.store.transact(|connection| {
            // The commit that makes the snapshot whole waits for the disk, and so for these too.
            connection.query("SET LOCAL synchronous_commit = off", &[])?;
            connection.query("INSERT INTO codeward_snapshot_chunks VALUES ($1, $2, $3)", &values)
        })?;
        self.unwritten.clear();
        Ok(())
    }
}
