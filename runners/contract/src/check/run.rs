//! One run of the function under the contract's execution clauses.

use std::ops::ControlFlow;
use std::sync::Arc;

use leak_machine::program::{Draw, Ending, Input, Program, Released};
use leak_machine::x86::state::{RAX, RBX, RCX, RDI, RDX, RSI};
use leak_machine::{Event, Machine, Sight, Stop, Tracking};
use rustc_hash::FxHashSet;

use crate::Contract;
use crate::speculation::{Guess, Halt, Speculator, World};

/// A run whose declassified values other runs are handed.
#[derive(Clone)]
pub(super) struct Source {
    pub input: Arc<Input>,
    pub released: Arc<Released>,
}

/// An input to run.
#[derive(Clone)]
pub(super) struct Case {
    pub input: Arc<Input>,
    /// With one, the run is not one that the real program can make.
    pub source: Option<Source>,
}

impl Case {
    pub fn new(input: Input) -> Self {
        Self { input: Arc::new(input), source: None }
    }

    pub fn with(&self, input: Input) -> Self {
        Self { input: Arc::new(input), source: self.source.clone() }
    }
}

/// How to run.
#[derive(Clone, Copy)]
pub(super) struct Manner<'a> {
    pub tracking: Tracking,
    pub limit: u64,
    /// The instructions that report their events even without a colour.
    pub watched: &'a [u64],
    /// Whether all observed instructions do.
    pub everything: bool,
    pub speculates: bool,
    /// With these, only guesses at their instructions are followed.
    pub guesses: Option<&'a FxHashSet<u64>>,
    /// Whether colours are exact to the bit, which is slower.
    pub is_exact: bool,
}

impl Manner<'_> {
    pub fn new(tracking: Tracking) -> Self {
        Self {
            tracking,
            limit: u64::MAX,
            watched: &[],
            everything: false,
            speculates: true,
            guesses: None,
            is_exact: false,
        }
    }

    /// With a limit that a run like one of this length keeps to.
    pub fn like(self, length: u64) -> Self {
        Self { limit: length.saturating_mul(16).saturating_add(2_000_000), ..self }
    }
}

pub(super) struct Ran {
    /// `None` if the watcher ended it.
    pub ending: Option<Ending>,
    /// The instructions on its real path.
    pub length: u64,
    /// Those on all its paths.
    pub work: u64,
    pub draws: Vec<Draw>,
    /// How many secret bytes it drew.
    pub drawn: u64,
    /// What a run that is compared with it must be handed.
    pub source: Option<Source>,
}

impl Ran {
    pub fn is_discarded(&self) -> bool {
        self.ending == Some(Ending::Discarded)
    }
}

pub(super) struct Runner<'a> {
    pub program: &'a mut Program,
    pub contract: &'a Contract,
    /// One that takes the contract's wrong paths, and one that takes none.
    speculators: [Speculator; 2],
    /// The instructions of all runs so far, on wrong paths too.
    pub work: u64,
}

impl<'a> Runner<'a> {
    pub fn new(program: &'a mut Program, contract: &'a Contract) -> Self {
        program.machine_mut().set_sights(contract.sights());
        program.machine_mut().compute_all_flags(contract.needs_all_flags());
        let sequential = Contract::named(Contract::DEFAULT).expect("it is built in");
        Self {
            program,
            contract,
            speculators: [contract, &sequential].map(Speculator::new),
            work: 0,
        }
    }

    /// Runs a case, and shows `watcher` each event with the guesses that are open.
    pub fn run(
        &mut self,
        case: &Case,
        manner: Manner,
        watcher: impl FnMut(&mut Program, &Event, &[Guess]) -> ControlFlow<()>,
    ) -> Ran {
        let program = &mut *self.program;
        program.machine_mut().clear_watches();
        let begun = program.begin(&case.input, manner.tracking);
        let start = program.machine().executed();
        program.limit_run(manner.limit);
        if manner.is_exact {
            program.machine_mut().keep_exact();
        }
        if let Some(source) = &case.source {
            program.hand_over(source.released.clone());
        }
        for pc in manner.watched {
            program.machine_mut().watch(*pc).expect("it has run before");
        }
        let mut world = Watched {
            program,
            watcher,
            manner,
            registers: self.contract.observes_registers(),
            transient: 0,
        };
        let speculator = &mut self.speculators[usize::from(!manner.speculates)];
        let ending = begun.map_err(Some).and_then(|()| speculator.run(&mut world)).err().flatten();
        let length = world.program.machine().executed() - start;
        let work = length + world.transient;
        self.work += work;

        let released = self.program.take_released();
        let own = (released != Released::default())
            .then(|| Source { input: case.input.clone(), released: released.into() });
        let (draws, drawn) = self.program.draws();
        Ran {
            ending,
            length,
            work,
            draws: draws.to_vec(),
            drawn,
            source: case.source.clone().or(own),
        }
    }

    /// Runs a case at full speed, to see how it ends.
    pub fn run_blind(&mut self, case: &Case) -> Ran {
        self.run(
            case,
            Manner { speculates: false, ..Manner::new(Tracking::Concrete) },
            |_, _, _| ControlFlow::Continue(()),
        )
    }
}

struct Watched<'a, F> {
    program: &'a mut Program,
    watcher: F,
    manner: Manner<'a>,
    registers: bool,
    transient: u64,
}

type Progress = Result<(), Halt<Option<Ending>>>;

impl<F: FnMut(&mut Program, &Event, &[Guess]) -> ControlFlow<()>> Watched<'_, F> {
    fn show(&mut self, event: Event, guesses: &[Guess]) -> Progress {
        (self.watcher)(self.program, &event, guesses).continue_value().ok_or(Halt::Run(None))
    }

    fn show_from(&mut self, first: usize, guesses: &[Guess]) -> Progress {
        (first..self.program.machine().events().len())
            .try_for_each(|index| self.show(self.program.machine().events()[index], guesses))
    }

    fn enter_region(&mut self, deeper: bool) -> Progress {
        let everything = self.manner.everything && self.is_observed();
        self.machine().report_all(everything);
        for cell in [RAX, RBX, RCX, RDX, RSI, RDI].into_iter().filter(|_| deeper) {
            let machine = self.program.machine();
            let event = machine.event(Sight::Value, machine.pc(), machine.get(cell));
            if self.registers
                && (event.word.colours().any() || self.manner.tracking == Tracking::Concrete)
            {
                self.show(event, &[])?;
            }
        }
        Ok(())
    }
}

impl<F: FnMut(&mut Program, &Event, &[Guess]) -> ControlFlow<()>> World for Watched<'_, F> {
    type Error = Option<Ending>;

    fn machine(&mut self) -> &mut Machine {
        self.program.machine_mut()
    }

    fn is_observed(&self) -> bool {
        self.program.is_observed(self.program.region())
    }

    #[inline(always)]
    fn takes(&mut self, guess: Guess, _: &[Guess]) -> bool {
        self.manner.guesses.is_none_or(|wanted| wanted.contains(&guess.pc))
    }

    #[inline(always)]
    fn fetch(&mut self, guesses: &[Guess]) -> Progress {
        self.transient += u64::from(!guesses.is_empty());
        if !guesses.is_empty() && self.program.has_left_region() { Err(Halt::Path) } else { Ok(()) }
    }

    fn observe(&mut self, guesses: &[Guess]) -> Progress {
        self.show_from(0, guesses)
    }

    fn stop(&mut self, stop: Stop, guesses: &[Guess]) -> Progress {
        let (shown, region) = (self.program.machine().events().len(), self.program.region());
        if !guesses.is_empty() {
            let goes_on = self.program.handle_transient(stop);
            self.show_from(shown, guesses)?;
            return goes_on
                .map_err(|ending| Halt::Run(Some(ending)))?
                .then_some(())
                .ok_or(Halt::Path);
        }
        let handled = self.program.handle(stop);
        self.show_from(shown, guesses)?;
        handled.map_err(|ending| Halt::Run(Some(ending)))?;
        if self.program.region() == region {
            Ok(())
        } else {
            self.enter_region(self.program.region() > region)
        }
    }
}
