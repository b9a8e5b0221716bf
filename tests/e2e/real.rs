//! Published crates, at opt-levels 3 and z.

use std::fmt::Write;

use leak_e2e::{Check, Fixture};

/// What a check must give. The sites are `KIND FILE:LINE`, where `FILE` may start with a `*`.
#[derive(Clone, Copy, Debug)]
enum Expected {
    /// `all-inputs` or `all-secrets`.
    Proved,
    Sampled,
    /// These sites, and perhaps more.
    Leaks(&'static [&'static str]),
}
use Expected::{Leaks, Proved, Sampled};

const fn both(name: &str, expected: Expected) -> (&str, Expected, Expected) {
    (name, expected, expected)
}

const REJECTION: [&str; 3] = ["branch *lib.rs:379", "branch *lib.rs:380", "branch *sampling.rs:80"];

/// Each function of `fixtures/real`, at opt-level 3 and at z.
const TABLE: &[(&str, Expected, Expected)] = &[
    (
        "faults::dalek_4_1_2",
        Leaks(&["branch curve25519-dalek-4.1.2/src/backend/serial/u64/scalar.rs:183"]),
        Proved,
    ),
    both("faults::dalek_5_1_1", Proved),
    (
        "faults::kyber",
        // The comparison at `verify.rs:15` chooses the pointer that this line reads through.
        Leaks(&["address pqc_kyber-0.7.1/src/reference/verify.rs:33"]),
        Leaks(&[
            "latency *reference/poly.rs:310",
            "latency *reference/poly.rs:43",
            "latency *reference/polyvec.rs:63",
            "branch *reference/poly.rs:291",
            "address *reference/verify.rs:33",
        ]),
    ),
    (
        "faults::ml_dsa",
        Leaks(&REJECTION),
        Leaks(&[
            "latency ml-dsa-0.0.4/src/algebra.rs:67",
            "branch *algebra.rs:63",
            "branch *algebra.rs:85",
        ]),
    ),
    both("clean::aes", Proved),
    both("clean::aes_gcm_open", Sampled),
    both("clean::aes_gcm_seal", Proved),
    both("clean::base64ct", Proved),
    both("clean::chacha_open", Sampled),
    both("clean::chacha_seal", Proved),
    both("clean::ed25519", Proved),
    both("clean::hmac", Proved),
    both("clean::sha256", Proved),
    both("clean::sha3", Proved),
    both("clean::sha512", Proved),
    both("clean::subtle", Proved),
    both("clean::x25519", Proved),
    ("leaky::array_eq", Proved, Leaks(&["branch src/leaky.rs:17"])),
    both("leaky::base64", Leaks(&["address base64-0.22.1/src/engine/general_purpose/mod.rs:78"])),
    both("leaky::blowfish", Leaks(&["address *lib.rs:94", "address *lib.rs:97"])),
    both("leaky::des", Leaks(&["address des-0.9.0/src/utils.rs:148"])),
    (
        "leaky::hex",
        Leaks(&["address *lib.rs:344", "address *lib.rs:345"]),
        Leaks(&["address *lib.rs:344"]),
    ),
    both("leaky::modpow", Leaks(&["address num-bigint-0.5.1/src/big_digit.rs:111"])),
    both("leaky::rc4", Leaks(&["address rc4-0.2.0/src/lib.rs:72"])),
    both("leaky::slice_eq", Leaks(&["branch src/leaky.rs:12"])),
    both("wider::bigint_pow", Proved),
    both("wider::blake3", Proved),
    both("wider::ml_kem", Proved),
    both("wider::p256_multiply", Proved),
    both("wider::pbkdf2", Proved),
    both("wider::ring_aes_gcm", Proved),
    both("wider::ring_chacha", Proved),
    both("wider::ring_ed25519", Proved),
    both("wider::ring_hmac", Proved),
];

impl Expected {
    fn is_met_by(self, check: &Check) -> bool {
        let has = |wanted: &&str| {
            check.sites().iter().any(|site| match wanted.split_once('*') {
                Some((kind, end)) => site.starts_with(kind) && site.ends_with(&format!("/{end}")),
                None => site == wanted,
            })
        };
        match self {
            Proved => ["all-inputs", "all-secrets"].contains(&check.result()),
            Sampled => check.result() == "sampled" && check.json["allowed"] != 0,
            Leaks(sites) => check.verdict == "violated" && sites.iter().all(has),
        }
    }
}

#[test]
fn published_crates_have_their_known_verdicts() {
    let (_, report) = Fixture::new("real").test("--locked --skip ::long:: --skip ::speculation::");
    let mut wrong = String::new();
    for &(function, at_3, at_z) in TABLE {
        for (level, expected) in [("3", at_3), ("z", at_z)] {
            let check = report.check(&format!("real::{function}::constant-time::opt-{level}"));
            if !expected.is_met_by(check) {
                let (name, result, sites) = (&check.name, check.result(), check.sites());
                let reason = &check.json["reason"];
                writeln!(wrong, "{name}: {result} {sites:?} {reason}, not {expected:?}").unwrap();
            }
        }
    }
    assert!(wrong.is_empty(), "\n{wrong}");
    assert_eq!(report.checks.len(), 2 * TABLE.len());
    // ML-DSA's division is by a constant, which opt-level 3 makes a multiplication.
    let fast = report.check("ml_dsa::constant-time::opt-3");
    assert!(fast.findings.iter().all(|finding| finding.kind != "latency"));
    // Its last rejection is too rare for a witness.
    assert!(fast.json["notes"].to_string().contains("lib.rs:390"));
    // memcheck sees only the first of RC4's look-ups.
    assert!(report.check("rc4::constant-time::opt-3").findings.len() > 1);
}

#[test]
fn the_release_that_fixed_the_fault_is_proved() {
    let (run, report) = Fixture::new("real-dalek").test("--locked");
    run.exits(0).says("2 passed");
    assert!(report.checks.iter().all(|check| Proved.is_met_by(check)), "{run}");
}

#[test]
fn the_demo_finds_the_old_fault_and_proves_the_current_release() {
    let (run, report) = Fixture::new("demo").test("--locked");
    run.exits(101);
    assert_eq!(
        report.check("old_release").sites(),
        ["branch curve25519-dalek-4.1.2/src/backend/serial/u64/scalar.rs:183"]
    );
    assert_eq!(report.check("current_release").result(), "all-inputs");
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "soak"]
    fn long_runs_are_proved() {
        let (run, report) = Fixture::new("real").test("--locked --ignored ::long::");
        run.exits(0).says("4 passed");
        assert!(report.checks.iter().all(|check| Proved.is_met_by(check)), "{run}");
    }

    #[test]
    #[ignore = "soak"]
    fn speculation_gets_a_verdict() {
        let (run, report) = Fixture::new("real").test("--locked --ignored ::speculation::");
        assert_eq!(report.checks.len(), 6);
        for check in &report.checks {
            assert!(["holds", "violated"].contains(&&*check.verdict), "{run}");
            assert!(check.findings.iter().all(|finding| finding.speculative), "{run}");
        }
    }
}
