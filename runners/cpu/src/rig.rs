//! The executor as a measuring instrument: calibrated, and checked on a program whose footprint is known.

use std::fmt::Write;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use leak_machine::assembly::layout::INPUT_BYTES;
use leak_machine::assembly::{Assembly, FaultyPage, Input};

use crate::analyser::{Bench, Hits};
use crate::executor::{Executor, ExecutorError, MAX_WIDTH, Probe};
use crate::sandbox::{Conditions, DATA, DATA_LINES, LINE};
use crate::{Platform, Trouble};

/// The lines that the self-check's program loads, at no regular stride.
const FOOTPRINT: [u8; 6] = [70, 181, 101, 139, 90, 162];
const SELF_CHECK_RUNS: usize = 512;
/// The most of its footprint that the self-check may miss.
const MAX_MISSED: f64 = 0.05;
/// The most of the other lines that it may find cached, for each width that is tried. Prefetchers fetch some.
const MAX_STRAY: [(usize, f64); 2] = [(MAX_WIDTH, 0.1), (1, 0.25)];
/// The pauses between its attempts, in milliseconds.
const PAUSES: [u64; 6] = [0, 1, 10, 50, 200, 500];
/// The pause before a later rerun.
const REST: Duration = Duration::from_millis(100);

/// What tells a cached line from one that is not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Calibration {
    /// The median reloads, in cycles of the time-stamp counter.
    pub hit: u16,
    pub miss: u16,
    pub threshold: u16,
    /// The share of the footprint that was not found cached, and of the other lines that was.
    pub missed: f64,
    pub stray: f64,
}

impl Calibration {
    /// From the reload times of lines that were loaded, and of lines that were not.
    pub fn new(loaded: &mut [u16], others: &mut [u16]) -> Self {
        let median = |times: &mut [u16]| *times.select_nth_unstable(times.len() / 2).1;
        let (hit, miss) = (median(loaded), median(others));
        // Misses spread far upwards and hits do not, so the boundary lies nearer to the hits.
        let threshold = hit + miss.saturating_sub(hit) * 2 / 5;
        let cached = |times: &[u16]| {
            times.iter().filter(|&&time| time <= threshold).count() as f64 / times.len() as f64
        };
        Self { hit, miss, threshold, missed: 1.0 - cached(loaded), stray: cached(others) }
    }

    pub fn is_sound(&self, max_stray: f64) -> bool {
        self.missed <= MAX_MISSED && self.stray <= max_stray
    }
}

pub struct Rig {
    executor: Executor,
    faulty_page: FaultyPage,
    known: Assembly,
    program: Option<Assembly>,
    calibration: Calibration,
    width: usize,
    rng: Rng,
}

impl Rig {
    /// A rig that has passed its self-check.
    pub fn new(conditions: &Conditions) -> Result<Self, Trouble> {
        let mut text = String::new();
        for line in FOOTPRINT {
            _ = writeln!(text, "mov rax, [r14 + {}]", usize::from(line) * LINE - DATA);
        }
        let mut rig = Self {
            executor: Executor::new(conditions.ssbd)?,
            faulty_page: conditions.faulty_page,
            known: Assembly::new(&(text + ".test_case_exit:"), None)?,
            program: None,
            calibration: Calibration::default(),
            width: 1,
            rng: Rng::with_seed(0),
        };
        rig.executor.set_inputs(&[[0; INPUT_BYTES]]);
        rig.settle()?;
        Ok(rig)
    }

    pub fn calibration(&self) -> Calibration {
        self.calibration
    }

    pub fn platform(&mut self) -> Result<Platform, ExecutorError> {
        Ok(Platform::of(self.executor.process()?))
    }

    pub fn load(&mut self, program: &Assembly, inputs: &[Input]) {
        self.executor.load(program, self.faulty_page, true);
        self.executor.set_inputs(inputs);
        self.program = Some(program.clone());
    }

    fn reload(&mut self) {
        if let Some(program) = &self.program {
            self.executor.load(program, self.faulty_page, true);
        }
    }

    /// Whether a run of the program has faulted since the last self-check.
    pub fn has_faulted(&self) -> bool {
        self.executor.has_faulted()
    }

    /// `rax`, `rbx`, `rcx`, `rdx`, `rsi` and `rdi` at the program's exit.
    pub fn registers_after(&mut self, input: usize) -> Result<[u64; 6], ExecutorError> {
        let program = self.program.as_ref().expect("a program is loaded first");
        self.executor.load(program, self.faulty_page, false);
        let registers = self.executor.registers_after(input);
        self.reload();
        registers
    }

    fn calibrate(&mut self, width: usize) -> Result<Calibration, ExecutorError> {
        let mut others = Vec::from_iter(DATA_LINES.map(|line| line as u8));
        others.retain(|line| !FOOTPRINT.contains(line));
        let probes = Vec::from_iter((0..SELF_CHECK_RUNS).map(|run| {
            let mut lines = [(); MAX_WIDTH].map(|()| others[self.rng.usize(..others.len())]);
            if run % 2 == 0 {
                lines[self.rng.usize(..width)] = FOOTPRINT[self.rng.usize(..FOOTPRINT.len())];
            }
            Probe { input: 0, lines }
        }));
        self.executor.load(&self.known, FaultyPage::ReadWrite, true);
        let times = self.executor.time(&probes, width)?;
        self.reload();
        let (mut loaded, mut others) = (Vec::new(), Vec::new());
        for (probe, times) in probes.iter().zip(times) {
            for (line, time) in probe.lines[..width].iter().zip(times) {
                if FOOTPRINT.contains(line) { &mut loaded } else { &mut others }.push(time);
            }
        }
        Ok(Calibration::new(&mut loaded, &mut others))
    }

    /// Calibrates afresh, and says whether the known footprint was then seen clearly.
    pub fn self_check(&mut self) -> Result<bool, ExecutorError> {
        for (width, max_stray) in MAX_STRAY {
            (self.calibration, self.width) = (self.calibrate(width)?, width);
            if self.calibration.is_sound(max_stray) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Waits a little for the self-check to pass.
    pub fn settle(&mut self) -> Result<(), ExecutorError> {
        for pause in PAUSES {
            thread::sleep(Duration::from_millis(pause));
            if self.self_check()? {
                return Ok(());
            }
        }
        Err(ExecutorError::Noisy(self.calibration))
    }
}

impl Bench for Rig {
    fn inputs(&self) -> usize {
        self.executor.inputs()
    }

    fn width(&self) -> usize {
        self.width
    }

    fn run(&mut self, probes: &[Probe], width: usize) -> Result<Vec<Hits>, ExecutorError> {
        let times = self.executor.time(probes, width)?.into_iter();
        Ok(times.map(|times| times.map(|time| time <= self.calibration.threshold)).collect())
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.executor.swap(a, b);
    }

    fn rest(&mut self) -> Result<(), ExecutorError> {
        self.executor.restart();
        thread::sleep(REST);
        self.settle()
    }
}

#[cfg(test)]
mod tests {
    use leak_check::Verdict;

    use super::*;

    fn calibration(loaded: [u16; 4], others: [u16; 4]) -> Calibration {
        Calibration::new(&mut loaded.repeat(50), &mut others.repeat(50))
    }

    #[test]
    fn a_machine_that_cannot_tell_hits_from_misses_is_skipped() {
        assert!(calibration([52, 78, 78, 104], [390, 416, 468, 1040]).is_sound(0.1));
        let coarse_timer = calibration([0, 0, 0, 1000], [0, 0, 1000, 0]);
        let no_flush = calibration([60; 4], [60; 4]);
        let evicting_neighbour = calibration([60, 60, 60, 400], [400; 4]);
        for calibration in [coarse_timer, no_flush, evicting_neighbour] {
            assert!(MAX_STRAY.iter().all(|(_, most)| !calibration.is_sound(*most)));
            let outcome = Trouble::from(ExecutorError::Noisy(calibration)).outcome("it");
            assert_eq!(outcome.verdict, Verdict::Skipped);
        }
    }
}
