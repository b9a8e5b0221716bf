//! The real CPU: the time to a first violation and to minimise it, and clean programs an hour.
//! Arguments select among `v1`, `v4` and `clean`.

use leak_e2e::{Cost, Fixture, runner};

const SEEDS: u64 = 10;
const CLEAN_PROGRAMS: [u32; 2] = [100, 1000];

fn cost(fixture: &Fixture, arguments: &str) -> Cost {
    Cost::of(&mut fixture.command(runner(), arguments), 1)
}

/// The median and the greatest, in seconds of the clock and of the CPU.
fn spread(costs: &[Cost]) -> String {
    let figures = [|it: &Cost| it.wall, |it: &Cost| it.cpu].map(|figure| {
        let mut seconds = Vec::from_iter(costs.iter().map(|cost| figure(cost) / 1e3));
        seconds.sort_by(f64::total_cmp);
        match seconds.last() {
            Some(most) => format!("{:.1} s (at most {most:.1})", seconds[seconds.len() / 2]),
            None => "none".into(),
        }
    });
    format!("{}; CPU time {}", figures[0], figures[1])
}

fn first_violations(fixture: &Fixture, name: &str) {
    let (mut found, mut minimised, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
    for seed in 1..=SEEDS {
        let scratch = Fixture::scratch();
        let folder = scratch.path("found");
        let output = shlex::try_quote(folder.to_str().unwrap()).unwrap();
        let search =
            cost(fixture, &format!("fuzz random-{name} --seed {seed} --time 5m -o {output}"));
        let Some(violation) = folder.read_dir().unwrap().flatten().next() else { continue };
        let violation = violation.file_name().into_string().unwrap();
        found.push(search);
        minimised.push(cost(fixture, &format!("minimize {output}/{violation}")).passing());
        let program = scratch.read(&format!("found/{violation}/minimized/program.asm"));
        let report = scratch.read(&format!("found/{violation}/minimized/report.json"));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        let size = program.lines().filter(|line| line.starts_with(char::is_alphabetic)).count();
        sizes.push(format!("{size} {}", report["explanation"]["contract"]));
    }
    println!("{name}: found for {} of {SEEDS} seeds, in {}", found.len(), spread(&found));
    println!("{name}: minimised in {}, to {}", spread(&minimised), sizes.join(", "));
}

fn main() {
    let filters = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|filter| filter == name);
    let fixture = Fixture::new("cpu");
    for name in ["v1", "v4"].into_iter().filter(|name| wanted(name)) {
        first_violations(&fixture, name);
    }
    for programs in CLEAN_PROGRAMS.into_iter().filter(|_| wanted("clean")) {
        let run = cost(&fixture, &format!("fuzz random-straight --programs {programs}")).passing();
        let [wall, cpu] = [run.wall, run.cpu].map(|it| f64::from(programs) * 3.6e6 / it);
        let memory = run.memory;
        println!(
            "{programs} clean programs: {wall:.0} an hour; by CPU time {cpu:.0}; {memory:.0} MB"
        );
    }
}
