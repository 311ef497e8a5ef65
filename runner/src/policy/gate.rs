//! A semaphore for threads, which the standard library lacks.

use std::sync::{Condvar, Mutex};

/// Lets a fixed number of threads in at once.
pub struct Gate {
    free: Mutex<usize>,
    freed: Condvar,
}

/// A thread's place, until it is dropped.
pub struct Inside<'a>(&'a Gate);

impl Gate {
    pub const fn new(places: usize) -> Self {
        Self { free: Mutex::new(places), freed: Condvar::new() }
    }

    /// Blocks until there is a place.
    pub fn enter(&self) -> Inside<'_> {
        let free = self.free.lock().expect("not poisoned");
        *self.freed.wait_while(free, |free| *free == 0).expect("not poisoned") -= 1;
        Inside(self)
    }
}

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        *self.0.free.lock().expect("not poisoned") += 1;
        self.0.freed.notify_one();
    }
}
