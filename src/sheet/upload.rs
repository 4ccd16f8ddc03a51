//! A file as it arrived, kept in memory or, if it is large, on disk.

use std::cell::Cell;
use std::io::{self, Read, Seek, Write};
use std::rc::Rc;

use tempfile::SpooledTempFile;

use super::{Result, invalid};

pub const MAX_FILE_SIZE: u64 = 4 << 30;
const MAX_WORKBOOK_SIZE: u64 = 50 << 20;
const MAX_SIZE_IN_MEMORY: usize = 4 << 20;
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Of `.xls` files, and of workbooks with a password.
const COMPOUND_FILE_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";

pub fn scratch_file() -> SpooledTempFile {
    SpooledTempFile::new(MAX_SIZE_IN_MEMORY)
}

pub struct Upload {
    pub file: SpooledTempFile,
    size: u64,
    pub is_workbook: bool,
}

impl Upload {
    pub fn receive(mut input: impl Read) -> Result<Self> {
        let mut next_chunk = |chunk: &mut Vec<u8>| {
            chunk.clear();
            let read = input.by_ref().take(64 << 10).read_to_end(chunk);
            read.map_err(|error| invalid(format!("the upload broke off: {error}")))
        };
        let mut chunk = Vec::new();
        next_chunk(&mut chunk)?;
        if chunk.starts_with(COMPOUND_FILE_SIGNATURE) {
            return Err(invalid(
                "this workbook is an old .xls or has a password; save it as .xlsx with no password, or as CSV",
            ));
        }
        let is_workbook = chunk.starts_with(ZIP_SIGNATURE);
        let (max_size, rule) = if is_workbook {
            (
                MAX_WORKBOOK_SIZE,
                "a workbook must be at most 50 MiB; save it as CSV",
            )
        } else {
            (MAX_FILE_SIZE, "a file must be at most 4 GiB")
        };
        let mut file = scratch_file();
        let mut size = 0;
        while !chunk.is_empty() {
            size += chunk.len() as u64;
            if size > max_size {
                return Err(invalid(rule));
            }
            file.write_all(&chunk)?;
            next_chunk(&mut chunk)?;
        }
        Ok(Self {
            is_workbook,
            ..Self::written(file)?
        })
    }

    /// A CSV file that has been written to its end.
    pub fn written(mut file: SpooledTempFile) -> Result<Self> {
        let size = file.stream_position()?;
        file.rewind()?;
        Ok(Self {
            file,
            size,
            is_workbook: false,
        })
    }

    pub fn with_progress(self) -> (impl Read, Progress) {
        let read = Rc::new(Cell::new(0));
        let progress = Progress {
            read: read.clone(),
            size: self.size,
        };
        let file = self.file;
        (Counted { file, read }, progress)
    }
}

struct Counted {
    file: SpooledTempFile,
    read: Rc<Cell<u64>>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.read.set(self.read.get() + count as u64);
        Ok(count)
    }
}

pub struct Progress {
    read: Rc<Cell<u64>>,
    size: u64,
}

impl Progress {
    pub fn share(&self) -> f64 {
        self.read.get() as f64 / self.size.max(1) as f64
    }
}
