//! The observation clauses that Revizor's data does not cover.

use leak_contract::{Contract, Declaration};

use crate::Case;

fn text(case: &Case, contract: &str) -> String {
    case.trace(contract).to_string().trim_end().replace('\n', ", ")
}

#[test]
fn none_sees_nothing_and_ctr_the_registers() {
    let case = Case::new(&["mov rbx, [r14]"]).register("rdi", 7);
    assert_eq!(case.brief("none-cond"), "");
    assert_eq!(case.brief("ctr-seq"), "=0 =0 =0 =0 =0 =7 =2 1 L1000 end");
    assert_eq!(case.trace("loads+stores+pc-no_speculation"), case.trace("ct-seq"));
}

#[test]
fn lines_show_a_second_one_only_where_it_differs() {
    // The last load takes bytes 0x3e to 0x41 of the code.
    let case =
        Case::new(&["mov rax, [r14 + 0x10]", "jmp 1f; .skip 0x30; 1:", "mov [r14 + 0x7c], rax"]);
    assert_eq!(
        text(&case, "tct-seq"),
        "pc 0x0, load 0x1000, pc 0x0, pc 0x0, store 0x1040, pc 0x40"
    );
    assert_eq!(
        text(&case, "tcto-seq"),
        "pc 0x0, load 0x1000, pc 0x0, pc 0x0, pc 0x40, store 0x1040, store 0x1080, pc 0x40"
    );
}

#[test]
fn a_wide_access_shows_once_with_its_whole_value() {
    let case =
        Case::new(&["movups xmm0, [r14 + 0xff8]", "movups [r14], xmm0", "mov rax, [r14 + 8]"])
            .memory(0xff8, 0x12)
            .memory(0x1000, 0xab);
    assert!(text(&case, "arch-seq").contains("value 0xab0000000000000012, load 0x1ff8, pc"));
    assert!(case.brief("arch-bpas").ends_with("2 S1000 3 =0 L1008 end 3 =ab L1008 end"));
}

#[test]
fn ind_sees_indirect_transfers_alone() {
    let case = Case::new(&["lea rax, [rip + 1f]", "call rax", "jmp 2f", "1: ret", "2: nop"]);
    assert_eq!(case.brief("ind-seq"), "2 4 4 3");
}

#[test]
fn div_and_mul_see_their_operands() {
    let case = Case::new(&["div rbx", "imul rax, rbx"]).register("rax", 0x20).register("rbx", 8);
    assert_eq!(case.brief("div-seq"), "=20 =0 =8");
    assert_eq!(case.brief("mul-seq"), "=4 =8");
    assert_eq!(case.brief("constant-time"), "1 =20 =0 =8 2 end");
}

#[test]
fn clauses_together_show_each_thing_once() {
    let case = Case::new(&["add [r14 + 9], rax"]);
    let observe = ["tct", "pc", "memory", "l1d"].map(String::from).into();
    let together = Contract::declared(&Declaration { observe, ..Default::default() }).unwrap();
    assert_eq!(case.brief_under(&together), "1 L1009 S1009 end");
}
