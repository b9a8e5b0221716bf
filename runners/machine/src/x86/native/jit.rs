//! Compiles the code that runs often, once for each pattern of colours that it meets, and chains it.

use std::mem::offset_of;

use iced_x86::{Code as Opcode, Instruction as Host, Register};

use super::assemble::{Link, value_of};
use super::compile::{Compiler, SPILLED_RAX, SPILLED_RCX, net_writes};
use super::record::{Planes, Recording, Step};
use super::{ALL_BYTES, BLOCKS, Context, Cpu};
use crate::core::Core;
use crate::ir::{Cell, Fault};
use crate::memory::{Plane, WINDOW};
use crate::x86::Flow;
use crate::x86::code::{Code, Index};
use crate::x86::state::{cell_of, pack_flags, unpack_flags};

/// How often the interpreter runs a block before it is compiled. Compiling costs about as much.
const HOT: u32 = 12;
/// The most patterns of colour that one block is compiled for.
const MAX_VERSIONS: u8 = 32;
/// Entering compiled code costs as much as interpreting this many instructions.
const WORTH_ENTERING: usize = 4;
/// More than any block's code takes.
const BLOCK_LIMIT: u64 = 1 << 20;
const ARCH_SET_GS: libc::c_long = 0x1001;

/// Which colours compiled code handles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Colourless,
    /// Nothing has the public colour yet.
    SecretOnly,
    Both,
    /// It runs only what touches no colour, so that nothing is blurred.
    CleanOnly,
}

impl Mode {
    pub(super) const COUNT: usize = 4;

    pub(super) fn planes(self) -> usize {
        (self as usize).min(2)
    }
}

/// Why compiled code returned.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    /// An indirect jump's destination is not in the table.
    Indirect,
    /// A direct jump's target is not linked.
    Chain {
        target: u64,
    },
    /// No version of the block expects these colours.
    Mismatch {
        block: usize,
    },
    /// A load in the middle of the block found other colours.
    Side {
        block: usize,
        step: usize,
        taken: u32,
    },
    NoFuel {
        block: usize,
    },
}

/// The code that every block uses.
#[derive(Clone, Copy, Default)]
pub(super) struct Stubs {
    /// Table entries count from here, so that an empty one lands here.
    pub unknown_destination: u64,
    pub exit: u64,
    enter: u64,
    end: u64,
}

/// An address at which compiled code may start.
#[derive(Clone, Copy, Default)]
struct Head {
    /// The first version, which falls through to the others; or 0.
    entry: u64,
    /// The exit that the last version takes when its colours do not match.
    last_mismatch: Option<u32>,
    heat: u32,
    /// How often it has been compiled or found not to be worth it.
    attempts: u8,
}

struct Block {
    guards: Vec<(Cell, Planes)>,
    steps: Vec<Step>,
    /// The host address of each step.
    starts: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Jit {
    stubs: Stubs,
    cursor: u64,
    heads: [Vec<Head>; Mode::COUNT],
    blocks: Vec<Block>,
    exits: Vec<(Exit, Link)>,
    /// The entries in use in the tables of indirect destinations.
    landings: Vec<(Mode, u16)>,
    recording: Recording,
    /// What [`crate::memory::Memory::constants_changed`] was when the coloured code was compiled.
    constants: u64,
}

/// The registers that this CPU has, in their widest form.
fn host_registers() -> impl Iterator<Item = Register> {
    let (first, vectors, masks) = if is_x86_feature_detected!("avx512bw") {
        (Register::ZMM0, 32, 8)
    } else if is_x86_feature_detected!("avx") {
        (Register::YMM0, 16, 0)
    } else {
        (Register::XMM0, 16, 0)
    };
    [(first, vectors), (Register::K0, masks), (Register::RAX, 16)]
        .into_iter()
        .flat_map(|(first, count)| (0..count).map(move |n: u32| first + n))
}

fn stubs(cpu: &mut Cpu) -> Stubs {
    let place =
        |register| value_of(cell_of(register).expect("every register of the CPU has a cell"));
    let unknown_destination = cpu.address(BLOCKS);
    let mut code = cpu.assembler(unknown_destination);
    code.load(Register::RAX, SPILLED_RAX);
    code.load(Register::RCX, SPILLED_RCX);
    code.emit(Host::with2(Opcode::Mov_rm32_imm32, code.field(offset_of!(Context, exit)), 0));
    let exit = code.here();
    host_registers().for_each(|register| code.store(place(register), register));
    code.store_flags();
    code.epilogue(cpu.leave);
    let enter = code.here();
    code.prologue();
    code.load_flags();
    host_registers().for_each(|register| code.load(register, place(register)));
    code.emit(Host::with1(Opcode::Jmp_rm64, code.field(offset_of!(Context, target))));
    Stubs { unknown_destination, exit, enter, end: cpu.install(code) }
}

/// Points this thread's `gs` midway between the planes of colour.
fn set_segment() {
    thread_local! {
        static SET: () = {
            // SAFETY: Linux programs on x86-64 leave `gs` unused.
            let result = unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, Plane::Secret.offset() + WINDOW / 2) };
            assert_eq!(result, 0, "the kernel refuses to set the `gs` segment");
        };
    }
    SET.with(|()| ());
}

impl Jit {
    /// Forgets all compiled code, and how often anything ran.
    pub fn flush(&mut self, cpu: &mut Cpu) {
        self.cursor = self.stubs.end;
        self.heads.iter_mut().for_each(Vec::clear);
        self.blocks.clear();
        self.exits.clear();
        self.landings
            .drain(..)
            .for_each(|(mode, slot)| cpu.indirect[mode as usize][usize::from(slot)] = 0);
    }

    /// Makes sure that no compiled code runs an instruction.
    pub fn exclude(&mut self, cpu: &mut Cpu, index: Index) {
        if self.blocks.iter().flat_map(|block| &block.steps).any(|step| step.index == index) {
            self.flush(cpu);
        }
    }

    #[inline(always)]
    fn head(&mut self, mode: Mode, index: Index, code: &Code) -> &mut Head {
        let heads = &mut self.heads[mode as usize];
        if heads.len() <= index as usize {
            heads.resize(code.len(), Head::default());
        }
        &mut heads[index as usize]
    }

    /// Runs compiled code from `core.pc`, which is instruction `index`, for as long as there is some.
    /// Gives the instruction that the interpreter must run next.
    #[inline(always)]
    pub fn accelerate(
        &mut self,
        core: &mut Core,
        code: &mut Code,
        mode: Mode,
        index: Index,
    ) -> Result<Index, Fault> {
        let head = self.head(mode, index, code);
        if head.entry == 0 && head.heat < HOT << head.attempts.min(16) {
            head.heat += 1;
            return Ok(index);
        }
        self.run_hot(core, code, mode, index)
    }

    fn run_hot(
        &mut self,
        core: &mut Core,
        code: &mut Code,
        mode: Mode,
        mut index: Index,
    ) -> Result<Index, Fault> {
        if mode != Mode::Colourless && self.constants != core.memory.constants_changed() {
            self.constants = core.memory.constants_changed();
            self.flush(&mut core.cpu);
        }
        if self.stubs.end == 0 {
            self.stubs = stubs(&mut core.cpu);
            self.cursor = self.stubs.end;
        }
        set_segment();
        loop {
            if self.cursor + BLOCK_LIMIT > core.cpu.address(ALL_BYTES) {
                self.flush(&mut core.cpu);
            }
            let entry = self.head(mode, index, code).entry;
            if entry != 0 {
                let exit = self.enter(core, code, entry)?;
                index = self.resume(core, code, mode, exit)?;
                match self.exits[exit].0 {
                    Exit::NoFuel { .. } => return Ok(index),
                    Exit::Mismatch { .. } => {}
                    _ => continue,
                }
            }
            let head = self.head(mode, index, code);
            head.heat += 1;
            let patience = if head.entry == 0 { head.attempts.min(16) } else { head.attempts / 4 };
            if head.heat <= HOT << patience || (head.entry != 0 && head.attempts >= MAX_VERSIONS) {
                return Ok(index);
            }
            (head.heat, head.attempts) = (0, head.attempts.saturating_add(1));
            let before = core.executed;
            index = self.compile(core, code, mode, index)?;
            if core.executed == before {
                return Ok(index);
            }
        }
    }

    /// Runs compiled code, and gives the number of the exit that it took.
    fn enter(&mut self, core: &mut Core, code: &Code, entry: u64) -> Result<usize, Fault> {
        let fuel = core.limit.saturating_sub(core.executed).min(i64::MAX as u64) as i64;
        let cpu = &mut core.cpu;
        (cpu.target, cpu.fuel, cpu.rflags) = (entry, fuel, pack_flags(&cpu.registers.value));
        let result = cpu.run(self.stubs.enter);
        core.executed += fuel.abs_diff(cpu.fuel);
        core.calls_changed += 1;
        if let Err((fault, rip)) = result {
            let block =
                &self.blocks[self.blocks.partition_point(|block| block.starts[0] <= rip) - 1];
            let step = &block.steps[block.starts.partition_point(|start| *start <= rip) - 1];
            core.pc = code.get(step.index).address();
            return Err(fault);
        }
        unpack_flags(cpu.rflags, &mut cpu.registers.value);
        Ok(cpu.exit as usize)
    }

    /// Brings the machine up to date after an exit, and links the exit so that it is not taken again.
    fn resume(
        &mut self,
        core: &mut Core,
        code: &mut Code,
        mode: Mode,
        exit: usize,
    ) -> Result<Index, Fault> {
        let (kind, link) = self.exits[exit];
        let address_of =
            |block: usize, step: usize| code.get(self.blocks[block].steps[step].index).address();
        core.pc = match kind {
            Exit::Indirect => core.cpu.destination,
            Exit::Chain { target } => target,
            Exit::Mismatch { block } | Exit::NoFuel { block } => address_of(block, 0),
            Exit::Side { block, step, .. } => address_of(block, step),
        };
        let index = code.at(&core.memory, core.pc)?;
        let entry = self.head(mode, index, code).entry;
        let mut compiler =
            Compiler::new(core.cpu.assembler(self.cursor), mode, &self.stubs, &mut self.exits);
        match kind {
            Exit::Chain { .. } if entry != 0 => core.cpu.write_code(link.0, &link.to(entry)),
            Exit::Indirect if entry != 0 => {
                let slot = core.pc as u16;
                let vacant = core.cpu.indirect[mode as usize][usize::from(slot)] == 0;
                if vacant {
                    compiler.landing(core.pc, entry);
                    core.cpu.indirect[mode as usize][usize::from(slot)] =
                        (self.cursor - self.stubs.unknown_destination) as u32;
                    self.landings.push((mode, slot));
                    self.cursor = core.cpu.install(compiler.finish());
                }
            }
            Exit::NoFuel { block } => core.executed -= self.blocks[block].steps.len() as u64,
            Exit::Side { block, step, taken } => {
                let Block { guards, steps, .. } = &self.blocks[block];
                let writes = net_writes(guards, &steps[..step]);
                for (cell, plane, bits) in writes.iter().copied() {
                    let registers = &mut core.cpu.registers;
                    [&mut registers.secret, &mut registers.public][plane][usize::from(cell)] = bits;
                }
                core.executed -= (steps.len() - step) as u64;
                if taken >= HOT / 4 {
                    compiler.write_registers(&writes);
                    compiler.refund(steps.len() - step);
                    compiler.chain(Opcode::Jmp_rel32_64, core.pc);
                    core.cpu.write_code(link.0, &link.to(self.cursor));
                    self.cursor = core.cpu.install(compiler.finish());
                }
                self.exits[exit].0 = Exit::Side { block, step, taken: taken + 1 };
            }
            _ => {}
        }
        Ok(index)
    }

    /// Interprets a run of instructions while recording it, and compiles it as a new version of its head.
    fn compile(
        &mut self,
        core: &mut Core,
        code: &mut Code,
        mode: Mode,
        first: Index,
    ) -> Result<Index, Fault> {
        self.recording.clear();
        let (mut index, mut whole) = (first, false);
        while !whole && core.executed < core.limit {
            let instruction = code.get(index);
            let Some(step) = self.recording.plan(core, mode, index, instruction) else { break };
            core.execute_values(instruction)?;
            self.recording.commit(core, step);
            whole = instruction.ends_run || instruction.flow != Flow::Next;
            index = code.after(index, &core.memory, core.pc)?;
        }
        if whole || self.recording.steps.len() >= WORTH_ENTERING {
            self.install(core, code, mode, first);
        }
        Ok(index)
    }

    fn install(&mut self, core: &mut Core, code: &Code, mode: Mode, first: Index) {
        if self.exits.is_empty() {
            self.exits.push((Exit::Indirect, Link(0)));
        }
        let (entry, earlier) = (self.cursor.next_multiple_of(16), self.exits.len());
        let mut compiler =
            Compiler::new(core.cpu.assembler(entry), mode, &self.stubs, &mut self.exits);
        let Some(starts) = compiler.block(self.blocks.len(), &self.recording, code, &core.memory)
        else {
            return;
        };
        self.cursor = core.cpu.install(compiler.finish());
        let Recording { guards, steps, .. } = &mut self.recording;
        self.blocks.push(Block {
            guards: std::mem::take(guards),
            steps: std::mem::take(steps),
            starts,
        });

        let mismatch = (earlier..self.exits.len())
            .find(|exit| matches!(self.exits[*exit].0, Exit::Mismatch { .. }));
        let head = self.head(mode, first, code);
        if head.entry == 0 {
            (head.entry, head.attempts) = (entry, 1);
        }
        if let Some(previous) =
            std::mem::replace(&mut head.last_mismatch, mismatch.map(|exit| exit as u32))
        {
            let link = self.exits[previous as usize].1;
            core.cpu.write_code(link.0, &link.to(entry));
        }
    }
}
