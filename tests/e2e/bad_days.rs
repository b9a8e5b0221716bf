//! Kills, full disks and closed pipes: nothing is left behind, and nothing passes by accident.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use leak_e2e::{Fixture, Run, runner};

const SOURCE: &str = "#![cfg(test)]
#[leak_test::contract]
fn endless(#[secret] s: u8) -> u8 {
    while std::hint::black_box(true) {}
    s
}

#[leak_test::contract]
fn fine(#[secret] s: u8) -> u8 {
    !s
}
";
const FOR_EVER: &str = "test --test-threads 1 --max-instructions 1000000000000000000";

/// A command that is killed when the test ends, however it ends.
struct Started(Option<Child>);

impl Started {
    fn new(mut command: Command) -> Self {
        command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self(Some(command.spawn().unwrap()))
    }

    fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    /// Waits for its worker, at any depth below it, to be well into a check.
    fn busy_worker(&self) -> u32 {
        eventually("a busy worker", || {
            descendants(self.id()).into_iter().find(|id| {
                let command = fs::read_to_string(format!("/proc/{id}/cmdline"));
                let ticks = status(*id).and_then(|fields| fields.get(11)?.parse::<u32>().ok());
                command.is_ok_and(|command| command.contains("__worker")) && ticks > Some(10)
            })
        })
    }

    fn finish(mut self) -> Run {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = (child.kill(), child.wait());
        }
    }
}

fn descendants(id: u32) -> Vec<u32> {
    let all = fs::read_dir("/proc").unwrap().flatten();
    let all = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let children = all.filter(|&child| status(child).is_some_and(|s| s[1] == id.to_string()));
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// The fields of `/proc/ID/stat`, from the state on.
fn status(id: u32) -> Option<Vec<String>> {
    let line = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    Some(line.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}

fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        // A build may wait long for Cargo's lock.
        assert!(start.elapsed() < Duration::from_secs(1200), "waited in vain for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn ends(id: u32) {
    eventually("a process to end", || {
        status(id).is_none_or(|fields| fields[0] == "Z").then_some(())
    });
}

/// Signals a process that this test started, or with a minus sign its group.
fn signal(name: &str, target: impl std::fmt::Display) {
    Run::of(Command::new("bash").arg("-c").arg(format!("kill -s {name} -- {target}"))).exits(0);
}

#[test]
fn a_kill_leaves_no_worker_and_no_pass() {
    let fixture = Fixture::package("killed", SOURCE);
    let start = || Started::new(fixture.command(runner(), &format!("{FOR_EVER} --report r.json")));
    // Ctrl-C reaches the whole group.
    for (name, group) in [("INT", "-"), ("TERM", ""), ("KILL", "")] {
        let command = start();
        let worker = command.busy_worker();
        // A shell's background job inherits an ignored SIGINT.
        let ignores = fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
        let ignored = ignores.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
        let deaf = name == "INT" && u64::from_str_radix(ignored, 16).unwrap() & 2 != 0;
        signal(if deaf { "TERM" } else { name }, format_args!("{group}{}", command.id()));
        assert_eq!(command.finish().code, None);
        ends(worker);
        assert!(!fixture.path("r.json").exists());
    }

    let command = start();
    signal("KILL", command.busy_worker());
    let run = command.finish();
    run.exits(101).says("the worker process was killed").says("1 passed; 1 failed");

    fixture.write("leak.toml", "[defaults]\nmax-instructions = 1000000000000000000");
    let command = Started::new(fixture.command(env!("CARGO"), "test --lib endless"));
    let worker = command.busy_worker();
    signal("KILL", descendants(command.id())[0]);
    command.finish().exits(101);
    ends(worker);

    let (run, report) = fixture.test("--max-instructions 1000000");
    run.exits(101);
    assert_eq!(
        [report.check("endless").result(), report.check("fine").result()],
        ["error", "all-inputs"]
    );
}

#[test]
fn output_that_cannot_be_written_is_no_pass() {
    let fixture = Fixture::new("workspace");
    for flags in ["--report /dev/full", "--html Cargo.toml/page.html"] {
        fixture.leak(&format!("test --lib mix {flags}")).exits(2).says("cannot write");
    }
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    for stdout in [Stdio::from(closed), fs::File::create("/dev/full").unwrap().into()] {
        let run = Run::of(fixture.command(runner(), "test --lib mix").stdout(stdout));
        run.exits(2).says("cannot write the results").omits("panicked");
    }
}

#[test]
fn a_target_folder_that_cannot_be_written_is_an_error() {
    Fixture::new("workspace")
        .leak("test --target-dir Cargo.toml/target")
        .exits(2)
        .says("Cargo.toml/target");
}

#[test]
fn two_commands_at_once_each_get_their_own_build() {
    let fixture = Fixture::new("workspace");
    thread::scope(|scope| {
        for (flags, status) in [("", 0), ("--no-default-features", 101), ("", 0)] {
            let fixture = &fixture;
            scope.spawn(move || _ = fixture.leak(&format!("test --lib mix {flags}")).exits(status));
        }
    });
}

/// Has the kernel refuse `ptrace` and `personality` to a command, as containers do.
fn confine(command: &mut Command) {
    let step = |code: u32, k: u32, jt| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_ptrace as u32, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_personality as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
    ];
    // SAFETY: it makes two system calls, with a program that outlives them.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            let failed = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) != 0;
            if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
        });
    }
}

#[test]
fn it_works_offline_in_a_small_container() {
    let fixture = Fixture::new("workspace");
    fixture.leak("test --lib --no-run").exits(0);
    let mut command = fixture.command("prlimit", "--data=2000000000");
    confine(command.arg(runner()).args(["test", "--lib", "--frozen", "--test-threads=1"]));
    Run::of(&mut command).exits(101).says("alpha/src/lib.rs:12").says("1 passed; 1 failed");
}

mod soak {
    use super::*;

    #[test]
    #[ignore = "soak"]
    fn two_thousand_checks_survive_kills_at_any_moment() {
        let fixture = Fixture::with_many_checks("crowd", 50, 40);
        for milliseconds in (0..40).map(|step| step * step * 2) {
            let mut command = fixture.command(runner(), "test --report r.json --format terse");
            let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            thread::sleep(Duration::from_millis(milliseconds));
            let below = descendants(child.id());
            child.kill().unwrap();
            let passed = child.wait().unwrap().success();
            below.into_iter().for_each(ends);
            // A report is whole, or absent.
            if passed || fixture.path("r.json").exists() {
                assert_eq!(leak_e2e::Report::parse(&fixture.read("r.json")).checks.len(), 2000);
            }
        }
        fixture.leak("test").exits(0).says("2000 passed");
    }
}
