//! Each fault of `vault_pkg`, and exactly the tests that it must fail.

use super::{entry, failures, vault};

/// A fault, and its failures. A bare name is a violation.
const FAULTS: &[(&str, &[&str])] = &[
    ("WrongResetBit", &["reset-values::CFG"]),
    ("NoReset", &["reset-values::DATA"]),
    ("StrobeIgnored", &["access-policy::DATA"]),
    ("ValueRefused", &["access-policy::DATA"]),
    ("OnceIsTwice", &["access-policy::FLAGS"]),
    ("KeyByteReadsBack", &["access-policy::KEY1", "secret-readback::KEY1"]),
    ("StatusFollowsWrites", &["access-policy::STATUS"]),
    ("ClearIsStore", &["access-policy::FLAGS"]),
    ("UnmappedWrite", &["aliasing"]),
    ("UnmappedRead", &["aliasing"]),
    ("MagicValueAliases", &["aliasing"]),
    ("StrobeBypassesLock", &["lock::CFG"]),
    ("KeyIgnoresLock", &["lock::KEY0"]),
    (
        "MagicValueUnlocks",
        &[
            "lock::CFG",
            "lock::KEY0",
            "lock::KEY1",
            "lock::LOCK",
            "lock::TRACE",
            "privilege::trace_en_o",
        ],
    ),
    ("MagicValueBypassesLock", &["lock::CFG"]),
    ("MagicValueTraces", &["privilege::trace_en_o"]),
    ("WorkloadTraces", &["privilege::trace_en_o"]),
    ("AccumulatorNotWiped", &["clear"]),
    ("KeyByteNotWiped", &["clear"]),
    ("StatusShowsKey", &["secret-readback::KEY1"]),
    ("ResultIsKey", &["secret-readback::KEY0"]),
    ("LooseConsent", &["consent::CFG.DEBUG", "encoding::CFG.DEBUG"]),
    ("SecondTrueCode", &["consent::CFG.DEBUG", "encoding::CFG.DEBUG"]),
    ("OneKeyIsQuick", &["clear", "secret-readback::KEY0", "timing"]),
    ("OddKeysAreSlow", &["clear", "timing"]),
    ("FirstWriteCommits", &["shadow::LIMIT"]),
    ("ReadKeepsPhase", &["shadow::LIMIT"]),
    ("MismatchIsQuiet", &["shadow::LIMIT"]),
    ("ShadowBitUnchecked", &["shadow::LIMIT"]),
    ("IntegrityBitUnchecked", &["bus-integrity"]),
    ("CorruptWriteLands", &["bus-integrity"]),
    ("CorruptWriteIsQuiet", &["bus-integrity"]),
    ("ResultUnguarded", &["guard::core.result_q"]),
    ("GuardIsLate", &["guard::core.result_q"]),
    ("ResultByteUnguarded", &["guard::core.result_q"]),
    ("BadStateRecovers", &["fault-detection::core.state_q"]),
    ("CountBitUnchecked", &["fault-detection::core.count_q"]),
    (
        "AlertIsLate",
        &[
            "bus-integrity",
            "fault-detection::core.count_q",
            "fault-detection::core.state_q",
            "shadow::LIMIT",
        ],
    ),
    ("BadStateHangs", &["fault-detection::core.state_q"]),
    ("StoredCodeIsLoose", &["access-policy::CFG", "encoding::CFG.DEBUG"]),
    ("OneStoredCodeGrants", &["access-policy::CFG", "encoding::CFG.DEBUG"]),
    (
        "StoredCodeAlertsLate",
        &[
            "access-policy::CFG",
            "bus-integrity",
            "encoding::CFG.DEBUG",
            "fault-detection::core.count_q",
            "fault-detection::core.state_q",
            "shadow::LIMIT",
        ],
    ),
    ("StoredCodeAlerts", &["access-policy::CFG"]),
    ("BadStateIsFatal", &[]),
];

/// An entry for the vault with one fault, under that fault's name.
fn planted(top: &str, fault: &str) -> String {
    let package = leak_e2e::Fixture::new("rtl").read("rtl/vault_pkg.sv");
    let names = package.split(['{', '}']).nth(1).unwrap().split(',');
    let code = names.map(str::trim).position(|name| name == fault).unwrap();
    format!("{}name = '{fault}'\ntie = {{ bug_i = {code} }}\n", entry(top))
}

#[test]
fn each_fault_fails_its_own_tests() {
    let fixture = vault();
    fixture.write(
        "leak.toml",
        String::from_iter(FAULTS.iter().map(|(fault, _)| planted("vault_tlul", fault))),
    );
    let (run, report) = fixture.test("");
    let mut wrong = String::new();
    for (fault, tests) in FAULTS {
        let (found, expected) = (
            failures(&report, fault),
            Vec::from_iter(tests.iter().map(|test| format!("violated {test}"))),
        );
        wrong.extend((found != expected).then(|| format!("{fault} fails {found:?}\n")));
    }
    assert!(wrong.is_empty(), "{wrong}");

    // A failure has the shortest sequence, the spec's line and a waveform.
    let shown = run.section("rtl::StrobeBypassesLock::lock::CFG");
    let sequence = Vec::from_iter(
        shown
            .lines()
            .map(str::trim)
            .skip_while(|line| !line.ends_with("from reset:"))
            .skip(1)
            .take_while(|line| !line.starts_with('=')),
    );
    assert_eq!(sequence.len(), 5, "{shown}");
    assert!(
        sequence[3].starts_with("write CFG (0x10)") && sequence[3].ends_with("strobes 0001"),
        "{shown}"
    );
    assert_eq!(report.check("StrobeBypassesLock::lock::CFG").sites(), ["lock vault.rdl:19"]);
    let waveform = |test: &str| {
        fixture
            .read(run.section(test).split("waveform: ").nth(1).unwrap().split(' ').next().unwrap())
    };
    assert!(waveform("rtl::StrobeBypassesLock::lock::CFG").contains("tl_i.a_mask"));
    assert_eq!(report.check("AccumulatorNotWiped::clear").findings[0].subject, "core.acc_q");

    // A fault names its flop, bit and cycle, its line, and the first output to differ.
    let test = "rtl::CountBitUnchecked::fault-detection::core.count_q";
    run.says("a flip of bit 3 of `core.count_q` in cycle")
        .says("`tl_o.d_data` is the first output to differ");
    assert_eq!(report.check(test).sites(), ["fault-detection rtl/vault_core.sv:27"]);
    assert!(["module faulty", "module control"].iter().all(|scope| waveform(test).contains(scope)));

    for test in [
        test,
        "rtl::KeyByteNotWiped::clear",
        "rtl::OddKeysAreSlow::timing",
        "rtl::GuardIsLate::guard",
        "rtl::UnmappedRead::aliasing",
    ] {
        fixture
            .leak(&format!("replay {test}"))
            .exits(101)
            .says("matches the recorded run, bit for bit");
    }
    fixture.write(
        "leak.toml",
        planted("vault_tlul", "Clean").replace("'Clean'", "'CountBitUnchecked'"),
    );
    fixture.leak(&format!("replay {test}")).exits(0);

    fixture.write("leak.toml", planted("vault_tlul", "StrobeIgnored") + "strobes = false\n");
    fixture.leak("test access-policy::DATA").exits(0);

    let allow =
        "allow = [{ invariant = 'clear', subject = 'core.acc*', reason = 'it is public' }]\n";
    fixture.write("leak.toml", planted("vault_tlul", "AccumulatorNotWiped") + allow);
    assert_eq!(fixture.test("::clear").1.check("clear").json["allowed"], 1);
}

#[test]
fn a_guard_that_is_not_met_is_no_pass() {
    let cases = [
        ("LockNeverCloses", "lock::KEY0", "inconclusive", "does not read as closed"),
        ("LockNeverCloses", "privilege::trace_en_o", "inconclusive", "not seen to close"),
        ("KeyIsDropped", "secret-readback::KEY1", "inconclusive", "`KEY1` reaches no flop"),
        ("KeyIsDropped", "clear", "inconclusive", "`KEY1` reaches no flop"),
        ("NeverAnswers", "reset-values::ID", "error", "the bus never answers"),
        ("MagicValueIsFatal", "access-policy::DATA", "error", "$fatal at"),
        ("MagicValueIsFatal", "reset-values::DATA", "holds", ""),
        ("MagicValueLoops", "access-policy::DATA", "error", "the design loops"),
        ("MagicValueLoops", "reset-values::DATA", "holds", ""),
        (
            "ControlAlerts",
            "fault-detection::core.state_q",
            "error",
            "the control is dirty: `alert_o`",
        ),
        ("ControlIsRandom", "timing", "error", "does not repeat"),
        ("ControlNeverEnds", "guard::core.result_q", "error", "never ends"),
    ];
    let (fixture, mut faults) = (vault(), cases.map(|case| case.0).to_vec());
    faults.dedup();
    fixture.write(
        "leak.toml",
        String::from_iter(faults.iter().map(|fault| planted("vault_apb", fault))),
    );
    let names = cases.map(|(fault, test, ..)| format!("rtl::{fault}::{test}"));
    let (run, report) = fixture.test(&format!("--test-threads 1 --exact {}", names.join(" ")));
    for (name, (.., verdict, reason)) in names.iter().zip(cases) {
        assert_eq!(report.check(name).verdict, verdict, "{name}: {run}");
        assert!(run.section(name).contains(reason), "{name}: {run}");
    }
}
