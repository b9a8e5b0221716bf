//! Builds a [`Model`] from one symbolic run that follows every side of each branch, and joins them again.

mod confine;
mod fork;
mod join;
mod record;
mod steer;

use fastrand::Rng;
use leak_check::Allowance;
use leak_machine::memory::WINDOW;
use leak_machine::program::{Bookmark, Ending, Input, Place, Program};
use leak_machine::symbolic::{Kind, Solver, Terms, Variable};
use leak_machine::x86::Flow;
use leak_machine::{Checkpoint, Event, Sight, Tracking};

use self::join::{Graph, Join};
use self::record::Recorder;
pub use self::record::Site;
use self::steer::{Others, Steering};
use crate::model::{Model, Step};
use crate::runs::Tracer;
use crate::setting::{Setting, Work};

/// The work of one symbolic instruction.
const INSTRUCTION: u64 = 100;

/// Why not every run was followed.
pub enum Halt {
    /// A run seems to end badly. Only running its input shows whether one does.
    Ending(Box<(Ending, Input)>),
    /// The cause goes on from "not every run was followed:".
    Limit(String, Place),
}

/// The work that exploring may take. All the lengths of a function's slices share it.
pub struct Effort {
    pub running: Work,
    steering: Steering,
}

impl Effort {
    pub fn new(budget: u64, seed: u64) -> Self {
        let solver = Solver::new(4_000_000 * budget);
        let steering =
            Steering { solver, rng: Rng::with_seed(seed), work: Work(500_000_000 * budget) };
        Self { running: Work(1_200_000_000 * budget), steering }
    }

    pub fn solver(&mut self) -> &mut Solver {
        &mut self.steering.solver
    }
}

pub struct Exploration {
    /// Without steps if every input is discarded.
    pub model: Result<Option<Model>, Halt>,
    pub terms: Terms,
    pub sites: Vec<Site>,
    /// Inputs that between them take many paths. The first was followed to its end, if any was.
    pub seeds: Vec<Input>,
    /// The most bytes that a run draws.
    pub drawn: u64,
    /// Whether the model numbers drawn bytes as every run does.
    pub draws_agree: bool,
    pub read_secret: bool,
}

/// How a run of steps ends.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Joined,
    Returned,
    Discarded,
}

/// The state before an instruction.
struct Before {
    checkpoint: Checkpoint,
    /// Only kept if the instruction can change it.
    bookmark: Option<Bookmark>,
    tracer: Tracer,
    pc: u64,
    depth: usize,
    seatings: u64,
}

impl Before {
    fn new(tracer: Tracer) -> Box<Self> {
        let checkpoint = Checkpoint::default();
        Box::new(Self { checkpoint, bookmark: None, tracer, pc: 0, depth: 0, seatings: 0 })
    }
}

struct Explorer<'a> {
    program: &'a mut Program,
    effort: &'a mut Effort,
    recorder: Recorder<'a>,
    tracer: Tracer,
    graph: Graph,
    /// What the machine is seated on.
    input: Input,
    /// How often that has changed.
    seatings: u64,
    before: Box<Before>,
    seeds: Vec<Input>,
    /// How many forks are open.
    open: usize,
    drawn: u64,
    draws_agree: bool,
}

pub fn explore(
    program: &mut Program,
    input: &Input,
    setting: &Setting,
    allow: &[Allowance],
    effort: &mut Effort,
) -> Exploration {
    let tracer = Tracer::new(setting);
    let mut explorer = Explorer {
        program,
        effort,
        recorder: Recorder::new(allow),
        tracer,
        graph: Graph::default(),
        input: input.clone(),
        before: Before::new(tracer),
        seatings: 0,
        seeds: Vec::new(),
        open: 0,
        drawn: 0,
        draws_agree: true,
    };
    let steps = explorer.whole();
    let Explorer { program, effort, mut recorder, input, mut seeds, .. } = explorer;
    let read_secret = program.has_read_secret();
    let terms = std::mem::take(program.machine_mut().terms_mut());
    seeds.insert(0, input);
    let work = &mut effort.steering.work;
    Exploration {
        model: steps.map(|steps| steps.map(|steps| recorder.finish(steps, &terms, work))),
        terms,
        sites: recorder.sites,
        seeds,
        drawn: explorer.drawn,
        draws_agree: explorer.draws_agree,
        read_secret,
    }
}

impl Explorer<'_> {
    fn whole(&mut self) -> Result<Option<Vec<Step>>, Halt> {
        self.program.begin(&self.input, Tracking::Symbolic).map_err(|ending| self.ended(ending))?;
        self.program.machine_mut().report_all(true);
        let mut steps = Vec::new();
        let exit = self.run(&mut steps, None, 0)?;
        Ok((exit != Exit::Discarded).then_some(steps))
    }

    fn ended(&self, ending: Ending) -> Halt {
        Halt::Ending(Box::new((ending, self.input.clone())))
    }

    fn limit(&self, cause: impl Into<String>) -> Halt {
        Halt::Limit(cause.into(), self.program.place(self.before.pc))
    }

    fn spend(&mut self, units: u64) -> Result<(), Halt> {
        let enough = self.effort.running.spend(units);
        if enough { Ok(()) } else { Err(self.limit("its paths are longer than the budget")) }
    }

    /// Follows the run up to `join`. The first instruction's first `settled` choices are already made.
    fn run(
        &mut self,
        steps: &mut Vec<Step>,
        join: Option<Join>,
        mut settled: usize,
    ) -> Result<Exit, Halt> {
        'run: loop {
            if settled == 0 && join.is_some_and(|join| join.is_reached(self.program.machine())) {
                return Ok(Exit::Joined);
            }
            let result = if settled == 0 { self.step_confined()? } else { self.step()? };
            let steers = |event: &&Event| event.sight.steers() && event.word.colours().any();
            let choices =
                Vec::from_iter(self.program.machine().events().iter().filter(steers).copied());
            for (index, event) in choices.iter().enumerate().skip(std::mem::take(&mut settled)) {
                if event.sight == Sight::Assumption && event.word.value == 0 {
                    if !self.satisfy(event)? {
                        return Ok(Exit::Discarded);
                    }
                    continue 'run;
                }
                match self.choose(event, index, steps)? {
                    None => {}
                    Some(Exit::Joined) => continue 'run,
                    Some(exit) => return Ok(exit),
                }
            }
            self.recorder.accesses(self.program, &self.tracer, steps);
            match result {
                Ok(()) => {}
                Err(Ending::Returned) => return Ok(Exit::Returned),
                Err(_) => return Ok(Exit::Discarded),
            }
        }
    }

    /// Runs one instruction, so that it can be undone. It may return or be discarded, but not fail.
    fn step(&mut self) -> Result<Result<(), Ending>, Halt> {
        self.spend(INSTRUCTION)?;
        loop {
            let machine = self.program.machine_mut();
            if self.open == 0 {
                machine.keep_journal(true);
            }
            let (before, pc, terms) = (&mut *self.before, machine.pc(), machine.terms().count());
            machine.save(&mut before.checkpoint);
            (before.pc, before.depth) = (pc, machine.calls().len());
            (before.tracer, before.seatings) = (self.tracer, self.seatings);
            let is_system =
                machine.instruction(pc).is_ok_and(|found| matches!(found.flow, Flow::System(_)));
            let regions = is_system.then(|| machine.memory().regions(0..WINDOW));
            before.bookmark = is_system.then(|| self.program.bookmark());
            let result = self.tracer.step(self.program);
            if let Err(ending) = &result
                && !matches!(ending, Ending::Returned | Ending::Discarded)
            {
                return Err(self.ended(ending.clone()));
            }
            if let Some(regions) = regions {
                self.note_draws(terms);
                let machine = self.program.machine();
                let is_steered = self.open > 0
                    || machine.events().iter().any(|event| event.word.colours().any());
                if is_steered && regions != machine.memory().regions(0..WINDOW) {
                    return Err(self.limit("whether it maps memory depends on its input"));
                }
            }
            if self.tracer.has_run() || result.is_err() {
                return Ok(result);
            }
        }
    }

    /// Gives the input the bytes that were drawn since there were so many terms.
    fn note_draws(&mut self, terms_before: usize) {
        let terms = self.program.machine().terms();
        for node in terms.since(terms_before).map(|term| terms.node(term)) {
            if let Kind::Variable(number) = node.kind {
                self.input.assign(&[(terms.variable_of(number), node.value)]);
            }
        }
        self.drawn = self.drawn.max(self.program.draws().1);
    }

    /// Goes back to before an instruction, as if the run had another input. False if that leaves the path.
    fn return_to(&mut self, before: &Before, input: &Input) -> Result<bool, Halt> {
        self.program.machine_mut().roll_back(&before.checkpoint);
        before.bookmark.iter().for_each(|bookmark| self.program.return_to(bookmark));
        self.tracer = before.tracer;
        if self.seatings == before.seatings && self.input == *input {
            return Ok(true);
        }
        self.spend(2 * self.program.machine().terms().count() as u64 + input.bytes.len() as u64)?;
        self.input.clone_from(input);
        self.seatings += 1;
        Ok(self.program.machine_mut().reseat(|Variable { drawn, offset, size }| {
            (offset..offset + u64::from(size)).rev().try_fold(0, |high, at| {
                let byte = if drawn { input.drawn.get(&at) } else { input.bytes.get(at as usize) };
                Some(high << 8 | u64::from(*byte?))
            })
        }))
    }

    /// The state before the last instruction, for keeps.
    fn take_before(&mut self) -> Box<Before> {
        let mut before = std::mem::replace(&mut self.before, Before::new(self.tracer));
        self.before.pc = before.pc;
        before.bookmark.get_or_insert_with(|| self.program.bookmark());
        before
    }

    fn others(&mut self, event: &Event) -> Others {
        let (terms, leaves) = (self.program.machine().terms(), self.program.leaves());
        self.effort.steering.others(terms, event, &self.input, leaves)
    }

    fn value_of(&self, event: &Event) -> u64 {
        self.program.machine().terms().node(event.word.term).value
    }

    /// Goes back to before a false `assume`, on an input that satisfies it. False if there is none.
    fn satisfy(&mut self, event: &Event) -> Result<bool, Halt> {
        let others = self.others(event);
        if let Some(input) = others.found.values().next() {
            let before = self.take_before();
            if self.return_to(&before, input)? && self.value_of(event) == 1 {
                return Ok(true);
            }
        } else if others.complete {
            return Ok(false);
        }
        Err(self.limit("no input was found that satisfies this `assume`"))
    }
}
