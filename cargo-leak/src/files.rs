//! Reading the files that people write, and replacing ours.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};

/// The most that `leak.toml` or a baseline may hold.
pub const TEXT_LIMIT: u64 = 16 << 20;

/// A text file, without its byte-order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        // A pipe or device has no length, so the read has the limit too.
        let fits = file.metadata()?.len() <= limit
            && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit;
        ensure!(fits, "it is over the limit of {} MiB", limit >> 20);
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|&byte| byte == b'\n').count();
            anyhow!("line {line} is not UTF-8; save the file in that encoding")
        })?;
        Ok(text.strip_prefix('\u{feff}').map(String::from).unwrap_or(text))
    };
    read().with_context(|| format!("cannot read `{}`", path.display()))
}

/// Writes a file so that no reader, crash or full disk ever leaves part of it.
pub fn replace(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A pipe or a terminal, as in `--report /dev/stdout`.
            return Ok(fs::write(path, contents)?);
        }
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().context("it names no file")?;
        fs::create_dir_all(folder)?;
        // Unlike `NamedTempFile::new_in`, this gives the permissions of any new file.
        let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        file.as_file_mut().write_all(contents)?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.persist(&target).map_err(|failure| failure.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write `{}`", path.display()))
}

/// Opens a file to lock or rewrite in place, creating it and its folder.
pub fn open(path: &Path) -> std::io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

/// Refuses a stored format of another version, before its other fields are believed.
pub fn check_version(found: Option<i64>, supported: i64) -> Result<()> {
    let found = found.context("it has no version number")?;
    ensure!(found <= supported, "its format is version {found}, from a newer cargo-leak; upgrade");
    ensure!(found == supported, "its format is version {found}, and cargo-leak reads {supported}");
    Ok(())
}

/// Reads JSON that we wrote, whose version is under `key`.
pub fn read_json<T: serde::de::DeserializeOwned>(
    path: &Path,
    key: &str,
    version: i64,
) -> Result<T> {
    let text = read_text(path, 1 << 30)?;
    let parse = || -> Result<T> {
        let value: serde_json::Value = serde_json::from_str(&text).map_err(|error| {
            let cause = if error.is_eof() { "it is truncated" } else { "it is not JSON" };
            anyhow!("{cause}: {error}")
        })?;
        check_version(value[key].as_i64(), version)?;
        Ok(serde_json::from_value(value)?)
    };
    parse().with_context(|| format!("cannot use `{}`", path.display()))
}
