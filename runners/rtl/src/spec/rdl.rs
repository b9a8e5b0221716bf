//! SystemRDL, read by its one complete front end: Python's `systemrdl-compiler`.

use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;

use super::{MAX_REGISTERS, Surface, extension};
use crate::cache::{self, Inputs};
use crate::error::bail;
use crate::{Error, Result, Site};

const SCRIPT: &str = include_str!("../../templates/read_rdl.py");
const INSTALL: &str = "install it with `python3 -m pip install systemrdl-compiler`";

/// What the script prints.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Answer {
    Read { surfaces: Vec<Surface>, files: Vec<PathBuf> },
    Refused { message: String, file: Option<PathBuf>, line: u32 },
    Missing,
}

/// One surface for each top-level address map that no other instantiates.
pub(super) fn read(site: &Site, specs: &[PathBuf], neighbours: &[PathBuf]) -> Result<Vec<Surface>> {
    let library: Vec<_> = neighbours.iter().filter(|path| extension(path) == "rdl").collect();
    let request = serde_json::json!({ "specs": specs, "library": library, "root": site.root, "limit": MAX_REGISTERS }).to_string();
    let stored = site.cache.join("specs").join(cache::digest((SCRIPT, &request)));
    if let Some((inputs, surfaces)) = cache::load::<(Inputs, Vec<Surface>)>(&stored)
        && inputs.unchanged()
    {
        return Ok(surfaces);
    }
    // From the cache folder, so that no Python file of the user's is imported in place of a module.
    std::fs::create_dir_all(&site.cache).map_err(Error::io(&site.cache))?;
    let output = Command::new("python3")
        .args(["-B", "-c", SCRIPT, &request])
        .current_dir(&site.cache)
        .output();
    let output = output.map_err(|error| {
        Error::new(format!(
            "SystemRDL needs `python3` on PATH ({error}), with systemrdl-compiler: {INSTALL}"
        ))
    })?;
    match serde_json::from_slice(&output.stdout) {
        Ok(Answer::Read { surfaces, files }) => {
            let read = (Inputs::of(files), surfaces);
            cache::store(&stored, &read)?;
            Ok(read.1)
        }
        Ok(Answer::Refused { message, file: Some(file), line }) => {
            Err(Error::at(&site.locate(&file, line, 0), message))
        }
        Ok(Answer::Refused { message, .. }) => bail!("{}: {message}", site.show(&specs[0])),
        Ok(Answer::Missing) => bail!("SystemRDL needs Python's systemrdl-compiler: {INSTALL}"),
        Err(error) => bail!(
            "systemrdl-compiler failed on {} ({error}):\n{}",
            site.show(&specs[0]),
            String::from_utf8_lossy(&output.stderr)
        ),
    }
}
