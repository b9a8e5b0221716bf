//! A flop, memory or net of the running design.

use leak_check::Location;

use super::model::{Model, Wire};
use crate::harness::HARNESS;
use crate::netlist::{INSTANCE, Role, Variable, storage};

#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub name: String,
    pub location: Location,
    /// Of one element.
    pub width: u32,
    pub elements: u64,
    pub is_flop: bool,
    first: u64,
    /// The first bits of a forceable net's enable and value.
    force: Option<(u64, u64)>,
}

impl Probe {
    /// None if the model no longer has the variable.
    pub(super) fn find(model: &Model, variable: &Variable) -> Option<Self> {
        let path = format!("{HARNESS}.{INSTANCE}.{}", variable.signal);
        let (scope, name) = path.rsplit_once('.')?;
        let (is_flop, part) = (variable.role == Role::Flop, &variable.part);
        let start = model.find(scope, name)?;
        let control =
            |suffix: &str| Some(model.find(scope, &format!("{name}__Vforce{suffix}"))? + part.bit);
        Some(Self {
            name: part.name.clone(),
            location: variable.location.clone(),
            width: part.width,
            elements: part.elements,
            is_flop,
            first: if is_flop { model.storage(start) } else { start } + part.bit,
            force: control("En").zip(control("Val")).filter(|_| !is_flop),
        })
    }

    pub fn bits(&self) -> u64 {
        u64::from(self.width) * self.elements
    }

    /// Whether a fault can be put into it.
    pub fn is_addressable(&self) -> bool {
        self.is_flop || self.force.is_some()
    }

    fn offset(&self, bit: u64) -> u64 {
        let width = u64::from(self.width);
        bit / width * storage(self.width) * 8 + bit % width
    }

    /// Some of its bits, counted through all elements.
    pub fn slice(&self, bit: u64, width: u32) -> Wire {
        Wire::new(self.first + self.offset(bit), width)
    }

    /// The wires that force those bits of a net: the enable, and the value.
    pub(super) fn forcing(&self, bit: u64, width: u32) -> Option<(Wire, Wire)> {
        self.force.map(|(enable, value)| {
            (
                Wire::new(enable + self.offset(bit), width),
                Wire::new(value + self.offset(bit), width),
            )
        })
    }

    /// All of it, each wire with the number of its first bit.
    pub fn wires(&self) -> impl Iterator<Item = (u64, Wire)> + '_ {
        (0..self.elements).flat_map(move |element| {
            let start = element * u64::from(self.width);
            (start..).step_by(64).zip(Wire::split(self.first + self.offset(start), self.width))
        })
    }

    pub fn value(&self, state: &[u8]) -> Vec<u64> {
        self.wires().map(|(_, wire)| wire.get(state)).collect()
    }

    /// The bits in which two states differ.
    pub fn differences<'a>(&'a self, a: &'a [u8], b: &'a [u8]) -> impl Iterator<Item = u64> + 'a {
        self.wires().flat_map(|(first, wire)| {
            let rest = |bits: &u64| Some(bits & (bits - 1)).filter(|rest| *rest != 0);
            let differing = Some(wire.get(a) ^ wire.get(b)).filter(|bits| *bits != 0);
            std::iter::successors(differing, rest)
                .map(move |bits| first + u64::from(bits.trailing_zeros()))
        })
    }
}
