//! All that a lab needs to simulate one block. It passes between processes as a file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use leak_check::Location;
use serde::{Deserialize, Serialize};

use crate::harness::Wiring;
use crate::netlist::{Design, Variable};
use crate::{Entry, Error, Result, Site, Surface, cache};

/// A block whose model is built.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub(crate) name: String,
    pub(crate) site: Site,
    pub(crate) entry: Entry,
    pub(crate) surface: Surface,
    pub(crate) design: Design,
    pub(crate) wiring: Wiring,
    /// What each name in a fault test stands for.
    pub(crate) signals: BTreeMap<String, Result<Vec<Variable>>>,
    pub(crate) library: PathBuf,
}

impl Setup {
    /// Writes it beside its model, under a name that changes with anything in it.
    pub fn store(&self) -> Result<PathBuf> {
        let json = serde_json::to_vec(self).map_err(|error| Error::new(error.to_string()))?;
        let path = self.library.with_file_name(format!("setup-{}.json", cache::digest(&json)));
        if !path.exists() {
            cache::write(&path, json)?;
        }
        Ok(path)
    }

    pub fn load(path: &Path) -> Result<Self> {
        serde_json::from_str(&cache::read_text(path)?).map_err(|error| {
            Error::new(format!("{} is damaged ({error}); delete it", path.display()))
        })
    }

    /// Whether the inputs are random, for want of a bus.
    pub(crate) fn is_seeded(&self) -> bool {
        self.wiring.buses.is_empty()
    }

    pub(crate) fn signal(&self, name: &str) -> Result<&[Variable]> {
        match self.signals.get(name) {
            Some(found) => found.as_deref().map_err(Error::clone),
            None => Err(Error::unknown(
                "test",
                "signal that `leak.toml` names",
                name,
                self.signals.keys().map(String::as_str),
            )),
        }
    }

    /// Where the first output that `pattern` stands for is declared.
    pub(crate) fn port_location(&self, pattern: &str) -> Option<&Location> {
        Some(&self.design.ports[self.wiring.output("output", pattern).ok()?[0].port].location)
    }
}
