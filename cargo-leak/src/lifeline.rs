//! Ties processes to the one that started them, so that killing it leaves none behind.
//! Only Linux can; elsewhere, Ctrl-C still reaches them all.

use std::process::Command;

#[cfg(target_os = "linux")]
use rustix::process::{Signal, set_parent_process_death_signal};

/// Ends this process when the thread that started it ends.
pub fn follow_parent() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(())
}

/// Ends the command's process when the thread that starts it ends.
pub fn tie(command: &mut Command) -> &mut Command {
    #[cfg(target_os = "linux")]
    // SAFETY: it makes one system call, which neither allocates nor locks.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || {
            // A sandbox may forbid the call, and that is no reason not to build.
            let _ = set_parent_process_death_signal(Some(Signal::TERM));
            Ok(())
        });
    }
    command
}
