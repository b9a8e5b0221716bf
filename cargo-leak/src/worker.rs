//! Worker processes. The engine maps guest memory at fixed addresses and handles signals, so it
//! runs in a copy of this program, one for each test thread. A crash there costs one test.
//!
//! Each request and answer is one line of JSON. A worker lives across tasks, as the engine keeps
//! the images that it has booted.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{self, Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Work for the engine. List each kind in [`TASKS`].
pub trait Task: Serialize + DeserializeOwned {
    const NAME: &str;
    type Answer: Serialize + DeserializeOwned;

    /// Runs in the worker, always on its main thread.
    fn perform(self) -> Self::Answer;
}

type Handler = (&'static str, fn(&str) -> serde_json::Result<String>);

const TASKS: &[Handler] = &[
    handler::<crate::checks::rtl::Simulate>(),
    #[cfg(engine)]
    handler::<crate::checks::cache::Check>(),
    #[cfg(engine)]
    handler::<crate::checks::cache::Replay>(),
    #[cfg(engine)]
    handler::<crate::checks::contract::Check>(),
    #[cfg(engine)]
    handler::<crate::checks::contract::Replay>(),
    #[cfg(engine)]
    handler::<crate::checks::cpu::Check>(),
    #[cfg(engine)]
    handler::<crate::checks::cpu::Replay>(),
];

const fn handler<T: Task>() -> Handler {
    (T::NAME, |json| {
        let task: T = serde_json::from_str(json)?;
        serde_json::to_string(&Ok::<_, String>(task.perform()))
    })
}

thread_local!(static WORKER: RefCell<Option<Worker>> = const { RefCell::new(None) });

/// Ends this thread's worker, so that the next task gets a new one.
pub fn retire() {
    WORKER.take();
}

/// Has this thread's worker perform a task.
pub fn perform<T: Task>(task: &T) -> Result<T::Answer> {
    let mut worker = match WORKER.take() {
        Some(worker) => worker,
        None => Worker::start().context("cannot start a worker process")?,
    };
    let line = worker.ask(&format!("{} {}\n", T::NAME, serde_json::to_string(task)?))?;
    let answer: Result<T::Answer, String> =
        serde_json::from_str(&line).context("cannot read the worker process's answer")?;
    let answer =
        answer.map_err(|panic| anyhow!("cargo-leak itself {panic}\nThis is a bug in it."))?;
    WORKER.set(Some(worker));
    Ok(answer)
}

struct Worker {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Worker {
    fn start() -> Result<Self> {
        // Unlike its path, this is still the same program after an upgrade.
        let program = match cfg!(target_os = "linux") && std::fs::exists("/proc/self/exe")? {
            true => "/proc/self/exe".into(),
            false => std::env::current_exe()?,
        };
        let mut command = Command::new(program);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::arg0(&mut command, "cargo-leak");
        command.args(["__worker", &process::id().to_string()]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().context("it has no output")?);
        Ok(Self { child, answers })
    }

    fn ask(&mut self, request: &str) -> Result<String> {
        let mut answer = String::new();
        let sent =
            self.child.stdin.as_mut().context("it has no input")?.write_all(request.as_bytes());
        if sent.and_then(|()| self.answers.read_line(&mut answer)).is_ok() && answer.ends_with('\n')
        {
            return Ok(answer);
        }
        let status = self.child.wait()?;
        #[cfg(unix)]
        if std::os::unix::process::ExitStatusExt::signal(&status) == Some(9) {
            bail!("the worker process was killed ({status}), perhaps for lack of memory");
        }
        bail!("the worker process died ({status})")
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It holds nothing worth saving, and killing it is quicker than its own clean-up.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The worker's side: answers requests until its parent ends.
pub fn serve(parent: u32) -> Result<()> {
    crate::lifeline::follow_parent()?;
    #[cfg(unix)]
    anyhow::ensure!(std::os::unix::process::parent_id() == parent, "the runner has ended");
    #[cfg(not(unix))]
    let _ = parent;
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if std::env::var_os("RUST_BACKTRACE").is_some_and(|setting| setting != "0") {
            report(panic);
        }
        let _ = writeln!(io::stdout(), "{}", serde_json::json!({ "Err": panic.to_string() }));
        process::exit(101);
    }));
    for request in io::stdin().lines() {
        let request = request?;
        let (name, json) = request.split_once(' ').context("a request has no task")?;
        let (_, handle) = TASKS.iter().find(|(known, _)| *known == name).context("unknown task")?;
        let answer = handle(json)?;
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(())
}
