//! Mistakes in `leak.toml`, specs and sources: each names its cause, and the key that settles it.

use leak_e2e::Fixture;

use super::{entry, failures, vault};

#[test]
fn a_mistake_in_the_entry_ends_the_run() {
    let fixture = vault();
    for (from, to, message) in [
        (
            "write DATA",
            "write DATTA",
            "`workload` names `DATTA`, which is no register (nearest: `DATA`",
        ),
        ("CTRL.START", "CTRL.STRAT", "nearest: `CTRL.START`"),
        ("CTRL.START 1", "CTRL.START 2", "does not fit in 1 bits"),
        ("wait 8", "sleep 8", "a step is `write REG VALUE`"),
        ("wait 8", "wait 99999999999", "past the limit"),
        ("[\"KEY0\"", "[\"KEYO\"", "`secrets` names `KEYO`"),
        ("false = 0x9", "false = 0x6", "two different codes"),
        ("secrets =", "secret =", "did you mean `secrets`?"),
        ("[\"rtl\"]", "[\"rlt\"]", "`sources` names rlt"),
        ("top = \"vault_apb\"", "", "needs `top` and `sources`, or `tree`"),
    ] {
        assert!(entry("vault_apb").contains(from));
        fixture.write("leak.toml", entry("vault_apb").replace(from, to));
        fixture.leak("test").exits(2).says(message);
    }
    fixture.write("leak.toml", entry("vault_apb"));
    fixture.edit("vault.rdl", "TRACE @ 0x2c", "TRACE @ 0x28");
    fixture.leak("test").exits(2).says("overlaps").says("vault.rdl:");
}

#[test]
fn a_design_that_cannot_be_built_fails_its_tests() {
    let fixture = vault();
    let fails = |message: &str| {
        let (run, report) = fixture.test("reset-values::ID");
        run.exits(101).says(message);
        assert_eq!(report.checks[0].verdict, "error");
    };
    let plain = "[[rtl]]\ntop = 'vault_apb'\nsources = ['rtl']\nregisters = ['vault_tlul.hjson']\n";
    for (more, message) in [
        ("bus = 'axi4-lite'", "the block has no such port"),
        ("clock = 'PCKL'", "nearest: `PCLK`"),
        ("tie = { bug = 1 }", "nearest: `bug_i`"),
        ("tie = { bug_i = 256 }", "does not fit"),
        ("alerts = ['alert']", "nearest: `alert_o`"),
    ] {
        fixture.write("leak.toml", format!("{plain}{more}\n"));
        fails(message);
    }
    fixture.write("leak.toml", plain.replace("vault_apb", "vault_abp"));
    fails("nearest: `vault_apb`");
    fixture.write("leak.toml", plain.replace("vault_apb", "sequencer"));
    fails("no bus is recognised");

    fixture.write("leak.toml", plain);
    let (core, top) = (fixture.read("rtl/vault_core.sv"), fixture.read("rtl/vault_apb.sv"));
    fixture.edit(
        "rtl/vault_core.sv",
        "assign index = address[5:2];",
        "assign index = = address[5:2];",
    );
    fails("rtl/vault_core.sv:35: syntax error");
    fixture.write("rtl/vault_core.sv", "");
    fails("add the file or folder that defines it to `sources`");
    fixture.write("rtl/vault_core.sv", &core);
    fixture.write("rtl/old_core.sv", core + "// An older one.\n");
    fails("name the file to use in `prefer`");

    fixture.append("leak.toml", "prefer = ['rtl/vault_core.sv']\n");
    let second = "input logic b_psel, b_penable, b_pwrite, input logic [31:0] b_paddr, b_pwdata, output logic [31:0] b_prdata,";
    fixture.write(
        "rtl/vault_apb.sv",
        top.replace("module vault_apb (", &format!("module vault_apb ({second}")),
    );
    fails("the bus is ambiguous");
}

/// An APB block with one register, whose names would break generated code if they were pasted in.
fn block(name: &str, reset: u32) -> String {
    format!(
        "module {name} (input logic clk, rst_n, psel, penable, pwrite, input logic [7:0] paddr,
  input logic [31:0] pwdata, output logic [31:0] prdata, input logic \\a*/;b );
  always_ff @(posedge clk) if (!rst_n) prdata <= {reset}; else if (psel && penable && pwrite) prdata <= pwdata;
  always @(posedge clk) $display(\"this is no part of any report\");
endmodule\n"
    )
}

#[test]
fn in_a_tree_each_block_stands_alone_and_only_an_edited_one_is_rebuilt() {
    let fixture = Fixture::scratch();
    fixture.write("leak.toml", "[[rtl]]\ntree = 'my hw'\n");
    for name in ["one", "two", "broken", "absent"] {
        let spec = format!(
            "{{ name: '{name}', registers: [{{ name: '\"); */ R', swaccess: 'rw', fields: [{{ bits: '31:0', resval: 7 }}] }}] }}"
        );
        fixture.write(&format!("my hw/{name}/{name}.hjson"), spec);
    }
    fixture.write(
        "my hw/bad/bad.hjson",
        "{ name: 'bad', registers: [{ name: 'R', swaccess: 'rx', fields: [{ bits: '0' }] }] }",
    );
    for name in ["one", "two", "bad"] {
        fixture.write(&format!("my hw/{name}/{name}.sv"), block(name, 7));
    }
    fixture.write("my hw/broken/broken.sv", "module broken (;\n");
    let (run, report) = fixture.test("");
    run.exits(101).omits("no part of any report");
    assert!(failures(&report, "one").is_empty() && failures(&report, "two").is_empty(), "{run}");
    assert_eq!(failures(&report, "bad"), ["error build"]);
    assert_eq!(report.check("broken::aliasing").verdict, "error");
    assert_eq!(report.check("absent::build").verdict, "skipped");

    let built = |name: &str| {
        let mut folders = fixture.path("target/leak/rtl").read_dir().unwrap().flatten();
        let mut path = folders
            .find(|folder| folder.file_name().to_string_lossy().starts_with(name))
            .unwrap()
            .path()
            .join("models");
        for _ in 0..2 {
            path = path.read_dir().unwrap().next().unwrap().unwrap().path();
        }
        path.join("model.so").metadata().unwrap().modified().unwrap()
    };
    let before = ["one", "two"].map(built);
    // The edit keeps the file's length and time, so only its contents tell.
    let edited =
        std::fs::File::options().write(true).open(fixture.path("my hw/two/two.sv")).unwrap();
    let time = edited.metadata().unwrap().modified().unwrap();
    fixture.write("my hw/two/two.sv", block("two", 6));
    edited.set_modified(time).unwrap();
    let (_, report) = fixture.test("");
    assert_eq!(failures(&report, "two"), ["violated reset-values::\"); */ R"]);
    assert!(built("one") == before[0] && built("two") != before[1]);

    fixture.write("leak.toml", "[[rtl]]\ntree = 'my hw'\ntop = 'one'\nprotected = ['prdta']\nguards = [{ error = 'oops', action = 'prdata' }]\n");
    let (run, report) = fixture.test("");
    assert_eq!(failures(&report, "one"), ["error fault-detection::prdta", "error guard::prdata"]);
    run.says("`protected` names `prdta`").says("nearest: `prdata`").says("`guards` names `oops`");
}
