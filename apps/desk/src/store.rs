//! Stores cases in SQLite. Each change is one statement, and is durable before the call returns.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, params};

use crate::case::Case;
use crate::error::Error;

pub const DATABASE_FILE_NAME: &str = "desk.sqlite";

/// Stored as SQLite's `user_version`. Versions both the table and the JSON in `body`.
const FORMAT_VERSION: i64 = 1;

const SCHEMA: &str = "
    CREATE TABLE cases (
        number INTEGER PRIMARY KEY, revision INTEGER NOT NULL, reference TEXT NOT NULL, stage TEXT NOT NULL,
        disposition TEXT, cause TEXT, changed TEXT NOT NULL, body TEXT NOT NULL
    ) STRICT;
    CREATE INDEX by_stage ON cases (stage);";

pub struct Store {
    connection: Mutex<Connection>,
    path: PathBuf,
    /// Prevents two processes with the same data directory from both sending a pending delivery.
    _lock: File,
}

/// A case at one revision. Saving it fails if the stored revision has changed.
pub struct StoredCase {
    pub number: i64,
    pub revision: i64,
    pub case: Case,
}

/// A row of the case queue.
pub struct QueueEntry {
    pub number: i64,
    pub reference: String,
    pub stage: String,
    pub disposition: Option<String>,
    pub cause: Option<String>,
    pub modified_at: String,
}

impl Store {
    pub fn open(data_directory: &Path) -> Result<Self, Error> {
        let to_directory_error = |source| Error::Io { path: data_directory.into(), source };
        DirBuilder::new().recursive(true).mode(0o700).create(data_directory).map_err(to_directory_error)?;
        let lock = File::open(data_directory).map_err(to_directory_error)?;
        lock.try_lock().map_err(|_| Error::DataDirectoryLocked { path: data_directory.into() })?;
        let path = data_directory.join(DATABASE_FILE_NAME);
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path);
        drop(file.map_err(|source| Error::Io { path: path.clone(), source })?);
        let to_database_error = |source| Error::Database { path: path.clone(), source };
        let connection = Connection::open(&path).map_err(to_database_error)?;
        // Otherwise, closing the connection would checkpoint a newer release's write-ahead log into a rejected file.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(to_database_error)?;
        let query_integer = |query| {
            let result = connection.query_row(query, [], |row| row.get::<_, i64>(0));
            result.map_err(|source| Error::UnreadableDatabase { path: path.clone(), source })
        };
        match (query_integer("PRAGMA user_version")?, query_integer("SELECT count(*) FROM sqlite_schema")?) {
            (FORMAT_VERSION, _) => {}
            (0, 0) => connection
                .execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))
                .map_err(to_database_error)?,
            (version, _) if version > FORMAT_VERSION => {
                return Err(Error::UnsupportedDatabaseVersion { path, version, supported_version: FORMAT_VERSION });
            }
            (version, _) => return Err(Error::ForeignDatabase { path, version }),
        }
        connection.pragma_update(None, "synchronous", "EXTRA").map_err(to_database_error)?;
        Ok(Self { connection: connection.into(), path, _lock: lock })
    }

    fn with_connection<T>(&self, run_query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, Error> {
        run_query(&self.connection.lock().unwrap_or_else(PoisonError::into_inner))
            .map_err(|source| Error::Database { path: self.path.clone(), source })
    }

    pub fn insert_case(&self, case: &Case) -> Result<i64, Error> {
        self.upsert_case(None, 0, case)
    }

    pub fn save_case(&self, stored_case: &StoredCase) -> Result<(), Error> {
        self.upsert_case(Some(stored_case.number), stored_case.revision + 1, &stored_case.case).map(drop)
    }

    fn upsert_case(&self, number: Option<i64>, revision: i64, case: &Case) -> Result<i64, Error> {
        let statement = "INSERT INTO cases VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
            ON CONFLICT (number) DO UPDATE
            SET revision = ?2, stage = ?4, disposition = ?5, cause = ?6, changed = ?7, body = ?8 WHERE revision = ?2 - 1
            RETURNING number";
        let disposition = case.get_diagnosis().map(|diagnosis| diagnosis.disposition.to_string());
        let cause = case.get_diagnosis().and_then(|diagnosis| diagnosis.draft.get_root_cause());
        let cause =
            cause.map(|check| format!("{check}: {}", case.examination.findings.get_states().get_fault(check).cause));
        let (modified_at, body) = (case.trail.last().map(|event| &event.timestamp), schemas::to_inert_json(case));
        let values =
            params![number, revision, case.reference, case.get_stage_name(), disposition, cause, modified_at, body];
        // SQLite commits, and reports a commit error, only when the statement is stepped to completion.
        let written_numbers: Vec<i64> = self.with_connection(|connection| {
            connection.prepare(statement)?.query_map(values, |row| row.get(0))?.collect()
        })?;
        written_numbers.first().copied().ok_or(Error::StaleRevision { case_number: number.unwrap_or_default() })
    }

    pub fn get_case(&self, number: i64) -> Result<Option<StoredCase>, Error> {
        let query = "SELECT revision, body FROM cases WHERE number = ?1";
        let row: Option<(i64, String)> =
            self.with_connection(|connection| connection.query_row(query, [number], |row| row.try_into()).optional())?;
        let deserialize_case = |(revision, body): (i64, String)| {
            let case = serde_json::from_str(&body).map_err(|source| Error::CorruptCase {
                path: self.path.clone(),
                case_number: number,
                source,
            })?;
            Ok(StoredCase { number, revision, case })
        };
        row.map(deserialize_case).transpose()
    }

    /// Returns the numbers of the cases in `stage`, oldest first.
    pub fn list_cases_in_stage(&self, stage: &str) -> Result<Vec<i64>, Error> {
        let query = "SELECT number FROM cases WHERE stage = ?1 ORDER BY number";
        self.with_connection(|connection| connection.prepare(query)?.query_map([stage], |row| row.get(0))?.collect())
    }

    /// Returns one page of the queue: escalated cases, then other open cases, then closed cases.
    pub fn list_queue(&self, offset: u32, limit: u32) -> Result<Vec<QueueEntry>, Error> {
        let query = "SELECT number, reference, stage, disposition, cause, changed FROM cases
            ORDER BY CASE WHEN stage IN ('published', 'rejected') THEN 2 ELSE disposition IS NOT 'escalate' END, number DESC
            LIMIT ?1 OFFSET ?2";
        let parse_row = |row: &rusqlite::Row<'_>| {
            let (number, reference, stage, disposition, cause, modified_at) = row.try_into()?;
            Ok(QueueEntry { number, reference, stage, disposition, cause, modified_at })
        };
        self.with_connection(|connection| connection.prepare(query)?.query_map([limit, offset], parse_row)?.collect())
    }
}
