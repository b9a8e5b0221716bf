//! Has Unicorn run one instruction, without touching the guest's state.
//!
//! Every address that it uses is mapped, on demand, to a page of its own memory. A load is given the
//! guest's bytes just before it happens, and a store is only noted.

use std::io;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;
use unicorn_engine::{
    Arch, Context, HookType, MemType, Mode, Prot, RegisterX86, TlbEntry, TlbType, Unicorn,
    uc_error, uc_reg_read,
};

use super::plan::{Plan, respell};
use crate::core::Core;
use crate::ir::Cell;
use crate::memory::{Memory, PAGE, Plane};
use crate::x86::Instruction;
use crate::x86::state::pack_flags;

/// The flag that makes Unicorn translate one instruction at a time, and stop after it.
pub const TRAP: u64 = 1 << 8;
const INTERRUPTS: u64 = 1 << 9;
/// The vectors of the trap after an instruction, and of an instruction that is not known.
const SINGLE_STEP: u32 = 1;
const INVALID: u32 = 6;
/// Round to nearest, all exceptions masked.
const MXCSR: u64 = 0x1f80;

pub fn describe(error: uc_error) -> io::Error {
    io::Error::other(format!("Unicorn's error {error:?}"))
}

/// An access, or as much of one as Unicorn makes at once.
#[derive(Clone, Copy)]
pub struct Piece {
    pub address: u64,
    pub size: u8,
    pub stored: Option<u64>,
}

/// What an instruction did.
#[derive(Default)]
pub struct Ran {
    pub exception: Option<u32>,
    pub pc: u64,
    pub rflags: u64,
    pub results: Vec<(Cell, u64)>,
    pub pieces: Vec<Piece>,
}

/// Pages of Unicorn's memory, handed out in order.
struct Pool {
    start: u64,
    /// The guest's page that each stands for.
    pages: Vec<u64>,
    frames: FxHashMap<u64, u64>,
}

impl Pool {
    const PAGES: u64 = 8192;
    /// More pages than one instruction can use.
    const SPARE: u64 = 16;

    fn new(start: u64) -> Self {
        Self { start, pages: Vec::new(), frames: FxHashMap::default() }
    }

    fn is_full(&self) -> bool {
        self.pages.len() as u64 + Self::SPARE > Self::PAGES
    }

    fn physical(&mut self, address: u64) -> u64 {
        let frame = self.frames.entry(address / PAGE).or_insert_with(|| {
            self.pages.push(address & !(PAGE - 1));
            self.start + (self.pages.len() as u64 - 1) * PAGE
        });
        *frame + address % PAGE
    }

    fn guest(&self, physical: u64) -> u64 {
        self.pages[((physical - self.start) / PAGE) as usize] + physical % PAGE
    }

    /// Where bytes at an address go: those on its page, and the rest.
    fn places<'a>(&mut self, address: u64, bytes: &'a [u8]) -> [(u64, &'a [u8]); 2] {
        let (first, rest) = bytes.split_at(bytes.len().min((PAGE - address % PAGE) as usize));
        let next = address.wrapping_add(first.len() as u64);
        [
            (self.physical(address), first),
            (if rest.is_empty() { 0 } else { self.physical(next) }, rest),
        ]
    }
}

/// What the hooks share.
struct Bus {
    code: Pool,
    data: Pool,
    /// The machine, only while an instruction runs.
    core: Option<NonNull<Core>>,
    pieces: Vec<Piece>,
    vector: Option<u32>,
}

fn write(unicorn: &mut Unicorn<Bus>, places: [(u64, &[u8]); 2]) -> Result<(), uc_error> {
    let mut used = places.into_iter().filter(|(_, bytes)| !bytes.is_empty());
    used.try_for_each(|(physical, bytes)| unicorn.mem_write(physical, bytes))
}

fn on_access(unicorn: &mut Unicorn<Bus>, kind: MemType, at: u64, size: usize, value: i64) -> bool {
    let bus = unicorn.get_data_mut();
    let (address, size) = (bus.data.guest(at), size.min(8) as u8);
    let stored = (kind == MemType::WRITE).then_some(value.cast_unsigned());
    bus.pieces.push(Piece { address, size, stored });
    let Some(mut core) = bus.core.filter(|_| stored.is_none()) else { return true };
    // SAFETY: `Engine::run` lends its exclusive reference for as long as Unicorn runs.
    let core = unsafe { core.as_mut() };
    let value = core.read::<false>(address, size).map(|word| word.value).unwrap_or_else(|_| {
        // The part of a load that is too wide, and can be read, may be all that is used.
        let byte = |at| core.memory.read(Plane::Data, address.wrapping_add(at), 1).unwrap_or(0);
        (0..size.into()).fold(0, |value, at| value | byte(at) << (8 * at))
    });
    let bytes = value.to_le_bytes();
    let places = bus.data.places(address, &bytes[..size.into()]);
    write(unicorn, places).is_ok()
}

fn on_miss(unicorn: &mut Unicorn<Bus>, page: u64, kind: MemType) -> Option<TlbEntry> {
    let bus = unicorn.get_data_mut();
    Some(match kind {
        MemType::FETCH => TlbEntry { paddr: bus.code.physical(page), perms: Prot::EXEC },
        _ => TlbEntry { paddr: bus.data.physical(page), perms: Prot::READ | Prot::WRITE },
    })
}

pub struct Engine {
    /// The state at the start. After an exception, Unicorn would take the next for a double fault.
    fresh: Context,
    unicorn: Unicorn<'static, Bus>,
    /// Whether Unicorn may remember pages of an earlier program.
    is_stale: bool,
}

impl Engine {
    pub fn new() -> Result<Self, uc_error> {
        let size = Pool::PAGES * PAGE;
        let (code, data) = (Pool::new(size), Pool::new(2 * size));
        let bus = Bus { code, data, core: None, pieces: Vec::new(), vector: None };
        let mut unicorn = Unicorn::new_with_data(Arch::X86, Mode::MODE_64, bus)?;
        unicorn.ctl_set_tlb_type(TlbType::VIRTUAL)?;
        // Otherwise each start has an end address, whose page is translated anew every time.
        unicorn.ctl_exits_enable()?;
        unicorn.mem_map(size, size, Prot::ALL)?;
        unicorn.mem_map(2 * size, size, Prot::READ | Prot::WRITE)?;
        // A range that ends before it starts is every address.
        unicorn.add_tlb_hook(1, 0, on_miss)?;
        unicorn.add_mem_hook(HookType::MEM_READ | HookType::MEM_WRITE, 1, 0, on_access)?;
        unicorn.add_intr_hook(|unicorn, vector| {
            unicorn.get_data_mut().vector = Some(vector);
            _ = unicorn.emu_stop();
        })?;
        unicorn.reg_write(RegisterX86::MXCSR, MXCSR)?;
        Ok(Self { fresh: unicorn.context_init()?, unicorn, is_stale: false })
    }

    /// Whether its pages are used up, so that a new engine is needed.
    pub fn is_full(&self) -> bool {
        let Bus { code, data, .. } = self.unicorn.get_data();
        code.is_full() || data.is_full()
    }

    /// New code gets new pages, which is much quicker than dropping the old translations.
    pub fn forget_code(&mut self) {
        self.unicorn.get_data_mut().code.frames.clear();
        self.is_stale = true;
    }

    pub fn add_code(&mut self, memory: &Memory, instruction: &Instruction) -> Result<(), uc_error> {
        if std::mem::take(&mut self.is_stale) {
            self.unicorn.ctl_flush_tlb()?;
        }
        let (start, length) = (instruction.address(), instruction.decoded.len() as u64);
        let bytes = memory.bytes(Plane::Data, start, length).ok_or(uc_error::FETCH_UNMAPPED)?;
        let bytes = respell(&instruction.decoded, bytes.to_vec());
        let places = self.unicorn.get_data_mut().code.places(start, &bytes);
        write(&mut self.unicorn, places)
    }

    pub fn run(&mut self, core: &mut Core, plan: &Plan, ran: &mut Ran) -> Result<(), uc_error> {
        let (unicorn, values) = (&mut self.unicorn, &core.cpu.registers.value);
        for slot in &plan.inputs {
            let lanes = [0, 1].map(|lane| values[usize::from(slot.cell) + lane].to_le_bytes());
            unicorn.reg_write_long(slot.id, &lanes.as_flattened()[..8 * slot.lanes])?;
        }
        unicorn.reg_write(RegisterX86::RFLAGS, pack_flags(values) | TRAP | INTERRUPTS)?;

        let bus = unicorn.get_data_mut();
        bus.pieces.clear();
        (bus.core, bus.vector) = (Some(NonNull::from_mut(core)), None);
        let result = unicorn.emu_start(plan.address, 0, 0, 0);
        let bus = unicorn.get_data_mut();
        bus.core = None;
        std::mem::swap(&mut bus.pieces, &mut ran.pieces);
        ran.exception = match result {
            Err(uc_error::INSN_INVALID) => Some(INVALID),
            _ => result.map(|()| bus.vector.filter(|vector| *vector != SINGLE_STEP))?,
        };
        if ran.exception.is_some() {
            return unicorn.context_restore(&self.fresh);
        }

        ran.pc = unicorn.reg_read(RegisterX86::RIP)?;
        if plan.flags != 0 {
            ran.rflags = unicorn.reg_read(RegisterX86::RFLAGS)?;
        }
        ran.results.clear();
        for slot in &plan.outputs {
            let mut lanes = [0u64; 2];
            // SAFETY: a live engine, and room for the widest register that a slot names.
            let read =
                unsafe { uc_reg_read(unicorn.get_handle(), slot.id, (&raw mut lanes).cast()) };
            Result::from(read)?;
            ran.results.extend((slot.cell..).zip(lanes).take(slot.lanes));
        }
        Ok(())
    }
}
