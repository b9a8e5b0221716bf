//! Real runs on the machine, and the accesses that they make.

use std::collections::BTreeSet;
use std::sync::Arc;

use leak_machine::program::{Ending, Input, Program, Region, Released};
use leak_machine::x86::Flow;
use leak_machine::{Event, Sight};
use rustc_hash::FxHashSet;

use crate::cache::{Made, Side, Watcher};
use crate::lower::Oracle;
use crate::setting::{Accesses, Setting};
use crate::space::Space;

/// The work of one instruction, and of starting a run.
const INSTRUCTION: u64 = 15;
const START: u64 = 500;
/// The most instructions of a run whose accesses are kept.
const LONGEST: u64 = 16_000_000;

/// Steps a program, and says which of its accesses count.
#[derive(Clone, Copy)]
pub struct Tracer {
    code: bool,
    set_up: bool,
    /// Of the last step: whether its accesses are observed, if they count at all.
    observed: Option<bool>,
    fetched: Option<(u64, u8)>,
    has_run: bool,
    /// Whether the next step is another round of a `rep`, which is fetched only once.
    repeating: bool,
}

impl Tracer {
    pub fn new(setting: &Setting) -> Self {
        let (code, set_up) = (setting.accesses == Accesses::All, setting.counts_set_up());
        Self { code, set_up, observed: None, fetched: None, has_run: false, repeating: false }
    }

    /// Whether the accesses in a region count, and if so, whether they are observed.
    pub fn sees(&self, program: &Program, region: Region) -> Option<bool> {
        let observed = program.is_observed(region);
        (observed || (self.set_up && region == Region::Body)).then_some(observed)
    }

    #[inline]
    pub fn step(&mut self, program: &mut Program) -> Result<(), Ending> {
        let (pc, executed) = (program.machine().pc(), program.machine().executed());
        self.observed = self.sees(program, program.region());
        let result = program.step();
        let machine = program.machine();
        (self.has_run, self.fetched) = (machine.executed() != executed, None);
        if self.has_run {
            let instruction = machine.last_instruction();
            self.fetched =
                (self.code && !self.repeating).then_some((pc, (instruction.end() - pc) as u8));
            self.repeating = matches!(instruction.flow, Flow::Repeat { .. }) && machine.pc() == pc;
        }
        result
    }

    /// Whether the last step ran an instruction, and did not only change region.
    pub fn has_run(&self) -> bool {
        self.has_run
    }

    pub fn counts(&self) -> bool {
        self.observed.is_some()
    }

    pub fn end_repeat(&mut self) {
        self.repeating = false;
    }

    /// The last instruction's own bytes.
    #[inline]
    pub fn fetch(&self) -> Option<Made> {
        let (address, size) = self.fetched?;
        Some(Made { address, size, side: Side::Code, observed: self.observed? })
    }

    #[inline]
    pub fn access(&self, event: &Event) -> Option<Made> {
        let observed =
            self.observed.filter(|_| matches!(event.sight, Sight::Load | Sight::Store))?;
        Some(Made { address: event.word.value, size: event.size, side: Side::Data, observed })
    }
}

/// The accesses of a run, each with its instruction's address.
pub type Trace = Vec<(Made, u64)>;

pub struct Runs<'a> {
    pub program: &'a mut Program,
    pub space: &'a Space,
    tracer: Tracer,
    /// The instructions that an allowance accepts.
    pub allowed: FxHashSet<u64>,
    /// What the leading run declassified, if anything.
    handed: Option<Arc<Released>>,
    pub trace: Trace,
    /// Where the accepted branches of the last run went.
    choices: Vec<u64>,
    /// The instructions before a run starts.
    started: u64,
    /// The instructions of the longest run so far.
    longest: u64,
    /// How many bytes the runs have drawn.
    pub draws: BTreeSet<u64>,
    /// The first run that ended badly.
    pub failure: Option<(Ending, Input)>,
}

impl<'a> Runs<'a> {
    pub fn new(program: &'a mut Program, space: &'a Space, setting: &Setting) -> Self {
        Self {
            program,
            space,
            tracer: Tracer::new(setting),
            allowed: FxHashSet::default(),
            handed: None,
            trace: Vec::new(),
            choices: Vec::new(),
            started: 0,
            longest: 0,
            draws: BTreeSet::new(),
            failure: None,
        }
    }

    /// Fills [`Self::trace`]. False unless the run returns.
    pub fn record(&mut self, point: &[u8]) -> bool {
        let input = self.space.input(point);
        let Err(ending) = self.follow(&input);
        let executed = self.program.machine().executed().saturating_sub(self.started);
        self.longest = self.longest.max(executed);
        self.draws.insert(self.program.draws().1);
        match ending {
            Ending::Returned => return true,
            Ending::Discarded => {}
            Ending::TooLong { .. } if executed >= LONGEST => {}
            // Another run's declassified values may not fit this one's secrets.
            _ if self.handed.is_some() => {}
            _ => _ = self.failure.get_or_insert((ending, input)),
        }
        false
    }

    fn follow(&mut self, input: &Input) -> Result<std::convert::Infallible, Ending> {
        self.trace.clear();
        self.choices.clear();
        self.program.begin_again(input)?;
        self.started = self.program.machine().executed();
        self.program.limit_run(LONGEST);
        self.program.machine_mut().report_all(true);
        self.handed.iter().for_each(|handed| self.program.hand_over(handed.clone()));
        let mut tracer = self.tracer;
        loop {
            let result = tracer.step(self.program);
            self.trace.extend(tracer.fetch().map(|made| (made, made.address)));
            for event in self.program.machine().events() {
                self.trace.extend(tracer.access(event).map(|made| (made, event.pc)));
                if event.sight.steers() && self.allowed.contains(&event.pc) {
                    self.choices.push(event.word.value);
                }
            }
            result?;
        }
    }

    /// Whether the last run declassified anything.
    pub fn has_released(&self) -> bool {
        self.handed.is_some()
    }

    /// Whether a run has failed, or was too long to record.
    pub fn has_given_up(&self) -> bool {
        self.failure.is_some() || self.longest >= LONGEST
    }

    pub fn show(&self, watcher: &mut Watcher) {
        self.choices.iter().for_each(|choice| watcher.allow(*choice));
        for (made, pc) in &self.trace {
            if made.side == Side::Data && self.allowed.contains(pc) {
                watcher.lines(*made).into_iter().for_each(|line| watcher.allow(line));
            }
            watcher.access(*made);
        }
    }
}

impl Oracle for Runs<'_> {
    fn lead(&mut self, point: &[u8]) -> bool {
        self.handed = None;
        let returned = self.record(point);
        self.handed = Some(self.program.take_released())
            .filter(|all| *all != Released::default())
            .map(Arc::new);
        returned
    }

    fn run(&mut self, point: &[u8], watcher: &mut Watcher) -> bool {
        let returned = self.record(point);
        self.show(watcher);
        returned
    }

    fn follows_leader(&self) -> bool {
        self.has_released() || !self.allowed.is_empty()
    }

    fn cost(&self) -> u64 {
        START + INSTRUCTION * (self.longest + self.space.size() as u64)
    }
}
