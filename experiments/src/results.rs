//! The results that an audit has accepted, in the schedule's order.

use crate::error::Error;
use crate::run_directory::to_json_line;
use crate::stored::{ResultRow, Study};
use crate::temporary_store::{TemporaryStore, map_temp_file_error};

pub struct Results {
    pub study: Study,
    rows: TemporaryStore,
}

impl Results {
    pub fn new(study: Study) -> Result<Self, Error> {
        Ok(Self { study, rows: TemporaryStore::new()? })
    }

    pub fn push_row(&mut self, row: &ResultRow) -> Result<(), Error> {
        self.rows.append_bytes(to_json_line(row).as_bytes()).map(drop)
    }

    pub fn read_rows(&self) -> Result<impl Iterator<Item = Result<ResultRow, Error>>, Error> {
        let lines = std::io::BufRead::lines(self.rows.open_reader()?);
        Ok(lines.map(|line| map_temp_file_error(serde_json::from_str(&map_temp_file_error(line)?))))
    }
}
