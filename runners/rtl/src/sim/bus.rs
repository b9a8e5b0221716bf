//! The managers of TL-UL, APB, AHB-Lite and AXI4-Lite, one transfer at a time.
//!
//! Each is a state machine. [`Bus::sample`] looks at the signals just before a rising edge, and
//! [`Bus::drive`] sets the inputs just after it.

use super::model::{Model, Wire};
use crate::Protocol;
use crate::harness::{BusPort, Pin};
use crate::spec::ones;

const TL_PUT_FULL: u64 = 0;
const TL_PUT_PARTIAL: u64 = 1;
const TL_GET: u64 = 4;
const AHB_NONSEQ: u64 = 2;
/// A privileged data access, which AHB's specification recommends where a manager cannot tell.
const AHB_PROT: u64 = 0b0011;

/// The bits that byte strobes select.
pub(crate) fn enabled_bits(strobes: u8) -> u64 {
    (0..8).filter(|byte| strobes >> byte & 1 == 1).fold(0, |bits, byte| bits | 0xff << (8 * byte))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reply {
    pub data: u64,
    pub error: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// TL-UL's A channel, APB's set-up, AHB's address phase; on AXI, the channels that still wait.
    Request {
        address: bool,
        data: bool,
    },
    Response,
    Done,
}

impl Phase {
    pub const START: Self = Self::Request { address: true, data: true };
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transfer {
    pub offset: u64,
    pub write: bool,
    pub data: u64,
    pub strobes: u8,
    pub corrupt: Option<u32>,
    pub phase: Phase,
}

/// A port's wires. One that the protocol or the design lacks has no width.
pub(crate) struct Bus {
    protocol: Protocol,
    /// The bytes in one access, and on the data lines.
    unit: u32,
    lanes: u32,
    /// The address bits that the port leaves out.
    dropped: u32,
    valid: Wire,
    address: Wire,
    write: Wire,
    size: Wire,
    strobes: Wire,
    ready: Wire,
    /// `penable`, `hsel` or `wvalid`.
    second: Wire,
    /// `hready`, or `wready`.
    second_ready: Wire,
    answered: Wire,
    error: Wire,
    denied: Wire,
    read_valid: Wire,
    read_address: Wire,
    read_ready: Wire,
    read_answered: Wire,
    read_error: Wire,
    /// By lanes of one access.
    write_data: Vec<Wire>,
    read_data: Vec<Wire>,
    integrity: [Wire; 2],
    /// Inputs that never change.
    constant: Vec<(Wire, u64)>,
}

impl Bus {
    pub fn new(port: &BusPort, unit: u32, place: impl Fn(&Pin) -> u64) -> Self {
        let wire =
            |pin: Option<&Pin>| pin.map_or(Wire::default(), |pin| Wire::new(place(pin), pin.width));
        // A port has one protocol, so at most one of the names is there.
        let input = |names: &[&str]| wire(names.iter().find_map(|name| port.inputs.get(*name)));
        let output = |names: &[&str]| wire(names.iter().find_map(|name| port.outputs.get(*name)));
        let lanes = (port.data_width() / 8).max(1);
        let split = |whole: Wire| {
            (0..lanes / unit)
                .map(|lane| {
                    Wire::new(whole.bit() + u64::from(lane * unit * 8), whole.width.min(unit * 8))
                })
                .collect()
        };
        let size = u64::from(unit.ilog2());
        let constant = [
            ("dready", 1),
            ("bready", 1),
            ("rready", 1),
            ("wlast", 1),
            ("hprot", AHB_PROT),
            ("awsize", size),
            ("arsize", size),
            ("hreadyin", 1),
            ("hready", 1),
        ];
        Self {
            protocol: port.protocol,
            unit,
            lanes,
            dropped: port.address().low,
            valid: input(&["avalid", "psel", "htrans", "awvalid"]),
            address: wire(Some(port.address())),
            write: input(&["aopcode", "pwrite", "hwrite"]),
            size: input(&["asize", "hsize"]),
            strobes: input(&["amask", "pstrb", "hwstrb", "wstrb"]),
            ready: output(&["aready", "pready", "hreadyout", "hready", "awready"]),
            second: input(&["penable", "hsel", "wvalid"]),
            second_ready: if port.protocol == Protocol::AhbLite {
                input(&["hready", "hreadyin"])
            } else {
                output(&["wready"])
            },
            answered: output(&["dvalid", "bvalid"]),
            error: output(&["derror", "pslverr", "hresp", "bresp"]),
            denied: output(&["ddenied"]),
            read_valid: input(&["arvalid"]),
            read_address: input(&["araddr"]),
            read_ready: output(&["arready"]),
            read_answered: output(&["rvalid"]),
            read_error: output(&["rresp"]),
            write_data: split(input(&["adata", "pwdata", "hwdata", "wdata"])),
            read_data: split(output(&["ddata", "prdata", "hrdata", "rdata"])),
            integrity: [input(&["ausercmdintg"]), input(&["auserdataintg"])],
            constant: constant.map(|(name, value)| (input(&[name]), value)).into(),
        }
    }

    pub(super) fn rest(&self, model: &mut Model) {
        self.constant.iter().for_each(|&(wire, value)| model.set(wire, value));
    }

    pub(super) fn all_strobes(&self) -> u8 {
        ones(self.unit) as u8
    }

    pub fn integrity_bits(&self) -> u32 {
        self.integrity[0].width + self.integrity[1].width
    }

    /// The strobes, other than all and none, that this port can express.
    pub fn partial_strobes(&self) -> Vec<u8> {
        let all = self.all_strobes();
        let aligned = |strobes: &u8| {
            let (count, first) = (strobes.count_ones(), strobes.trailing_zeros());
            count.is_power_of_two()
                && first % count == 0
                && u64::from(strobes >> first) == ones(count)
        };
        match (self.strobes.width, self.protocol, self.size.width) {
            (1.., ..) => (1..all).collect(),
            (0, Protocol::AhbLite, 1..) => (1..all).filter(aligned).collect(),
            _ => Vec::new(),
        }
    }

    /// Whether a write can have no strobe at all.
    pub fn has_strobes(&self) -> bool {
        self.strobes.width > 0
    }

    #[inline]
    fn lane(&self, transfer: &Transfer) -> usize {
        if self.lanes == self.unit {
            0
        } else {
            (transfer.offset % u64::from(self.lanes)) as usize / self.unit as usize
        }
    }

    /// Sets the inputs for the transfer's phase. Lines that carry nothing are 0.
    #[inline]
    pub(super) fn drive(&self, model: &mut Model, transfer: &Transfer) {
        let Transfer { offset, write, phase, .. } = *transfer;
        let (requesting, active) = (matches!(phase, Phase::Request { .. }), phase != Phase::Done);
        let when = |condition: bool, value: u64| if condition { value } else { 0 };
        let (lane, size) = (self.lane(transfer), u64::from(self.unit.ilog2()));
        let strobes = u64::from(transfer.strobes) << (lane as u32 * self.unit);
        let address = offset >> self.dropped;
        let data_is_driven = match self.protocol {
            Protocol::Tlul => {
                let put = if u64::from(transfer.strobes) == ones(self.unit) {
                    TL_PUT_FULL
                } else {
                    TL_PUT_PARTIAL
                };
                model.set(self.valid, requesting.into());
                model.set(self.write, when(requesting, if write { put } else { TL_GET }));
                model.set(self.address, when(requesting, address));
                model.set(self.size, when(requesting, size));
                model.set(self.strobes, when(requesting, strobes));
                if let Some(bit) = transfer.corrupt {
                    model.set(self.integrity[0], when(requesting, 1 << bit));
                    model.set(
                        self.integrity[1],
                        when(requesting, 1 << bit >> self.integrity[0].width),
                    );
                }
                requesting
            }
            Protocol::Apb => {
                model.set(self.valid, active.into());
                model.set(self.second, (phase == Phase::Response).into());
                model.set(self.write, when(active, write.into()));
                model.set(self.address, when(active, address));
                model.set(self.strobes, when(active && write, strobes));
                active
            }
            Protocol::AhbLite => {
                // Without `hwstrb`, a narrow write is a smaller transfer at a later byte.
                let narrow = self.strobes.width == 0 && write;
                let (skip, size) = if narrow {
                    (
                        transfer.strobes.trailing_zeros(),
                        transfer.strobes.count_ones().max(1).ilog2().into(),
                    )
                } else {
                    (0, size)
                };
                model.set(self.valid, when(requesting, AHB_NONSEQ));
                model.set(self.second, requesting.into());
                model.set(self.write, when(requesting, write.into()));
                model.set(
                    self.address,
                    when(requesting, (offset + u64::from(skip)) >> self.dropped),
                );
                model.set(self.size, when(requesting, size));
                model.set(self.strobes, when(phase == Phase::Response && write, strobes));
                phase == Phase::Response
            }
            Protocol::Axi4Lite | Protocol::None => {
                let (waiting, data) = if let Phase::Request { address, data } = phase {
                    (address, data && write)
                } else {
                    (false, false)
                };
                let (valid, lines) = if write {
                    (self.valid, self.address)
                } else {
                    (self.read_valid, self.read_address)
                };
                model.set(valid, waiting.into());
                model.set(lines, when(waiting, address));
                model.set(self.second, data.into());
                model.set(self.strobes, when(data, strobes));
                data
            }
        };
        model.set(self.write_data[lane], when(data_is_driven && write, transfer.data));
    }

    /// With one subordinate, AHB's `hready` is its own `hreadyout`. True if that changed an input.
    #[inline]
    pub(super) fn loop_back(&self, model: &mut Model) -> bool {
        let ready = self.ready.width == 0 || model.get(self.ready) == 1;
        let stale = self.second_ready.width > 0 && model.get(self.second_ready) != u64::from(ready);
        if stale {
            model.set(self.second_ready, ready.into());
        }
        stale
    }

    pub(super) fn loops_back(&self) -> bool {
        self.protocol == Protocol::AhbLite
    }

    /// The phase after the coming edge. `reply` is set when that is the last.
    #[inline]
    pub(super) fn sample(&self, state: &[u8], transfer: &Transfer, reply: &mut Reply) -> Phase {
        let high = |wire: Wire| wire.width == 0 || wire.get(state) == 1;
        let (next, error) = match (self.protocol, transfer.phase) {
            (_, Phase::Done) => return Phase::Done,
            (Protocol::Tlul, phase @ Phase::Request { .. })
            | (Protocol::Apb, phase @ Phase::Response)
            | (Protocol::AhbLite, phase)
                if !high(self.ready) =>
            {
                return phase;
            }
            // TL-UL may answer in the cycle that accepts.
            (Protocol::Tlul, _) if high(self.answered) => {
                (Phase::Done, self.error.get(state) | self.denied.get(state))
            }
            (Protocol::Tlul, _) | (Protocol::Apb | Protocol::AhbLite, Phase::Request { .. }) => {
                return Phase::Response;
            }
            (Protocol::Apb | Protocol::AhbLite, _) => (Phase::Done, self.error.get(state)),
            (_, phase) => {
                let (ready, answered, error) = match transfer.write {
                    true => (self.ready, self.answered, self.error),
                    false => (self.read_ready, self.read_answered, self.read_error),
                };
                if let Phase::Request { address, data } = phase {
                    let (address, data) = (
                        address && !high(ready),
                        data && transfer.write && !high(self.second_ready),
                    );
                    if address || data {
                        return Phase::Request { address, data };
                    }
                }
                // SLVERR and DECERR have the upper bit set.
                (if high(answered) { Phase::Done } else { Phase::Response }, error.get(state) >> 1)
            }
        };
        if next == Phase::Done {
            *reply = Reply {
                data: if transfer.write {
                    0
                } else {
                    self.read_data[self.lane(transfer)].get(state)
                },
                error: error != 0,
            };
        }
        next
    }
}
