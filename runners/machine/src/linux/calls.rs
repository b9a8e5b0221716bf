//! The table of system calls.

use std::io;

use syscalls::Sysno;

use super::{Process, STACK};
use crate::ir::{Cell, Fault};
use crate::memory::Plane;
use crate::x86::state::{FS, R8, R9, R10, R11, RAX, RCX, RDI, RDX, RSI};
use crate::{Colours, Machine, Sight, Word};

const ARGUMENTS: [Cell; 6] = [RDI, RSI, RDX, R10, R8, R9];
const PROCESS_ID: u64 = 1000;
const ARCH_SET_FS: u64 = 0x1002;

/// What a system call needs from the run, which knows the secrets and the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    Randomness {
        address: u64,
        length: u64,
    },
    /// Seconds, then a fraction with this many parts to a second.
    Time {
        address: u64,
        parts: u64,
    },
    /// Seconds, as the call's result.
    Seconds,
}

/// Why a system call gives no result.
pub(super) enum Denial {
    /// The program is told this error number.
    Errno(i32),
    /// The run ends: what the program did, as in "it ...".
    Fatal(String),
}

impl From<io::Error> for Denial {
    fn from(error: io::Error) -> Self {
        Self::Errno(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

impl From<Fault> for Denial {
    fn from(_: Fault) -> Self {
        Self::Errno(libc::EFAULT)
    }
}

pub(super) type Reply = Result<u64, Denial>;

/// A system call in progress.
pub(super) struct Call<'a> {
    pub machine: &'a mut Machine,
    at: u64,
    pub wish: Option<Wish>,
}

impl Call<'_> {
    /// The kernel acts on these values, so a colour on one is an event.
    pub fn argument(&mut self, number: usize) -> u64 {
        self.machine.pin(Sight::Shape, self.at, ARGUMENTS[number], 64)
    }

    pub fn integer(&mut self, number: usize) -> i32 {
        self.machine.pin(Sight::Shape, self.at, ARGUMENTS[number], 32) as i32
    }

    /// Likewise, for a word in memory.
    pub fn word(&mut self, address: u64) -> Reply {
        let word = self.machine.read(address, 8)?;
        Ok(self.machine.pin_word(Sight::Shape, self.at, word, 64))
    }

    /// Writes a result where an argument points, unless that is null.
    pub fn give(&mut self, number: usize, bytes: &[u8]) -> Reply {
        match self.argument(number) {
            0 => Ok(0),
            address => Ok(self.machine.write_bytes(address, bytes, Colours::NONE).map(|()| 0)?),
        }
    }

    pub fn randomness(&mut self, address: u64, length: u64) -> Reply {
        self.machine
            .memory_mut()
            .bytes_mut(Plane::Data, address, length)
            .ok_or(Fault::Write(address))?;
        self.wish = Some(Wish::Randomness { address, length });
        Ok(length)
    }
}

impl Process {
    /// Carries out the `syscall` at `at`. An error says what the program did.
    pub fn system_call(&mut self, machine: &mut Machine, at: u64) -> Result<Option<Wish>, String> {
        let number = machine.pin(Sight::Shape, at, RAX, 32);
        let name = Sysno::new(number as usize)
            .ok_or_else(|| format!("made the unknown system call {number}"))?;
        let mut call = Call { machine, at, wish: None };
        let result = match self.answer(name, &mut call) {
            Ok(result) => result,
            Err(Denial::Errno(number)) => -i64::from(number) as u64,
            Err(Denial::Fatal(cause)) => return Err(cause),
        };
        let wish = call.wish;
        [(RAX, result), (RCX, at + 2), (R11, 0x202)]
            .into_iter()
            .for_each(|(cell, value)| machine.set(cell, Word::plain(value)));
        Ok(wish)
    }

    fn answer(&mut self, name: Sysno, call: &mut Call) -> Reply {
        use Sysno::*;
        let fatal = |cause: &str| Err(Denial::Fatal(cause.into()));
        match name {
            brk => Ok(self.move_heap_end(call)),
            mmap => self.map(call),
            munmap | mprotect | madvise => self.change_mapping(name, call),
            mremap => self.remap(call),
            open | access | stat | lstat | readlink => self.by_path(name, call, 0),
            openat | faccessat | faccessat2 | newfstatat | readlinkat => {
                self.by_path(name, call, 1)
            }
            read | pread64 | write | writev | close | fstat | fcntl | ioctl => {
                self.by_descriptor(name, call)
            }
            poll => Ok(call.argument(1)),
            getrandom => {
                let (address, length) = (call.argument(0), call.argument(1));
                call.randomness(address, length)
            }
            clock_gettime | gettimeofday => {
                let (argument, parts) =
                    if name == clock_gettime { (1, 1_000_000_000) } else { (0, 1_000_000) };
                call.give(argument, &[0; 16])?;
                call.wish = Some(call.argument(argument))
                    .filter(|at| *at != 0)
                    .map(|address| Wish::Time { address, parts });
                Ok(0)
            }
            time if call.argument(0) == 0 => {
                call.wish = Some(Wish::Seconds);
                Ok(0)
            }
            nanosleep | clock_nanosleep => {
                // How long it sleeps is there for anyone to see.
                let address = call.argument(if name == nanosleep { 0 } else { 2 });
                call.word(address)?;
                call.word(address.wrapping_add(8)).map(|_| 0)
            }
            arch_prctl if call.argument(0) == ARCH_SET_FS && !self.started => {
                let base = call.argument(1);
                call.machine.set(FS, Word::plain(base));
                Ok(0)
            }
            getpid | gettid | set_tid_address | getuid | geteuid | getgid | getegid => {
                Ok(PROCESS_ID)
            }
            sched_yield | set_robust_list | mlock | mlock2 | munlock | mlockall | munlockall => {
                Ok(0)
            }
            rt_sigaction => call.give(2, &[0; 32]),
            rt_sigprocmask => call.give(2, &[0; 8]),
            sigaltstack => {
                call.give(1, [0, libc::SS_DISABLE as u64, 0].map(u64::to_le_bytes).as_flattened())
            }
            prlimit64 => {
                call.give(3, [STACK.end - STACK.start; 2].map(u64::to_le_bytes).as_flattened())
            }
            sched_getaffinity => call.give(2, &1u64.to_le_bytes()).map(|_| 8),
            getcpu => call.give(0, &[0; 4]).and_then(|_| call.give(1, &[0; 4])),
            uname => {
                let fields =
                    ["Linux", "", "6.1.0", "", "x86_64", ""].map(|field| format!("{field:\0<65}"));
                call.give(0, fields.concat().as_bytes())
            }
            // Libraries ask for these, and do without.
            rseq | arch_prctl | prctl | statx | sysinfo | membarrier | getcwd => {
                Err(Denial::Errno(libc::ENOSYS))
            }
            futex => match call.integer(1) & libc::FUTEX_CMD_MASK {
                libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET => Ok(0),
                _ => fatal("waited for another thread, and a checked function runs alone"),
            },
            clone | clone3 | fork | vfork => fatal(
                "spawned a thread or a process, and a checked function must run on one thread",
            ),
            exit | exit_group => {
                fatal(&format!("ended the process with status {}", call.integer(0)))
            }
            tgkill if call.integer(2) == libc::SIGABRT => fatal("aborted"),
            _ => fatal(&format!("made the system call `{name}`, which is not supported")),
        }
    }
}
