use leak_machine::assembly::layout::{INPUT_BYTES, REGISTERS};

use super::*;

/// An executor with a program that no model has vetted, and an input with `rax` at 5.
fn loaded(body: &str, faulty_page: FaultyPage) -> Executor {
    let (mut executor, mut input) = (Executor::new(false).unwrap(), [0; INPUT_BYTES]);
    input[REGISTERS] = 5;
    let program = Assembly::new(&format!("{body}\n.test_case_exit:"), None).unwrap();
    executor.load(&program, faulty_page, true);
    executor.set_inputs(&[input]);
    executor
}

fn run(body: &str) -> Result<[u64; 6], ExecutorError> {
    loaded(body, FaultyPage::ReadWrite).registers_after(0)
}

#[test]
fn no_run_sees_what_the_last_one_left() {
    let body = "add rax, [r14 - 8]\nadd rax, [r14 + 0x2ff8]\nmovq rbx, xmm9\nmovq rcx, mm1\n\
                lea rdx, [r8 + r15]\nmov [r14 - 8], rax\nmov [r14 + 0x2ff8], rax\n\
                movq xmm9, rax\nmovq mm1, rax\nmov r8, rax\nmov r15, rax\nstd\nxor esp, esp";
    let mut executor = loaded(body, FaultyPage::ReadWrite);
    for _ in 0..3 {
        assert_eq!(executor.registers_after(0).unwrap(), [5, 0, 0, 0, 0, 0]);
    }
    assert!(!executor.has_faulted());
}

#[test]
fn a_fault_ends_the_run_or_goes_to_the_handler() {
    for fault in ["ud2", "int3", "div rcx", "mov [r14 + 0x3000], al", "mov [r14 + 0x1000], al"] {
        let mut executor = loaded(&format!("{fault}\ninc rax"), FaultyPage::ReadOnly);
        assert_eq!(executor.registers_after(0).unwrap()[0], 5, "{fault}");
        assert!(executor.has_faulted());
    }
    assert_eq!(run("ud2\ninc rax\n.macro.fault_handler:\ndec rax\nud2").unwrap()[0], 4);
}

#[test]
fn an_endless_program_is_stopped_and_the_next_one_runs() {
    let mut executor = loaded(".again: jmp .again", FaultyPage::ReadWrite);
    assert!(matches!(executor.registers_after(0), Err(ExecutorError::Endless)));
    executor.load(&Assembly::new(".test_case_exit:", None).unwrap(), FaultyPage::ReadWrite, true);
    assert_eq!(executor.registers_after(0).unwrap()[0], 5);
}

#[test]
fn a_system_call_ends_the_process() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let result = run("mov eax, 39\nsyscall");
    let has_filters = status.contains("Seccomp_filters");
    assert!(matches!(result, Err(ExecutorError::SystemCall)) || !has_filters, "{result:?}");
}
