//! Finds lines that one input leaves cached more often than another, and tells that from noise.
//!
//! Runs are always made in a new random order. A branch predictor learns a fixed one, and a random
//! one makes the two inputs' runs exchangeable, on which [`Counts::is_gap`] rests.

#[cfg(test)]
mod tests;

use std::ops::Range;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::executor::{ExecutorError, MAX_WIDTH, Probe};

/// Says which lines runs leave cached.
pub trait Bench {
    /// How many inputs are loaded.
    fn inputs(&self) -> usize;

    /// How many lines a run can time without their disturbing each other.
    fn width(&self) -> usize;

    /// For each run, which of its first `width` lines it left cached.
    fn run(&mut self, probes: &[Probe], width: usize) -> Result<Vec<Hits>, ExecutorError>;

    /// Makes two inputs trade places in memory.
    fn swap(&mut self, a: usize, b: usize);

    /// Lets time pass, does other work, and moves to other physical pages.
    fn rest(&mut self) -> Result<(), ExecutorError>;
}

pub type Hits = [bool; MAX_WIDTH];

/// How often each of two inputs left a line cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub hits: [u32; 2],
    /// Of each input.
    pub runs: u32,
}

/// The runs of each input that a trial adds before each look at its counts.
const LOOKS: [u32; 12] = [50, 50, 100, 200, 400, 400, 400, 400, 400, 400, 400, 400];
/// The most that a trial lets chance pass, over all its looks.
pub const FALSE_ALARM: f64 = 1e-6;
/// The least lead, as a share of the runs, for which an impatient trial goes on.
const FAINTEST: f64 = 0.03;
/// The runs of other inputs for each run of the two, which keep the predictors guessing.
const OTHERS: usize = 15;

impl Counts {
    fn difference(self) -> i64 {
        i64::from(self.hits[0]) - i64::from(self.hits[1])
    }

    /// Half the square of the difference, over the number of hits or of misses, whichever is less. If the
    /// inputs do not matter, each of those is as likely to be either's; so by Hoeffding's inequality for
    /// draws without replacement, the first leads with a surprise of `s` with a chance of `exp(-s)` at most.
    fn surprise(self) -> f64 {
        let hits = self.hits[0] + self.hits[1];
        let rarer = hits.min(2 * self.runs - hits).max(1);
        (self.difference() as f64).powi(2) / f64::from(2 * rarer)
    }

    /// Whether the first input leads by more than chance explains.
    pub fn is_gap(self) -> bool {
        self.difference() > 0 && self.surprise() >= (LOOKS.len() as f64 / FALSE_ALARM).ln()
    }

    /// By how much the first input's rate leads.
    pub fn lead(self) -> f64 {
        self.difference() as f64 / f64::from(self.runs.max(1))
    }

    pub fn rates(self) -> [f64; 2] {
        self.hits.map(|hits| f64::from(hits) / f64::from(self.runs))
    }
}

/// A line that the first input seems to leave cached more often than the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suspect {
    pub inputs: [usize; 2],
    pub line: u8,
    pub counts: Counts,
}

/// The sweeps of [`screen`]: how many runs each adds, and the lead and surprise that a line then needs to stay.
const SWEEPS: [(u32, i64, f64); 4] = [(2, 1, 0.0), (8, 2, 0.5), (20, 3, 1.2), (50, 6, 3.0)];

/// The lines that are still measured for one pair.
type Open = Vec<(u8, Counts)>;

/// Measures each pair's open lines `runs` more times. Inputs with nothing open run too, so that the
/// predictors see much the same mix in every sweep.
fn sweep(
    bench: &mut impl Bench,
    pairs: &[[usize; 2]],
    open: &mut [Open],
    runs: u32,
    rng: &mut Rng,
) -> Result<(), ExecutorError> {
    let Some(&(idle, _)) = open.iter().flatten().next() else { return Ok(()) };
    let most = open.iter().map(Vec::len).max().unwrap_or_default();
    let width = bench.width().min(most);
    let mut seats = vec![None; bench.inputs()];
    for (pair, inputs) in pairs.iter().enumerate() {
        (0..2).for_each(|side| seats[inputs[side]] = Some((pair, side)));
    }
    // Each run, with how many of its lines count.
    let mut plan = Vec::new();
    for _ in 0..runs {
        open.iter_mut().for_each(|lines| rng.shuffle(lines));
        for (input, seat) in seats.iter().enumerate() {
            let lines = seat.map_or(&[][..], |(pair, _)| &open[pair]);
            let idle = Probe { input: input as u16, lines: [idle; MAX_WIDTH] };
            plan.extend(lines.is_empty().then_some((idle, 0)));
            for chosen in lines.chunks(width) {
                let mut probe = idle;
                probe.lines.iter_mut().zip(chosen).for_each(|(slot, (line, _))| *slot = *line);
                plan.push((probe, chosen.len()));
            }
        }
    }
    rng.shuffle(&mut plan);
    let hits = bench.run(&Vec::from_iter(plan.iter().map(|&(probe, _)| probe)), width)?;
    let mut totals = vec![[0; 1 << u8::BITS]; seats.len()];
    for ((probe, used), hits) in plan.into_iter().zip(hits) {
        for (&line, hit) in probe.lines[..used].iter().zip(hits) {
            totals[usize::from(probe.input)][usize::from(line)] += u32::from(hit);
        }
    }
    for (inputs, lines) in pairs.iter().zip(open) {
        for (line, counts) in lines {
            (0..2).for_each(|side| counts.hits[side] += totals[inputs[side]][usize::from(*line)]);
            counts.runs += runs;
        }
    }
    Ok(())
}

/// Measures every line for every pair, then again and again those on which a pair differs.
/// Gives those that still do, the clearest first. No input may be in two pairs.
pub fn screen(
    bench: &mut impl Bench,
    pairs: &[[usize; 2]],
    lines: Range<usize>,
    rng: &mut Rng,
) -> Result<Vec<Suspect>, ExecutorError> {
    let mut open =
        vec![Open::from_iter(lines.map(|line| (line as u8, Counts::default()))); pairs.len()];
    for (runs, lead, surprise) in SWEEPS {
        sweep(bench, pairs, &mut open, runs, rng)?;
        for lines in &mut open {
            lines.retain(|(_, it)| it.difference().abs() >= lead && it.surprise() >= surprise);
        }
    }
    let mut suspects = Vec::new();
    for (&pair, lines) in pairs.iter().zip(open) {
        for (line, mut counts) in lines {
            let mut inputs = pair;
            if counts.difference() < 0 {
                inputs.reverse();
                counts.hits.reverse();
            }
            suspects.push(Suspect { inputs, line, counts });
        }
    }
    suspects.sort_by(|a, b| b.counts.surprise().total_cmp(&a.counts.surprise()));
    Ok(suspects)
}

/// Times one line alone, for inputs 0 and 1, among runs of the others.
fn count(
    bench: &mut impl Bench,
    line: u8,
    runs: u32,
    rng: &mut Rng,
) -> Result<Counts, ExecutorError> {
    let inputs = [0, 1];
    let mut order = Vec::new();
    for _ in 0..runs {
        order.extend(inputs);
        order.extend((0..2 * OTHERS).filter_map(|_| rng.choice(2..bench.inputs())));
    }
    rng.shuffle(&mut order);
    let probe = |&input| Probe { input: input as u16, lines: [line; MAX_WIDTH] };
    let hits = bench.run(&Vec::from_iter(order.iter().map(probe)), 1)?;
    let hits_of =
        |input| order.iter().zip(&hits).filter(|&(&it, hits)| it == input && hits[0]).count();
    Ok(Counts { hits: inputs.map(|input| hits_of(input) as u32), runs })
}

/// Measures until input 0 is seen to leave a line cached more often than input 1, or gives up.
///
/// A leak with a short window comes and goes with what the core's other thread does, so a trial of one
/// that has shown before is `patient`, and takes every look.
pub fn trial(
    bench: &mut impl Bench,
    line: u8,
    patient: bool,
    rng: &mut Rng,
) -> Result<Option<Counts>, ExecutorError> {
    let mut total = Counts::default();
    for runs in LOOKS {
        let Counts { hits, .. } = count(bench, line, runs, rng)?;
        total =
            Counts { hits: [0, 1].map(|it| total.hits[it] + hits[it]), runs: total.runs + runs };
        if total.is_gap() {
            return Ok(Some(total));
        }
        if !patient && (total.lead() < FAINTEST || total.surprise() < 1.0) {
            break;
        }
    }
    Ok(None)
}

/// A way to tell a false alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The contract tells the inputs apart after all, with more guesses open at once.
    Nesting,
    /// The gap was chance.
    Repetitions,
    /// The gap belonged to where the inputs were stored.
    Swapped,
    /// The gap belonged to the moment, or to the physical pages.
    Later,
}

impl Stage {
    pub const ALL: [Self; 4] = [Self::Nesting, Self::Repetitions, Self::Swapped, Self::Later];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nesting => "deeper nesting",
            Self::Repetitions => "more repetitions",
            Self::Swapped => "inputs swapped",
            Self::Later => "a later rerun",
        }
    }
}

/// The stages that measure. Each is a fresh trial that noise passes with a chance of [`FALSE_ALARM`] at most.
pub const STAGES: [Stage; 4] = [Stage::Repetitions, Stage::Swapped, Stage::Later, Stage::Later];

/// Has a trial in each stage, for a line with these counts so far. Gives the last one's counts, or
/// the stage that saw no gap.
pub fn confirm(
    bench: &mut impl Bench,
    (line, mut counts): (u8, Counts),
    stages: &[Stage],
    rng: &mut Rng,
) -> Result<Result<Counts, Stage>, ExecutorError> {
    for &stage in stages {
        if stage == Stage::Later {
            bench.rest()?;
        }
        if stage != Stage::Repetitions {
            bench.swap(0, 1);
        }
        match trial(bench, line, counts.is_gap(), rng)? {
            Some(fresh) => counts = fresh,
            None => return Ok(Err(stage)),
        }
    }
    Ok(Ok(counts))
}
