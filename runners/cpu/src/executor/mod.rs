//! Runs a program on the real CPU, in a process of its own, and times reloads of its sandbox's lines.
//!
//! A run flushes only the few lines that it will time. Flushing them all would wake the prefetchers,
//! and those would fetch half of the sandbox.

mod child;
mod harness;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::{NonNull, null_mut};

use leak_machine::assembly::layout::{FLAG_BITS, FLAGS, USED};
use leak_machine::assembly::{Assembly, FaultyPage, Input};

use self::harness::{HARNESS, MARKS, TEXT_SIZE};
use crate::rig::Calibration;
use crate::sandbox::CODE;

/// The most lines that one run times.
pub const MAX_WIDTH: usize = 4;
/// The most inputs that can be loaded at once.
pub const MAX_INPUTS: usize = 1024;
/// The most runs between two words with the child.
const BATCH: usize = 1 << 15;

/// One run.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Probe {
    pub input: u16,
    /// Lines of the sandbox, from its start.
    pub lines: [u8; MAX_WIDTH],
}

/// Why the real CPU gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error("{0}")]
    Unable(&'static str),
    #[error(
        "this machine is too noisy to measure on: a cached line reloads in {} cycles and a flushed one \
         in {}, and of a known footprint {:.0}% was missed and {:.0}% of the other lines were taken for it",
        .0.hit, .0.miss, .0.missed * 100.0, .0.stray * 100.0
    )]
    Noisy(Calibration),
    #[error("cannot start a process to measure in: {0}")]
    Io(#[from] io::Error),
    #[error("on the real CPU the program never ends")]
    Endless,
    #[error("on the real CPU the program makes a system call")]
    SystemCall,
    #[error("the process that runs the program died (wait status {0:#x})")]
    Died(i32),
}

#[derive(Clone, Copy)]
struct Request {
    count: usize,
    width: usize,
    handler: usize,
    faulty_page: i32,
}

/// The memory that both processes see. They take turns.
#[repr(C, align(4096))]
struct Shared {
    text: [u8; TEXT_SIZE],
    /// Each starts a page, so that copying one disturbs the prefetchers as copying any other does.
    images: [Input; MAX_INPUTS],
    request: Request,
    probes: [Probe; BATCH],
    times: [[u16; MAX_WIDTH]; BATCH],
    /// Those of the last batch.
    faults: u64,
    /// Those of the last run.
    registers: [u64; 6],
}

struct Child {
    /// `None` once it has been waited for.
    id: Option<libc::pid_t>,
    socket: UnixStream,
}

impl Child {
    /// Waits until the child says that it is idle.
    fn listen(&mut self) -> Result<(), ExecutorError> {
        if self.socket.read_exact(&mut [0]).is_ok() {
            return Ok(());
        }
        let status = self.reap();
        Err(match libc::WIFEXITED(status).then_some(libc::WEXITSTATUS(status)) {
            Some(child::ENDLESS) => ExecutorError::Endless,
            Some(child::NO_SSBD) => ExecutorError::Unable(
                "this kernel does not let a process switch store bypass off, as `ssbd` asks",
            ),
            Some(child::CANNOT_START) => ExecutorError::Unable(
                "this process may not map code, handle signals or read the timer",
            ),
            None if libc::WTERMSIG(status) == libc::SIGSYS => ExecutorError::SystemCall,
            _ => ExecutorError::Died(status),
        })
    }

    fn reap(&mut self) -> i32 {
        let mut status = 0;
        if let Some(id) = self.id.take() {
            // SAFETY: `id` is our own child, and has not been waited for.
            unsafe { libc::waitpid(id, &mut status, 0) };
        }
        status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            // SAFETY: as in `reap`.
            unsafe { libc::kill(id, libc::SIGKILL) };
        }
        self.reap();
    }
}

/// A pinned process that runs one program on many inputs.
pub struct Executor {
    shared: NonNull<Shared>,
    child: Option<Child>,
    ssbd: bool,
    /// Where each input is kept in `images`.
    places: Vec<u16>,
    faulted: bool,
}

impl Executor {
    /// With `ssbd`, the process asks the kernel to switch store bypass off for it.
    pub fn new(ssbd: bool) -> Result<Self, ExecutorError> {
        const TSC_AND_CLFLUSH: u32 = 1 << 4 | 1 << 19;
        if std::arch::x86_64::__cpuid(1).edx & TSC_AND_CLFLUSH != TSC_AND_CLFLUSH
            || !is_x86_feature_detected!("xsave")
        {
            return Err(ExecutorError::Unable("this CPU lacks `rdtsc`, `clflush` or `xsave`"));
        }
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        // SAFETY: this makes a new mapping.
        let address = unsafe { libc::mmap(null_mut(), size_of::<Shared>(), rights, flags, -1, 0) };
        let shared = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED);
        let shared = shared.ok_or_else(io::Error::last_os_error)?;
        Ok(Self { shared, child: None, ssbd, places: Vec::new(), faulted: false })
    }

    fn shared(&mut self) -> &mut Shared {
        // SAFETY: it is mapped, any bytes are valid for it, and the child is idle outside `ask`.
        unsafe { self.shared.as_mut() }
    }

    fn spawn(&mut self) -> Result<Child, ExecutorError> {
        let (socket, theirs) = UnixStream::pair()?;
        // SAFETY: the child only calls `serve`, which is written for it.
        let id = match unsafe { libc::fork() } {
            ..0 => return Err(io::Error::last_os_error().into()),
            // SAFETY: this is that child.
            0 => unsafe { child::serve(self.shared.as_ptr(), theirs.as_raw_fd(), self.ssbd) },
            id => id,
        };
        drop(theirs);
        let mut child = Child { id: Some(id), socket };
        child.listen()?;
        Ok(child)
    }

    fn ask(&mut self) -> Result<(), ExecutorError> {
        let mut child = match self.child.take() {
            Some(child) => child,
            None => self.spawn()?,
        };
        // If it has died, `listen` says why.
        let _ = child.socket.write_all(&[0]);
        child.listen()?;
        self.child = Some(child);
        Ok(())
    }

    /// Has a new process, with new physical pages, make the next runs.
    pub fn restart(&mut self) {
        self.child = None;
    }

    /// The id of the process that runs programs.
    pub fn process(&mut self) -> Result<libc::pid_t, ExecutorError> {
        self.registers_after(0)?;
        Ok(self.child.as_ref().and_then(|child| child.id).unwrap_or_default())
    }

    /// Unless the program is `measured`, nothing is flushed, and it runs on to its exit.
    pub fn load(&mut self, program: &Assembly, faulty_page: FaultyPage, measured: bool) {
        self.faulted = false;
        let shared = self.shared();
        harness::link(program, measured, &mut shared.text);
        let handler = program.fault_handler.map(|place| CODE + place as usize);
        shared.request.handler = handler.unwrap_or(HARNESS + MARKS.end);
        shared.request.faulty_page = match faulty_page {
            FaultyPage::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
            FaultyPage::ReadOnly => libc::PROT_READ,
            FaultyPage::NoAccess => libc::PROT_NONE,
        };
    }

    pub fn set_inputs(&mut self, inputs: &[Input]) {
        self.places = (0..inputs.len() as u16).collect();
        for (image, input) in self.shared().images[..inputs.len()].iter_mut().zip(inputs) {
            image[..USED].copy_from_slice(&input[..USED]);
            let flags = &mut image.as_chunks_mut().0[FLAGS / 8];
            *flags = (u64::from_le_bytes(*flags) & FLAG_BITS | 2).to_le_bytes();
        }
    }

    pub fn inputs(&self) -> usize {
        self.places.len()
    }

    /// Makes two inputs trade the memory that they are copied from. Each keeps its number.
    pub fn swap(&mut self, a: usize, b: usize) {
        let (first, second) = (self.places[a].into(), self.places[b].into());
        self.shared().images.swap(first, second);
        self.places.swap(a, b);
    }

    /// Makes the runs in order. Gives the cycles that each took to reload its first `width` lines.
    pub fn time(
        &mut self,
        probes: &[Probe],
        width: usize,
    ) -> Result<Vec<[u16; MAX_WIDTH]>, ExecutorError> {
        assert!(width <= MAX_WIDTH);
        let mut times = Vec::with_capacity(probes.len());
        for batch in probes.chunks(BATCH) {
            for (index, probe) in batch.iter().enumerate() {
                let input = self.places[usize::from(probe.input)];
                self.shared().probes[index] = Probe { input, ..*probe };
            }
            let request = &mut self.shared().request;
            (request.count, request.width) = (batch.len(), width);
            self.ask()?;
            self.faulted |= self.shared().faults != 0;
            times.extend_from_slice(&self.shared().times[..batch.len()]);
        }
        Ok(times)
    }

    /// Whether a run of the loaded program has faulted.
    pub fn has_faulted(&self) -> bool {
        self.faulted
    }

    /// Runs an input, and gives `rax`, `rbx`, `rcx`, `rdx`, `rsi` and `rdi` as it left them.
    pub fn registers_after(&mut self, input: usize) -> Result<[u64; 6], ExecutorError> {
        self.time(&[Probe { input: input as u16, lines: [0; MAX_WIDTH] }], 0)?;
        Ok(self.shared().registers)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.child = None;
        // SAFETY: `new` mapped it, and no reference to it outlives `self`.
        unsafe { libc::munmap(self.shared.as_ptr().cast(), size_of::<Shared>()) };
    }
}
