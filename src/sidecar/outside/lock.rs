//! Lets one command at a time change a group's dead letters, in whichever pod it runs.
//!
//! The lock is the first partition of the dead-letter topic, as the group `GROUP.replay` assigns it. Kafka takes it away
//! from a process that has died, when its session times out.

use std::time::{Duration, Instant};

use crate::kafka::{Connector, Consumer, Event, Rebalance};

/// A join takes a few seconds by itself.
const PATIENCE: Duration = Duration::from_secs(5);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Lock(Consumer);

impl Lock {
    /// Blocks until it is free.
    pub fn take(connector: &Connector, group: &str, topic: &str) -> anyhow::Result<Self> {
        let lock = Self(Consumer::lock_holder(connector, group)?);
        lock.0.subscribe([topic.into()])?;
        let mut warns_at = Some(Instant::now() + PATIENCE);
        loop {
            match lock.0.poll_control(Duration::from_millis(500)) {
                Some(Event::Rebalance(Rebalance::Assign(partitions))) => {
                    lock.0.accept()?;
                    if partitions.iter().any(|own| own.partition == 0) {
                        return Ok(lock);
                    }
                }
                Some(Event::Rebalance(Rebalance::Revoke(_))) => lock.0.release()?,
                Some(Event::Fatal(error) | Event::Trouble(error)) => {
                    anyhow::bail!("cannot join the group {group}: {error}")
                }
                _ => {}
            }
            if warns_at.take_if(|time| Instant::now() > *time).is_some() {
                tracing::warn!("waiting for another replay or retire to end");
            }
        }
    }

    /// False once the group has gone on without this process.
    pub fn is_held(&self) -> bool {
        !self.0.assignment_lost()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        let mut is_well = self.0.close().is_ok();
        while is_well && !self.0.is_closed() && Instant::now() < deadline {
            if let Some(Event::Rebalance(_)) = self.0.poll_control(Duration::from_millis(2)) {
                is_well = self.0.release().is_ok();
            }
        }
    }
}
