//! Runs that have no trace.

use leak_contract::Contract;
use leak_contract::trace::{Cause, TraceError};
use leak_machine::ir::Fault;

use crate::{Case, limited};

fn error(lines: &[&str]) -> (Cause, Option<usize>) {
    let TraceError { cause, line } =
        Case::new(lines).under(&Contract::named("ct-cond").unwrap()).unwrap_err();
    (cause, line)
}

#[test]
fn each_has_its_cause_and_line() {
    assert_eq!(error(&["nop", "jmp ."]), (Cause::Endless(20_000), Some(2)));
    assert_eq!(error(&["1: test al, al; jz 1b"]).0, Cause::Endless(20_000));
    assert_eq!(error(&["mov rax, [r14 + 0x2ff9]"]), (Cause::LeftSandbox(0x3ff9), Some(1)));
    assert_eq!(error(&["mov al, [r14 - 0x1001]"]).0, Cause::LeftSandbox(u64::MAX));
    assert_eq!(
        error(&["bts rax, 60", "mov al, [r14 + rax]"]).0,
        Cause::LeftSandbox(1 << 60 | 0x1000)
    );
    assert!(matches!(error(&["mov rax, [rip]"]).0, Cause::LeftSandbox(_)));
    assert!(matches!(error(&["nop", "ret"]), (Cause::LeftCode(_), Some(2))));
    assert_eq!(error(&["syscall"]), (Cause::SystemCall, Some(1)));
    assert_eq!(error(&["div rbx"]), (Cause::Fault(Fault::Divide), Some(1)));
    assert!(
        matches!(error(&["wrfsbase rax"]).0, Cause::Unsupported(why) if why.contains("wrfsbase"))
    );
}

#[test]
fn too_many_wrong_paths_are_no_endless_loop() {
    let case = Case::new(&[".rept 40", "push rax", ".endr"]);
    let error = case.under(&limited("ct-bpas", 250, 30)).unwrap_err();
    assert_eq!(error.cause, Cause::TooManyPaths(20_000));
}
