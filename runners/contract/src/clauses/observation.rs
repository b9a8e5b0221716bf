//! Observation clauses: what an attacker sees of a run.

use leak_check::LeakKind;
use leak_machine::ir::Unit;
use leak_machine::{Event, Sight, Sights};

use super::Clause;

const LINE: u64 = 64;

/// How much of an address shows, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grain {
    Hidden,
    /// Its cache line.
    Line,
    /// Its cache line, and that of the address plus the size.
    Lines,
    Byte,
}

impl Grain {
    /// What shows of an address at which `size` bytes are accessed.
    #[inline(always)]
    pub fn of(self, kind: LeakKind, size: u8) -> Option<Seen> {
        let (mask, reach) = match self {
            Self::Hidden => return None,
            Self::Line => (!(LINE - 1), 0),
            Self::Lines => (!(LINE - 1), size),
            Self::Byte => (u64::MAX, 0),
        };
        Some(Seen { kind, mask, reach })
    }
}

/// The part of an event's value that an attacker sees: `value & mask` and `(value + reach) & mask`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub kind: LeakKind,
    pub mask: u64,
    pub reach: u8,
}

impl Seen {
    const fn whole(kind: LeakKind) -> Self {
        Self { kind, mask: u64::MAX, reach: 0 }
    }

    /// Two values look the same if this is equal for them.
    #[inline(always)]
    pub fn of(self, value: u64) -> [u64; 2] {
        [value & self.mask, value.wrapping_add(self.reach.into()) & self.mask]
    }

    /// Whether a change to these bits of the value can show.
    pub fn covers(self, bits: u64) -> bool {
        bits & self.mask != 0 || (bits != 0 && self.reach != 0)
    }
}

/// What an attacker sees. Several clauses together show what any of them does, once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// The address of each instruction.
    pub pc: Grain,
    pub loads: Grain,
    /// Stores on the real path.
    pub stores: Grain,
    /// Stores on a wrong path.
    pub transient_stores: Grain,
    /// The data that each load gives.
    pub values: bool,
    /// The registers that the run starts with.
    pub registers: bool,
    /// The source and target of indirect jumps, calls and returns.
    pub targets: bool,
    /// The operands of divisions.
    pub divider: bool,
    /// The operands of multiplications.
    pub multiplier: bool,
}

const NOTHING: View = View::addresses(Grain::Hidden);
const CT: View = View::addresses(Grain::Byte);
const MEMORY: View = View { pc: Grain::Hidden, ..CT };

/// The observation clauses.
pub static OBSERVATION: &[Clause<View>] = &[
    Clause::new("none", "nothing", NOTHING),
    Clause::new("pc", "the address of every instruction", View { pc: Grain::Byte, ..NOTHING }),
    Clause::new("memory", "the address of every load and store", MEMORY),
    Clause::new("l1d", "the same as `memory`", MEMORY),
    Clause::new("ct", "`pc` and `memory`", CT).or("loads+stores+pc"),
    Clause::new(
        "ct-nonspecstore",
        "`ct`, without the stores on a wrong path",
        View { transient_stores: Grain::Hidden, ..CT },
    ),
    Clause::new("ctr", "`ct`, after the initial registers", View { registers: true, ..CT }),
    Clause::new(
        "arch",
        "`ctr`, and the value of every load",
        View { registers: true, values: true, ..CT },
    ),
    Clause::new("tct", "`ct`, rounded down to 64 bytes", View::addresses(Grain::Line)),
    Clause::new(
        "tcto",
        "`tct`, and the line of address + size where that is another",
        View::addresses(Grain::Lines),
    ),
    Clause::new(
        "ind",
        "the source and target of indirect jumps, calls and returns",
        View { targets: true, ..NOTHING },
    ),
    Clause::new("div", "the operands of divisions", View { divider: true, ..NOTHING }),
    Clause::new("mul", "the operands of multiplications", View { multiplier: true, ..NOTHING }),
];

impl View {
    const fn addresses(grain: Grain) -> Self {
        Self {
            pc: grain,
            loads: grain,
            stores: grain,
            transient_stores: grain,
            values: false,
            registers: false,
            targets: false,
            divider: false,
            multiplier: false,
        }
    }

    /// All that any of the views shows.
    pub(crate) fn union(views: impl IntoIterator<Item = Self>) -> Self {
        views.into_iter().fold(NOTHING, |a, b| Self {
            pc: a.pc.max(b.pc),
            loads: a.loads.max(b.loads),
            stores: a.stores.max(b.stores),
            transient_stores: a.transient_stores.max(b.transient_stores),
            values: a.values | b.values,
            registers: a.registers | b.registers,
            targets: a.targets | b.targets,
            divider: a.divider | b.divider,
            multiplier: a.multiplier | b.multiplier,
        })
    }

    /// The events that the machine must be asked for.
    pub fn sights(&self) -> Sights {
        Sights { divider: self.divider, multiplier: self.multiplier, values: self.values }
    }

    /// What shows of an event, on the real path or a `transient` one.
    ///
    /// A branch counts as seen wherever any part of `pc` is. One that is not seen may still show
    /// through what follows it.
    #[inline(always)]
    pub fn sees(&self, event: &Event, transient: bool) -> Option<Seen> {
        use LeakKind::{Address, Branch, Latency, Value};
        let control = self.pc != Grain::Hidden;
        match event.sight {
            Sight::Load => self.loads.of(Address, event.size),
            Sight::Store if transient => self.transient_stores.of(Address, event.size),
            Sight::Store => self.stores.of(Address, event.size),
            Sight::Branch | Sight::Trap => control.then_some(Seen::whole(Branch)),
            Sight::Target(_) => (control || self.targets).then_some(Seen::whole(Branch)),
            Sight::Shape if self.loads != Grain::Hidden => Some(Seen::whole(Address)),
            Sight::Shape => control.then_some(Seen::whole(Branch)),
            Sight::Operand(Unit::Divider) => self.divider.then_some(Seen::whole(Latency)),
            Sight::Operand(Unit::Multiplier) => self.multiplier.then_some(Seen::whole(Latency)),
            Sight::Value => self.values.then_some(Seen::whole(Value)),
            Sight::Unbounded | Sight::Assumption | Sight::Marker => None,
        }
    }
}
