//! Keeps compilers and other heavy work within the machine's cores and memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, LazyLock, Mutex};

/// The memory set aside for each job, in KiB.
const MEMORY_PER_JOB: u64 = 2 << 20;

/// Syntax trees are walked by recursion, and generated designs nest deeply.
const STACK: usize = 512 << 20;

static LIMIT: LazyLock<usize> = LazyLock::new(|| {
    let memory = std::fs::read_to_string("/proc/meminfo").ok().and_then(|text| {
        text.lines()
            .find_map(|line| line.strip_prefix("MemAvailable:"))?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    });
    let asked = std::env::var("CARGO_BUILD_JOBS").ok().and_then(|jobs| jobs.parse().ok());
    let cores = asked.unwrap_or(std::thread::available_parallelism().map_or(1, usize::from));
    memory.map_or(cores, |memory| cores.min((memory / MEMORY_PER_JOB) as usize)).max(1)
});
static RUNNING: Mutex<usize> = Mutex::new(0);
static FINISHED: Condvar = Condvar::new();

/// Runs `job` once there is room for it.
pub(crate) fn heavy<T>(job: impl FnOnce() -> T) -> T {
    struct Slot;
    impl Drop for Slot {
        fn drop(&mut self) {
            *RUNNING.lock().expect("counting does not panic") -= 1;
            FINISHED.notify_one();
        }
    }
    let running = RUNNING.lock().expect("counting does not panic");
    *FINISHED
        .wait_while(running, |running| *running >= *LIMIT)
        .expect("counting does not panic") += 1;
    let _slot = Slot;
    job()
}

pub(crate) fn limit() -> usize {
    *LIMIT
}

/// Runs `work` on each of so many threads.
pub(crate) fn together<U: Send>(threads: usize, work: impl Fn() -> U + Sync) -> Vec<U> {
    std::thread::scope(|scope| {
        let spawn = |_| {
            std::thread::Builder::new()
                .stack_size(STACK)
                .spawn_scoped(scope, &work)
                .expect("a thread starts")
        };
        let threads: Vec<_> = (0..threads).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// Maps in parallel, keeping the order. The threads may block, and have deep stacks.
pub fn each<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let next = AtomicUsize::new(0);
    let take = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results =
        Vec::from_iter(together(limit().min(items.len()), take).into_iter().flatten());
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` on a deep stack.
pub(crate) fn deep<U: Send>(work: impl Fn() -> U + Sync) -> U {
    each(&[()], |()| work()).remove(0)
}
