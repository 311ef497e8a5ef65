//! What a run has done, in an order from which it can be done again. It does no I/O.
//!
//! The journal numbers calls as they were first made. Code that is run again may make them in
//! another order, as timers and threads do, so each is recognised by its name and arguments.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::position::Position;
use crate::audit::record::CallRecord;
use crate::digest::sha256;
use crate::json::{self, Json};
use crate::outcome::{Finding, Status, ToolCall};
use crate::policy::{Call, Decision, Ruling};

/// What an entry takes beside its texts.
const ENTRY_BYTES: usize = 200;
const NAME_BYTES: usize = 256;

pub type Answer = Result<Json, String>;

/// Stored as JSON: add variants, and fields with defaults, and change none.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The code made its next call.
    Called {
        name: String,
        digest: String,
    },
    Asked(usize, Asked),
    /// On the disk before the tool starts, if the run has been stored.
    Decided(usize, Box<Decided>),
    /// The code was given this.
    Ended(usize, Status, Answer),
    /// The code stopped waiting.
    Abandoned(usize),
    /// What the code read from clocks, in the shim's own form.
    Readings(Json),
    /// A question about the code, and a digest of all that it showed.
    AskedOfRun(String, Asked),
    Standing(Standing),
}

/// A question that was put.
#[derive(Clone, Serialize, Deserialize)]
pub struct Asked {
    pub id: String,
    pub reason: String,
    pub needs_reviewer: bool,
    /// What a yes is a yes to.
    pub scope: Vec<String>,
}

impl Asked {
    /// Whether a yes still does: not if another rule asks now, or only a reviewer may answer.
    pub fn covers(&self, now: &Ruling) -> bool {
        now.decision != Decision::Ask
            || ((self.needs_reviewer || !now.needs_reviewer)
                && now.scope().iter().all(|rule| self.scope.contains(rule)))
    }
}

/// What the policies and any person made of a call.
#[derive(Default, Serialize, Deserialize)]
pub struct Decided {
    pub is_made: bool,
    /// It reached the approvers, who see it among the earlier calls.
    pub is_remembered: bool,
    pub findings: Vec<Finding>,
    pub record: Option<CallRecord>,
}

/// How far the run has come. The last one counts.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// How far callers have been streamed standard output and error.
    pub streamed: [Position; 2],
    /// Of its time limit.
    pub seconds: f64,
    /// What filters have found in tools' answers.
    pub filtered: Vec<Finding>,
    /// For the order of sets. Absent until the code has had a worker.
    pub hash_seed: Option<u32>,
    /// Why its code must not be run again.
    pub unrepeatable: Option<String>,
}

#[derive(Default)]
pub struct Journal {
    unwritten: Vec<Entry>,
    unwritten_bytes: usize,
    /// Of all its entries.
    bytes: usize,
    most_bytes: usize,
    lacks_answers: bool,
    /// The number of each of this execution's calls.
    numbers: Vec<usize>,
    calls: usize,
    past: Vec<Past>,
    /// The numbers of the past calls that the code has not made again yet, by digest.
    expected: HashMap<String, VecDeque<usize>>,
    script: VecDeque<Step>,
    readings: Vec<Json>,
    run_questions: HashMap<String, Asked>,
    pub standing: Standing,
}

/// A call of an earlier execution.
#[derive(Default)]
struct Past {
    name: String,
    asked: Option<Asked>,
    is_made: bool,
    status: Option<Status>,
    is_answered: bool,
    /// Its index in this execution, once it has been recalled.
    index: Option<usize>,
    is_abandoned_again: bool,
}

/// What must happen again, in this order.
enum Step {
    Call(usize),
    Abandon(usize),
    Repeat(usize, Due),
}

/// What the runner does again about a call.
pub enum Due {
    Decision(Box<Decided>),
    Answer(Status, Answer),
}

impl Journal {
    /// Past this size it keeps no more answers.
    pub fn limit(&mut self, most_bytes: usize) {
        self.most_bytes = most_bytes;
    }

    /// Takes in entries that an earlier execution wrote. `None` if they are not sound.
    pub fn recall(&mut self, entries: Vec<Entry>, bytes: usize) -> Option<()> {
        self.bytes += bytes;
        entries.into_iter().try_for_each(|entry| self.recall_one(entry))
    }

    fn recall_one(&mut self, entry: Entry) -> Option<()> {
        match entry {
            Entry::Called { name, digest } => {
                self.expected.entry(digest).or_default().push_back(self.calls);
                self.script.push_back(Step::Call(self.calls));
                self.past.push(Past { name, ..Past::default() });
                self.calls += 1;
            }
            Entry::Asked(number, asked) => self.past.get_mut(number)?.asked = Some(asked),
            Entry::Decided(number, decided) => {
                self.past.get_mut(number)?.is_made = decided.is_made;
                self.script.push_back(Step::Repeat(number, Due::Decision(decided)));
            }
            Entry::Ended(number, status, answer) => {
                let past = self.past.get_mut(number)?;
                (past.status, past.is_answered) = (Some(status), true);
                self.script.push_back(Step::Repeat(number, Due::Answer(status, answer)));
            }
            Entry::Abandoned(number) => {
                self.past.get_mut(number)?.status = Some(Status::Cancelled);
                self.script.push_back(Step::Abandon(number));
            }
            Entry::Readings(readings) => self.readings.push(readings),
            Entry::AskedOfRun(digest, asked) => drop(self.run_questions.insert(digest, asked)),
            Entry::Standing(standing) => self.standing = standing,
        }
        Some(())
    }

    /// Whether the code has yet to come to where an earlier execution stopped.
    pub fn is_catching_up(&self) -> bool {
        !self.script.is_empty()
    }

    /// Notes the code's next call. False if it should have been one from before, and is not.
    pub fn called(&mut self, call: &Call) -> bool {
        let digest =
            sha256(format!("{}\n{}", Json::of(&call.name).as_str(), call.arguments.as_str()));
        let known = self.expected.get_mut(&digest).and_then(VecDeque::pop_front);
        if known.is_none() && self.numbers.len() < self.past.len() {
            return false;
        }
        self.numbers.push(known.unwrap_or(self.calls));
        if known.is_none() {
            let name = json::prefix_within(&call.name, NAME_BYTES).to_owned();
            self.calls += 1;
            self.add(name.len(), Entry::Called { name, digest });
        }
        true
    }

    pub fn is_past(&self, index: usize) -> bool {
        self.numbers[index] < self.past.len()
    }

    /// If an earlier execution made the call at `index`, its last question. It is told only once.
    pub fn take_past(&mut self, index: usize) -> Option<Option<Asked>> {
        let past = self.past.get_mut(self.numbers[index]).filter(|past| past.index.is_none())?;
        past.index = Some(index);
        Some(past.asked.take())
    }

    /// What is to be repeated now, and the index of its call.
    pub fn next_due(&mut self) -> Option<(usize, Due)> {
        loop {
            let past = &self.past;
            let step = self.script.pop_front_if(|step| match *step {
                Step::Call(number) | Step::Repeat(number, _) => past[number].index.is_some(),
                Step::Abandon(number) => past[number].is_abandoned_again,
            })?;
            if let Step::Repeat(number, due) = step {
                return Some((past[number].index?, due));
            }
        }
    }

    /// For the audit log, the earlier calls that this execution has not come to.
    pub fn unrepeated(&self) -> Vec<CallRecord> {
        let record = |step: &Step| {
            let Step::Repeat(number, Due::Decision(decided)) = step else { return None };
            let status = self.past[*number].status.unwrap_or(Status::Cancelled);
            Some(CallRecord { status, ..decided.record.clone()? })
        };
        self.script.iter().filter_map(record).collect()
    }

    pub fn asked(&mut self, index: usize, asked: Asked) {
        self.add(asked.reason.len(), Entry::Asked(self.numbers[index], asked));
    }

    pub fn decided(&mut self, index: usize, mut decided: Decided) {
        let arguments = decided.record.as_ref().and_then(|record| record.arguments.as_ref());
        let bytes = arguments.map_or(0, |arguments| arguments.as_str().len());
        let mut bytes = bytes + decided.findings.len() * ENTRY_BYTES;
        if !self.has_room(bytes) {
            (decided.record, decided.findings, bytes) = (None, Vec::new(), 0);
        }
        self.add(bytes, Entry::Decided(self.numbers[index], decided.into()));
    }

    pub fn ended(&mut self, index: usize, status: Status, answer: &Answer) {
        let number = self.numbers[index];
        if self.past.get(number).is_none_or(|past| past.status.is_none()) {
            let bytes = answer.as_ref().map_or_else(String::len, |value| value.as_str().len());
            match self.has_room(bytes) {
                true => self.add(bytes, Entry::Ended(number, status, answer.clone())),
                false => self.add(0, Entry::Ended(number, status, Err(String::new()))),
            }
        }
    }

    /// The code has stopped waiting. False if the call has an answer from before, which still counts.
    pub fn abandoned(&mut self, index: usize) -> bool {
        let number = self.numbers[index];
        let Some(past) = self.past.get_mut(number).filter(|past| past.status.is_some()) else {
            self.add(0, Entry::Abandoned(number));
            return true;
        };
        past.is_abandoned_again = true;
        !past.is_answered
    }

    pub fn read_clocks(&mut self, readings: Json) {
        let bytes = readings.as_str().len();
        if self.has_room(bytes) {
            self.add(bytes, Entry::Readings(readings));
        }
    }

    /// Those of earlier executions.
    pub fn readings(&self) -> Vec<Json> {
        self.readings.clone()
    }

    /// The questions about the code, each by a digest of what it showed.
    pub fn run_questions(&self) -> &HashMap<String, Asked> {
        &self.run_questions
    }

    pub fn asked_of_run(&mut self, digest: String, asked: Asked) {
        self.run_questions.insert(digest.clone(), asked.clone());
        self.add(asked.reason.len(), Entry::AskedOfRun(digest, asked));
    }

    pub fn note_filtered(&mut self, filtered: Vec<Finding>) {
        self.stand(Standing { filtered, ..self.standing.clone() });
    }

    pub fn stand(&mut self, standing: Standing) {
        if self.standing != standing {
            self.standing = standing.clone();
            self.add(0, Entry::Standing(standing));
        }
    }

    /// For a run that will not be repeated: from now on it only lists the calls.
    pub fn keep_no_answers(&mut self) {
        self.lacks_answers = true;
    }

    pub fn lacks_answers(&self) -> bool {
        self.lacks_answers
    }

    /// What the store has or will have of it.
    pub fn size(&self) -> usize {
        self.bytes
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        if self.is_catching_up() { self.bytes } else { self.unwritten_bytes }
    }

    pub fn is_written(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// Until an answer is on the disk, a crash leaves its call in doubt.
    pub fn has_unwritten_answer(&self) -> bool {
        matches!(self.unwritten.last(), Some(Entry::Ended(..)))
    }

    pub fn take_unwritten(&mut self) -> Vec<Entry> {
        self.unwritten_bytes = 0;
        std::mem::take(&mut self.unwritten)
    }

    /// Takes back entries that could not be written.
    pub fn put_back(&mut self, entries: Vec<Entry>) {
        self.unwritten.splice(..0, entries);
        self.unwritten_bytes = self.bytes;
    }

    /// The tools that were started, and of whose end nothing is known.
    pub fn in_doubt(&self) -> Vec<&str> {
        let open = self.past.iter().filter(|past| past.is_made && past.status.is_none());
        open.map(|past| &*past.name).collect()
    }

    /// The calls of earlier executions. One that was never decided was not made.
    pub fn past_calls(&self) -> Vec<ToolCall> {
        let report = |past: &Past| {
            let unended = if past.is_made { Status::Cancelled } else { Status::NotApproved };
            ToolCall { name: past.name.clone(), status: past.status.unwrap_or(unended) }
        };
        self.past.iter().map(report).collect()
    }

    fn has_room(&mut self, bytes: usize) -> bool {
        self.lacks_answers |= self.bytes + bytes > self.most_bytes;
        !self.lacks_answers
    }

    fn add(&mut self, bytes: usize, entry: Entry) {
        self.bytes += bytes + ENTRY_BYTES;
        self.unwritten_bytes += bytes + ENTRY_BYTES;
        self.unwritten.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Few kinds, so that many calls are alike.
    fn call(kind: u8) -> Call {
        Call { name: "tool".into(), arguments: Json::of(&kind) }
    }

    /// The journal of these calls after a trip through the store, if their answers came in `order`.
    fn stored(kinds: &[u8], order: &[usize]) -> Journal {
        let mut first = Journal::default();
        first.limit(usize::MAX);
        for (index, kind) in kinds.iter().enumerate() {
            assert!(first.called(&call(*kind)));
            first.decided(index, Decided { is_made: true, ..Decided::default() });
        }
        order.iter().for_each(|&it| first.ended(it, Status::Ok, &Ok(Json::of(&(kinds[it], it)))));
        let (text, mut again) = (Json::of(&first.take_unwritten()), Journal::default());
        again.recall(text.to().unwrap(), 0).unwrap();
        again
    }

    fn answers(journal: &mut Journal) -> Vec<(usize, Json)> {
        let answer = |(index, due)| match due {
            Due::Answer(_, answer) => Some((index, answer.unwrap())),
            Due::Decision(_) => None,
        };
        std::iter::from_fn(|| journal.next_due()).filter_map(answer).collect()
    }

    fn calls() -> impl Strategy<Value = (Vec<u8>, Vec<usize>, Vec<u8>)> {
        prop::collection::vec(0..3u8, 1..12).prop_flat_map(|kinds| {
            let order = Just(Vec::from_iter(0..kinds.len())).prop_shuffle();
            (Just(kinds.clone()), order, Just(kinds).prop_shuffle())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn calls_in_any_order_get_their_own_answers_in_the_first_order((kinds, order, again) in calls()) {
            let mut journal = stored(&kinds, &order);
            for (index, kind) in again.iter().enumerate() {
                prop_assert!(answers(&mut journal).is_empty());
                prop_assert!(!journal.called(&call(9)), "a new call came before an earlier one");
                prop_assert!(journal.called(&call(*kind)));
                prop_assert!(journal.take_past(index).is_some());
            }
            let given = answers(&mut journal);
            prop_assert_eq!(given.len(), order.len());
            for ((index, answer), first_index) in given.into_iter().zip(order) {
                prop_assert_eq!(answer, Json::of(&(again[index], first_index)));
            }
            prop_assert!(!journal.is_catching_up() && journal.is_written());
            prop_assert!(journal.called(&call(kinds[0])) && !journal.is_past(kinds.len()));
        }

        #[test]
        fn each_call_without_an_answer_is_in_doubt((kinds, order, _) in calls(), answered in 0..12usize) {
            let answered = &order[..answered.min(order.len())];
            prop_assert_eq!(stored(&kinds, answered).in_doubt().len(), kinds.len() - answered.len());
        }
    }
}
