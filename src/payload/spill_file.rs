//! A file that holds bodies or chunks, for as long as anything refers to it.

use std::fs::File;
use std::io;
use std::sync::Mutex;

use super::disk;
use super::lease::Lease;
use crate::lock;

#[derive(Debug)]
pub(super) struct SpillFile {
    /// Only a drop takes it.
    file: Option<File>,
    /// Its room in the spill, and its bytes in the count of what is written.
    leases: Mutex<Vec<Lease>>,
}

impl SpillFile {
    pub(super) fn new(file: File) -> Self {
        Self { file: Some(file), leases: Mutex::default() }
    }

    pub(super) fn file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub(super) fn hold(&self, leases: impl IntoIterator<Item = Lease>) {
        lock(&self.leases).extend(leases);
    }
}

impl Drop for SpillFile {
    /// Closing a large file takes as long as freeing all its pages does.
    fn drop(&mut self) {
        let owned = (self.file.take(), std::mem::take(&mut *lock(&self.leases)));
        disk::run(move || drop(owned));
    }
}
