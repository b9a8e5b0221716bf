//! Seeded random programs, in Revizor's `.asm` format.
//!
//! Every access is masked into the sandbox's data pages, nothing faults unless [`Settings::faults`]
//! asks for it, and no undefined flag is read. All that holds on wrong paths too.

mod category;
mod forms;
mod operands;
mod settings;
#[cfg(test)]
mod tests;
mod writer;

use fastrand::Rng;

pub use self::category::{BadCategory, Category};
use self::forms::{Form, Slot};
use self::operands::Registers;
pub use self::settings::{BadSettings, Fault, Settings};
use self::writer::Writer;

/// Makes the programs that some [`Settings`] describe.
pub struct Generator {
    settings: Settings,
    registers: Registers,
    /// Forms that neither branch nor have an operand in memory.
    plain: Vec<&'static Form>,
    accesses: Vec<&'static Form>,
    branches: Vec<&'static Form>,
}

impl Generator {
    /// Instructions that this CPU lacks are left out.
    pub fn new(settings: &Settings) -> Result<Self, BadSettings> {
        settings.validate()?;
        let registers = Registers::without(&settings.blocked_registers)?;
        let mut categories = Category::all();
        categories.retain(|category| category.is_on_this_cpu());
        let (mut plain, mut accesses, mut branches) = (Vec::new(), Vec::new(), Vec::new());
        for form in forms::all() {
            if categories.contains(&form.category) && settings.admits(form) && registers.suit(form)
            {
                match form.slots[..] {
                    [Slot::Label] => branches.push(form),
                    _ if form.accesses_memory() => accesses.push(form),
                    _ => plain.push(form),
                }
            }
        }
        if plain.is_empty() && accesses.is_empty() {
            return Err(BadSettings::NoInstructions);
        }
        Ok(Self { settings: settings.clone(), registers, plain, accesses, branches })
    }

    /// The text of a program. The same settings and seed give the same one.
    pub fn program(&self, seed: u64) -> String {
        let Settings { size, blocks, .. } = &self.settings;
        let mut rng = Rng::with_seed(seed);
        let blocks = rng.usize(blocks.clone());
        let mut writer = Writer::new(&self.settings, &self.registers, rng.fork(), blocks);
        let mut lengths = vec![0; blocks];
        (0..*size).for_each(|_| lengths[rng.usize(..blocks)] += 1);
        for (block, length) in lengths.into_iter().enumerate() {
            writer.begin(block);
            (0..length).for_each(|_| writer.instruction(self.pick(&mut rng)));
            if block + 1 < blocks
                && let Some(branch) = rng.choice(&self.branches)
            {
                writer.branch(branch, block + 1, rng.usize(block + 2..=blocks));
            }
        }
        writer.finish()
    }

    fn pick(&self, rng: &mut Rng) -> &'static Form {
        let wants_memory = rng.usize(..self.settings.size) < self.settings.accesses;
        let in_memory = self.plain.is_empty() || wants_memory && !self.accesses.is_empty();
        let forms = if in_memory { &self.accesses } else { &self.plain };
        forms[rng.usize(..forms.len())]
    }
}
