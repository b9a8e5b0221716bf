//! Turns what the machine reports into steps, sources and sites.

use std::sync::Arc;

use leak_check::{Allowance, LeakKind};
use leak_machine::ir::Range;
use leak_machine::program::{Place, Program};
use leak_machine::symbolic::{Term, Terms};
use leak_machine::{Event, Sight, Word};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Access, Model, Reach, Source, Step};
use crate::runs::Tracer;
use crate::setting::Work;
use crate::terms::{Numbering, ValueSets};

/// The site of a source that depends on no secret.
const NOWHERE: u32 = u32::MAX;

/// An instruction, in one chain of calls, that a secret steers.
#[derive(Clone, Debug)]
pub struct Site {
    pub place: Place,
    pub kind: LeakKind,
    /// The allowances that accept it.
    pub allowances: Vec<usize>,
    /// Whether it ran where the observer can learn of it.
    pub counts: bool,
}

pub struct Recorder<'a> {
    allow: &'a [Allowance],
    pub sites: Vec<Site>,
    site_numbers: FxHashMap<(Place, LeakKind), u32>,
    sources: Vec<Source>,
    /// Whether a secret that no allowance accepts decides if the run gets here.
    steered: bool,
}

impl<'a> Recorder<'a> {
    pub fn new(allow: &'a [Allowance]) -> Self {
        Self {
            allow,
            sites: Vec::new(),
            site_numbers: FxHashMap::default(),
            sources: Vec::new(),
            steered: false,
        }
    }

    fn site(&mut self, program: &mut Program, pc: u64, kind: LeakKind) -> u32 {
        *self.site_numbers.entry((program.place(pc), kind)).or_insert_with_key(|(place, _)| {
            let chain = (!self.allow.is_empty()).then(|| program.chain(place));
            let accepts = |index: &usize| {
                chain.as_ref().is_some_and(|chain| chain.is_accepted_by(&self.allow[*index], kind))
            };
            let allowances = (0..self.allow.len()).filter(accepts).collect();
            self.sites.push(Site { place: place.clone(), kind, allowances, counts: false });
            self.sites.len() as u32 - 1
        })
    }

    fn source(&mut self, event: &Event, range: Range, site: u32) -> u32 {
        let Word { term, .. } = event.word;
        // That an allowed site ran at all would show the secret that led to it.
        let allowed =
            site != NOWHERE && !self.steered && !self.sites[site as usize].allowances.is_empty();
        let (secret, known) = (event.word.secret != 0 && !allowed, event.word.known());
        self.sources.push(Source {
            term,
            path: event.path,
            known,
            range,
            secret,
            allowed,
            site,
            reach: None,
        });
        self.sources.len() as u32 - 1
    }

    /// The source of a condition that no observer sees.
    pub fn condition(&mut self, event: &Event) -> u32 {
        self.source(event, event.word.known().into(), NOWHERE)
    }

    /// The source of a fork.
    pub fn choice(&mut self, program: &mut Program, tracer: &Tracer, event: &Event) -> u32 {
        let kind = match event.sight {
            Sight::Branch | Sight::Target(_) | Sight::Trap => LeakKind::Branch,
            _ => LeakKind::Address,
        };
        if event.word.secret == 0 {
            return self.condition(event);
        }
        let site = self.site(program, event.pc, kind);
        self.sites[site as usize].counts |= tracer.counts();
        self.source(event, event.word.known().into(), site)
    }

    /// Notes that a fork's arms follow. Gives what to [`Self::leave`] with.
    pub fn enter(&mut self, source: u32) -> bool {
        let outer = self.steered;
        self.steered |= self.sources[source as usize].secret;
        outer
    }

    pub fn leave(&mut self, outer: bool) {
        self.steered = outer;
    }

    /// Adds the accesses of the instruction that ran last.
    pub fn accesses(&mut self, program: &mut Program, tracer: &Tracer, steps: &mut Vec<Step>) {
        steps.extend(
            tracer.fetch().map(|made| Step::Access(Access { made, source: None, repeats: false })),
        );
        for index in 0..program.machine().events().len() {
            let event = program.machine().events()[index];
            let Some(made) = tracer.access(&event) else { continue };
            let mut range = Range::from(event.word.known());
            if event.word.colours().any() {
                range = range.meet(program.machine().terms().range(event.word.term));
            }
            let source = (range.low != range.high).then(|| {
                let site = match event.word.secret {
                    0 => NOWHERE,
                    _ => self.site(program, event.pc, LeakKind::Address),
                };
                self.sites.get_mut(site as usize).into_iter().for_each(|site| site.counts = true);
                self.source(&event, range, site)
            });
            steps.push(Step::Access(Access { made, source, repeats: false }));
        }
    }

    pub fn finish(&mut self, mut steps: Vec<Step>, terms: &Terms, work: &mut Work) -> Model {
        let mut finisher = Finisher {
            sources: std::mem::take(&mut self.sources),
            values: ValueSets::new(terms),
            numbering: Numbering::new(terms),
            reaches: FxHashSet::default(),
            by_bounds: FxHashMap::default(),
            earlier: FxHashSet::default(),
            work: Work(work.0.min(100_000_000)),
        };
        finisher.finish(&mut steps);
        Model { steps: Vec::new(), sources: finisher.sources }.with_steps(steps)
    }
}

struct Finisher<'t> {
    sources: Vec<Source>,
    values: ValueSets<'t>,
    numbering: Numbering<'t>,
    reaches: FxHashSet<Arc<Reach>>,
    /// Once the work is spent, a reach follows from a range and known bits alone.
    by_bounds: FxHashMap<(Range, u64, u64), Arc<Reach>>,
    /// The addresses, with their sizes and whether they are observed, that are sure to have been accessed.
    earlier: FxHashSet<(Term, u8, bool)>,
    work: Work,
}

impl Finisher<'_> {
    fn reach(&mut self, source: u32) -> Arc<Reach> {
        let Source { term, range, known, .. } = self.sources[source as usize];
        let key = (self.work.0 == 0).then_some((range, known.min(), known.unknown));
        if let Some(reach) = key.and_then(|key| self.by_bounds.get(&key)) {
            return reach.clone();
        }
        let reach = Arc::new(self.values.reach(term, range, known, &mut self.work));
        self.work.spend(if let Reach::Listed(addresses) = &*reach {
            4 * addresses.len() as u64
        } else {
            1
        });
        let reach = self.reaches.get(&reach).cloned().unwrap_or(reach);
        self.reaches.insert(reach.clone());
        self.by_bounds.extend(key.map(|key| (key, reach.clone())));
        reach
    }

    /// Finds each address's reach and repeats, and leaves out the forks that make no difference.
    fn finish(&mut self, steps: &mut Vec<Step>) {
        let mut added = Vec::new();
        for mut step in std::mem::take(steps) {
            match &mut step {
                Step::Access(Access { made, source: Some(source), repeats }) => {
                    self.sources[*source as usize].reach = Some(self.reach(*source));
                    let Source { term, allowed, .. } = self.sources[*source as usize];
                    let key = (self.numbering.first(term), made.size, made.observed);
                    if term != Term::UNKNOWN && !allowed {
                        *repeats = !self.earlier.insert(key);
                        added.extend((!*repeats).then_some(key));
                    }
                }
                Step::Fork(fork) => {
                    fork.arms.iter_mut().for_each(|(_, arm)| self.finish(arm));
                    let is_alike = |(_, arm): &(u64, Vec<Step>)| are_alike(arm, &fork.arms[0].1);
                    if !fork.discards && fork.arms.iter().all(is_alike) {
                        steps.append(&mut fork.arms[0].1);
                        continue;
                    }
                }
                _ => {}
            }
            steps.push(step);
        }
        added.iter().for_each(|key| _ = self.earlier.remove(key));
    }
}

/// Whether two arms make the same accesses, whatever the input.
fn are_alike(a: &[Step], b: &[Step]) -> bool {
    let alike =
        |pair| matches!(pair, (&Step::Access(a), &Step::Access(b)) if a == b && a.source.is_none());
    a.len() == b.len() && a.iter().zip(b).all(alike)
}
