//! Revizor's `config.yaml`.

use std::fmt;
use std::path::{Path, PathBuf};

use leak_contract::{BadContract, Contract, Declaration};
use leak_machine::assembly::FaultyPage;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use yaml_serde::Value;

use crate::generator::Settings;
use crate::inputs::Recipe;
use crate::sandbox::Conditions;

/// What a configuration asks for. Where it is silent, Revizor's defaults hold.
#[derive(Debug)]
pub struct Config {
    observe: String,
    speculate: Vec<String>,
    window: u32,
    nesting: Option<u32>,
    pub generator: Settings,
    pub seed: Option<u64>,
    pub recipe: Recipe,
    pub conditions: Conditions,
    ssbd: Option<bool>,
    /// The keys that were given and have no effect here.
    ignored: Vec<String>,
}

/// A configuration that cannot be honoured.
#[derive(Debug, thiserror::Error)]
#[error("{}: {message}", file.display())]
pub struct BadConfig {
    file: PathBuf,
    message: String,
}

/// Keys that only save time, change the display, or tune a way of measuring or judging that is not ours.
const WITHOUT_EFFECT: &str = "enable_priming enable_speculation_filter enable_observation_filter \
    enable_fast_path_model enable_pre_run_flush model_backend model_max_nesting executor \
    executor_warmups executor_sample_sizes executor_filtering_repetitions executor_taskset \
    executor_threshold_outliers analyser analyser_subsets_is_violation analyser_outliers_threshold \
    analyser_stat_threshold coverage_type minimizer_retries multiline_output logging_modes color \
    x86_executor_enable_prefetcher";

/// How deep `!include`s may go.
const MAX_INCLUDES: usize = 16;

type Setter = fn(&mut Config, Value) -> Result<(), String>;

fn get<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    yaml_serde::from_value(value).map_err(|error| error.to_string())
}

fn set<T: DeserializeOwned>(field: &mut T, value: Value) -> Result<(), String> {
    get(value).map(|value| *field = value)
}

/// Accepts only the values that describe what is done here.
fn only(value: Value, allowed: &[&str]) -> Result<(), String> {
    let text = yaml_serde::to_string(&value).map_err(|error| error.to_string())?;
    match text.trim() {
        text if allowed.contains(&text) => Ok(()),
        text => Err(format!(
            "`{text}` is not supported, and would change the result; use `{}`",
            allowed.join("` or `")
        )),
    }
}

/// The keys that have an effect, each under its names in Revizor 2 and in Revizor 1.
const KEYS: &[(&[&str], Setter)] = &[
    (&["contract_observation_clause"], |it, value| set(&mut it.observe, value)),
    (&["contract_execution_clause"], |it, value| set(&mut it.speculate, value)),
    (&["model_max_spec_window"], |it, value| set(&mut it.window, value)),
    (&["model_min_nesting"], |it, value| set(&mut it.nesting, value)),
    (&["instruction_categories"], |it, value| set(&mut it.generator.categories, value)),
    (&["instruction_allowlist"], |it, value| set(&mut it.generator.allowed, value)),
    (&["instruction_blocklist"], |it, value| set(&mut it.generator.blocked, value)),
    (&["instruction_blocklist_append"], |it, value| {
        get::<Vec<String>>(value).map(|names| it.generator.blocked.extend(names))
    }),
    (&["register_blocklist"], |it, value| set(&mut it.generator.blocked_registers, value)),
    (&["register_allowlist"], |_, value| only(value, &["[]"])),
    (&["faults_allowlist", "generator_faults_allowlist"], |it, value| {
        set(&mut it.conditions.faults, value)
    }),
    (&["program_size"], |it, value| set(&mut it.generator.size, value)),
    (&["avg_mem_accesses"], |it, value| set(&mut it.generator.accesses, value)),
    (&["min_bb_per_function"], |it, value| {
        get(value).map(|fewest| it.generator.blocks = fewest..=*it.generator.blocks.end())
    }),
    (&["max_bb_per_function"], |it, value| {
        get(value).map(|most| it.generator.blocks = *it.generator.blocks.start()..=most)
    }),
    (&["min_successors_per_bb"], |_, value| only(value, &["1", "2"])),
    (&["max_successors_per_bb"], |it, value| {
        get(value).map(|most: usize| it.generator.branches = most > 1)
    }),
    (&["x86_disable_div64"], |it, value| {
        get(value).map(|disable: bool| it.generator.wide_divisions = !disable)
    }),
    // Zero asks Revizor for any seed.
    (&["program_generator_seed"], |it, value| {
        get(value).map(|seed: u64| it.seed = (seed != 0).then_some(seed))
    }),
    (&["data_generator_seed", "input_gen_seed"], |it, value| set(&mut it.recipe.seed, value)),
    (&["data_generator_entropy_bits", "input_gen_entropy_bits"], |it, value| match get(value)? {
        bits @ 1..=32 => {
            it.recipe.entropy = Some(bits);
            Ok(())
        }
        _ => Err("it must be from 1 to 32".into()),
    }),
    (&["input_gen_probability_of_special_value"], |it, value| set(&mut it.recipe.special, value)),
    (&["inputs_per_class"], |it, value| {
        get(value).map(|count: usize| it.recipe.per_class = count.clamp(2, 16))
    }),
    (&["x86_executor_enable_ssbp_patch", "enable_ssbp_patch"], |it, value| {
        set(&mut it.ssbd, value)
    }),
    (&["actors"], set_actors),
    (&["fuzzer"], |_, value| only(value, &["basic"])),
    (&["generator", "data_generator"], |_, value| only(value, &["random"])),
    (&["instruction_set"], |_, value| only(value, &["x86-64"])),
    // Each of these asks which lines a run leaves cached.
    (&["executor_mode"], |_, value| only(value, &["P+P", "F+R", "E+R", "PP+P"])),
    (&["x86_generator_align_locks"], |_, value| only(value, &["true"])),
    (&["x86_enable_hpa_gpa_collisions"], |_, value| only(value, &["false"])),
];

/// Revizor writes a table as a list of tables with one key each.
fn entries(value: Value) -> Result<Vec<(String, Value)>, String> {
    let tables: Option<Vec<Entries>> = get(value)?;
    Ok(tables.into_iter().flatten().flat_map(|table| table.0).collect())
}

fn set_actors(config: &mut Config, value: Value) -> Result<(), String> {
    let kernel = |what: String| format!("{what} needs the kernel, and would change the result");
    for (actor, keys) in entries(value)? {
        if actor != "main" {
            return Err(kernel(format!("a second actor, `{actor}`,")));
        }
        for (key, value) in entries(keys)? {
            match key.as_str() {
                "mode" => only(value, &["host"])?,
                "privilege_level" => only(value, &["user"])?,
                "observer" => only(value, &["false"])?,
                "instruction_blocklist" => config.generator.blocked.extend(get::<Vec<_>>(value)?),
                "data_properties" => {
                    for (bit, value) in entries(value)? {
                        match (bit.as_str(), get(value)?) {
                            ("present", false) => {
                                config.conditions.faulty_page = FaultyPage::NoAccess
                            }
                            ("writable", false)
                                if config.conditions.faulty_page != FaultyPage::NoAccess =>
                            {
                                config.conditions.faulty_page = FaultyPage::ReadOnly;
                            }
                            ("writable", _) | ("present" | "accessed" | "dirty", true) => {}
                            ("user" | "write-through" | "cache-disable", false) => {}
                            ("executable" | "reserved_bit" | "randomized", false) => {}
                            (_, set) => return Err(kernel(format!("a page with `{bit}: {set}`"))),
                        }
                    }
                }
                _ => return Err(kernel(format!("`{key}`"))),
            }
        }
    }
    Ok(())
}

/// A table's entries in order. Revizor lets `file` stand more than once.
struct Entries(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table of keys and values")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// Gives the text of a file, or says why it cannot.
pub type Reader<'a> = &'a dyn Fn(&Path) -> Result<String, String>;

impl Config {
    pub fn read(file: &Path, read: Reader) -> Result<Self, BadConfig> {
        let categories = ["BASE-BINARY", "BASE-BITBYTE", "BASE-COND_BR"];
        let categories = categories.iter().flat_map(|name| name.parse()).collect();
        let mut config = Self {
            observe: "ct".into(),
            speculate: vec!["seq".into()],
            window: 250,
            nesting: None,
            generator: Settings {
                categories,
                blocks: 1..=2,
                wide_divisions: false,
                ..Settings::default()
            },
            seed: None,
            recipe: Recipe::default(),
            conditions: Conditions::default(),
            ssbd: None,
            ignored: Vec::new(),
        };
        config.apply(file, read, 0)?;
        config.conditions.ssbd = config.ssbd == Some(true);
        Ok(config)
    }

    /// The contract, with a name for it.
    pub fn contract(&self) -> Result<(String, Contract), BadContract> {
        let contract = Contract::declared(&Declaration {
            observe: vec![self.observe.clone()],
            speculate: self.speculate.clone(),
            window: Some(self.window),
            nesting: self.nesting,
        })?;
        let Declaration { observe, speculate, .. } = contract.clone().into();
        Ok(([observe, speculate].concat().join("-"), contract))
    }

    /// Where a run differs from Revizor's.
    pub fn notes(&self) -> Vec<String> {
        let ignored = (!self.ignored.is_empty()).then(|| {
            format!("Revizor's keys without effect here: `{}`", self.ignored.join("`, `"))
        });
        let bypass = self.ssbd.is_none().then(|| {
            "Revizor switches store bypass off unless told not to; here that takes `ssbd = true`".into()
        });
        ignored.into_iter().chain(bypass).collect()
    }

    fn apply(&mut self, file: &Path, read: Reader, depth: usize) -> Result<(), BadConfig> {
        let bad = |message: String| BadConfig { file: file.into(), message };
        if depth > MAX_INCLUDES {
            return Err(bad("it includes itself".into()));
        }
        let text = read(file).map_err(bad)?;
        let Entries(mut entries) = yaml_serde::from_str(&text).map_err(|e| bad(e.to_string()))?;
        // A file's own keys win over those that it includes, wherever they stand.
        entries.sort_by_key(|(key, _)| key != "file");
        for (key, value) in entries {
            let setter = KEYS.iter().find(|(names, _)| names.contains(&key.as_str()));
            match (setter, value) {
                (_, Value::Tagged(tagged)) if key == "file" && tagged.tag == "include" => {
                    let name: PathBuf = get(tagged.value).map_err(bad)?;
                    self.apply(&file.with_file_name("").join(name), read, depth + 1)?;
                }
                _ if key == "file" => return Err(bad("write `file: !include NAME`".into())),
                (Some((_, set)), value) => {
                    set(self, value).map_err(|cause| bad(format!("`{key}`: {cause}")))?;
                }
                _ if self.ignored.contains(&key) => {}
                _ if WITHOUT_EFFECT.split(' ').any(|known| known == key) => self.ignored.push(key),
                _ => {
                    let known = KEYS.iter().flat_map(|(names, _)| names.iter().copied());
                    let nearest = leak_check::nearest(&key, known.chain(WITHOUT_EFFECT.split(' ')));
                    let nearest = nearest.unwrap_or_default();
                    return Err(bad(format!("unknown key `{key}`; did you mean `{nearest}`?")));
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generator::Fault;

    /// Reads the first of some files.
    fn read(files: &[(&str, &str)]) -> Result<Config, String> {
        let text = |path: &Path| {
            let file = files.iter().find(|(name, _)| Path::new(name) == path);
            file.map(|(_, text)| text.to_string()).ok_or("it is missing".into())
        };
        Config::read(Path::new(files[0].0), &text).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_wins_over_those_that_it_includes() {
        let config = read(&[
            ("a/main.yaml", "program_size: 7\nfile: !include one.yaml\nfile: !include two.yaml\n"),
            (
                "a/one.yaml",
                "program_size: 8\nfaults_allowlist: [div-by-zero]\nlogging_modes:\n -\n",
            ),
            (
                "a/two.yaml",
                "contract_observation_clause: loads+stores+pc\r\ncontract_execution_clause:\r\n \
                 - conditional_br_misprediction\r\nx86_executor_enable_ssbp_patch: True\r\n\
                 actors:\r\n - main:\r\n   - data_properties:\r\n     - writable: False\r\n",
            ),
        ])
        .unwrap();
        assert_eq!((config.generator.size, config.contract().unwrap().0), (7, "ct-cond".into()));
        let (faults, faulty_page) = (vec![Fault::DivByZero], FaultyPage::ReadOnly);
        assert_eq!(config.conditions, Conditions { faults, faulty_page, ssbd: true });
        assert_eq!(config.notes(), ["Revizor's keys without effect here: `logging_modes`"]);
    }

    #[test]
    fn what_would_change_the_result_is_refused_by_name() {
        for (text, complaint) in [
            ("program_sise: 3", "unknown key `program_sise`; did you mean `program_size`?"),
            ("program_size: many", "`program_size`: invalid type"),
            ("executor_mode: TSC", "`executor_mode`: `TSC` is not supported"),
            ("instruction_set: arm64", "`arm64` is not supported"),
            ("instruction_categories: [BASE-BINRY]", "did you mean `BASE-BINARY`?"),
            ("actors:\n - guest:\n   - mode: guest", "a second actor, `guest`"),
            (
                "actors:\n - main:\n   - data_properties:\n     - accessed: false",
                "`accessed: false`",
            ),
            ("file: !include c.yaml", "it includes itself"),
            ("file: !include gone.yaml", "gone.yaml: it is missing"),
            ("a: [", "line 2"),
        ] {
            let error = read(&[("c.yaml", text)]).unwrap_err();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
