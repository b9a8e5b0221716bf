//! What a result on the real CPU holds for: the model, the microcode and the mitigations.

use std::fs;

use serde::{Deserialize, Serialize};

/// The CPU, as the kernel describes it to this process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Platform {
    pub model: String,
    pub microcode: String,
    /// What the kernel says of store bypass in the measuring process, such as `thread vulnerable`.
    pub store_bypass: String,
    /// Likewise of indirect branches.
    pub indirect_branches: String,
}

/// The value after `key:` in a file of `/proc`.
fn field(text: &str, key: &str) -> String {
    let mut entries = text.lines().filter_map(|line| line.split_once(':'));
    entries.find(|(it, _)| it.trim() == key).map_or("unknown", |(_, value)| value.trim()).into()
}

impl Platform {
    /// `process` is the one that measures.
    pub(crate) fn of(process: i32) -> Self {
        let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
        let [name, family, model, stepping, flags] =
            ["model name", "cpu family", "model", "stepping", "flags"].map(|key| field(&cpu, key));
        let guest = if flags.contains("hypervisor") { ", in a virtual machine" } else { "" };
        Self {
            model: format!("{name} (family {family}, model {model}, stepping {stepping}{guest})"),
            microcode: field(&cpu, "microcode"),
            store_bypass: field(&status, "Speculation_Store_Bypass"),
            indirect_branches: field(&status, "SpeculationIndirectBranch"),
        }
    }

    /// Whether the kernel says that no load of the measuring process can bypass a store.
    pub fn prevents_store_bypass(&self) -> bool {
        ["mitigated", "not vulnerable"].iter().any(|state| self.store_bypass.contains(state))
    }

    /// What reports say was checked.
    pub fn setting(&self) -> [(&'static str, String); 3] {
        let Self { model, microcode, store_bypass, indirect_branches } = self.clone();
        let mitigations =
            format!("store bypass: {store_bypass}, indirect branches: {indirect_branches}");
        [("cpu", model), ("microcode", microcode), ("mitigations", mitigations)]
    }
}
