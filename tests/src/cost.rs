//! What a command costs, for the benchmarks.

use std::process::{Command, Stdio};
use std::time::Instant;

/// Of a command, and of every process that it waited for.
#[derive(Clone, Copy)]
pub struct Cost {
    pub code: i32,
    /// In milliseconds.
    pub wall: f64,
    /// User and system time, in milliseconds.
    pub cpu: f64,
    /// The largest of the processes, in megabytes.
    pub memory: f64,
}

impl Cost {
    /// The least of several runs: what else the machine does can only add.
    pub fn of(command: &mut Command, runs: usize) -> Self {
        let costs = (0..runs).map(|_| Self::once(command));
        costs.reduce(|a, b| Self { wall: a.wall.min(b.wall), cpu: a.cpu.min(b.cpu), ..b }).unwrap()
    }

    fn once(command: &mut Command) -> Self {
        let start = Instant::now();
        let id = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap().id() as i32;
        // SAFETY: `rusage` is all integers, and both pointers are to live values.
        let (status, usage) = unsafe {
            let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
            assert_eq!(libc::wait4(id, &mut status, 0, &mut usage), id);
            (status, usage)
        };
        assert!(libc::WIFEXITED(status), "a signal ended {command:?}");
        let milliseconds =
            |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
        Self {
            code: libc::WEXITSTATUS(status),
            wall: start.elapsed().as_secs_f64() * 1e3,
            cpu: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
            memory: usage.ru_maxrss as f64 / 1024.0,
        }
    }

    #[track_caller]
    pub fn passing(self) -> Self {
        assert_eq!(self.code, 0);
        self
    }
}
