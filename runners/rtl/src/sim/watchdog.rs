//! Notices a design that loops within one evaluation, which nothing can interrupt.

use std::ffi::c_long;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// The processor time that one evaluation may take, in the microseconds that POSIX gives `clock`.
const LIMIT: c_long = 3_000_000;

unsafe extern "C" {
    safe fn clock() -> c_long;
}

/// Each pulse, with the count and the time at which it was last seen to change.
static PULSES: Mutex<Vec<(Weak<Count>, u64, c_long)>> = Mutex::new(Vec::new());

/// Alone in its cache line, as each thread writes its own in every cycle.
#[repr(align(128))]
struct Count(AtomicU64);

/// Counts up on entering a model and on leaving it.
pub(super) struct Pulse(Arc<Count>);

impl Pulse {
    pub fn new() -> Self {
        let count = Arc::new(Count(AtomicU64::new(0)));
        let mut pulses = PULSES.lock().expect("watching does not panic");
        pulses.retain(|(count, ..)| count.strong_count() > 0);
        pulses.push((Arc::downgrade(&count), 0, 0));
        Self(count)
    }

    #[inline]
    pub fn beat(&self) {
        self.0.0.store(self.0.0.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
    }
}

/// Has another thread call `end`, with the reason, if a design ever loops. It must end the process.
pub fn on_endless_loop(end: fn(&str) -> !) {
    static STARTED: std::sync::Once = std::sync::Once::new();
    let watch = move || {
        loop {
            std::thread::sleep(Duration::from_millis(250));
            for (count, seen, since) in PULSES.lock().expect("watching does not panic").iter_mut() {
                let count = count.upgrade().map_or(0, |count| count.0.load(Ordering::Relaxed));
                if count != *seen || count % 2 == 0 {
                    (*seen, *since) = (count, clock());
                } else if clock().wrapping_sub(*since) > LIMIT {
                    end(
                        "the design loops: one evaluation did not end within 3 s; look for a `while` or `for` that never exits",
                    );
                }
            }
        }
    };
    STARTED.call_once(|| drop(std::thread::spawn(watch)));
}
