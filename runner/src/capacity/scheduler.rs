//! Hands out places in the queue, and turns to run.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::thread::available_parallelism;
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::sync::{Semaphore, oneshot};

use super::shares::{Claimant, Shares};

static CORES: LazyLock<usize> = LazyLock::new(|| available_parallelism().map_or(1, usize::from));
/// A start that takes longer is not waiting for a fork, and no longer holds up the caller's next.
const START_PATIENCE: Duration = Duration::from_millis(50);

/// A free turn goes to the caller that has fewest, and among a caller's runs to the oldest.
#[derive(Clone)]
pub struct Scheduler(Arc<Mutex<State>>);

struct State {
    most_places: usize,
    most_turns: usize,
    /// One for each run, whether it runs, queues or waits for a person.
    places: Shares,
    turns: Shares,
    /// By order of arrival.
    waiting: FxHashMap<Claimant, BTreeMap<u64, oneshot::Sender<()>>>,
    /// For each caller that has been crowding and still has a place, the starts that it may make.
    starts: FxHashMap<String, Arc<Semaphore>>,
    arrivals: u64,
    is_open: bool,
}

/// Why a run gets no place.
#[derive(Debug, PartialEq)]
pub enum Full {
    /// There is none, or none for this caller.
    Busy,
    /// The runner is draining.
    Closed,
}

/// A run's place. Dropping it gives up the place, and the turn if it has one.
pub struct Place {
    scheduler: Scheduler,
    who: Claimant,
    arrival: u64,
    /// It has a turn, or is waiting for one.
    has_asked: bool,
}

impl Scheduler {
    pub fn new(concurrent: usize, queued: usize) -> Self {
        Self(Arc::new(Mutex::new(State {
            most_places: concurrent + queued,
            most_turns: concurrent,
            places: Shares::new(|caps| caps.places),
            turns: Shares::new(|caps| caps.turns),
            waiting: FxHashMap::default(),
            starts: FxHashMap::default(),
            arrivals: 0,
            is_open: true,
        })))
    }

    /// A place, at once or not at all.
    pub fn enter(&self, who: &Claimant) -> Result<Place, Full> {
        let mut state = self.lock();
        state.arrivals += 1;
        if !state.is_open {
            return Err(Full::Closed);
        }
        if !state.places.admits(who, 1, state.most_places) {
            return Err(Full::Busy);
        }
        state.places.add(who, 1);
        let (scheduler, who) = (self.clone(), who.clone());
        Ok(Place { scheduler, who, arrival: state.arrivals, has_asked: false })
    }

    /// How many have asked for a place so far.
    pub fn arrivals(&self) -> u64 {
        self.lock().arrivals
    }

    pub fn free_places(&self) -> usize {
        let state = self.lock();
        state.most_places - state.places.used()
    }

    pub fn running(&self) -> usize {
        self.lock().turns.used()
    }

    /// Lets nobody else in. Those who have a place still get their turns.
    pub fn close(&self) {
        self.lock().is_open = false;
    }

    pub fn is_open(&self) -> bool {
        self.lock().is_open
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("not poisoned")
    }
}

impl State {
    fn may_run(&self, who: &Claimant) -> bool {
        self.turns.admits(who, 1, self.most_turns)
    }

    fn stop_waiting(&mut self, who: &Claimant, arrival: u64) -> Option<oneshot::Sender<()>> {
        let queue = self.waiting.get_mut(who)?;
        let waiter = queue.remove(&arrival);
        if queue.is_empty() {
            self.waiting.remove(who);
        }
        waiter
    }

    fn hand_out_turns(&mut self) {
        loop {
            let able = self.waiting.iter().filter(|(who, _)| self.may_run(who));
            let firsts = able.filter_map(|(who, queue)| Some((who, *queue.keys().next()?)));
            let next = firsts.min_by_key(|(who, arrival)| (self.turns.held_by(who), *arrival));
            let Some((who, arrival)) = next.map(|(who, at)| (who.clone(), at)) else { return };
            self.turns.add(&who, 1);
            // A waiter that has gone gives the turn back when its place is dropped.
            self.stop_waiting(&who, arrival).map(|waiter| waiter.send(()));
        }
    }
}

impl Place {
    /// Waits until the run may go ahead. A run that comes back keeps its rank.
    pub async fn take_turn(&mut self) {
        self.give_turn_back();
        self.has_asked = true;
        let granted = {
            let mut state = self.scheduler.lock();
            // Whoever waits is held back by their share, or there would be no turn free.
            if state.may_run(&self.who) {
                return state.turns.add(&self.who, 1);
            }
            let (grant, granted) = oneshot::channel();
            state.waiting.entry(self.who.clone()).or_default().insert(self.arrival, grant);
            granted
        };
        let _ = granted.await;
    }

    /// Lets another run go ahead.
    pub fn give_turn_back(&mut self) {
        if std::mem::take(&mut self.has_asked) {
            let mut state = self.scheduler.lock();
            if state.stop_waiting(&self.who, self.arrival).is_none() {
                state.turns.remove(&self.who, 1);
                state.hand_out_turns();
            }
        }
    }

    /// Whether its caller is one of several, and has more turns than there are cores.
    pub fn is_crowding(&self) -> bool {
        self.who.caller().is_some() && self.scheduler.lock().turns.held_by(&self.who) > *CORES
    }

    /// Gets the run its worker. Forks are made in the order asked, so a crowding caller asks for
    /// only one a core at a time, and another caller never waits behind all of its runs.
    pub async fn paced<T>(&self, start: impl Future<Output = T>) -> T {
        let mut start = pin!(start);
        if let Some(caller) = self.who.caller().filter(|_| self.is_crowding()) {
            let new = || Arc::new(Semaphore::new(*CORES));
            let starts =
                self.scheduler.lock().starts.entry(caller.into()).or_insert_with(new).clone();
            let _permit = starts.acquire().await;
            if let Ok(started) = tokio::time::timeout(START_PATIENCE, &mut start).await {
                return started;
            }
        }
        start.await
    }

    /// Whether no other run has a turn.
    pub fn is_alone(&self) -> bool {
        self.scheduler.running() <= 1
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.give_turn_back();
        let mut state = self.scheduler.lock();
        state.places.remove(&self.who, 1);
        if let Some(caller) = self.who.caller().filter(|_| state.places.held_by(&self.who) == 0) {
            state.starts.remove(caller);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A place that has asked for its turn.
    fn queue(scheduler: &Scheduler, caller: Option<&str>) -> Place {
        let mut place = scheduler.enter(&Claimant::new(caller)).unwrap();
        place.take_turn().now_or_never();
        place
    }

    fn runs(place: &Place) -> bool {
        let state = place.scheduler.lock();
        let waits = state.waiting.get(&place.who).is_some_and(|it| it.contains_key(&place.arrival));
        place.has_asked && !waits
    }

    #[test]
    fn a_full_queue_refuses_until_somebody_leaves() {
        let (scheduler, owner) = (Scheduler::new(1, 1), Claimant::default());
        let (first, second) = (queue(&scheduler, None), queue(&scheduler, None));
        assert_eq!([runs(&first), runs(&second)], [true, false]);
        assert_eq!(scheduler.enter(&owner).err(), Some(Full::Busy));
        drop(first);
        assert!(runs(&second) && scheduler.enter(&owner).is_ok());
        scheduler.close();
        assert_eq!(scheduler.enter(&owner).err(), Some(Full::Closed));
    }

    #[test]
    fn a_waiter_is_woken_by_a_turn_that_is_given_back() {
        let scheduler = Scheduler::new(1, 1);
        let mut first = queue(&scheduler, None);
        let mut second = scheduler.enter(&Claimant::default()).unwrap();
        let mut turn = Box::pin(second.take_turn());
        assert!((&mut turn).now_or_never().is_none());
        first.give_turn_back();
        assert!(turn.now_or_never().is_some());
    }

    #[test]
    fn a_run_that_comes_back_goes_before_later_arrivals() {
        let scheduler = Scheduler::new(1, 9);
        let [mut first, second, third] = [(); 3].map(|()| queue(&scheduler, None));
        first.take_turn().now_or_never();
        assert_eq!([runs(&first), runs(&second)], [false, true]);
        drop(second);
        assert_eq!([runs(&first), runs(&third)], [true, false]);
    }

    #[test]
    fn a_flood_leaves_a_turn_and_a_place_for_another_caller() {
        let scheduler = Scheduler::new(8, 32);
        let flood: Vec<_> = (0..30).map(|_| queue(&scheduler, Some("flood"))).collect();
        assert_eq!(scheduler.enter(&Claimant::new(Some("flood"))).err(), Some(Full::Busy));
        assert_eq!(flood.iter().filter(|place| runs(place)).count(), 6);
        assert!(runs(&queue(&scheduler, Some("other"))));
    }

    #[test]
    fn a_free_turn_goes_to_the_caller_that_has_fewest() {
        let scheduler = Scheduler::new(2, 99);
        let [first, _second, third] = [(); 3].map(|()| queue(&scheduler, Some("a")));
        let late = queue(&scheduler, Some("b"));
        drop(first);
        assert_eq!([runs(&third), runs(&late)], [false, true]);
    }

    #[tokio::test]
    async fn a_crowding_caller_starts_one_run_a_core_at_a_time_and_others_start_at_once() {
        let scheduler = Scheduler::new(8 * *CORES, 0);
        let flood: Vec<_> = (0..3 * *CORES).map(|_| queue(&scheduler, Some("flood"))).collect();
        let begun = std::cell::Cell::new(0);
        let endless = async || {
            begun.update(|count| count + 1);
            std::future::pending::<()>().await
        };
        let mut starts: Vec<_> = flood.iter().map(|it| Box::pin(it.paced(endless()))).collect();
        let mut poll = || starts.iter_mut().all(|start| start.now_or_never().is_none());
        assert!(poll());
        assert_eq!(begun.get(), *CORES);
        assert_eq!(queue(&scheduler, Some("other")).paced(async { 1 }).now_or_never(), Some(1));

        // Slow starts do not hold up the rest for good.
        while begun.get() < flood.len() && poll() {
            tokio::time::sleep(START_PATIENCE).await;
        }
        drop(starts);
        drop(flood);
        assert!(scheduler.lock().starts.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_turn_is_lost_doubled_or_left_idle(steps in prop::collection::vec((0..5, 0..60usize), 0..200)) {
            let (scheduler, mut places) = (Scheduler::new(4, 1000), Vec::<Place>::new());
            for (action, pick) in steps {
                let at = pick.checked_rem(places.len());
                match (action, at) {
                    (0, Some(at)) => drop(places.remove(at)),
                    (1, Some(at)) => places[at].give_turn_back(),
                    (2, Some(at)) => drop(places[at].take_turn().now_or_never()),
                    _ => places.push(queue(&scheduler, [None, Some("a"), Some("b")][pick % 3])),
                }
                let running = places.iter().filter(|place| runs(place)).count();
                prop_assert!(running <= 4 && running == scheduler.running());
                let state = scheduler.lock();
                prop_assert!(!state.waiting.keys().any(|who| state.may_run(who)));
            }
            places.clear();
            prop_assert_eq!((scheduler.running(), scheduler.free_places()), (0, 1004));
        }
    }
}
