//! All the runs of a function at once: its accesses and forks, with terms for what varies.

use std::sync::Arc;

use leak_machine::ir::{Known, Range};
use leak_machine::symbolic::{Path, Term};

use crate::cache::{Made, Watcher};

/// The addresses that an access may have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// In ascending order.
    Listed(Vec<u64>),
    /// Every `stride`th address in a range, where those are too many to list.
    Span { range: Range, stride: u64 },
}

impl Reach {
    pub fn hull(&self) -> Range {
        match self {
            Self::Listed(addresses) => Range::new(addresses[0], addresses[addresses.len() - 1]),
            Self::Span { range, .. } => *range,
        }
    }
}

/// A value that depends on the input, and that decides an address or the way on.
#[derive(Clone, Debug)]
pub struct Source {
    pub term: Term,
    /// The conditions under which it is used, and what they leave of it.
    pub path: Path,
    pub known: Known,
    pub range: Range,
    /// Whether it depends on a secret, and no allowance accepts that.
    pub secret: bool,
    /// Whether an allowance lets the observer know it.
    pub allowed: bool,
    /// Its instruction's number among the exploration's sites.
    pub site: u32,
    /// For an address. Equal ones are shared.
    pub reach: Option<Arc<Reach>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// With a source, its address has no meaning.
    pub made: Made,
    pub source: Option<u32>,
    /// Whether an earlier access is sure to have had the same address and size.
    pub repeats: bool,
}

/// A choice among runs of steps, after which all go on alike.
#[derive(Clone, Debug)]
pub struct Fork {
    pub source: u32,
    /// Each value of the source, and what follows from it. Any other value discards the input.
    pub arms: Vec<(u64, Vec<Step>)>,
    /// Whether `assume` discards some input here.
    pub discards: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    Access(Access),
    Fork(Box<Fork>),
    /// Discards the inputs for which the source has another value.
    Keep {
        source: u32,
        value: u64,
    },
    /// Stands for steps that were left out of a trace.
    Break,
}

impl Step {
    /// Calls `visit` on this step and on each within it, with whether a secret decides if that one is taken.
    pub fn visit<'s>(
        &'s self,
        model: &Model,
        steered: bool,
        visit: &mut impl FnMut(&'s Self, bool),
    ) {
        visit(self, steered);
        if let Self::Fork(fork) = self {
            let steered = steered || model.source(fork.source).secret;
            fork.arms
                .iter()
                .flat_map(|(_, arm)| arm)
                .for_each(|step| step.visit(model, steered, visit));
        }
    }

    pub fn source(&self) -> Option<u32> {
        match self {
            Self::Access(access) => access.source,
            Self::Fork(fork) => Some(fork.source),
            Self::Keep { source, .. } => Some(*source),
            Self::Break => None,
        }
    }

    /// Whether this step itself can discard an input.
    pub fn discards(&self) -> bool {
        matches!(self, Self::Keep { .. }) || matches!(self, Self::Fork(fork) if fork.discards)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub steps: Vec<Step>,
    pub sources: Vec<Source>,
}

impl Model {
    pub fn source(&self, number: u32) -> &Source {
        &self.sources[number as usize]
    }

    pub fn visit<'s>(&'s self, mut visit: impl FnMut(&'s Step, bool)) {
        self.steps.iter().for_each(|step| step.visit(self, false, &mut visit));
    }

    /// How many steps it has, in all arms.
    pub fn size(&self) -> u64 {
        let mut size = 0;
        self.visit(|_, _| size += 1);
        size
    }

    pub fn is_secret(&self, access: &Access) -> bool {
        access.source.is_some_and(|source| self.source(source).secret)
    }

    /// Whether each source has a term. Very long runs outlast the terms.
    pub fn has_terms(&self) -> bool {
        self.sources.iter().all(|source| source.term != Term::UNKNOWN)
    }

    /// A model of some steps, with only the sources that they use.
    pub fn with_steps(&self, mut steps: Vec<Step>) -> Self {
        let mut sources = Vec::new();
        self.renumber(&mut steps, &mut sources);
        Self { steps, sources }
    }

    fn renumber(&self, steps: &mut [Step], sources: &mut Vec<Source>) {
        for step in steps {
            let (number, arms) = match step {
                Step::Access(Access { source: Some(source), .. }) | Step::Keep { source, .. } => {
                    (source, &mut [][..])
                }
                Step::Fork(fork) => (&mut fork.source, &mut fork.arms[..]),
                Step::Access(_) | Step::Break => continue,
            };
            sources.push(self.source(*number).clone());
            *number = sources.len() as u32 - 1;
            arms.iter_mut().for_each(|(_, arm)| self.renumber(arm, sources));
        }
    }

    /// Shows a watcher the run in which the sources have these values. False if there is no such run.
    #[inline]
    pub fn play(&self, values: &[u64], watcher: &mut Watcher) -> bool {
        self.play_steps(&self.steps, values, watcher)
    }

    fn play_steps(&self, steps: &[Step], values: &[u64], watcher: &mut Watcher) -> bool {
        steps.iter().all(|step| {
            match *step {
                Step::Access(Access { made, source: None, .. }) => watcher.access(made),
                Step::Access(Access { made, source: Some(source), .. }) => {
                    let made = Made { address: values[source as usize], ..made };
                    if self.source(source).allowed {
                        watcher.lines(made).into_iter().for_each(|line| watcher.allow(line));
                    }
                    watcher.access(made);
                }
                Step::Fork(ref fork) => {
                    let value = values[fork.source as usize];
                    if self.source(fork.source).allowed {
                        watcher.allow(value);
                    }
                    let arm = fork.arms.iter().find(|(taken, _)| *taken == value);
                    return arm.is_some_and(|(_, arm)| self.play_steps(arm, values, watcher));
                }
                Step::Keep { source, value } => return values[source as usize] == value,
                Step::Break => watcher.separate(),
            }
            true
        })
    }
}
