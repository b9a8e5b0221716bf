//! Wrong paths after jumps and stores, worked out from the clauses' definitions.

use leak_contract::Contract;
use leak_contract::trace::Tracer;
use leak_machine::assembly::layout::{SANDBOX, SANDBOX_BYTES};
use leak_machine::ir::STATE;
use leak_machine::memory::Plane;

use crate::{BACKENDS, Case, limited};

#[test]
fn cond_and_bpas_compose() {
    let case =
        Case::new(&["jnz 1f", "mov [r14], rbx", "mov rax, [r14]", "mov rax, [r14 + rax]", "1:"])
            .memory(0x2030, 0)
            .memory(0, 0x40)
            .register("rbx", 0x80);
    let (stale, fresh) = ("3 L1000 4 L1040 end", "3 L1000 4 L1080 end");
    assert_eq!(case.brief("ct-cond"), format!("1 2 S1000 {fresh} end"));
    assert_eq!(case.brief("ct-bpas"), "1 end");
    assert_eq!(case.brief("ct-cond-bpas"), format!("1 2 S1000 {stale} {fresh} end"));
    assert_eq!(case.brief_under(&limited("ct-cond-bpas", 250, 1)), case.brief("ct-cond"));
}

#[test]
fn every_conditional_jump_mispredicts() {
    assert_eq!(Case::new(&["jz 1f", "1: nop"]).brief("pc-cond"), "1 2 end 2 end");
    let backward = Case::new(&["1: nop", "jz 1b"]);
    assert_eq!(backward.brief_under(&limited("pc-cond", 3, 1)), "1 2 1 2 end end");
    assert_eq!(Case::new(&["jrcxz 1f", "nop", "1:"]).brief("pc-cond"), "1 2 end end");
}

#[test]
fn the_instruction_past_the_window_is_fetched_and_no_more() {
    let jump = Case::new(&["jnz 1f", "nop", "jz 1f", "mov rax, [r14]", "1:"]);
    assert_eq!(jump.brief_under(&limited("ct-cond", 1, 30)), "1 2 3 end");
    assert_eq!(jump.brief_under(&limited("ct-cond", 2, 30)), "1 2 3 end 4 end");
    let store = Case::new(&["mov [r14], rax", "mov rax, [r14]", "mov rax, [r14 + 8]"]);
    assert_eq!(
        store.brief_under(&limited("ct-bpas", 1, 1)),
        "1 S1000 2 L1000 3 2 L1000 3 L1008 end"
    );
}

#[test]
fn a_fence_after_a_store_stops_the_bypass() {
    let case = Case::new(&["mov [r14], rax", "lfence", "mov rax, [r14]"]);
    assert_eq!(case.brief("ct-bpas"), "1 S1000 2 2 3 L1000 end");
}

#[test]
fn a_return_goes_to_its_call_and_to_earlier_places() {
    let redirected =
        Case::new(&["call 1f", "lfence", "1: lea rax, [rip + 2f]", "mov [rsp], rax", "ret", "2:"]);
    assert_eq!(redirected.brief("pc-seq"), "1 3 4 5 end");
    assert_eq!(redirected.brief("pc-ret"), "1 3 4 5 2 end");
    let twice = Case::new(&["call 1f", "lfence", "call 1f", "jmp 2f", "1: ret", "2:"]);
    assert_eq!(twice.brief("pc-ret"), "1 5 2 3 5 2 4 end");
}

#[test]
fn an_indirect_jump_goes_where_an_earlier_one_went() {
    let case = Case::new(&[
        "lea rax, [rip + 1f]",
        "jmp rax",
        "1: mov rbx, [r14 + rcx]",
        "lfence",
        "mov ecx, 0x40; lea rax, [rip + 2f]",
        "jmp rax",
        "2:",
    ]);
    assert_eq!(case.brief("ct-indirect"), "1 2 3 L1000 4 5 5 6 3 L1040 4 end");
}

#[test]
fn a_jump_call_or_return_falls_through() {
    let case = Case::new(&["call 1f", "jmp 2f", "1: ret", "mov rax, [r14]", "2:"]);
    assert_eq!(case.brief("pc-seq"), "1 3 2 end");
    assert_eq!(case.brief_under(&limited("pc-sls", 1, 1)), "1 2 end 3 4 end 2 3 outside end");
}

#[test]
fn a_wrong_path_reads_flags_that_the_real_one_overwrites() {
    let lines = ["cmp al, 1", "jmp 1f", "setc al", "mov al, [r14 + rax]", "1: xor eax, eax"];
    assert_eq!(Case::new(&lines).brief("memory-sls"), "L1001");
    let lines = ["cmp al, 1", "jnz 1f", "setc al", "mov al, [r14 + rax]", "1: xor eax, eax"];
    assert_eq!(Case::new(&lines).brief("memory-cond"), "L1001");
}

#[test]
fn a_wrong_path_leaves_no_mark() {
    let wrong = [
        "mov qword ptr [r14], 1; mov [rip], rax",
        "mov qword ptr [r14 - 0x1000], 1; mov qword ptr [r14 + 0x2ffc], -1",
        "mov rax, 0x7fffffffe000; mov [rax], rax",
        "mov rdi, r14; mov ecx, 100; mov al, 1; std; rep stosb",
        "mov eax, 231; mov edi, 9; syscall; mov rax, [r14 + 0x40]",
        "pcmpeqb xmm3, xmm3; stc; push rax; call .; ret",
        "cpuid; rdtsc; xor ecx, ecx; div rcx",
        "mov rsp, 1; jmp rsp",
        "ud2",
    ];
    for (instructions, backend) in wrong.iter().flat_map(|w| BACKENDS.iter().map(move |b| (w, b))) {
        let case = Case::new(&["jnz 1f", instructions, "1: mov rbx, [r14]"]);
        let states = ["ct-seq", "ct-cond-bpas-ret-sls"].map(|name| {
            let mut tracer = Tracer::new(&Contract::named(name).unwrap(), *backend).unwrap();
            tracer.set_contract(&limited(name, 250, 2));
            tracer.load(&case.assembly).unwrap();
            let length = tracer.trace(&case.input).unwrap().observations().len();
            let machine = &mut tracer.sandbox.machine;
            let memory = machine.memory().bytes(Plane::Data, SANDBOX, SANDBOX_BYTES).unwrap();
            (length, memory.to_vec(), machine.values_mut()[..STATE].to_vec())
        });
        let [(short, memory, registers), (long, same_memory, same_registers)] = states;
        assert!(long > short, "{instructions}");
        assert!(memory == same_memory && registers == same_registers, "{instructions}");
    }
}
