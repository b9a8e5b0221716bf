//! The functions of `fixtures/cache`: their bounds, and what finding them costs.

use leak_e2e::{Cost, Fixture, runner};
use serde_json::Value;

const SUBJECTS: [&str; 7] =
    ["aes_sbox", "aes_tables", "aes_crate", "des_crate", "rc4_crate", "rc5", "key_name"];
const OBSERVERS: [&str; 5] = ["line-trace", "misses", "hit-miss", "occupancy", "final-lines"];

/// One measurement, in a fresh process. Its time leaves out Cargo's.
struct Figure {
    lower: f64,
    upper: f64,
    seconds: f64,
}

fn measure(fixture: &Fixture, arguments: &str) -> Figure {
    let run = fixture.leak(&format!("measure --json {arguments}"));
    let json: Value = serde_json::from_str(&run.exits(0).stdout).unwrap();
    let number =
        |path| json.pointer(&format!("/measurements/0/{path}")).and_then(Value::as_f64).unwrap();
    Figure { lower: number("bits/lower"), upper: number("bits/upper"), seconds: number("seconds") }
}

impl Figure {
    /// Rounded outwards.
    fn bits(&self) -> String {
        let (lower, upper) =
            ((self.lower * 100.0).floor() / 100.0, (self.upper * 100.0).ceil() / 100.0);
        if self.lower == self.upper { format!("{upper}") } else { format!("{lower} to {upper}") }
    }
}

fn main() {
    let fixture = Fixture::new("cache");
    let (mut slowest, mut memory) = (0f64, 0f64);
    println!("| function | {} | slowest, s |\n|---|{}", OBSERVERS.join(" | "), "--:|".repeat(6));
    for subject in SUBJECTS {
        let figures = OBSERVERS
            .map(|observer| measure(&fixture, &format!("{subject} --observer {observer}")));
        let seconds = figures.iter().map(|figure| figure.seconds).fold(0.0, f64::max);
        println!(
            "| `{subject}` | {} | {seconds:.2} |",
            figures.map(|figure| figure.bits()).join(" | ")
        );
        let cost =
            Cost::of(&mut fixture.command(runner(), &format!("measure {subject}")), 1).passing();
        (slowest, memory) = (slowest.max(seconds), memory.max(cost.memory));
    }

    let least = |time: &dyn Fn() -> f64| (0..5).map(|_| time()).fold(f64::MAX, f64::min);
    let table_aes = "aes_tables --observer misses --accesses data";
    let check =
        |name: &str| least(&|| fixture.test(&format!("aes_crate::{name}")).1.checks[0].seconds);
    println!("\nT-table AES-128, misses of data: {} bits", measure(&fixture, table_aes).bits());
    println!("\n| work | figure | target | |\n|---|--:|--:|---|");
    for (work, figure, target) in [
        (
            "both bounds for T-table AES-128, s",
            least(&|| measure(&fixture, table_aes).seconds),
            1.0,
        ),
        ("no leak, against its constant-time check", check("cache") / check("constant-time"), 2.0),
        (
            "2^16 secrets, s",
            least(&|| measure(&fixture, "sixteen_bits --observer line-trace").seconds),
            0.2,
        ),
        ("the slowest figure above, s", slowest, 10.0),
        ("the most memory, MB", memory, 1000.0),
    ] {
        println!(
            "| {work} | {figure:.2} | {target} | {} |",
            if figure <= target { "met" } else { "NOT MET" }
        );
    }
}
