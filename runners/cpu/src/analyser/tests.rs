use std::collections::HashMap;

use super::*;

const LINES: Range<usize> = 64..193;
const INPUTS: usize = 40;

/// Where a simulated run stands.
struct Moment {
    input: usize,
    /// Where the input is stored.
    place: usize,
    line: u8,
    /// How many batches and rests came before.
    batches: usize,
    rests: usize,
}

/// A bench on which a function gives the chance of each hit.
struct Simulated<F> {
    chance: F,
    places: Vec<usize>,
    batches: usize,
    rests: usize,
    rng: Rng,
}

fn simulated<F: FnMut(&Moment) -> f64>(seed: u64, chance: F) -> Simulated<F> {
    let (places, rng) = ((0..INPUTS).collect(), Rng::with_seed(seed));
    Simulated { chance, places, batches: 0, rests: 0, rng }
}

impl<F: FnMut(&Moment) -> f64> Bench for Simulated<F> {
    fn inputs(&self) -> usize {
        INPUTS
    }

    fn width(&self) -> usize {
        MAX_WIDTH
    }

    fn run(&mut self, probes: &[Probe], width: usize) -> Result<Vec<Hits>, ExecutorError> {
        let (batches, rests) = (self.batches, self.rests);
        self.batches += 1;
        let mut hit = |probe: &Probe, slot: usize| {
            let (input, line) = (usize::from(probe.input), probe.lines[slot]);
            let moment = Moment { input, place: self.places[input], line, batches, rests };
            slot < width && self.rng.f64() < (self.chance)(&moment)
        };
        Ok(probes.iter().map(|probe| std::array::from_fn(|slot| hit(probe, slot))).collect())
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.places.swap(a, b);
    }

    fn rest(&mut self) -> Result<(), ExecutorError> {
        self.rests += 1;
        Ok(())
    }
}

fn pairs() -> Vec<[usize; 2]> {
    (0..INPUTS / 2).map(|pair| [2 * pair, 2 * pair + 1]).collect()
}

/// What the stages make of line 70, which the screen has shown no more than faintly.
fn verdict(seed: u64, chance: impl FnMut(&Moment) -> f64) -> Result<Counts, Stage> {
    let (mut bench, mut rng) = (simulated(seed, chance), Rng::with_seed(!seed));
    confirm(&mut bench, (70, Counts::default()), &STAGES, &mut rng).unwrap()
}

fn only(condition: bool, chance: f64) -> f64 {
    if condition { chance } else { 0.01 }
}

#[test]
fn the_screen_finds_a_leak_among_prefetches() {
    let found = (0..20).filter(|&seed| {
        let mut bench = simulated(seed, |it| match (it.input, it.line) {
            (7, 100) => 0.7,
            (_, line) => [0.02, 0.0, 0.5, 1.0, 0.05][usize::from(line) % 5],
        });
        let suspects = screen(&mut bench, &pairs(), LINES, &mut Rng::with_seed(seed)).unwrap();
        suspects.first().is_some_and(|it| (it.inputs, it.line) == ([7, 6], 100))
    });
    assert!(found.count() >= 16);
}

#[test]
fn a_quiet_machine_has_no_suspects() {
    let mut bench = simulated(0, |it| f64::from(usize::from(it.line) == 64 + it.input / 2));
    assert_eq!(screen(&mut bench, &pairs(), LINES, &mut Rng::with_seed(0)).unwrap(), []);
}

#[test]
fn each_false_alarm_falls_in_its_own_stage() {
    for seed in 0..10 {
        assert_eq!(verdict(seed, |_| 0.5), Err(Stage::Repetitions));
        assert_eq!(verdict(seed, |it| only(it.place == 0, 0.5)), Err(Stage::Swapped));
        assert_eq!(verdict(seed, |it| only(it.input == 0 && it.rests < 2, 0.5)), Err(Stage::Later));
        assert!(verdict(seed, |it| only(it.input == 0, 0.3)).is_ok());
    }
}

#[test]
fn a_leak_that_comes_and_goes_is_confirmed() {
    assert!((0..10).all(|seed| {
        verdict(seed, |it| only(it.input == 0 && it.batches % 8 < 2, 0.7)).is_ok()
    }));
}

#[test]
fn drifting_noise_passes_no_patient_trial() {
    for seed in 0..100 {
        let mut runs = 0u32;
        let mut bench = simulated(seed, |_| {
            runs += 1;
            f64::from(runs / 500 % 7) / 6.0
        });
        assert_eq!(trial(&mut bench, 70, true, &mut Rng::with_seed(seed)).unwrap(), None);
    }
}

/// However many hits there are, the exact chance of a gap at one look is within its share of the rate.
#[test]
fn the_false_alarm_rate_is_as_stated() {
    let totals = LOOKS.iter().scan(0, |total, runs| {
        *total += runs;
        Some(*total)
    });
    for runs in totals {
        let mut ln_factorial = vec![0.0];
        (1..=2 * runs)
            .for_each(|n| ln_factorial.push(ln_factorial[n as usize - 1] + f64::from(n).ln()));
        let ln_choose = |n: u32, k: u32| {
            ln_factorial[n as usize] - ln_factorial[k as usize] - ln_factorial[(n - k) as usize]
        };
        for hits in (0..=2 * runs).step_by(1 + runs as usize / 200) {
            let splits =
                (hits.saturating_sub(runs)..=hits.min(runs)).map(|first| [first, hits - first]);
            let gaps = splits.filter(|&hits| Counts { hits, runs }.is_gap());
            let chance = |[a, b]: [u32; 2]| {
                (ln_choose(runs, a) + ln_choose(runs, b) - ln_choose(2 * runs, hits)).exp()
            };
            assert!(gaps.map(chance).sum::<f64>() <= FALSE_ALARM / LOOKS.len() as f64);
        }
    }
}

#[test]
fn recorded_runs_get_their_verdicts() {
    let mut tapes = HashMap::<&str, Vec<Vec<u8>>>::new();
    for row in include_str!("recorded.txt").lines().filter(|row| !row.starts_with('#')) {
        let (name, bits) = row.split_once(' ').unwrap();
        tapes.entry(name).or_default().push(hex::decode(bits).unwrap());
    }
    for (name, leaks) in [("steady", true), ("fitful", true), ("prefetched", false)] {
        let (tapes, mut read) = (&tapes[name], [0; 2]);
        let mut bench = simulated(0, |it| {
            let Some(tape) = tapes.get(it.input) else { return 0.0 };
            read[it.input] += 1;
            f64::from(tape[read[it.input] / 8 % tape.len()] >> (read[it.input] % 8) & 1)
        });
        let screened = (70, Counts { hits: [40, 0], runs: 80 });
        let result = confirm(&mut bench, screened, &STAGES, &mut Rng::with_seed(0)).unwrap();
        assert_eq!(result.is_ok(), leaks, "{name}: {result:?}");
    }
}
