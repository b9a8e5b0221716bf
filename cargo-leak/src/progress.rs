//! A progress bar for a terminal, while checks take their time.
//!
//! libtest-mimic prints when it likes, also half a line. So the bar is drawn to the right of the
//! cursor, which stays where it is, and only in a lull; a test that ends erases it.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const LULL: Duration = Duration::from_millis(300);
const WIDTH: usize = 20;

#[derive(Clone)]
pub struct Progress(Arc<Mutex<State>>);

struct State {
    total: usize,
    done: usize,
    running: Vec<String>,
    start: Instant,
    changed: Instant,
    drawn: bool,
}

impl Progress {
    /// The bar lasts until the last clone is dropped.
    pub fn new(total: usize, wanted: bool) -> Self {
        let (start, running) = (Instant::now(), Vec::new());
        let state = State { total, done: 0, running, start, changed: start, drawn: false };
        let state = Arc::new(Mutex::new(state));
        let is = |name, value| env::var_os(name).is_some_and(|actual| actual == value);
        if wanted
            && io::stdout().is_terminal()
            && io::stderr().is_terminal()
            && !is("TERM", "dumb")
            && !is("CARGO_TERM_PROGRESS_WHEN", "never")
            && anstream::AutoStream::choice(&io::stderr()) != anstream::ColorChoice::Never
        {
            let weak = Arc::downgrade(&state);
            thread::spawn(move || {
                while let Some(state) = weak.upgrade() {
                    Self(state).with(State::draw);
                    thread::sleep(LULL / 2);
                }
            });
        }
        Self(state)
    }

    /// Runs the test with this name.
    pub fn during<T>(&self, name: &str, test: impl FnOnce() -> T) -> T {
        self.with(|state| state.running.push(name.into()));
        let result = test();
        self.with(|state| {
            state.running.retain(|running| running != name);
            (state.done, state.changed) = (state.done + 1, Instant::now());
            if std::mem::take(&mut state.drawn) {
                let _ = io::stderr().write_all(b"\x1b[K");
            }
        });
        result
    }

    fn with(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
    }
}

impl State {
    fn draw(&mut self) {
        if self.running.is_empty() || self.changed.elapsed() < LULL {
            return;
        }
        let Self { done, total, .. } = *self;
        let bar = "=".repeat(WIDTH * done / total) + ">";
        let (seconds, running) = (self.start.elapsed().as_secs(), self.running.join(", "));
        // Saves the cursor and stops wrapping, then undoes both.
        let line = format!(
            "\x1b7\x1b[?7l\x1b[K[{bar:WIDTH$}] {done}/{total}, {seconds} s: {running}\x1b[?7h\x1b8"
        );
        self.drawn = io::stderr().write_all(line.as_bytes()).is_ok();
    }
}
