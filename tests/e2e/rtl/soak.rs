//! Large maps and trees.

use super::generated::generate;

#[test]
#[ignore = "soak"]
fn a_map_of_a_thousand_registers_holds() {
    let fixture =
        generate("addrmap regs { reg { field { sw = rw; hw = na; } V[7:0] = 3; } R[1000]; };");
    let (run, report) = fixture.test("rtl::apb::");
    run.exits(0);
    assert_eq!(report.checks.len(), 2004);
}
