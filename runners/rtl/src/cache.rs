//! Files under the cache folder, named by the hash of all that went into them.

use std::fs::{self, File};
use std::hash::Hash;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

use crate::{Error, Result};

/// Raised whenever a stored type, or what is derived into one, changes.
const FORMAT: u32 = 1;

pub(crate) fn digest(value: impl Hash) -> String {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    format!("{:032x}", hasher.digest128())
}

/// The hash of a file's contents, or of its absence.
pub(crate) fn file_digest(path: &Path) -> String {
    digest(fs::read(path).ok())
}

/// A name that is safe as one part of a path.
pub(crate) fn file_name(name: &str) -> String {
    name.chars()
        .take(100)
        .map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' })
        .collect()
}

/// A folder that no other thread or process works in while this lives.
pub(crate) struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn lock(path: PathBuf) -> Result<Self> {
        fs::create_dir_all(&path).map_err(Error::io(&path))?;
        let lock = File::create(path.join("lock")).map_err(Error::io(&path))?;
        lock.lock().map_err(Error::io(&path))?;
        Ok(Self { path, _lock: lock })
    }
}

/// Text as editors save it: a byte order mark and other encodings' accents do no harm.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).map_err(Error::io(path))?;
    Ok(String::from_utf8_lossy(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).into_owned())
}

/// Replaces a file in one step, so that an interrupted run leaves no half of one.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_added_extension(format!("{:x}", fastrand::u64(..)));
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(&draft, contents))
        .and_then(|()| fs::rename(&draft, path))
        .map_err(Error::io(path))
}

pub(crate) fn store<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    let bytes = postcard::to_stdvec(&(FORMAT, env!("CARGO_PKG_VERSION"), value));
    write(path, bytes.map_err(|error| Error::new(error.to_string()))?)
}

/// What [`store`] wrote, unless it is absent or another version's.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = fs::read(path).ok()?;
    let (version, rest) = postcard::take_from_bytes::<(u32, &str)>(&bytes).ok()?;
    (version == (FORMAT, env!("CARGO_PKG_VERSION"))).then(|| postcard::from_bytes(rest).ok())?
}

pub(crate) fn memoise<T: Serialize + DeserializeOwned>(
    path: &Path,
    make: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if let Some(value) = load(path) {
        return Ok(value);
    }
    let value = make()?;
    store(path, &value)?;
    Ok(value)
}

/// The files that a result was made from, each with the hash of its contents.
#[derive(Clone, Debug, Hash, Serialize, serde::Deserialize)]
pub(crate) struct Inputs(Vec<(PathBuf, String)>);

impl Inputs {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let paths: std::collections::BTreeSet<_> = paths.into_iter().collect();
        Self(paths.into_iter().map(|path| (path.clone(), file_digest(&path))).collect())
    }

    pub fn unchanged(&self) -> bool {
        self.0.iter().all(|(path, digest)| file_digest(path) == *digest)
    }
}
