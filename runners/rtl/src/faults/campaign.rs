//! Sweeps a block's signals in rank order, on all cores, and keeps a journal to resume from.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::{Deserialize, Serialize};

use super::Ranked;
use super::engine::{Class, Effect, Engine, Fault, from_reset, sample};
use crate::error::bail;
use crate::sim::Op;
use crate::workload::mix;
use crate::{Block, Error, Lab, Result, Setup, cache, config, jobs};

const JOURNAL_VERSION: u32 = 1;

/// About this many runs are one piece of work, and one line of the journal.
const BATCH: u64 = 512;

/// Where the budget is short, a signal still gets this many runs, and the lowest ranks get none.
const LEAST_RUNS: u64 = 64;

#[derive(Clone, Debug, Default, Hash)]
pub struct CampaignOptions {
    /// The most faults to run.
    pub budget: u64,
    /// Patterns of the signals to try. With none, all are.
    pub signals: Vec<String>,
    /// Nets in place of flops, in a model of their own.
    pub nets: bool,
    /// Holds each bit at this value, in place of flipping it.
    pub hold: Option<bool>,
    /// Runs each fault, and its control, from reset.
    pub from_reset: bool,
    pub seed: u64,
}

/// How many faults had each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Counts {
    pub silent: u64,
    pub latent: u64,
    pub detected: u64,
    pub masked: u64,
    pub no_op: u64,
    /// Those of the above in which the design called `$fatal`, `$stop` or `$finish`.
    pub stopped: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, effect: Effect) {
        *match effect.class {
            Class::Silent => &mut self.silent,
            Class::Latent => &mut self.latent,
            Class::Detected => &mut self.detected,
            Class::Masked => &mut self.masked,
            Class::NoOp => &mut self.no_op,
        } += 1;
        self.stopped += u64::from(effect.stopped);
    }

    pub fn runs(&self) -> u64 {
        self.silent + self.latent + self.detected + self.masked + self.no_op
    }

    fn merge(&mut self, other: &Self) {
        self.silent += other.silent;
        self.latent += other.latent;
        self.detected += other.detected;
        self.masked += other.masked;
        self.no_op += other.no_op;
        self.stopped += other.stopped;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { silent, latent, detected, masked, no_op, stopped } = self;
        write!(
            f,
            "{silent} silent, {latent} latent, {detected} detected, {masked} masked, {no_op} no-op"
        )?;
        if *stopped > 0 { write!(f, "; {stopped} stopped the design") } else { Ok(()) }
    }
}

/// A silent fault.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Example {
    pub cycle: u64,
    pub bit: u64,
    /// The first output to differ.
    pub output: String,
}

/// One signal's outcomes.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Row {
    #[serde(flatten)]
    pub signal: Ranked,
    #[serde(flatten)]
    pub counts: Counts,
    pub first_silent: Option<Example>,
    /// Of every fault's outcome, cycle and first output.
    pub digest: String,
}

/// A finished campaign.
#[derive(Clone, Debug, Serialize)]
pub struct Sweep {
    /// The signals that were asked for, and those of them that the model lets a fault into.
    pub targets: usize,
    pub addressable: usize,
    pub workload: Vec<String>,
    pub cycles: u64,
    /// The runs that an earlier, interrupted campaign had made.
    pub resumed: u64,
    pub total: Counts,
    pub signals: Vec<Row>,
}

/// One line of the journal.
#[derive(Default, Serialize, Deserialize)]
struct Done {
    batch: usize,
    counts: Counts,
    first_silent: Option<Example>,
    digest: u64,
}

/// A campaign whose model is built.
pub struct Campaign {
    setup: Setup,
    options: CampaignOptions,
    targets: Vec<Ranked>,
}

/// Some bits of one target, which share their runs.
struct Batch {
    target: usize,
    probe: usize,
    bits: std::ops::Range<u64>,
    runs: u64,
}

impl Campaign {
    pub fn new(block: &Block, options: CampaignOptions) -> Result<Self> {
        let mut targets = block.rank(options.nets)?;
        if let Some(pattern) = options
            .signals
            .iter()
            .find(|pattern| !targets.iter().any(|target| config::matches(pattern, &target.name)))
        {
            let known = targets.iter().map(|target| target.name.as_str());
            return Err(Error::unknown(
                "--signal",
                if options.nets { "net" } else { "flop" },
                pattern,
                known,
            ));
        }
        targets.retain(|target| {
            options.signals.is_empty()
                || options.signals.iter().any(|pattern| config::matches(pattern, &target.name))
        });
        // Each forceable net slows the model, so those that the budget cannot reach are left as they are.
        targets.truncate(if options.nets {
            options.budget.div_ceil(LEAST_RUNS) as usize
        } else {
            usize::MAX
        });
        let nets = Vec::from_iter(
            targets.iter().filter(|_| options.nets).map(|target| target.variable.clone()),
        );
        Ok(Self { setup: block.build_with(&nets)?, options, targets })
    }

    /// Shares the budget evenly, and what a small signal cannot use goes to the others.
    fn batches(&self, lab: &Lab, cycles: u64) -> (usize, Vec<Batch>) {
        let probe = |target: &Ranked| lab.bench.index(&target.name, 0, 1).ok();
        let mut found = Vec::from_iter(
            self.targets
                .iter()
                .enumerate()
                .filter_map(|(index, target)| Some((index, probe(target)?, target.bits * cycles))),
        );
        let addressable = found.len();
        found.truncate(self.options.budget.div_ceil(LEAST_RUNS) as usize);
        found.sort_by_key(|&(target, _, possible)| (possible, target));
        let (mut left, mut batches) = (self.options.budget, Vec::new());
        for (index, &(target, probe, possible)) in found.iter().enumerate() {
            let (runs, bits) =
                (possible.min(left / (found.len() - index) as u64), self.targets[target].bits);
            left -= runs;
            let parts = runs.div_ceil(BATCH).min(bits);
            let (bit, run) = (
                |part| part * bits / parts,
                |bit: u64| (u128::from(runs) * u128::from(bit) / u128::from(bits)) as u64,
            );
            batches.extend((0..parts).map(|part| Batch {
                target,
                probe,
                bits: bit(part)..bit(part + 1),
                runs: run(bit(part + 1)) - run(bit(part)),
            }));
        }
        batches.sort_by_key(|batch| (batch.target, batch.bits.start));
        (addressable, batches)
    }

    /// Runs what the journal does not have yet. `progress` is told the runs made, and their total.
    pub fn run(
        &self,
        threads: Option<usize>,
        restart: bool,
        progress: impl Fn(u64, u64) + Sync,
    ) -> Result<Sweep> {
        let mut lab = Lab::new(self.setup.clone(), self.options.seed)?;
        let control = lab.control()?;
        let cycles = control.cycles.max(1);
        let (addressable, batches) = self.batches(&lab, cycles);
        if batches.is_empty() {
            bail!(
                "no fault can be run: {addressable} of {} signals are addressable, and the budget is {}",
                self.targets.len(),
                self.options.budget
            );
        }
        let key = cache::digest((
            JOURNAL_VERSION,
            env!("CARGO_PKG_VERSION"),
            self.setup.store()?,
            &self.options,
        ));
        let folder = cache::Folder::lock(
            self.setup.library.with_file_name(format!("campaign-{}", &key[..16])),
        )?;
        let path = folder.path.join("journal");
        // An interruption may have cut the last line short.
        let lines =
            if restart { String::new() } else { fs::read_to_string(&path).unwrap_or_default() };
        let earlier = lines
            .lines()
            .filter_map(|line| serde_json::from_str::<Done>(line).ok())
            .filter(|done| done.batch < batches.len());
        let done: BTreeMap<_, _> = earlier.map(|done| (done.batch, done)).collect();
        let line = |done: &Done| serde_json::to_string(done).unwrap_or_default() + "\n";
        cache::write(&path, String::from_iter(done.values().map(line)))?;
        let (resumed, total) = (
            done.values().map(|done| done.counts.runs()).sum(),
            batches.iter().map(|batch| batch.runs).sum(),
        );
        let pending = Vec::from_iter((0..batches.len()).filter(|batch| !done.contains_key(batch)));
        let journal = Mutex::new((
            File::options().append(true).open(&path).map_err(Error::io(&path))?,
            done,
            resumed,
        ));
        progress(resumed, total);
        let next = AtomicUsize::new(0);
        let work = || {
            let mut lab = Lab::new(self.setup.clone(), self.options.seed)?;
            let (control, window) = (lab.control()?, lab.window());
            let mut engine = Engine::new(&mut lab.bench, &control.ops, control.cycles, window)?;
            while let Some(&index) = pending.get(next.fetch_add(1, Ordering::Relaxed)) {
                let done =
                    self.run_batch(&mut lab, &mut engine, &control.ops, index, &batches[index])?;
                let (file, all, runs) = &mut *journal.lock().expect("writing does not panic");
                file.write_all(line(&done).as_bytes()).map_err(Error::io(&path))?;
                *runs += done.counts.runs();
                progress(*runs, total);
                all.insert(index, done);
            }
            Ok(())
        };
        jobs::together(threads.unwrap_or(jobs::limit()).min(pending.len()), work)
            .into_iter()
            .collect::<Result<()>>()?;
        let (_, done, _) = journal.into_inner().expect("writing does not panic");
        fs::remove_file(&path).map_err(Error::io(&path))?;
        let workload = control.steps.iter().map(|step| step.text.clone()).collect();
        let mut sweep = Sweep {
            targets: self.targets.len(),
            addressable,
            workload,
            cycles,
            resumed,
            total: Counts::default(),
            signals: Vec::new(),
        };
        for same in Vec::from_iter(done.into_values())
            .chunk_by(|a, b| batches[a.batch].target == batches[b.batch].target)
        {
            let mut counts = Counts::default();
            same.iter().for_each(|done| counts.merge(&done.counts));
            sweep.total.merge(&counts);
            sweep.signals.push(Row {
                signal: self.targets[batches[same[0].batch].target].clone(),
                counts,
                first_silent: same.iter().filter_map(|done| done.first_silent.clone()).min(),
                digest: cache::digest(Vec::from_iter(same.iter().map(|done| done.digest))),
            });
        }
        Ok(sweep)
    }

    fn run_batch(
        &self,
        lab: &mut Lab,
        engine: &mut Engine,
        ops: &[Op],
        index: usize,
        batch: &Batch,
    ) -> Result<Done> {
        let (mut done, window) = (Done { batch: index, ..Done::default() }, lab.window());
        let seed = mix(self.options.seed, batch.target as u64, batch.bits.start);
        for (bit, cycle) in
            sample(batch.bits.end - batch.bits.start, engine.cycles(), batch.runs, seed)
        {
            let fault = Fault {
                probe: batch.probe,
                bit: batch.bits.start + bit,
                cycle,
                hold: self.options.hold,
            };
            let effect = if self.options.from_reset {
                let faulty = [&[fault.op(&lab.bench)], ops].concat();
                from_reset(&mut lab.bench, ops, &faulty, window)?
            } else {
                engine.run(&mut lab.bench, fault)
            };
            done.counts.add(effect);
            let (when, output) = effect.first.unwrap_or_default();
            done.digest = mix(done.digest, when << 8 | effect.class as u64, output as u64);
            if effect.class == Class::Silent
                && done.first_silent.as_ref().is_none_or(|first| cycle < first.cycle)
            {
                let output = lab
                    .bench
                    .outputs
                    .get(output)
                    .map_or("(the logic does not settle)", |(name, _)| name);
                done.first_silent =
                    Some(Example { cycle, bit: fault.bit, output: output.to_owned() });
            }
        }
        Ok(done)
    }
}
