//! The system calls on files. The loader may read any; a checked function has only the devices.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use syscalls::Sysno;

use super::Process;
use super::calls::{Call, Denial, Reply};
use crate::ir::Fault;
use crate::memory::Plane;

/// Folders in which libraries look for settings, and do without them.
const PROBED: [&str; 3] = ["/proc/sys", "/sys", "/dev"];
const BAD_DESCRIPTOR: Denial = Denial::Errno(libc::EBADF);

pub(super) struct Source {
    pub file: File,
    pub path: PathBuf,
}

#[derive(Clone)]
enum Open {
    Random,
    /// What is written to it is dropped.
    Null,
    Regular {
        source: Arc<Source>,
        position: u64,
    },
}

#[derive(Clone)]
pub(super) struct Files(BTreeMap<i32, Open>);

impl Default for Files {
    fn default() -> Self {
        Self([(1, Open::Null), (2, Open::Null)].into())
    }
}

impl Files {
    pub fn regular(&self, descriptor: i32) -> Result<Arc<Source>, Denial> {
        match self.0.get(&descriptor) {
            Some(Open::Regular { source, .. }) => Ok(source.clone()),
            _ => Err(BAD_DESCRIPTOR),
        }
    }

    fn status(&self, descriptor: i32) -> Result<Status, Denial> {
        match self.0.get(&descriptor).ok_or(BAD_DESCRIPTOR)? {
            Open::Regular { source, .. } => Ok(status(Some(source.file.metadata()?))),
            _ => Ok(status(None)),
        }
    }
}

type Status = [u8; size_of::<libc::stat>()];

/// The `stat` of a file, or of a device.
fn status(metadata: Option<Metadata>) -> Status {
    let (device, inode, mode, size) = metadata
        .map_or((0, 0, libc::S_IFCHR | 0o666, 0), |m| (m.dev(), m.ino(), m.mode(), m.size()));
    let mut status = [0; _];
    let fields = [
        (offset_of!(libc::stat, st_dev), device),
        (offset_of!(libc::stat, st_ino), inode),
        (offset_of!(libc::stat, st_mode), mode.into()),
        (offset_of!(libc::stat, st_size), size),
    ];
    fields
        .into_iter()
        .for_each(|(at, value)| status[at..at + 8].copy_from_slice(&value.to_le_bytes()));
    status
}

fn path_at(call: &mut Call, number: usize) -> PathBuf {
    let start = call.argument(number);
    let bytes = (start..)
        .take(libc::PATH_MAX as usize)
        .map_while(|at| call.machine.memory().read(Plane::Data, at, 1));
    OsStr::from_bytes(&Vec::from_iter(bytes.map(|byte| byte as u8).take_while(|byte| *byte != 0)))
        .into()
}

impl Process {
    /// A call whose path is argument number `first`.
    pub(super) fn by_path(&mut self, name: Sysno, call: &mut Call, first: usize) -> Reply {
        let path = path_at(call, first);
        if name == Sysno::newfstatat && path.as_os_str().is_empty() {
            let status = self.files.status(call.integer(0))?;
            return call.give(2, &status);
        }
        let device = match path.to_str() {
            Some("/dev/urandom" | "/dev/random") => Some(Open::Random),
            Some("/dev/null") => Some(Open::Null),
            _ if PROBED.iter().any(|folder| path.starts_with(folder)) => {
                return Err(Denial::Errno(libc::ENOENT));
            }
            _ if self.started => {
                let cause = format!(
                    "made the system call `{name}` on {path:?}, and files are not supported; `include_bytes!` needs none"
                );
                return Err(Denial::Fatal(cause));
            }
            _ => None,
        };
        match name {
            Sysno::open | Sysno::openat => {
                let open = match device {
                    Some(device) => device,
                    None => Open::Regular {
                        source: Arc::new(Source { file: File::open(&path)?, path }),
                        position: 0,
                    },
                };
                let descriptor =
                    self.files.0.keys().next_back().map_or(3, |last| (last + 1).max(3));
                self.files.0.insert(descriptor, open);
                Ok(descriptor as u64)
            }
            Sysno::readlink | Sysno::readlinkat if path == Path::new("/proc/self/exe") => {
                let target = self.executable.as_os_str().as_bytes();
                let target = &target[..target.len().min(call.argument(first + 2) as usize)];
                call.give(first + 1, target).map(|_| target.len() as u64)
            }
            Sysno::readlink | Sysno::readlinkat => Err(Denial::Errno(libc::EINVAL)),
            _ => {
                let status = status(device.is_none().then(|| fs::metadata(&path)).transpose()?);
                if matches!(name, Sysno::stat | Sysno::lstat | Sysno::newfstatat) {
                    call.give(first + 1, &status)
                } else {
                    Ok(0)
                }
            }
        }
    }

    pub(super) fn by_descriptor(&mut self, name: Sysno, call: &mut Call) -> Reply {
        let descriptor = call.integer(0);
        if descriptor == 0 && name == Sysno::read {
            return Err(Denial::Fatal(
                "made the system call `read` on the standard input, which is not supported".into(),
            ));
        }
        match (name, self.files.0.get_mut(&descriptor).ok_or(BAD_DESCRIPTOR)?) {
            (Sysno::close, _) => self.files.0.remove(&descriptor).map(|_| 0).ok_or(BAD_DESCRIPTOR),
            (Sysno::fstat, _) => call.give(1, &self.files.status(descriptor)?),
            (Sysno::fcntl, _) => Ok(0),
            (Sysno::ioctl, _) => Err(Denial::Errno(libc::ENOTTY)),
            (Sysno::write, _) => {
                let (address, length) = (call.argument(1), call.argument(2));
                self.note_output(call, address, length)
            }
            (Sysno::writev, _) => {
                let (parts, count) =
                    (call.argument(1), call.argument(2).min(libc::UIO_MAXIOV as u64));
                (parts..).step_by(16).take(count as usize).try_fold(0, |sum, part| {
                    let [address, length] = [call.word(part)?, call.word(part + 8)?];
                    Ok(sum + self.note_output(call, address, length)?)
                })
            }
            (_, Open::Null) => Ok(0),
            (_, Open::Random) => {
                let (address, length) = (call.argument(1), call.argument(2));
                call.randomness(address, length)
            }
            (_, Open::Regular { source, position }) => {
                let mut buffer = vec![0; call.argument(2).min(1 << 20) as usize];
                let length = source.file.read_at(
                    &mut buffer,
                    if name == Sysno::read { *position } else { call.argument(3) },
                )?;
                *position += if name == Sysno::read { length as u64 } else { 0 };
                call.give(1, &buffer[..length]).map(|_| length as u64)
            }
        }
    }

    /// Keeps the start of what the loader prints, which says why it gave up.
    fn note_output(&mut self, call: &Call, address: u64, length: u64) -> Reply {
        let bytes = call
            .machine
            .memory()
            .bytes(Plane::Data, address, length)
            .ok_or(Fault::Read(address))?;
        if !self.started && self.printed.len() < 1000 {
            self.printed += &String::from_utf8_lossy(bytes);
        }
        Ok(length)
    }
}
