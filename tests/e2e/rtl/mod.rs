//! RTL checks, on blocks with known faults.

mod audits;
mod bad_input;
mod campaign;
mod generated;
mod planted;
mod soak;

use std::fs;

use leak_e2e::{Fixture, Report, repository};

/// A scratch copy of `fixtures/rtl`, with no `leak.toml`.
fn vault() -> Fixture {
    let fixture = Fixture::scratch();
    for folder in ["", "rtl/"] {
        for file in fs::read_dir(repository("fixtures/rtl").join(folder)).unwrap().flatten() {
            let name = file.file_name().into_string().unwrap();
            if file.path().is_file() && name != "leak.toml" {
                fixture.write(&format!("{folder}{name}"), fs::read(file.path()).unwrap());
            }
        }
    }
    fixture
}

/// The fixture's entry for a top.
fn entry(top: &str) -> String {
    let all = Fixture::new("rtl").read("leak.toml");
    let entry =
        all.split("[[rtl]]").find(|entry| entry.contains(&format!("top = \"{top}\""))).unwrap();
    format!("[[rtl]]{entry}\n")
}

/// The tests of one block that did not pass, as `VERDICT INVARIANT::SUBJECT`.
fn failures(report: &Report, block: &str) -> Vec<String> {
    let own = report
        .checks
        .iter()
        .filter_map(|check| Some((check, check.name.strip_prefix(&format!("rtl::{block}::"))?)));
    own.filter(|(check, _)| !check.ok)
        .map(|(check, name)| format!("{} {name}", check.verdict))
        .collect()
}

#[test]
fn a_clean_block_holds_on_every_bus() {
    let (run, report) = Fixture::new("rtl").test("");
    run.exits(0);
    assert!(report.checks.iter().all(|check| check.verdict == "holds"), "{run}");
    for top in ["vault_apb", "vault_ahb", "vault_axi", "vault_tlul"] {
        for test in [
            "reset-values::CFG",
            "access-policy::FLAGS",
            "aliasing",
            "lock::KEY0",
            "lock::LOCK",
            "privilege::trace_en_o",
            "clear",
            "secret-readback::KEY1",
            "consent::CFG.DEBUG",
            "timing",
            "shadow::LIMIT",
            "guard::core.result_q",
            "fault-detection::core.state_q",
            "encoding::CFG.DEBUG",
        ] {
            assert_eq!(report.check(&format!("{top}::{test}")).result(), "sampled");
        }
        assert_eq!(report.check(&format!("{top}::dead-write")).result(), "all-inputs");
    }
    assert_eq!(report.check("bus-integrity").name, "rtl::vault_tlul::bus-integrity");
    assert_eq!(report.check("sequencer::fault-detection::next").result(), "sampled");
}

#[test]
fn the_surface_needs_no_simulator() {
    let fixture = vault().with("PATH", "/nowhere");
    fixture.write(
        "leak.toml",
        "[[rtl]]\ntop = 'vault_tlul'\nsources = ['rtl']\nregisters = ['vault_tlul.hjson']\n",
    );
    fixture.leak("rtl surface").exits(0).says("0x0000  ID.VALUE  31:0  ro      0x1eaf0001");
    fixture.leak("rtl list").exits(0).says("vault_tlul");
    fixture.leak("test").exits(101).says("conda install -c conda-forge verilator=5.052");
    fixture.edit("leak.toml", "vault_tlul.hjson", "vault.rdl");
    fixture.leak("test").exits(2).says("pip install systemrdl-compiler");
}

#[test]
fn hjson_implies_registers_and_a_package_corrects_offsets() {
    let fixture = Fixture::scratch();
    fixture.write("leak.toml", "[[rtl]]\ntree = 'hw'\n");
    fixture.write("hw/gate/rtl/gate.sv", "module gate; endmodule\n");
    fixture.write(
        "hw/gate/rtl/gate_reg_pkg.sv",
        "package gate_reg_pkg;\n  parameter logic [7:0] GATE_LAST_OFFSET = 8'h 84;\nendpackage\n",
    );
    fixture.write("hw/gate/data/gate.hjson", "\u{feff}{\r
  name: gate
  param_list: [{ name: \"N\", default: \"3\" }]
  interrupt_list: [{ name: \"done\" }]
  alert_list: [{ name: \"fatal\" }]
  registers: [
    { name: \"EN\", swaccess: \"rw0c\", hwaccess: \"none\", fields: [{ bits: \"3:0\", mubi: true, resval: true }] }
    { multireg: { name: \"KEY\", count: \"N\", regwen: \"EN\", shadowed: \"true\", swaccess: \"rw\", fields: [{ bits: \"15:0\", resval: 0xf5 }] } }
    { window: { name: \"FIFO\", items: \"16\", swaccess: \"wo\" } }
    { name: \"LAST\", swaccess: \"rw\", hwaccess: \"hrw\", fields: [{ bits: \"0\" }] }
  ]
}");
    let run = fixture.leak("rtl surface --json");
    let json: serde_json::Value = serde_json::from_str(&run.exits(0).stdout).unwrap();
    let registers = json["blocks"][0]["registers"].as_array().unwrap();
    let layout =
        Vec::from_iter(registers.iter().map(|register| {
            format!("{} {}", register["name"].as_str().unwrap(), register["offset"])
        }));
    assert_eq!(
        layout,
        [
            "INTR_STATE 0",
            "INTR_ENABLE 4",
            "INTR_TEST 8",
            "ALERT_TEST 12",
            "EN 16",
            "KEY_0 20",
            "KEY_1 24",
            "LAST 132"
        ]
    );
    assert_eq!(registers[4]["fields"][0]["reset"], 6);
    assert_eq!(registers[5]["fields"][1]["lsb"], 16);
    assert_eq!(registers[5]["fields"][1]["lock"], "EN");
    assert_eq!(json["blocks"][0]["windows"][0]["offset"], 64);
    let run = fixture.leak("rtl list");
    run.exits(0)
        .says("LAST is at 0x84 in hw/gate/rtl/gate_reg_pkg.sv")
        .says("gap in gate: LAST: hardware changes");
}

#[test]
fn a_tree_of_400_blocks_and_a_map_of_5000_registers_are_listed() {
    let fixture = Fixture::scratch();
    fixture.write("leak.toml", "[[rtl]]\ntree = 'hw'\n");
    for index in 0..400 {
        let count = if index == 0 { 5000 } else { 8 };
        let registers = format!(
            "[{{ multireg: {{ name: 'R', count: {count}, swaccess: 'rw', fields: [{{ bits: '31:0' }}] }} }}]"
        );
        fixture.write(
            &format!("hw/b{index}/b{index}.hjson"),
            format!("{{ name: 'b{index}', registers: {registers} }}"),
        );
        fixture.write(&format!("hw/b{index}/b{index}.sv"), format!("module b{index}; endmodule\n"));
    }
    let json: serde_json::Value =
        serde_json::from_str(&fixture.leak("rtl list --json").exits(0).stdout).unwrap();
    assert_eq!(json["blocks"].as_array().unwrap().len(), 400);
    assert_eq!(json["blocks"][0]["tests"].as_array().unwrap().len(), 10_004);
}
