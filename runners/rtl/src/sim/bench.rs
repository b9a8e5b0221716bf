//! A block with all that surrounds it: clock, reset, bus managers, responders and fault injectors.

use std::collections::HashMap;

use super::bus::{Bus, Phase, Reply, Transfer};
use super::model::{Model, Snapshot, Wire};
use super::op::Op;
use super::probe::Probe;
use crate::error::bail;
use crate::harness::{Pin, Response};
use crate::map::{Address, Map};
use crate::workload::{MAX_CYCLES, mix};
use crate::{Error, Result, Setup};

/// The cycles that reset is held for, and that then pass before the first operation.
const RESET_CYCLES: u64 = 10;

/// A transfer that takes longer is never going to be answered.
const BUS_TIMEOUT: u64 = 4096;

/// When a watcher is shown the state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    BeforeEdge,
    /// Before the inputs change, and before any fault.
    AfterEdge,
}

/// What follows a transfer.
#[derive(Clone, Copy)]
enum Then {
    Stop,
    Again,
    Until { mask: u64, value: u64 },
}

#[derive(Clone, Copy, Default)]
enum Activity {
    #[default]
    Idle,
    Wait(u64),
    Reset(u64),
    Transfer {
        bus: usize,
        transfer: Transfer,
        then: Then,
        since: u64,
    },
}

/// The bench's own state.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// The edges since reset.
    pub cycle: u64,
    /// The next operation, for [`Bench::advance`].
    pub next: usize,
    pub reply: Reply,
    pub deadline: Option<u64>,
    /// Whether the design has asked to stop.
    pub stopped: bool,
    /// Whether a fault has changed a bit.
    pub disturbed: bool,
    activity: Activity,
    held: Vec<(Wire, u64)>,
    /// The controls of nets that are forced for one cycle.
    fleeting: Vec<Wire>,
    pending: Vec<(u64, Op)>,
}

#[derive(Clone)]
pub(crate) struct Checkpoint {
    snapshot: Snapshot,
    pub progress: Progress,
}

/// What came of some operations.
#[derive(Default)]
pub(crate) struct Run {
    /// For each operation that ended: its reply, and the cycle after its last.
    pub ends: Vec<(Reply, u64)>,
    /// A `Require` was not met.
    pub void: bool,
    pub cut_off: bool,
}

enum Responder {
    Echo { from: Wire, to: Wire },
    Entropy { request: Wire, grant: Wire, data: Wire },
}

pub(crate) struct Bench {
    model: Model,
    clock: Wire,
    /// Each with whether it is active low.
    resets: Vec<(Wire, bool)>,
    pub buses: Vec<Bus>,
    looped: Vec<usize>,
    responders: Vec<Responder>,
    /// The inputs that change at random in each cycle, where there is no bus.
    seeded: Vec<Wire>,
    seed: u64,
    /// Where each port starts in the state.
    ports: Vec<u64>,
    /// Each with its quiet value.
    pub alerts: Vec<(String, Wire, u64)>,
    pub outputs: Vec<(String, Wire)>,
    /// The design's flops, then the signals that the entry names.
    pub probes: Vec<Probe>,
    flops: usize,
    by_name: HashMap<String, usize>,
    pub now: Progress,
    start: Option<Checkpoint>,
}

impl Bench {
    /// Loads the model, and takes it through reset.
    pub fn new(setup: &Setup, map: &Map, seed: u64) -> Result<Self> {
        let (model, wiring) = (Model::load(&setup.library)?, &setup.wiring);
        let ports: Vec<_> = (0..setup.design.ports.len())
            .map(|port| model.find("", &format!("p{port}")).unwrap_or(0))
            .collect();
        let place = |pin: &Pin| ports[pin.port] + pin.bit;
        let wire = |pin: &Pin| Wire::new(place(pin), pin.width);
        let wires = |pin: &Pin| Wire::split(place(pin), pin.width);
        let responder = |response: &Response| match response {
            Response::Echo { from, to } => Responder::Echo { from: wire(from), to: wire(to) },
            Response::Entropy { request, grant, data } => {
                Responder::Entropy { request: wire(request), grant: wire(grant), data: wire(data) }
            }
        };
        let mut probes: Vec<_> =
            setup.design.flops.iter().filter_map(|flop| Probe::find(&model, flop)).collect();
        let flops = probes.len();
        probes.extend(
            setup
                .signals
                .values()
                .flatten()
                .flatten()
                .filter_map(|variable| Probe::find(&model, variable)),
        );
        let buses: Vec<_> = wiring
            .buses
            .iter()
            .zip(&map.units)
            .map(|(port, unit)| Bus::new(port, *unit, place))
            .collect();
        let rests = Vec::from_iter(wiring.rests.iter().map(|(pin, value)| (wire(pin), *value)));
        let mut bench = Self {
            clock: Wire::new(model.find("", "clk").unwrap_or(0), 1),
            resets: wiring.resets.iter().map(|(pin, low)| (wire(pin), *low)).collect(),
            looped: (0..buses.len()).filter(|&bus| buses[bus].loops_back()).collect(),
            buses,
            responders: wiring.responses.iter().map(responder).collect(),
            seeded: Vec::new(),
            seed,
            alerts: wiring
                .alerts
                .iter()
                .flat_map(|(pin, quiet)| wires(pin).map(|part| (pin.name.clone(), part, *quiet)))
                .collect(),
            outputs: wiring
                .outputs
                .iter()
                .flat_map(|pin| wires(pin).map(|part| (pin.name.clone(), part)))
                .collect(),
            by_name: probes.iter().map(|probe| probe.name.clone()).zip(0..).collect(),
            probes,
            flops,
            now: Progress::default(),
            start: None,
            ports: ports.clone(),
            model,
        };
        bench.buses.iter().for_each(|bus| bus.rest(&mut bench.model));
        rests.into_iter().for_each(|(wire, value)| bench.model.set(wire, value));
        // An asynchronous reset acts on its edge, so it starts released.
        bench.set_resets(false);
        bench.evaluate()?;
        bench.run(&[Op::Reset])?;
        if setup.is_seeded() {
            bench.seeded = wiring.free.iter().flat_map(wires).collect();
        }
        bench.now = Progress::default();
        bench.start = Some(bench.save());
        Ok(bench)
    }

    pub fn wires(&self, pin: &Pin) -> impl Iterator<Item = Wire> + use<> {
        Wire::split(self.ports[pin.port] + pin.bit, pin.width)
    }

    pub fn flops(&self) -> &[Probe] {
        &self.probes[..self.flops]
    }

    pub fn probe(&self, name: &str) -> Result<&Probe> {
        let known = self.probes.iter().map(|probe| probe.name.as_str());
        self.by_name
            .get(name)
            .map(|&index| &self.probes[index])
            .ok_or_else(|| Error::unknown("signal", "signal that elaboration kept", name, known))
    }

    #[inline]
    pub fn state(&self) -> &[u8] {
        self.model.state()
    }

    pub fn save(&mut self) -> Checkpoint {
        Checkpoint { snapshot: self.model.save(), progress: self.now.clone() }
    }

    pub fn restore(&mut self, checkpoint: &Checkpoint) {
        self.model.restore(&checkpoint.snapshot);
        self.now = checkpoint.progress.clone();
    }

    /// Goes back to just after reset.
    pub fn restart(&mut self) {
        self.model.restore(&self.start.as_ref().expect("a bench has been reset").snapshot);
        self.now = Progress::default();
    }

    fn set_resets(&mut self, asserted: bool) {
        self.resets.iter().for_each(|&(wire, low)| self.model.set(wire, (asserted != low).into()));
    }

    #[inline]
    fn evaluate(&mut self) -> Result<()> {
        self.now.stopped |= !self.model.eval()?;
        Ok(())
    }

    /// Follows flops that were written from outside.
    fn settle(&mut self) -> Result<()> {
        // The model skips the logic of an input that is as its last evaluation saw it. So it must see
        // the inputs that it is settled with, or one that went back would leave that logic stale.
        self.evaluate()?;
        self.model.settle()
    }

    #[inline]
    pub fn is_busy(&self) -> bool {
        !matches!(self.now.activity, Activity::Idle)
    }

    #[inline]
    fn transfer(&mut self, at: Address, write: Option<(u64, u8, Option<u32>)>, then: Then) {
        let bus = &self.buses[at.bus];
        let (data, strobes, corrupt) = write.unwrap_or((0, bus.all_strobes(), None));
        let transfer = Transfer {
            offset: at.offset,
            write: write.is_some(),
            data,
            strobes,
            corrupt,
            phase: Phase::START,
        };
        bus.drive(&mut self.model, &transfer);
        self.now.activity =
            Activity::Transfer { bus: at.bus, transfer, then, since: self.now.cycle };
    }

    /// Starts an operation.
    pub fn begin(&mut self, op: &Op) -> Result<()> {
        match *op {
            Op::Write(write) => {
                let data = write.data & !write.keep | self.now.reply.data & write.keep;
                self.transfer(
                    write.at,
                    Some((data, write.strobes, write.corrupt)),
                    if write.twice { Then::Again } else { Then::Stop },
                );
            }
            Op::Read { at, .. } | Op::Require { at, .. } => self.transfer(at, None, Then::Stop),
            Op::Poll { at, mask, value } => self.transfer(at, None, Then::Until { mask, value }),
            Op::Wait(0) | Op::Mark => {}
            Op::Wait(cycles) => self.now.activity = Activity::Wait(cycles),
            Op::Reset => {
                self.set_resets(true);
                self.now.activity = Activity::Reset(2 * RESET_CYCLES);
            }
            Op::Deadline(cycles) => self.now.deadline = Some(self.now.cycle + cycles),
            Op::Flip { ref signal, bit } => {
                self.disturb(self.index(signal, bit, 1)?, bit, 1, None)?
            }
            Op::Hold { ref signal, bit, width, value } => {
                self.disturb(self.index(signal, bit, width)?, bit, width, Some(value))?
            }
            Op::At(cycle, ref op) if cycle <= self.now.cycle => self.begin(op)?,
            Op::At(cycle, ref op) => self.now.pending.push((cycle, (**op).clone())),
        }
        Ok(())
    }

    /// The probe of this name, which must have those bits.
    pub fn index(&self, name: &str, bit: u64, width: u32) -> Result<usize> {
        let probe = self.probe(name)?;
        if !probe.is_addressable()
            || bit >= probe.bits()
            || bit % u64::from(probe.width) + u64::from(width) > probe.width.into()
        {
            bail!("bit {bit} of `{name}` cannot be forced");
        }
        Ok(self.by_name[name])
    }

    /// Holds bits of a probe at a value or, with none, inverts them once.
    pub fn disturb(&mut self, probe: usize, bit: u64, width: u32, hold: Option<u64>) -> Result<()> {
        let (wire, forcing) =
            (self.probes[probe].slice(bit, width), self.probes[probe].forcing(bit, width));
        let old = self.model.get(wire);
        let new = hold.unwrap_or(!old) & crate::spec::ones(width);
        if let Some((enable, value)) = forcing {
            self.model.set(enable, u64::MAX);
            self.model.set(value, new);
            self.now.fleeting.extend([enable, value].into_iter().filter(|_| hold.is_none()));
            self.evaluate()?;
            self.now.disturbed |= new != old;
        } else {
            self.model.set(wire, new);
            self.settle()?;
            self.now.disturbed |= self.model.get(wire) != old;
        }
        if hold.is_some() {
            self.now.held.push((wire, new));
        }
        Ok(())
    }

    /// One cycle: the clock falls and rises, and the inputs move on.
    #[inline]
    pub fn tick(&mut self, watch: &mut impl FnMut(Moment, u64, &[u8])) -> Result<()> {
        self.model.set(self.clock, 0);
        self.evaluate()?;
        for index in 0..self.looped.len() {
            if self.buses[self.looped[index]].loop_back(&mut self.model) {
                self.evaluate()?;
            }
        }
        let cycle = self.now.cycle;
        watch(Moment::BeforeEdge, cycle, self.model.state());
        let phase = match &self.now.activity {
            Activity::Transfer { bus, transfer, .. } => {
                self.buses[*bus].sample(self.model.state(), transfer, &mut self.now.reply)
            }
            _ => Phase::Done,
        };
        self.model.set(self.clock, 1);
        self.evaluate()?;
        watch(Moment::AfterEdge, cycle, self.model.state());
        self.now.cycle += 1;
        self.respond();
        self.proceed(phase);
        if !(self.now.held.is_empty()
            && self.now.fleeting.is_empty()
            && self.now.pending.is_empty())
        {
            self.keep_faults()?;
        }
        Ok(())
    }

    #[inline]
    fn respond(&mut self) {
        let model = &mut self.model;
        for responder in &self.responders {
            match *responder {
                Responder::Echo { from, to } => model.set(to, model.get(from)),
                Responder::Entropy { request, grant, data } => {
                    let granted = model.get(request) & !model.get(grant);
                    model.set(grant, granted);
                    if granted != 0 {
                        model.set(data, mix(self.seed, 1, self.now.cycle));
                    }
                }
            }
        }
        for (index, wire) in self.seeded.iter().enumerate() {
            model.set(*wire, mix(self.seed, 2 + index as u64, self.now.cycle));
        }
    }

    #[inline]
    fn proceed(&mut self, phase: Phase) {
        match &mut self.now.activity {
            Activity::Idle => {}
            Activity::Wait(1) | Activity::Reset(1) => self.now.activity = Activity::Idle,
            Activity::Wait(left) => *left -= 1,
            Activity::Reset(left) => {
                *left -= 1;
                if *left == RESET_CYCLES {
                    self.set_resets(false);
                }
            }
            Activity::Transfer { transfer, .. } if transfer.phase == phase => {}
            Activity::Transfer { bus, transfer, then, since } => {
                transfer.phase = phase;
                let reply = self.now.reply;
                let again = phase == Phase::Done
                    && match *then {
                        Then::Stop => false,
                        Then::Again => true,
                        Then::Until { mask, value } => reply.error || reply.data & mask != value,
                    };
                if again {
                    (transfer.phase, *since) = (Phase::START, self.now.cycle);
                    if matches!(then, Then::Again) {
                        *then = Then::Stop;
                    }
                }
                self.buses[*bus].drive(&mut self.model, transfer);
                if transfer.phase == Phase::Done {
                    self.now.activity = Activity::Idle;
                }
            }
        }
    }

    fn keep_faults(&mut self) -> Result<()> {
        std::mem::take(&mut self.now.fleeting)
            .into_iter()
            .for_each(|control| self.model.set(control, 0));
        let mut moved = false;
        for &(wire, value) in &self.now.held {
            if self.model.get(wire) != value {
                // A forced net's own variable shows what drives it, and writing that changes nothing.
                self.model.set(wire, value);
                moved = true;
            }
        }
        if moved {
            self.now.disturbed = true;
            self.settle()?;
        }
        let cycle = self.now.cycle;
        let due = Vec::from_iter(self.now.pending.extract_if(.., |(at, _)| *at <= cycle));
        due.iter().try_for_each(|(_, op)| self.begin(op))
    }

    /// One cycle of a list of operations, or an idle one after them.
    #[inline]
    pub fn advance(
        &mut self,
        ops: &[Op],
        watch: &mut impl FnMut(Moment, u64, &[u8]),
    ) -> Result<()> {
        while !self.is_busy()
            && let Some(op) = ops.get(self.now.next)
        {
            self.now.next += 1;
            self.begin(op)?;
        }
        self.tick(watch)
    }

    /// Performs operations from the present state.
    pub fn run<'a>(&mut self, ops: impl IntoIterator<Item = &'a Op>) -> Result<Run> {
        self.watch(ops, |_, _, _| {})
    }

    /// As [`Self::run`], showing the state twice in each cycle.
    pub fn watch<'a>(
        &mut self,
        ops: impl IntoIterator<Item = &'a Op>,
        mut watch: impl FnMut(Moment, u64, &[u8]),
    ) -> Result<Run> {
        let mut run = Run::default();
        for op in ops {
            let first = self.now.cycle;
            self.begin(op)?;
            while self.is_busy() {
                if self.now.deadline.is_some_and(|deadline| self.now.cycle >= deadline) {
                    return Ok(Run { cut_off: true, ..run });
                }
                self.tick(&mut watch)?;
                if self.now.stopped || self.now.cycle - first > BUS_TIMEOUT {
                    self.check_progress(first)?;
                }
            }
            if let Op::Require { mask, value, equal, .. } = *op
                && (self.now.reply.error || (self.now.reply.data & mask == value) != equal)
            {
                return Ok(Run { void: true, ..run });
            }
            run.ends.push((self.now.reply, self.now.cycle));
        }
        Ok(run)
    }

    #[cold]
    fn check_progress(&self, first: u64) -> Result<()> {
        // After a fault, a stop is one more thing that the fault did.
        if self.now.stopped && !self.now.disturbed {
            bail!("the design called $finish, $stop or $fatal at {}", self.model.stopped_at());
        }
        match self.now.activity {
            Activity::Transfer { transfer, since, .. } if self.now.deadline.is_none() => {
                let access = if transfer.write { "write to" } else { "read of" };
                if self.now.cycle - since > BUS_TIMEOUT {
                    bail!(
                        "the bus never answers: a {access} {:#x} waited {BUS_TIMEOUT} cycles; check `clock`, `reset` and `tie`",
                        transfer.offset
                    );
                } else if self.now.cycle - first > MAX_CYCLES {
                    bail!(
                        "a poll of {:#x} never ends: after {MAX_CYCLES} cycles it reads {:#x}",
                        transfer.offset,
                        self.now.reply.data
                    );
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// The alerts that are raised in a state, as bits of a set. Past 128, they share the last.
    pub fn raised(alerts: &[(String, Wire, u64)], state: &[u8]) -> u128 {
        let raised =
            alerts.iter().enumerate().filter(|(_, (_, wire, quiet))| wire.get(state) != *quiet);
        raised.fold(0, |set, (index, _)| set | 1 << index.min(127))
    }
}
