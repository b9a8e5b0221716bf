//! The first look at a case: one run with colours, which proves most cryptographic code clean.

use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;

use leak_machine::program::Ending;
use leak_machine::x86::Flow;
use leak_machine::{Sight, Tracking};
use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::Checker;
use super::run::{Case, Manner, Ran};
use super::sites::SiteId;

/// Up to this many rounds of a loop, each round of a branch counts as a branch of its own.
const ROUNDS: u32 = 64;

/// The values that steering events have had, in any run.
#[derive(Default)]
pub(super) struct Coverage {
    rounds: FxHashSet<(SiteId, u32, u64)>,
    values: FxHashMap<SiteId, FxHashSet<u64>>,
}

impl Coverage {
    pub fn add(&mut self, site: SiteId, round: u32, value: u64) {
        let values = self.values.entry(site).or_default();
        if values.len() <= ROUNDS as usize {
            values.insert(value);
            self.rounds.insert((site, round.min(ROUNDS), value));
        }
    }

    pub fn has(&self, site: SiteId, round: u32, value: u64) -> bool {
        self.rounds.contains(&(site, round.min(ROUNDS), value))
    }

    /// How many different values a site has had, up to a limit.
    pub fn variety(&self, site: SiteId) -> usize {
        self.values.get(&site).map_or(0, FxHashSet::len)
    }
}

/// Counts how often each site has come up in a run.
#[derive(Default)]
pub(super) struct Rounds(Vec<u32>);

impl Rounds {
    pub fn next(&mut self, site: SiteId) -> u32 {
        if self.0.len() <= site {
            self.0.resize(site + 1, 0);
        }
        let round = self.0[site];
        self.0[site] = round.saturating_add(1);
        round
    }
}

pub(super) struct Survey {
    pub ran: Ran,
    /// The sites that a secret reaches, in the order in which it first did.
    pub flagged: Vec<SiteId>,
    /// The sites at which public values alone decided the path.
    pub steering: Vec<SiteId>,
    /// How many events steered or were flagged.
    pub events: u64,
    /// A digest of the choices that secrets made.
    pub signature: u64,
    /// Whether a branch went a way that it had not gone before.
    pub is_novel: bool,
}

impl Survey {
    /// Whether there may be other paths beside this run's.
    pub fn is_fork(&self) -> bool {
        !self.steering.is_empty() || self.ran.is_discarded()
    }
}

impl Checker<'_> {
    /// Runs a case with colours, and gives up after `patience` events. Any branch at `forced` goes the
    /// way that no input has been found for.
    pub(super) fn survey(
        &mut self,
        case: &Case,
        manner: Manner,
        patience: u64,
        forced: Option<SiteId>,
    ) -> Survey {
        let Self { runner, sites, coverage, .. } = self;
        let (mut flagged, mut steering, mut events) = (Vec::new(), Vec::new(), 0);
        let [mut rounds, mut flags, mut choices] = <[Rounds; 3]>::default();
        let mut signature = FxHasher::default();
        let covered = coverage.rounds.len();
        let manner = Manner { tracking: Tracking::Coloured, ..manner };
        let ran = runner.run(case, manner, |program, event, guesses| {
            let steers = event.sight.steers() && event.word.colours().any();
            if !steers && event.word.secret == 0 {
                return ControlFlow::Continue(());
            }
            let site = sites.of(program, event, !guesses.is_empty());
            if sites.flags(site, event, guesses) && flags.next(site) == 0 {
                flagged.push(site);
            }
            let last = program.machine().last_instruction();
            match last.flow {
                Flow::Branch { target, .. } if forced == Some(site) => {
                    let other = if event.word.value == 1 { last.end() } else { target };
                    program.machine_mut().set_pc(other);
                }
                _ if steers && forced.is_none() => {
                    coverage.add(site, rounds.next(site), event.word.value)
                }
                _ => {}
            }
            // An assumption that holds only narrows what the run stands for.
            if steers && event.word.secret != 0 && event.sight != Sight::Assumption {
                (site, event.word.value).hash(&mut signature);
            } else if steers
                && event.word.public != 0
                && event.sight != Sight::Assumption
                && choices.next(site) == 0
            {
                steering.push(site);
            }
            events += 1;
            if events < patience { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        if ran.ending != Some(Ending::Discarded) {
            self.read_secret |= self.runner.program.has_read_secret();
        }
        Survey {
            ran,
            flagged,
            steering,
            events,
            signature: signature.finish(),
            is_novel: self.coverage.rounds.len() > covered,
        }
    }
}
