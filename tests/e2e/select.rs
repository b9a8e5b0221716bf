//! Which checks are found, what they are called, and what libtest's and Cargo's flags select.

use leak_e2e::Fixture;
use serde_json::Value;

/// Each check of `fixtures/workspace`, with its result and whether it passes.
pub const CHECKS: [(&str, &str, bool); 12] = [
    ("alpha-lib::outer::allowed::constant-time", "holds", true),
    ("alpha-lib::outer::clean_control::constant-time", "holds", false),
    ("alpha-lib::outer::control::constant-time", "violated", true),
    ("alpha-lib::outer::inner::published::constant-time::native", "holds", true),
    ("alpha-lib::outer::inner::published::constant-time::x86-64", "holds", true),
    ("alpha-lib::outer::unused_allowance::constant-time", "error", false),
    ("alpha-lib::tests::later::constant-time", "skipped", true),
    ("alpha-lib::tests::mix::constant-time", "holds", true),
    ("alpha-lib::tests::substitute::constant-time", "violated", false),
    ("beta::tests::divide::constant-time::opt-3", "violated", false),
    ("beta::tests::divide::constant-time::opt-s", "violated", false),
    ("beta::tests::invert::constant-time", "holds", true),
];

fn workspace() -> Fixture {
    Fixture::new("workspace")
}

#[test]
fn flags_select_as_in_cargo_and_libtest() {
    for (flags, expected) in [
        ("--workspace --locked", &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11][..]),
        ("", &[0, 1, 2, 3, 4, 5, 6, 7, 8]),
        ("-p beta", &[9, 10, 11]),
        ("--manifest-path beta/Cargo.toml", &[9, 10, 11]),
        ("--workspace --exclude alpha-*", &[9, 10, 11]),
        ("--lib", &[6, 7, 8]),
        ("--test outer control", &[1, 2]),
        ("--test outer -- control --skip clean", &[2]),
        ("mix substitute", &[7, 8]),
        ("--exact mix", &[]),
        ("alpha-lib::tests::mix::constant-time -- --exact", &[7]),
        ("-- --ignored --format terse", &[6]),
    ] {
        let expected = Vec::from_iter(expected.iter().map(|&index| CHECKS[index].0));
        assert_eq!(workspace().leak(&format!("test --list {flags}")).listed(), expected, "{flags}");
    }
}

#[test]
fn our_flags_and_features_make_other_checks() {
    assert_eq!(
        workspace().leak("test --list --lib mix --opt-level 3,s --cpu x86-64,native").listed(),
        ["opt-3::native", "opt-3::x86-64", "opt-s::native", "opt-s::x86-64"]
            .map(|variant| format!("alpha-lib::tests::mix::constant-time::{variant}"))
    );
    assert_eq!(
        workspace().leak("test --list --lib --features extra extra").listed(),
        ["alpha-lib::tests::extra::constant-time"]
    );
    workspace().leak("test --lib --no-default-features mix").exits(101);
}

#[test]
fn the_report_has_each_verdict() {
    let (run, report) = workspace().test("--workspace");
    run.exits(101).says("test result: FAILED. 6 passed; 5 failed; 1 ignored");
    run.says("ignored (not yet)").says("a control must leak").says("matches no finding");
    let results = report.checks.iter().map(|c| (c.name.as_str(), c.verdict.as_str(), c.ok));
    assert_eq!(Vec::from_iter(results), CHECKS);
    assert!(report.checks.iter().all(|check| check.kind == "contract"));

    let leak = report.check("substitute");
    assert_eq!(leak.sites(), ["address alpha/src/lib.rs:12"]);
    assert_eq!(leak.findings[0].subject, "alpha_lib::substitute");
    assert!(!leak.findings[0].speculative && leak.evidence.is_none());
    assert_eq!(report.check("::mix::").result(), "all-inputs");
    assert_eq!(report.check("::allowed::").json["allowed"], 1);
    assert_eq!(report.check("opt-s").json["setting"]["opt-level"], "s");
    assert!(report.check("opt-s").sites().contains(&"latency beta/src/main.rs:9".into()));
}

#[test]
fn the_exit_status_says_whether_it_ran_and_passed() {
    workspace().leak("test --lib mix").exits(0).says("1 passed; 0 failed; 0 ignored");
    workspace().leak("test --lib later").exits(0).says("0 passed; 0 failed; 1 ignored");
    workspace().leak("test --lib later --deny-skipped").exits(0);
    workspace().leak("test --lib --ignored").exits(101);
    workspace().leak("test --lib later --include-ignored").exits(101);
    workspace().leak("test --lib nothing").exits(0).says("the filter selects no check");
    workspace().leak("test --lib --no-run").exits(0).omits("test result");
    workspace().leak("test -p plain").exits(2).says("no check is declared");
    workspace().leak("test --lib --features none").exits(2).says("none");
    workspace().leak("test --target wasm32-wasip2").exits(2).says("need an x86-64 Linux target");
}

#[test]
fn a_level_that_this_machine_lacks_is_skipped() {
    // No CPU of today has all of these.
    let flags = "test --lib mix --cpu x86-64-v4+sm4+sha512+avxifma";
    if is_x86_feature_detected!("sm4") && is_x86_feature_detected!("avx512f") {
        workspace().leak(flags).exits(0).says("1 passed");
        return;
    }
    workspace().leak(flags).exits(2).says("can run none of the selected checks");
    workspace().leak(&format!("{flags},x86-64")).exits(0).says("1 passed; 0 failed; 1 ignored");
    workspace().leak(&format!("{flags},x86-64 --deny-skipped")).exits(101);
}

#[test]
fn json_and_terse_formats_are_libtests() {
    let run = workspace().leak("test --lib -- -Z unstable-options --format json");
    let events = run.exits(101).stdout.lines().map(|line| serde_json::from_str(line).unwrap());
    let events: Vec<Value> = events.collect();
    let failed = events.iter().find(|event| event["event"] == "failed").unwrap();
    assert_eq!(failed["name"], CHECKS[8].0);
    assert!(failed["stdout"].as_str().unwrap().contains("alpha/src/lib.rs:12"));
    assert_eq!((events.len(), &events[7]["passed"]), (8, &Value::from(1)));
    workspace().leak("test --lib -q --test-threads 1").says("\ni.F\n");
}

#[test]
fn colour_is_only_for_those_who_want_it() {
    workspace().leak("test --lib").omits("\x1b");
    workspace().leak("test --lib --color always").says("\x1b[");
    workspace().with("CARGO_TERM_COLOR", "always").leak("test --lib").says("\x1b[");
    workspace().with("CLICOLOR_FORCE", "1").with("NO_COLOR", "1").leak("test --lib").omits("\x1b");
}

/// A report without its times.
pub fn timeless(mut report: Value) -> Value {
    for check in report["checks"].as_array_mut().unwrap() {
        check["seconds"].take();
    }
    report
}

#[test]
fn a_seed_gives_one_result_at_any_thread_count() {
    let report = |flags| timeless(workspace().test(&format!("--workspace {flags}")).1.json);
    let one = report("--seed 7 --test-threads 1");
    assert_eq!(one, report("--seed 7 --test-threads 5"));
    assert_eq!(one["seed"], 7);
}

#[test]
fn two_checks_with_one_name_are_refused() {
    let check = "#[leak_test::contract]\nfn f(#[secret] s: u8) -> u8 { s }\n";
    let fixture = Fixture::package("namesakes", &format!("#[cfg(test)] mod same {{ {check} }}"));
    fixture.write("tests/same.rs", check);
    fixture.leak("test").exits(2).says("two checks are named `namesakes::same::f::constant-time`");
}

#[test]
fn a_build_failure_shows_cargos_message() {
    let fixture = Fixture::package("unbuildable", "const WRONG: u8 = \"text\";");
    fixture.leak("test").exits(2).says("error[E0308]: mismatched types");
    fixture.write("src/lib.rs", "#[cfg(test)] #[leak_test::contract(\"ct-sek\")] fn f() {}");
    fixture.leak("test").exits(2).says("ct-sek").says("src/lib.rs:1");
}
