//! A machine with an assembly program, its data pages, and the little outside world that it has.

use std::io;

use leak_check::{Backend, Baseline, CpuLevel};

use self::layout::{CODE, DATA, FAULTY, FLAGS, REGISTERS, SANDBOX, SANDBOX_BYTES, USED, VECTORS};
use super::Assembly;
use crate::colour::{Colours, Word};
use crate::core::Tracking;
use crate::ir::{Cell, Function, Shape, mask};
use crate::machine::Machine;
use crate::memory::{PAGE, Plane, Restriction, Rights, pages_of};
use crate::x86::System;
use crate::x86::cpuid::Identity;
use crate::x86::state::{self, CF, LANES, R14, RAX, RBP, RBX, RCX, RDX, RSP};

/// Where things are.
pub mod layout {
    use crate::ir::Cell;
    use crate::x86::state::{RAX, RBX, RCX, RDI, RDX, RSI};

    /// The address of the code.
    pub const CODE: u64 = 0x2000_0000;
    /// The most bytes of code.
    pub const CODE_BYTES: u64 = 1 << 20;
    /// The address of the sandbox.
    pub const SANDBOX: u64 = 0x3000_0000;
    pub const SANDBOX_BYTES: u64 = 0x4000;

    /// In the sandbox: where the input goes, and what `r14` points to.
    pub const DATA: u64 = 0x1000;
    /// In the sandbox: what `rsp` and `rbp` point to.
    pub const STACK: u64 = 0x1ff8;
    /// In the sandbox: the page that can be made to fault.
    pub const FAULTY: u64 = 0x2000;

    pub const INPUT_BYTES: usize = 12 << 10;
    /// In an input: the words for [`INPUT_REGISTERS`].
    pub const REGISTERS: usize = 0x2000;
    pub const INPUT_REGISTERS: [Cell; 6] = [RAX, RBX, RCX, RDX, RSI, RDI];
    /// In an input: the word for the flags.
    pub const FLAGS: usize = 0x2030;
    /// The flags that an input sets.
    pub const FLAG_BITS: u64 = 0x8d7;
    /// In an input: `xmm0` to `xmm7`, 32 bytes apart.
    pub const VECTORS: usize = 0x2040;
    /// The bytes of an input that are not ignored.
    pub const USED: usize = 0x2140;
}

/// The data and registers that a run starts with.
pub type Input = [u8; layout::INPUT_BYTES];

/// Which accesses to the second data page fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultyPage {
    /// None.
    #[default]
    ReadWrite,
    /// Stores, as when the page is not writable or not yet dirty.
    ReadOnly,
    /// All, as when the page is not present or not yet accessed.
    NoAccess,
}

pub struct Sandbox {
    pub machine: Machine,
    pub faulty_page: FaultyPage,
    identity: Identity,
    /// Whether memory may have colours.
    is_coloured: bool,
}

impl Sandbox {
    /// A sandbox with no program yet.
    pub fn new(backend: Backend) -> io::Result<Self> {
        let mut machine = Machine::new()?;
        machine.set_backend(backend)?;
        machine.memory_mut().map(SANDBOX..SANDBOX + SANDBOX_BYTES, Rights::READ_WRITE, None)?;
        let identity = Identity::new(CpuLevel::new(Baseline::V2));
        Ok(Self { machine, faulty_page: FaultyPage::default(), identity, is_coloured: false })
    }

    /// Puts a program in place of the last one.
    pub fn load(&mut self, assembly: &Assembly) -> io::Result<()> {
        const INT3: u8 = 0xcc;
        let memory = self.machine.memory_mut();
        let pages = pages_of(CODE, assembly.code.len() as u64 + 1);
        memory.unmap(CODE..CODE + layout::CODE_BYTES + PAGE)?;
        memory.map(pages.clone(), Rights::READ_WRITE, None)?;
        let bytes = memory.bytes_mut(Plane::Data, CODE, pages.end - CODE).expect("just mapped");
        bytes.fill(INT3);
        bytes[..assembly.code.len()].copy_from_slice(&assembly.code);
        memory.protect(pages, Rights::READ_EXECUTE)?;
        self.machine.forget_code(true);
        Ok(())
    }

    fn plane(&mut self, plane: Plane) -> &mut [u8] {
        let bytes = self.machine.memory_mut().bytes_mut(plane, SANDBOX, SANDBOX_BYTES);
        bytes.expect("the sandbox is mapped, and not restricted yet")
    }

    /// Gets ready to run on an input.
    pub fn start(&mut self, input: &Input) {
        self.start_with(input, Tracking::Concrete, |_| {});
    }

    /// Likewise, with the bits that are set in `secret` given the secret colour.
    pub fn start_coloured(&mut self, input: &Input, secret: &Input) {
        self.start_with(input, Tracking::Coloured, |sandbox| {
            let plane = &mut sandbox.plane(Plane::Secret)[DATA as usize..][..USED];
            plane.copy_from_slice(&secret[..USED]);
            let flags = plane[FLAGS..].first_chunk_mut().expect("in the input");
            *flags = (u64::from_le_bytes(*flags) & layout::FLAG_BITS & !2).to_le_bytes();
        });
    }

    /// Likewise, where `paint` may colour the input in memory before the registers are read from it.
    pub fn start_with(&mut self, input: &Input, tracking: Tracking, paint: impl FnOnce(&mut Self)) {
        self.machine.reset(tracking);
        self.machine.memory_mut().restrict(None);
        if std::mem::replace(&mut self.is_coloured, tracking != Tracking::Concrete) {
            self.plane(Plane::Secret).fill(0);
            self.plane(Plane::Public).fill(0);
        }
        let (below, rest) = self.plane(Plane::Data).split_at_mut(DATA as usize);
        let (data, above) = rest.split_at_mut(USED);
        below.fill(0);
        data.copy_from_slice(&input[..USED]);
        above.fill(0);
        let flags = data[FLAGS..].first_chunk_mut().expect("in the input");
        *flags = (u64::from_le_bytes(*flags) & layout::FLAG_BITS | 2).to_le_bytes();
        paint(self);
        self.read_registers();
        let rights = match self.faulty_page {
            FaultyPage::ReadWrite => None,
            FaultyPage::ReadOnly => Some(Rights::READ),
            FaultyPage::NoAccess => Some(Rights::NONE),
        };
        let restriction = rights.map(|rights| Restriction { page: SANDBOX + FAULTY, rights });
        self.machine.memory_mut().restrict(restriction);
        self.machine.set_pc(CODE);
    }

    /// The word of the input at an offset, as it is in memory.
    pub fn input_word(&mut self, offset: usize) -> Word {
        self.machine.read(SANDBOX + DATA + offset as u64, 8).expect("the page is never restricted")
    }

    fn read_registers(&mut self) {
        let vectors = (0..16).map(|half: Cell| {
            let (register, lane) = (half / 2, half % 2);
            (
                VECTORS + usize::from(register * 32 + lane * 8),
                state::VECTORS + register * LANES + lane,
            )
        });
        for (offset, cell) in (REGISTERS..).step_by(8).zip(layout::INPUT_REGISTERS).chain(vectors) {
            let word = self.input_word(offset);
            self.machine.set(cell, word);
        }
        let flags = self.input_word(FLAGS);
        for flag in state::FLAGS {
            let shape = Shape::new(Function::Extract, 1).at(flag.position);
            let bit = self.machine.apply(shape, [flags, Word::plain(0), Word::plain(0)]);
            self.machine.set(flag.cell, bit);
        }
        for (cell, offset) in [(R14, DATA), (RSP, layout::STACK), (RBP, layout::STACK)] {
            self.machine.set(cell, Word::plain(SANDBOX + offset));
        }
    }

    /// Carries out an instruction that asks the outside world. False for a system call.
    ///
    /// Only registers change, and always to the same values: the time and random numbers are 0.
    pub fn answer(&mut self, what: System) -> bool {
        let machine = &mut self.machine;
        let set = |machine: &mut Machine, cells: &[Cell], values: [u32; 4], colours| {
            for (cell, value) in cells.iter().zip(values) {
                machine.set(*cell, Word::painted(value.into(), mask(32), colours));
            }
        };
        match what {
            System::Call => return false,
            System::Cpuid => {
                let [leaf, sub_leaf] = [RAX, RCX].map(|cell| machine.get(cell));
                let values = self.identity.cpuid(leaf.value as u32, sub_leaf.value as u32);
                set(machine, &[RAX, RBX, RCX, RDX], values, leaf.colours() | sub_leaf.colours());
            }
            System::Xgetbv => {
                set(machine, &[RAX, RDX], [self.identity.xgetbv() as u32, 0, 0, 0], Colours::NONE);
            }
            System::Time { processor } => {
                let cells = &[RAX, RDX, RCX][..2 + usize::from(processor)];
                set(machine, cells, [0; 4], Colours::NONE);
            }
            System::Random { cell, width } => {
                let old = machine.get(cell);
                let kept = if width == 16 { old.value & !mask(16) } else { 0 };
                let colours = if width == 16 { old.colours() } else { Colours::NONE };
                machine.set(cell, Word::painted(kept, !mask(16), colours));
                for flag in state::FLAGS.iter().filter(|flag| flag.bit & state::STATUS != 0) {
                    machine.set(flag.cell, Word::plain((flag.cell == CF).into()));
                }
            }
            System::Request(_) | System::ClientRequest => {}
        }
        true
    }
}
