//! The audits: for each clause of a definition, a planted fault and its clean twin.

use leak_e2e::Fixture;

const HEAD: &str = "\
package codes;
  typedef enum logic [3:0] {Yes = 4'h6, No = 4'h9} flag_e;
  typedef enum logic [1:0] {On = 2'b10, Off = 2'b01} narrow_e;
  function automatic logic surely(flag_e flag); return flag == Yes; endfunction
  function automatic logic maybe(flag_e flag); return flag != No; endfunction
endpackage
";

const STRICT: &str = "assign y[0] = f0 == Yes, y[1] = surely(f1), y[2] = f2 == Yes;";
const SIBLINGS: &str =
    "assign y[0] = n == 0 && a && !b, y[1] = n == 4 && a && !b, y[2] = n == 8 && a && !b;";
const SELECTS: &str = "assign y[0] = n[0] & a & b, y[1] = n[1] & a & b, y[2] = n[2] & a & b;";
const LOCKED: &str = "always_ff @(posedge clk) q[0] <= c;\n  assign y[0] = n == 0 && a && !q[0], y[1] = n == 4 && a && !q[0], y[2] = n == 8 && a && !q[0];";

/// Four registers, of which the last has no lock and is the lock of the others.
const SPEC: &str = "{ name: 'locked', registers: [
  { multireg: { name: 'R', count: 3, compact: false, regwen: 'EN', swaccess: 'rw', fields: [{ bits: '0' }] } }
  { name: 'EN', swaccess: 'rw0c', fields: [{ bits: '0', resval: 1 }] }
] }";

/// A name, the audit that fails at the last line or "", and the lines of a module.
const CASES: &[(&str, &str, &[&str])] = &[
    ("loose", "encoding", &[STRICT, "assign y[3] = f3 != No;"]),
    ("loose_function", "encoding", &[STRICT, "assign y[3] = a && maybe(f3);"]),
    (
        "loose_negation",
        "encoding",
        &[STRICT, "always_comb if (!(f3 == No)) y[3] = a; else y[3] = b;"],
    ),
    (
        "checked_without_alert",
        "encoding",
        &[STRICT, "assign y[4] = !(f3 inside {Yes, No});", "assign y[3] = f3 != No;"],
    ),
    ("all_strict", "", &[STRICT, "assign y[3] = f3 == Yes;"]),
    ("other_code", "", &[STRICT, "assign y[3] = f3 == No;"]),
    ("no_majority", "", &["assign y[0] = f0 == Yes, y[1] = f1 == Yes, y[3] = f3 != No;"]),
    ("both_codes", "", &[STRICT, "assign y[3] = f3 != No && f3 != Yes;"]),
    (
        "fail_safe",
        "",
        &[STRICT, "assign alert = !(f3 inside {Yes, No});", "assign y[3] = maybe(f3);"],
    ),
    (
        "narrow",
        "",
        &[
            "assign y[0] = n[1:0] == On, y[1] = n[2:1] == On, y[2] = n[3:2] == On, y[3] = n[4:3] != Off;",
        ],
    ),
    ("lacks_compared", "gating", &[SIBLINGS, "assign y[3] = n == 12 && a;"]),
    ("lacks_selected", "gating", &[SELECTS, "assign y[3] = b & n[3];"]),
    ("lacks_in_if", "gating", &[SIBLINGS, "always_ff @(posedge clk) if (!b && n == 12) q <= 1;"]),
    ("lacks_lock", "gating", &[LOCKED, "assign y[3] = n == 12 && a;"]),
    ("locked", "", &[LOCKED, "assign y[3] = n == 12 && a;"]),
    ("all_gated", "", &[SIBLINGS, "assign y[3] = !b && a && n == 12;"]),
    ("two_lack", "", &[SIBLINGS, "assign y[3] = n == 12 && a, y[4] = n == 16 && a;"]),
    ("no_quorum", "", &["assign y[0] = n[0] & a & b, y[1] = n[1] & a & b, y[3] = n[3] & a;"]),
    (
        "contradiction",
        "dead-write",
        &["always_ff @(posedge clk) if (a && b) q <= 1; else if (a)", "if (b) q <= 2;"],
    ),
    ("repeated", "dead-write", &["always_ff @(posedge clk) if (a) q <= 1;", "else if (a) q <= 2;"]),
    ("ranges", "dead-write", &["always_ff @(posedge clk) if (n > 9)", "if (n < 4) q <= 1;"]),
    (
        "covered_arm",
        "dead-write",
        &["always_comb casez (n[1:0]) default: y = 0; 2'b1?: y = 1;", "2'b11: y = 2; endcase"],
    ),
    (
        "overridden",
        "dead-write",
        &["always_ff @(posedge clk) begin if (a && b) q <= 1; if (a) q <= 2; end"],
    ),
    (
        "overridden_in_parts",
        "dead-write",
        &["always_comb begin if (a) y = 1; y[3:0] = n[3:0]; y[7:4] = 0; end"],
    ),
    (
        "through_a_variable",
        "dead-write",
        &["always_comb begin y = 0; q = n & 15; if (q[0] && !n[0]) y = 1; end"],
    ),
    ("read_first", "", &["always_comb begin y = 0; if (a) y = 1; q = y; y = 2; end"]),
    (
        "sometimes_overridden",
        "",
        &["always_ff @(posedge clk) begin if (a) q <= 1; if (b) q <= 2; end"],
    ),
    ("partly_overridden", "", &["always_comb begin y = 0; if (a) y = '1; y[3:0] = 0; end"]),
    (
        "parameterised",
        "",
        &["always_ff @(posedge clk) begin if (Fast) q <= 1; if (a) q <= 3; if (!Fast) q <= 2; end"],
    ),
    ("too_narrow", "", &["always_ff @(posedge clk) if (n > 300) q <= 1;"]),
    (
        "full_case",
        "",
        &["always_comb case (a) 1'b0: y = 1; 1'b1: y = 2; default: if (b) y = 3; endcase"],
    ),
    ("last_else", "", &["always_comb if (a) y = 1; else if (!a) y = 2; else y = 3;"]),
    (
        "loops",
        "",
        &[
            "always_comb begin y = 0; for (int i = 0; i < 8; i++) begin if (n[i]) begin y = 8'(i); break; end y = 9; end end",
        ],
    ),
];

#[test]
fn each_clause_has_its_finding_and_its_quiet_twin() {
    let (fixture, mut config) = (Fixture::scratch(), String::new());
    fixture.write("rtl/codes.sv", HEAD);
    fixture.write("locked.hjson", SPEC);
    for (name, _, lines) in CASES {
        let ports = "input logic clk, a, b, c, input logic [7:0] n, input flag_e f0, f1, f2, f3, output logic [7:0] y, q, output logic alert";
        fixture.write(&format!("rtl/{name}.sv"), format!("module {name} import codes::*; #(parameter bit Fast = 0) ({ports});\n  {}\nendmodule\n", lines.join("\n  ")));
        let spec = if *name == "locked" { "registers = ['locked.hjson']" } else { "" };
        config += &format!("[[rtl]]\ntop = '{name}'\nsources = ['rtl']\nbus = 'none'\n{spec}\n");
    }
    fixture.write("leak.toml", config);
    let (run, report) = fixture.test("");
    let mut wrong = String::new();
    for (name, audit, lines) in CASES {
        let own = report
            .checks
            .iter()
            .filter(|check| check.name.starts_with(&format!("rtl::{name}::")) && !check.ok);
        let found = Vec::from_iter(own.map(|check| (check.verdict.as_str(), check.sites())));
        let last = lines.join("\n").lines().count() + 1;
        let expected = Vec::from_iter(
            (!audit.is_empty())
                .then(|| ("violated", vec![format!("{audit} rtl/{name}.sv:{last}")])),
        );
        wrong.extend((found != expected).then(|| format!("{name}: {found:?}\n")));
    }
    assert!(wrong.is_empty(), "{wrong}{run}");
    assert_eq!(report.check("::loose::encoding").findings[0].subject, "f3");
    assert_eq!(report.check("::repeated::dead-write").findings[0].subject, "q");

    fixture
        .leak("rtl audit lacks_compared")
        .exits(101)
        .says("lacks `!b`, which its 3 siblings have");
    fixture.leak("rtl audit no_majority --ranked").exits(0).says("encoding (ranked)");
    let models = fixture.path("target/leak/rtl").read_dir().unwrap().flatten();
    assert!(models.into_iter().all(|folder| !folder.path().join("models").exists()));
}
