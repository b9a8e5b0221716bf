//! Each fault clause on a program whose trace is worked out from its definition.

use leak_machine::assembly::FaultyPage::{NoAccess, ReadOnly};

use crate::{Case, limited};

/// A load from the faulty page, one that depends on it, and one that does not.
fn faulting_load() -> Case {
    Case::new(&["mov rax, [r14 + rbx]", "mov rcx, [r14 + rax]", "mov rdx, [r14 + 8]"])
        .register("rbx", 0x1000)
        .memory(0x1000, 0x40)
        .page(NoAccess)
}

/// The same, where the first load's address is not canonical.
fn non_canonical_load() -> Case {
    Case::new(&["mov rax, [r14 + rbx]", "mov rcx, [r14 + rax]", "mov rdx, [r14 + 8]"])
        .register("rbx", 1 << 60 | 0x10)
        .memory(0x10, 0x40)
}

/// A division by zero, a load that depends on it, and one that does not.
fn division() -> Case {
    Case::new(&["div rbx", "mov rcx, [r14 + rax]", "mov rdx, [r14 + 8]"]).register("rax", 5)
}

const RETRIED: &str = "1 L2000 2 L1040 3 L1008 end";
const WILD: &str = "1 L1000000000001010";

#[test]
fn without_a_clause_the_fault_ends_the_run() {
    assert_eq!(faulting_load().brief("ct-seq"), "1 L2000");
    assert_eq!(faulting_load().page(ReadOnly).brief("ct-seq"), RETRIED);
    let store = Case::new(&["mov [r14 + 0xffc], rax", "nop"]).page(ReadOnly);
    assert_eq!(store.brief("ct-seq"), "1 S1ffc");
    assert_eq!(store.brief("ct-seq-assist"), "1 S1ffc 1 S1ffc 2 end");
}

#[test]
fn a_handler_takes_the_first_fault() {
    let case = Case::new(&["div rbx", "nop", ".macro.fault_handler:", "div rbx", "nop"]);
    assert_eq!(case.brief("ct-seq"), "1 3 4");
}

#[test]
fn seq_assist() {
    assert_eq!(faulting_load().brief("ct-seq-assist"), format!("1 L2000 {RETRIED}"));
}

#[test]
fn delayed_exception_handling() {
    let contract = "ct-delayed-exception-handling";
    assert_eq!(faulting_load().brief(contract), "1 L2000 2 3 L1008 end");
    assert_eq!(non_canonical_load().brief(contract), format!("{WILD} 2 3 L1008 end"));
    assert_eq!(division().brief(contract), "1 2 3 L1008 end");
    assert_eq!(Case::new(&["ud2", "mov rax, [r14]"]).brief(contract), "1 2 L1000 end");
}

#[test]
fn dependence_passes_through_flags_and_memory_and_ends_where_it_is_overwritten() {
    let case = Case::new(&[
        "div rbx",
        "mov [r14], rax",
        "xchg rax, rbx",
        "mov rcx, [r14 + rax]",
        "mov rcx, [r14]",
        "cmp rcx, 1",
        "setc al",
        "mov rdx, [r14 + rax]",
        "xor ebx, ebx",
        "mov [r14 + rbx], rbx",
        "mov rcx, [r14]",
        "mov rcx, [r14 + rcx + 8]",
    ]);
    assert_eq!(
        case.brief("ct-delayed-exception-handling"),
        "1 2 S1000 3 4 L1000 5 L1000 6 7 8 9 10 S1000 11 L1000 12 L1008 end"
    );
}

#[test]
fn nullinj() {
    let zero = "1 L2000 1 L2000 2 L1000 3 L1008 end";
    assert_eq!(faulting_load().brief("ct-nullinj-fault"), zero);
    assert_eq!(faulting_load().brief("ct-nullinj-assist"), format!("{zero} {RETRIED}"));
}

#[test]
fn meltdown() {
    assert_eq!(faulting_load().brief("ct-meltdown"), format!("1 L2000 {RETRIED}"));
    // Unlike an assist, it is a wrong path: a fence ends it, and so does a second fault.
    let case = Case::new(&["mov rax, [r14 + 0x1000]", "mov rax, [r14 + 0x1008]", "lfence", "nop"]);
    let case = case.page(NoAccess);
    assert_eq!(case.brief("ct-meltdown"), "1 L2000 1 L2000 2 L2008");
    assert_eq!(
        case.brief_under(&limited("ct-meltdown", 250, 2)),
        "1 L2000 1 L2000 2 L2008 2 L2008 3"
    );
}

#[test]
fn noncanonical() {
    let canonical = "1 L1010 2 L1040 3 L1008 end";
    assert_eq!(non_canonical_load().brief("ct-noncanonical"), format!("{WILD} {canonical}"));
}

#[test]
fn a_fault_clause_composes_with_a_wrong_guess() {
    let case = Case::new(&["jnz 1f", "mov rax, [r14 + 0x1000]", "mov rax, [r14 + rax]", "1:"]);
    let case = case.memory(0x1000, 0x40).page(NoAccess);
    assert_eq!(case.brief("ct-cond"), "1 2 L2000 end");
    assert_eq!(case.brief("ct-cond-meltdown"), "1 2 L2000 2 L2000 3 L1040 end end");
    // An assist on a wrong path never completes.
    assert_eq!(case.brief("ct-cond-seq-assist"), "1 2 L2000 end");
}

/// Whether the traces of two cases differ.
fn tells_apart(contract: &str, a: Case, b: Case) -> bool {
    a.trace(contract) != b.trace(contract)
}

#[test]
fn vspec_div() {
    for contract in ["ct-vspec-ops-div", "ct-vspec-all-div"] {
        assert_eq!(division().brief(contract), "1 2 ? 3 L1008 end");
        assert!(tells_apart(contract, division(), division().register("rax", 6)));
        let sees_the_rest = tells_apart(contract, division(), division().memory(0x500, 1));
        assert_eq!(sees_the_rest, contract.contains("all"));
    }
}

#[test]
fn vspec_memory() {
    for (scope, sees_the_rest) in [("ops", false), ("all", true)] {
        let [faults, assists] =
            ["faults", "assists"].map(|of| format!("ct-vspec-{scope}-memory-{of}"));
        let transient = "1 L2000 2 ? 3 L1008 end";
        assert_eq!(faulting_load().brief(&faults), transient);
        assert_eq!(faulting_load().brief(&assists), format!("{transient} {RETRIED}"));
        // What the page holds is no operand: the load never gets it.
        let other = || faulting_load().memory(0x1000, 0x80);
        assert_eq!(tells_apart(&faults, faulting_load(), other()), sees_the_rest);
    }
}

#[test]
fn vspec_gp() {
    let contract = "ct-vspec-ops-gp";
    assert_eq!(non_canonical_load().brief(contract), format!("{WILD} 2 ? 3 L1008 end"));
    assert!(tells_apart(contract, non_canonical_load(), non_canonical_load().memory(0x10, 1)));
    assert!(!tells_apart(contract, non_canonical_load(), non_canonical_load().memory(0x18, 1)));
}

#[test]
fn an_unknown_value_takes_in_all_that_it_is_mixed_with() {
    let case = |lines: &[&str]| Case::new(&[&["div rbx"], lines].concat());
    let differs = |lines: &[&str], change: fn(Case) -> Case| {
        tells_apart("ct-vspec-ops-div", case(lines), change(case(lines)))
    };
    let mixed = ["add rax, rsi", "and eax, 0x40", "mov rcx, [r14 + rax]"];
    assert!(differs(&mixed, |case| case.register("rsi", 1)));
    assert!(!differs(&mixed, |case| case.register("rdi", 1)));
    // An unknown address may load anything, and may store anywhere.
    let anything = ["mov rcx, [r14 + rax]", "mov rcx, [r14 + rcx]"];
    assert!(differs(&anything, |case| case.memory(0x800, 1)));
    let anywhere = ["mov [r14 + rax], rsi", "mov rcx, [r14]", "mov rcx, [r14 + rcx]"];
    assert_eq!(case(&anywhere).brief("ct-vspec-ops-div"), "1 2 ? 3 L1000 4 ? end");
    // A jump on it shows its digest and falls through; a jump to it ends the path.
    let jumps = ["test rax, rax", "jz 1f", "jmp rdx", "1:"];
    assert_eq!(case(&jumps).brief("ct-vspec-ops-div"), "1 2 3 ? 4 ?");
    assert_eq!(case(&jumps).brief("memory-vspec-ops-div"), "");
}
