//! The reply topic, and the transaction coordinator.

use std::collections::HashSet;
use std::sync::Arc;

use outrigger::engine::{Commit, CommitResult, Product, Unwritten, Write, Written};
use outrigger::payload::{Body, Record, Reply};

use crate::checks::Letter;
use crate::plan::{HEALED, Nature, Plan, number_of};
use crate::world::{Event, World};

#[derive(Debug)]
enum Seen {
    /// The output of a message with no replies.
    Nothing,
    /// Of this message, from the assignment of this generation.
    Replies(usize, usize),
    Letter(Letter),
}

impl Seen {
    /// The whole message that it stands for, with the generation.
    fn settles(&self) -> Option<(usize, usize)> {
        match *self {
            Self::Nothing => None,
            Self::Replies(message, generation) => Some((message, generation)),
            Self::Letter(Letter { message, generation, is_whole, .. }) => is_whole.then_some((message, generation)),
        }
    }
}

#[derive(Debug)]
pub struct OpenWrite {
    outputs: Vec<Seen>,
    commits: Vec<(Commit, usize, HashSet<usize>)>,
}

pub fn replies_to(plan: &Plan, number: usize) -> Option<Arc<[Reply]>> {
    let (message, text) = (&plan.messages[number], number.to_string());
    let head = Record::new(None, Some(&[]), [(&b"number"[..], Some(text.as_bytes()))].into_iter());
    let reply =
        Reply { topic: "replies".into(), head, body: Body::Memory(message.body.clone().into()), schema_name: None };
    (message.replies > 0).then(|| vec![reply; message.replies.into()].into())
}

impl World {
    pub fn write(&mut self, index: usize, Write { outputs, commits }: Write) {
        assert_eq!(self.plan.rules.exactly_once, !commits.is_empty());
        let mut seen = Vec::new();
        for output in outputs {
            seen.push(match output.product {
                Product::Replies(replies) if replies.is_empty() => Seen::Nothing,
                Product::Replies(replies) => {
                    let number = number_of(&replies[0].head);
                    let message = &self.plan.messages[number];
                    assert_eq!(replies.len(), usize::from(message.replies));
                    Seen::Replies(number, self.nodes[index].assigned[&message.partition].generation)
                }
                Product::DeadLetter(letter) => Seen::Letter(self.examine(index, &letter)),
            });
        }
        let commits = commits.into_iter().map(|commit| self.with_tenure(index, commit)).collect();
        let is_slow = self.now < HEALED && self.random.u8(..50) == 0;
        let delay = self.delay(if is_slow { 8000 } else { 30 });
        self.schedule(delay, index, Event::Write(Box::new(OpenWrite { outputs: seen, commits })));
    }

    pub fn end_write(&mut self, index: usize, OpenWrite { outputs, commits }: OpenWrite) {
        let mut results = self.answer_each(&outputs);
        let mut commit_results = Vec::new();
        if self.plan.rules.exactly_once {
            let is_fenced = commits
                .iter()
                .any(|(commit, own, _)| *own != self.generations[commit.topic_partition.partition as usize]);
            let is_too_long = |commit: &Commit| commit.metadata.len() > self.plan.metadata_limit;
            let is_sound = results.iter().all(Result::is_ok) && !commits.iter().any(|(commit, ..)| is_too_long(commit));
            let refusal =
                |commit| if is_too_long(commit) { CommitResult::MetadataTooLarge } else { CommitResult::Refused };
            commit_results = commits.iter().map(|(commit, ..)| refusal(commit)).collect();
            if is_sound && !is_fenced && self.attempt().0 {
                commit_results.fill(CommitResult::Accepted);
            } else {
                results
                    .iter_mut()
                    .filter(|result| result.is_ok())
                    .for_each(|result| *result = Err(Unwritten::Interrupted));
            }
        }
        for (output, _) in outputs.iter().zip(&results).filter(|(_, result)| result.is_ok()) {
            self.show(index, output);
        }
        if commit_results.contains(&CommitResult::Accepted) {
            for (commit, _, mut covered) in commits {
                let is_of_partition =
                    |&number: &usize| self.plan.messages[number].partition as i32 == commit.topic_partition.partition;
                covered
                    .extend(outputs.iter().filter_map(Seen::settles).map(|(number, _)| number).filter(is_of_partition));
                self.check_commit(&commit);
                self.keep(commit, covered);
            }
        }
        self.nodes[index]
            .engine
            .handle_written(Written { outputs: results, commits: commit_results, error: None }, self.now);
    }

    /// The broker refuses a whole batch for one record, and nothing behind a failure is written.
    fn answer_each(&mut self, outputs: &[Seen]) -> Vec<Result<(), Unwritten>> {
        let is_unwritable = |output: &Seen| matches!(*output, Seen::Replies(number, _) if self.plan.messages[number].nature == Nature::Unwritable);
        let (start, failure) = match outputs.iter().position(is_unwritable) {
            Some(place) => (place.saturating_sub(self.random.usize(..3)), Unwritten::Refused("refused".into())),
            None if self.unreliable => (self.random.usize(..=outputs.len()), Unwritten::Failed("down".into())),
            None => (outputs.len(), Unwritten::Interrupted),
        };
        let result = |(place, output): (usize, &Seen)| match output {
            _ if place < start => Ok(()),
            Seen::Replies(..) | Seen::Letter(_) if place < start + 3 => Err(failure.clone()),
            _ => Err(Unwritten::Interrupted),
        };
        outputs.iter().enumerate().map(result).collect()
    }

    /// Readers can see it from now on, and its node hears so.
    fn show(&mut self, index: usize, output: &Seen) {
        match output {
            Seen::Nothing => {}
            Seen::Replies(message, _) => self.checks.replies_show(&self.plan, *message),
            Seen::Letter(letter) => self.checks.letter_shows(&self.plan, letter),
        }
        let Some((message, generation)) = output.settles() else { return };
        let node = &mut self.nodes[index];
        let assigned = node.assigned.get_mut(&self.plan.messages[message].partition);
        if let Some(assigned) = assigned.filter(|assigned| assigned.generation == generation) {
            assigned.tenure.settle(message);
            assigned.tenure.unwritten.remove(&message);
            node.progress.note(self.now);
        }
    }
}
