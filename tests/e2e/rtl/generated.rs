//! Register blocks that PeakRDL-regblock generates from the spec that they are tested against.

use leak_e2e::{Fixture, Run};

use super::failures;

const SPEC: &str = "\
addrmap regs {
    default sw = rw;
    default hw = r;
    enum mode_e { SLOW = 1; FAST = 6; };
    reg { field { woset; } EN[0:0] = 0; field {} OPEN[8:8] = 1; } LOCK;
    reg { field { encode = mode_e; } MODE[2:0] = 1; field {} LEVEL[23:4] = 0xabcde; } CFG[2];
    reg { field { sw = w; } VALUE[31:0] = 0; } KEY;
    reg {
        field { woclr; } A[3:0] = 0xf;
        field { onwrite = wot; } B[7:4] = 5;
        field { onwrite = wzc; } C[11:8] = 0xf;
        field { onwrite = wzs; } D[15:12] = 0;
        field { onwrite = wzt; } E[19:16] = 3;
        field { onwrite = wclr; } F[23:20] = 9;
        field { onwrite = wset; } G[27:24] = 0;
    } WRITES;
    reg { field { rclr; } A[7:0] = 0x5a; field { rset; } B[15:8] = 0; } READS;
    reg { field { sw = r; hw = w; } LIVE[15:0]; field { singlepulse; } GO[16:16] = 0; field { sw = r; hw = na; } ID[31:24] = 0x42; } STATUS;
    reg { regwidth = 64; accesswidth = 32; field {} LOW[15:0] = 1; field {} HIGH[55:40] = 2; } WIDE @ 0x20;
    reg { field { sw = rw1; } VALUE[7:0] = 0; } ONCE;
    CFG.LEVEL->swwel = LOCK.EN;
    KEY.VALUE->swwe = LOCK.OPEN;
};
";

const EXPORT: &str = "
import sys
from peakrdl_regblock import RegblockExporter
from peakrdl_regblock.cpuif import apb4, axi4lite
from peakrdl_regblock.udps import ALL_UDPS
from systemrdl import RDLCompiler

compiler = RDLCompiler()
for udp in ALL_UDPS:
    compiler.register_udp(udp)
compiler.compile_file(sys.argv[1])
top = compiler.elaborate()
for name, bus in [('apb', apb4.APB4_Cpuif_flattened), ('axi', axi4lite.AXI4Lite_Cpuif_flattened)]:
    RegblockExporter().export(top, 'rtl', cpuif_cls=bus, module_name=name, package_name=name + '_pkg')
";

/// Generates `apb` and `axi` from a spec.
pub fn generate(spec: &str) -> Fixture {
    let fixture = Fixture::scratch();
    fixture.write("regs.rdl", spec);
    fixture.write("export.py", EXPORT);
    Run::of(&mut fixture.command("python3", "export.py regs.rdl")).exits(0);
    let entry =
        |top| format!("[[rtl]]\ntop = '{top}'\nsources = ['rtl']\nregisters = ['regs.rdl']\n");
    fixture.write("leak.toml", ["apb", "axi"].map(entry).concat());
    fixture
}

#[test]
fn peakrdl_keeps_its_spec_but_for_write_once() {
    let (run, report) = generate(SPEC).test("");
    for top in ["apb", "axi"] {
        // It generates `sw = rw1` as `sw = rw`.
        assert_eq!(failures(&report, top), ["violated access-policy::ONCE"], "{run}");
        for test in [
            "lock::CFG[1]",
            "lock::KEY",
            "lock::LOCK",
            "access-policy::WRITES",
            "reset-values::WIDE",
        ] {
            assert_eq!(report.check(&format!("{top}::{test}")).verdict, "holds");
        }
    }
}
