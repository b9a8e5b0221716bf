//! A `[[cpu]]` table of `leak.toml`.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

use leak_contract::Contract;
use leak_machine::assembly::FaultyPage;
use serde::Deserialize;

use crate::campaign::{Campaign, Source, Terms};
use crate::executor::MAX_INPUTS;
use crate::generator::{BadSettings, Category, Fault, Generator, Settings};
use crate::inputs::Recipe;
use crate::revizor::{BadConfig, Config, Reader};
use crate::sandbox::Conditions;

/// What a control expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expectation {
    Leak,
}

/// A `[[cpu]]` table. Its keys win over those of its `revizor` file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Declaration {
    pub name: String,
    pub contract: Option<String>,
    pub expect: Option<Expectation>,
    pub program: Option<PathBuf>,
    pub revizor: Option<PathBuf>,
    pub programs: Option<NonZeroU64>,
    pub seed: Option<u64>,
    pub instructions: Option<Vec<Category>>,
    pub size: Option<usize>,
    pub blocks: Option<usize>,
    pub inputs: Option<usize>,
    pub faults: Option<Vec<Fault>>,
    pub faulty_page: Option<FaultyPage>,
    pub ssbd: Option<bool>,
}

/// A table that describes no campaign.
#[derive(Debug, thiserror::Error)]
pub enum BadDeclaration {
    #[error("{0}")]
    Lookup(String),
    #[error(transparent)]
    Revizor(#[from] BadConfig),
    #[error(transparent)]
    Settings(#[from] BadSettings),
    #[error("`{0}` shapes generated programs, and has no meaning beside `program`")]
    NotGenerated(&'static str),
    #[error("`inputs` is {0}, and must be from {MIN_INPUTS} to {MAX_INPUTS}")]
    Inputs(usize),
}

/// With fewer, a predictor has too little to be misled by.
const MIN_INPUTS: usize = 32;

impl Declaration {
    pub const DEFAULT_CONTRACT: &str = "ct-seq";
    pub const DEFAULT_PROGRAMS: u64 = 1000;
    /// For a `program`.
    pub const DEFAULT_ROUNDS: u64 = 20;

    /// Paths are relative to `folder`, and `named` looks a contract up.
    pub fn campaign(
        &self,
        folder: &Path,
        read: Reader,
        named: &dyn Fn(&str) -> Result<Contract, String>,
    ) -> Result<Campaign, BadDeclaration> {
        use BadDeclaration::Lookup;
        let config = self.revizor.as_ref().map(|file| Config::read(&folder.join(file), read));
        let config = config.transpose()?;
        let (contract_name, contract) = match (&self.contract, &config) {
            (None, Some(config)) => config.contract().map_err(|error| Lookup(error.to_string()))?,
            (name, _) => {
                let name = name.as_deref().unwrap_or(Self::DEFAULT_CONTRACT);
                (name.into(), named(name).map_err(Lookup)?)
            }
        };
        let notes = config.as_ref().map(Config::notes).unwrap_or_default();
        let (mut settings, mut recipe, conditions, seed) = match config {
            Some(it) => (it.generator, it.recipe, it.conditions, it.seed),
            None => (Settings::default(), Recipe::default(), Conditions::default(), None),
        };
        let conditions = Conditions {
            faults: self.faults.clone().unwrap_or(conditions.faults),
            faulty_page: self.faulty_page.unwrap_or(conditions.faulty_page),
            ssbd: self.ssbd.unwrap_or(conditions.ssbd),
        };
        recipe.count = self.inputs.unwrap_or(recipe.count);
        if !(MIN_INPUTS..=MAX_INPUTS).contains(&recipe.count) {
            return Err(BadDeclaration::Inputs(recipe.count));
        }
        let (source, rounds) = match &self.program {
            Some(file) => (self.written(&folder.join(file), read)?, Self::DEFAULT_ROUNDS),
            None => {
                settings.faults.clone_from(&conditions.faults);
                (self.generated(settings)?, Self::DEFAULT_PROGRAMS)
            }
        };
        Ok(Campaign {
            terms: Terms { contract_name, contract, conditions, recipe },
            source,
            rounds: self.programs.map_or(rounds, NonZeroU64::get),
            seed: self.seed.or(seed).unwrap_or_default(),
            notes,
        })
    }

    fn written(&self, file: &Path, read: Reader) -> Result<Source, BadDeclaration> {
        let shaping = [
            ("instructions", self.instructions.is_some()),
            ("size", self.size.is_some()),
            ("blocks", self.blocks.is_some()),
        ];
        if let Some((key, _)) = shaping.into_iter().find(|(_, given)| *given) {
            return Err(BadDeclaration::NotGenerated(key));
        }
        let text = read(file).map_err(BadDeclaration::Lookup)?;
        Ok(Source::Written { text, folder: file.parent().map(Path::to_owned) })
    }

    fn generated(&self, mut settings: Settings) -> Result<Source, BadDeclaration> {
        settings.categories = self.instructions.clone().unwrap_or(settings.categories);
        if let Some(size) = self.size {
            let share = settings.accesses as f64 / settings.size as f64;
            (settings.size, settings.accesses) = (size, (size as f64 * share).ceil() as usize);
        }
        settings.blocks = self.blocks.map_or(settings.blocks, |blocks| blocks..=blocks);
        let all_here = settings.categories.iter().all(|category| category.is_on_this_cpu());
        match Generator::new(&settings) {
            // On another CPU it may be a good test, so here it is skipped.
            Err(BadSettings::NoInstructions) if !all_here => {}
            made => _ = made?,
        }
        Ok(Source::Generated(settings))
    }
}
