//! The app: how it answers, and how long it takes.

use std::time::Duration;

use fastrand::Rng;
use outrigger::engine::{Answer, Class, Failure};

use crate::plan::{Message, Nature, pick};

pub const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Up,
    Slow,
    /// Fails a request now and then, whatever it holds.
    Flaky,
    /// Turns everything away in this manner.
    Down(Class),
}

pub struct Endpoint {
    pub health: Health,
    /// It has died, and takes no connection until then.
    pub dead_until: Duration,
    /// Whether it names a batch's bad records or fails the whole batch.
    pub names_failures: bool,
}

pub struct Reaction {
    pub answer: Answer,
    pub after: Duration,
    /// The positions of the messages that the app has processed.
    pub taken: Vec<usize>,
    pub kills_app: bool,
}

pub fn failure(class: Class) -> Failure {
    Failure::new(class, format!("{class:?}"))
}

impl Endpoint {
    pub fn react(&self, messages: &[&Message], now: Duration, random: &mut Rng) -> Reaction {
        let after =
            Duration::from_millis(if self.health == Health::Slow { random.u64(100..1500) } else { random.u64(1..30) });
        let whole = |class| Reaction {
            answer: Answer::Failed(failure(class)),
            after: if class == Class::TimedOut { TIMEOUT } else { after },
            taken: Vec::new(),
            kills_app: false,
        };
        match self.health {
            _ if now < self.dead_until => return whole(Class::Unreachable),
            Health::Down(class) => return whole(class),
            Health::Flaky if random.u8(..4) == 0 => {
                return whole(pick(
                    random,
                    &[Class::Failed, Class::NotSent, Class::Later(None), Class::Later(Some(TIMEOUT))],
                ));
            }
            _ => {}
        }
        let (mut failures, mut taken, mut failed_keys) = (Vec::new(), Vec::new(), Vec::new());
        for (position, message) in messages.iter().enumerate() {
            let class = match message.nature {
                _ if message.key.is_some() && failed_keys.contains(&message.key) => continue,
                Nature::Hanging => return whole(Class::TimedOut),
                Nature::Killing => return Reaction { kills_app: true, ..whole(Class::Broken) },
                Nature::Rejected => Class::Rejected,
                Nature::SurelyRejected => Class::SurelyRejected,
                Nature::Failing => Class::Failed,
                _ => {
                    taken.push(position);
                    continue;
                }
            };
            if !self.names_failures {
                return whole(class);
            }
            failed_keys.push(message.key);
            failures.push((position, failure(class)));
        }
        let answer = if failures.is_empty() { Answer::Done } else { Answer::Partly(failures) };
        Reaction { answer, after, taken, kills_app: false }
    }
}
