//! Cache bounds: `cache_bound`, the assertions and `cargo leak measure`.

use std::collections::BTreeMap;

use leak_e2e::Fixture;
use serde_json::Value;

fn measurements(arguments: &str) -> Vec<Value> {
    let run = Fixture::new("cache").leak(&format!("measure --locked --json {arguments}"));
    let mut json: Value = serde_json::from_str(&run.exits(0).stdout).unwrap();
    assert_eq!(json["schema"], 1);
    serde_json::from_value(json["measurements"].take()).unwrap()
}

fn bits(entry: &Value) -> [f64; 2] {
    ["lower", "upper"].map(|end| entry["bits"][end].as_f64().unwrap())
}

/// Asserts that both bounds are each function's count, under each observer in turn.
#[track_caller]
fn assert_counts(flags: &str, expected: &[(&str, &[u128])]) {
    let names = Vec::from_iter(expected.iter().map(|(name, _)| *name)).join(" ");
    let mut found = BTreeMap::<String, Vec<_>>::new();
    for entry in measurements(&format!("{names} {flags}")) {
        let name = entry["function"].as_str().unwrap().rsplit("::").next().unwrap();
        found.entry(name.into()).or_default().push(bits(&entry));
    }
    let exactly =
        |counts: &[u128]| Vec::from_iter(counts.iter().map(|count| [(*count as f64).log2(); 2]));
    let wrong = expected.iter().filter(|(name, counts)| found[*name] != exactly(counts));
    let wrong = wrong.map(|(name, counts)| {
        format!(
            "{name}: {:.0?}, not {counts:?}",
            Vec::from_iter(found[*name].iter().map(|bits| bits.map(f64::exp2)))
        )
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

#[test]
fn small_secrets_give_exact_counts() {
    assert_counts(
        "--observer line-trace,misses --accesses data",
        &[
            ("public_worst_case", &[4, 1]),
            ("public_row", &[4, 1]),
            ("assumed", &[2, 1]),
            ("restricted", &[4, 1]),
            ("straddling", &[7, 2]),
            ("code_only", &[1, 1]),
            ("preloaded", &[4, 2]),
            ("lengths", &[64, 3]),
            ("declassified", &[2, 2]),
            ("classified", &[4, 1]),
            ("not_lifted", &[4, 1]),
        ],
    );
    assert_counts("--observer line-trace", &[("code_only", &[2]), ("repeated", &[200])]);
    assert_counts("--observer misses --warm", &[("preloaded", &[1])]);
}

#[test]
fn twenty_bits_are_enumerated() {
    let pairs = (0..1024 * 1024).map(|n| (n / 1024, n % 1024));
    let traces = std::collections::BTreeSet::from_iter(
        pairs.map(|(a, b)| [(a + b) / 64, a * b % 1021 / 64]),
    );
    assert_counts("--observer line-trace", &[("twenty_bits", &[traces.len() as u128])]);
}

#[test]
fn a_table_lies_wherever_its_alignment_permits() {
    let four = [
        "align_64",
        "align_128",
        "constant_aligned",
        "stack_aligned",
        "heap_aligned",
        "static_by_hand",
        "heap_by_hand",
    ];
    let five = [
        "align_1", "align_2", "align_4", "align_8", "align_16", "align_32", "constant", "stack",
        "heap", "argument",
    ];
    let expected =
        four.map(|name| (name, &[4][..])).into_iter().chain(five.map(|name| (name, &[5][..])));
    assert_counts(
        "--observer line-trace",
        &Vec::from_iter(expected.chain([("nibbles", &[1][..])])),
    );
}

#[test]
fn wide_secrets_that_come_apart_give_exact_counts() {
    assert_counts(
        "--observer misses,hit-miss,line-trace",
        &[
            ("first_round", &[13, 1 << 12, 1 << 64]),
            // Up to three of the last fifteen look-ups miss.
            ("first_round_sbox", &[4, 1 + 15 + 105 + 455, 1 << 32]),
            ("rare_index", &[1, 1, 2]),
            ("hashed", &[2, 2, 64]),
        ],
    );
    assert_counts(
        "--observer line-trace",
        &[
            ("rare_branch", &[2]),
            ("square_and_multiply", &[1 << 64]),
            ("early_exit", &[32]),
            ("first_round_unaligned", &[17u128.pow(16)]),
        ],
    );
    for entry in measurements("first_round_unaligned --observer misses,hit-miss") {
        let [lower, upper] = bits(&entry);
        assert!(lower == upper && lower > 13f64.log2(), "{entry}");
    }
}

#[test]
fn the_standard_librarys_searches_are_followed_to_their_end() {
    for entry in measurements("compared key_name --observer line-trace") {
        let [lower, upper] = bits(&entry);
        assert!(lower >= 1.0 && upper < 11.0, "{entry}");
    }
}

#[test]
fn each_verdict_says_what_it_rests_on() {
    let (run, report) = Fixture::new("cache").test("--locked --skip collatz");
    let result = |name: &str| {
        let check = report.checks.iter().find(|check| check.name.ends_with(name)).unwrap();
        (check, run.section(&check.name))
    };
    for name in [
        "two_tables::cache-line-trace",
        "two_tables::cache-misses",
        "table_aes::cache-misses",
        "warmed::cache-hit-miss",
        "small_lines::cache-line-trace",
        "allowed::cache-line-trace",
        "aes_crate::cache-line-trace",
    ] {
        assert_eq!(result(name).0.result(), "all-inputs", "{name}: {run}");
    }
    assert_eq!(bits(&result("aes_crate::cache-line-trace").0.json), [0.0; 2]);
    assert_eq!(result("allowed::cache-line-trace").0.json["allowed"], 1);
    for (name, verdict, says) in [
        ("two_tables::cache-line-trace-2", "violated", "the least `max_bits` that would hold is 8"),
        ("two_tables::cache-line-trace-2", "violated", "75% of the leak"),
        ("two_tables::cache-line-trace-2", "violated", "tells these two secrets apart"),
        (
            "table_aes::cache-misses-2",
            "inconclusive",
            "and 6 bits, which leaves `max_bits = 5.5` open",
        ),
        ("table_aes::cache-misses-3", "violated", "misses against"),
        ("warmed::cache-hit-miss-2", "violated", "exactly 2 different lists"),
        ("secret_panic::cache-line-trace", "violated", "word = 0x12345678"),
        ("public_panic::cache-line-trace", "error", "it panicked"),
        ("all_discarded::cache-line-trace", "error", "discards every input"),
        ("no_secret::cache-line-trace", "error", "it has no secret"),
    ] {
        let (check, text) = result(name);
        assert!(check.verdict == verdict && text.contains(says), "{name}: {text}");
    }
    // The larger table comes first.
    let sites = result("two_tables::cache-line-trace-2").0.sites();
    assert_eq!((sites.len(), sites[0].as_str()), (2, "address src/bounds.rs:15"));
}

#[test]
fn one_observation_rules_secrets_out() {
    let answer = |arguments: &str| {
        let entry = measurements(&format!("{arguments} --accesses data")).remove(0);
        let bytes = entry["bytes"].as_array().unwrap().iter();
        (bits(&entry), Vec::from_iter(bytes.map(|byte| byte["ruled_out"].as_u64().unwrap())))
    };
    assert_eq!(answer("small_lines --observer line-trace --input s=200"), ([2.0; 2], vec![192]));
    // Only the secrets in the table's first line miss once there, and not twice.
    let seen = |observer: &str| {
        let entry =
            measurements(&format!("preloaded --accesses data --observer {observer} --input s=0"))
                .remove(0);
        entry["notes"][0].as_str().unwrap().rsplit(": ").next().unwrap().replace(" misses", "")
    };
    let fewest: u64 = seen("misses").parse().unwrap();
    assert_eq!(answer(&format!("preloaded --misses {fewest}")), ([2.0; 2], vec![192]));
    assert_eq!(answer(&format!("preloaded --misses {}", fewest + 1)).1, [64]);
    assert_eq!(
        answer(&format!("preloaded --hit-miss {}", seen("hit-miss").to_lowercase())).1,
        [192]
    );
    assert_eq!(
        answer("first_round --observer line-trace --input key=000102030405060708090A0b0c0d0e0f"),
        ([64.0; 2], vec![240; 16])
    );

    let fixture = Fixture::new("cache");
    fixture
        .leak("measure preloaded --accesses data --misses 99")
        .exits(101)
        .says("no secret gives that observation");
    fixture.leak("measure preloaded --cache chalice --misses cfg").says("misses on 256:32:1:lru");
    fixture
        .leak("measure preloaded --input s=256")
        .exits(101)
        .says("`s=256` is out of that argument's range");
    fixture.leak("measure preloaded --input t=1").exits(101).says("no argument `t`, only `s`");
}

#[test]
fn a_sweep_is_one_table() {
    let run = Fixture::new("cache").leak(
        "measure straddling --sweep --cache cache.cfg --observer misses,line-trace --histogram",
    );
    let row = |cache: &str| {
        Vec::from_iter(
            run.stdout.lines().find(|line| line.contains(cache)).unwrap().split_whitespace(),
        )
    };
    run.exits(0).says("observations of all 253 secrets");
    assert_eq!(row("  cache"), ["cache", "misses", "line-trace"]);
    assert_eq!(row("512:32:4:lru"), ["512:32:4:lru", "1", "3.91"]);
}

const ASSERTIONS: &str = r#"#![cfg(test)]
static TABLE: [u8; 256] = {
    let (mut table, mut n) = ([0; 256], 0);
    while n < 256 {
        table[n] = (n * n * n % 251) as u8;
        n += 1;
    }
    table
};

#[leak_test::subject]
fn sbox(#[secret] s: u8) -> u8 {
    TABLE[usize::from(s)]
}

#[test]
fn bounded() {
    leak_test::assert_leak!(sbox, max_bits = 2.4);
    assert_eq!(leak_test::measure!(sbox, observer = "misses").upper_bits(), 0.0);
    assert_eq!(leak_test::measure!(sbox).lower_bits(), 5f64.log2());
}

#[test]
fn too_low() {
    leak_test::assert_leak!(sbox, max_bits = 2.3);
}

#[test]
fn not_a_number() {
    leak_test::assert_leak!(sbox, max_bits = f64::NAN);
}
"#;

#[test]
fn assertions_work_under_cargo_test_and_nextest() {
    let fixture = Fixture::package("cache_assertions", ASSERTIONS);
    let run = fixture.cargo("test --lib");
    run.exits(101).says("test bounded ... ok").says("1 passed; 2 failed");
    run.says("raise `max_bits` to 2.33").says("`max_bits` is NaN");
    fixture.cargo("nextest run --no-fail-fast").exits(100).says("1 passed, 2 failed");

    fixture.append(
        "src/lib.rs",
        "#[leak_test::cache_bound(max_bits = 2)]\nfn stored(#[secret] s: u8) -> u8 { sbox(s) }\n",
    );
    fixture.leak("test").exits(101).says("`cache_assertions::TABLE` at byte");
    fixture.leak("replay stored").exits(101).says("tells these two secrets apart");
    fixture.edit("src/lib.rs", "usize::from(s)", "usize::from(s / 2)");
    fixture.leak("replay stored").exits(0);

    for (declaration, says) in [
        ("sets = 0\nline = 64\nways = 1", "at least one set, not 0"),
        ("sets = 4\nline = 48\nways = 1", "the line size, 48, is no power of two"),
        (
            "sets = 4\nline = 64\nways = 3\npolicy = \"plru\"",
            "PLRU needs a power of two of ways, not 3",
        ),
        ("sets = 4\nways = 1", "no `line`"),
        ("chalice = \"missing.cfg\"", "missing.cfg"),
    ] {
        fixture.write("leak.toml", format!("[cache.odd]\n{declaration}\n"));
        fixture.leak("test").exits(2).says(says).says("[cache.odd]");
    }
    fixture.write("leak.toml", "[cache.saved]\nchalice = \"cache.cfg\"\n");
    fixture.write("cache.cfg", "\u{feff}128:32:2:5:f \r\n\r\n");
    fixture.leak("measure sbox --cache saved --observer misses").exits(0).says("128:32:2:fifo");
    fixture
        .leak("measure sbox --cache saevd")
        .exits(2)
        .says("the nearest in `leak.toml` is `saved`");
    fixture.leak("measure sbox --cache 64:64:3:plru").exits(2).says("not 3");
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "soak"]
    fn every_subject_has_finite_bounds_under_every_observer() {
        let entries = measurements("subjects::");
        assert_eq!(entries.len(), 7 * 5);
        for entry in entries {
            let ([lower, upper], name) = (bits(&entry), entry["function"].as_str().unwrap());
            let is_clean = name.ends_with("aes_crate") || name.ends_with("rc5");
            assert!(lower <= upper && upper <= 128.0 && (upper == 0.0 || !is_clean), "{entry}");
        }
    }

    #[test]
    #[ignore = "soak"]
    fn paths_past_the_budget_are_inconclusive() {
        let (run, report) = Fixture::new("cache").test("--locked collatz");
        run.exits(101).says("not every run was followed");
        let [lower, upper] = bits(&report.check("collatz").json);
        assert!(report.check("collatz").verdict == "inconclusive" && lower > 4.0 && upper > 47.99);
    }
}
