//! Compiled code against the interpreter: the same values, and no colour lost.
//!
//! It is one test in a process of its own, since only the first machine compiles.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

use fastrand::Rng;
use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, Encoder, FlowControl, InstructionInfoFactory, Mnemonic,
    OpKind, Register,
};
use leak_machine::ir::Fault;
use leak_machine::memory::{Plane, Rights};
use leak_machine::x86::state::{CF, RBX, RSP, VECTORS};
use leak_machine::{Machine, Stop, Tracking, Word};

const TEXT: u64 = 0x1_0000;
const DATA: u64 = 0x2_0000;
const DATA_WORDS: u64 = 16;
const R15: u16 = 15;

/// A loop of random instructions that counts `r15` down, and accesses memory only near `rbx`.
fn program(rng: &mut Rng) -> Vec<u8> {
    let (mut encoder, mut factory) = (Encoder::new(64), InstructionInfoFactory::new());
    let (mut length, mut undefined) = (0, u32::MAX);
    while length < 60 {
        let prefix =
            rng.choice([&[][..], &[0x48], &[0x4c], &[0x0f], &[0x48, 0x0f], &[0x66, 0x0f]]).unwrap();
        let bytes = Vec::from_iter(prefix.iter().copied().chain((0..14).map(|_| rng.u8(..))));
        let mut instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
        let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let is_kept = |register: Register| {
            [Register::RBX, Register::RSP, Register::R15].contains(&register.full_register())
        };
        let is_usual = |register: Register| register.is_gpr() || register.is_xmm();
        use CpuidFeature::{CMOV, INTEL186, INTEL386, INTEL486, INTEL8086, SSE2, X64};
        use Mnemonic::{Bswap, Bt, Btc, Btr, Bts, Cld, Div, Idiv, Shld, Shrd, Std, Xlatb};
        let info = factory.info(&instruction);
        if instruction.flow_control() != FlowControl::Next
            || instruction.is_privileged()
            || info.used_memory().len() > usize::from(has_memory)
            || instruction.rflags_read() & undefined != 0
            || [Bswap, Bt, Btc, Btr, Bts, Cld, Div, Idiv, Shld, Shrd, Std, Xlatb]
                .contains(&instruction.mnemonic())
            || !instruction.cpuid_features().iter().all(|feature| {
                [INTEL8086, INTEL186, INTEL386, INTEL486, X64, CMOV, SSE2].contains(feature)
            })
            || info
                .used_registers()
                .iter()
                .any(|used| is_kept(used.register()) || !is_usual(used.register()))
        {
            continue;
        }
        if has_memory {
            instruction.set_memory_base(Register::RBX);
            instruction.set_memory_index(Register::None);
            instruction.set_memory_index_scale(1);
            instruction.set_memory_displ_size(1);
            instruction.set_memory_displacement64(if instruction.memory_size().size() == 16 {
                16 * rng.u64(..4)
            } else {
                rng.u64(..64)
            });
        }
        if let Ok(size) = Encoder::new(64).encode(&instruction, 0) {
            encoder.encode(&instruction, 0).unwrap();
            length += size;
            // A shift leaves more undefined for some counts than for others.
            let shifts = instruction.rflags_undefined() != 0 && instruction.rflags_written() != 0;
            undefined = if shifts {
                u32::MAX
            } else {
                undefined & !instruction.rflags_modified() | instruction.rflags_undefined()
            };
        }
    }
    // `dec r15`, `jnz` to the start, `int3`.
    [encoder.take_buffer(), vec![0x49, 0xff, 0xcf, 0x75, (-(length as i32) - 5) as u8, 0xcc]]
        .concat()
}

/// The registers and the memory after the loop, if it gets to its end.
fn run(machine: &mut Machine, seed: u64, tracking: Tracking, compiled: bool) -> Option<Vec<Word>> {
    let mut rng = Rng::with_seed(seed);
    let mut word = || {
        let [secret, public] =
            [(); 2].map(|()| rng.choice([0, 0, 0, 0, u64::MAX, 0xff, 1, 0xffff_0000]).unwrap());
        let value = rng.u64(..) >> rng.u8(..64);
        if tracking == Tracking::Concrete {
            Word::plain(value)
        } else {
            Word { secret, public, ..Word::plain(value) }
        }
    };
    let cells = || (0..CF).chain((0..16).flat_map(|n| [VECTORS + 8 * n, VECTORS + 8 * n + 1]));
    let addresses = || (0..DATA_WORDS).map(|n| DATA + 8 * n);
    machine.reset(tracking);
    cells().for_each(|cell| machine.set(cell, word()));
    addresses().for_each(|address| machine.write(address, 8, word()).unwrap());
    [(RBX, DATA), (RSP, 0), (R15, 200)]
        .into_iter()
        .for_each(|(cell, value)| machine.set(cell, Word::plain(value)));
    machine.set_pc(TEXT);
    let stop = loop {
        if let Err(stop) = if compiled { machine.run() } else { machine.step() } {
            break stop;
        }
    };
    let mut state = Vec::from_iter(cells().map(|cell| machine.get(cell)));
    state.extend(addresses().map(|address| machine.read(address, 8).unwrap()));
    (stop == Stop::Fault(Fault::Illegal) && machine.get(R15).value == 0).then_some(state)
}

#[test]
fn compiled_code_computes_the_same_and_colours_no_less() {
    let (mut machine, mut rng, mut compared) = (Machine::new().unwrap(), Rng::with_seed(9), 0);
    assert!(machine.memory().is_direct());
    machine.memory_mut().map(TEXT..TEXT + 4096, Rights(7), None).unwrap();
    machine.memory_mut().map(DATA..DATA + 4096, Rights::READ_WRITE, None).unwrap();
    for _ in 0..1000 {
        let code = program(&mut rng);
        machine
            .memory_mut()
            .bytes_mut(Plane::Data, TEXT, code.len() as u64)
            .unwrap()
            .copy_from_slice(&code);
        machine.forget_code(false);
        // Later rounds meet code that was compiled for other colours.
        for tracking in
            [Tracking::Coloured, Tracking::Coloured, Tracking::Coloured, Tracking::Concrete]
        {
            let seed = rng.u64(..);
            let Some(exact) = run(&mut machine, seed, tracking, false) else { continue };
            let compiled = run(&mut machine, seed, tracking, true).unwrap();
            for (at, (exact, compiled)) in exact.iter().zip(compiled).enumerate() {
                let lost = exact.secret & !compiled.secret | exact.public & !compiled.public;
                assert_eq!(
                    (compiled.value, lost),
                    (exact.value, 0),
                    "word {at} of {code:02x?}, seed {seed}"
                );
            }
            compared += 1;
        }
    }
    assert!(compared > 3000, "{compared}");
}
