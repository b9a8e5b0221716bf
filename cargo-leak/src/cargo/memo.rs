//! Cargo's answers, kept for one run of `cargo test` or nextest.
//!
//! There each check is its own process, and would ask Cargo again. No answer outlives the run.

use std::io::{Read, Seek, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh64::xxh64;

use crate::files;

pub struct Memo {
    pub folder: PathBuf,
    /// Names the run.
    pub run: String,
}

impl Memo {
    pub fn get<T>(&self, question: &str, ask: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let path = self.folder.join(format!("{:016x}.json", xxh64(question.as_bytes(), 0)));
        // The lock makes the other tests wait for this answer. Without the file, each one asks.
        let Ok(mut file) = files::open(&path).and_then(|file| file.lock().map(|()| file)) else {
            return ask();
        };
        let mut stored = Vec::new();
        if file.read_to_end(&mut stored).is_ok()
            && let Ok((run, answer)) = serde_json::from_slice::<(String, T)>(&stored)
            && run == self.run
        {
            return Ok(answer);
        }
        let answer = ask()?;
        if let Ok(json) = serde_json::to_vec(&(&self.run, &answer)) {
            // A part of it is no JSON, and is not believed.
            let _ =
                file.set_len(0).and_then(|()| file.rewind()).and_then(|()| file.write_all(&json));
        }
        Ok(answer)
    }
}
