//! Takes in a body of any size: in memory while the budget has room for it, and in the spill otherwise.

use std::io;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};

use crate::blocking::blocking;
use crate::payload::{AssemblyError, BLOCK, Body, Defect, Spool, Store};

const SPILL_WRITERS: usize = 4;
/// How long a body waits for others to leave it room in the spill.
const SPILL_PATIENCE: Duration = Duration::from_secs(10);
/// The least that is stored at a time.
const SMALL_STEP: usize = 4 << 10;
/// Bodies that may gather a whole block before they store it, which is quicker.
const GATHERERS: usize = 8;

pub struct Collector {
    pub store: Store,
    max_size: u64,
    spill_writers: Semaphore,
    gatherers: Semaphore,
}

/// One body on its way in.
pub struct Inbound<'a> {
    collector: &'a Collector,
    /// `None` until something is stored, and while it is away on a thread.
    spool: Option<Spool>,
    size: u64,
    gathered: Vec<u8>,
    may_gather: Option<SemaphorePermit<'a>>,
}

impl Collector {
    pub fn new(store: Store, max_size: u64) -> Self {
        Self { store, max_size, spill_writers: Semaphore::new(SPILL_WRITERS), gatherers: Semaphore::new(GATHERERS) }
    }

    pub fn begin(&self) -> Inbound<'_> {
        Inbound { collector: self, spool: None, size: 0, gathered: Vec::new(), may_gather: None }
    }

    pub fn check_size(&self, size: u64) -> Result<(), AssemblyError> {
        if size > self.max_size { Err(Defect::too_large(self.max_size).into()) } else { Ok(()) }
    }
}

impl Inbound<'_> {
    pub async fn push(&mut self, bytes: impl AsRef<[u8]>) -> Result<(), AssemblyError> {
        self.size += bytes.as_ref().len() as u64;
        self.collector.check_size(self.size)?;
        self.gathered.extend_from_slice(bytes.as_ref());
        // They may be a piece of the connection's whole buffer.
        drop(bytes);
        if self.gathered.len() >= if self.may_gather.is_some() { BLOCK } else { SMALL_STEP } {
            self.spool = Some(self.store().await.map_err(AssemblyError::Unavailable)?);
            self.may_gather = self.may_gather.take().or_else(|| self.collector.gatherers.try_acquire().ok());
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Body, AssemblyError> {
        if self.spool.is_none() {
            return Ok(Body::Memory(self.gathered.into()));
        }
        Ok(self.store().await.map_err(AssemblyError::Unavailable)?.finish())
    }

    /// Gives the spool, with all that was gathered in it.
    async fn store(&mut self) -> io::Result<Spool> {
        let mut spool = self.spool.take().unwrap_or_else(|| self.collector.store.spool(Duration::ZERO));
        let (mut block, deadline) = (std::mem::take(&mut self.gathered), Instant::now() + SPILL_PATIENCE);
        while !block.is_empty() && !spool.push_in_memory(&block) {
            let permit = self.collector.spill_writers.acquire().await;
            let result;
            (result, spool, block) = blocking(move || (spool.push(&block), spool, block)).await;
            drop(permit);
            match result {
                Ok(()) => break,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && Instant::now() < deadline => {
                    sleep(Duration::from_millis(10)).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(spool)
    }
}
