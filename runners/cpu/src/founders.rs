//! Chooses the inputs that classes start from, so that the CPU's predictors keep guessing wrong.
//!
//! A branch that nearly always goes one way is never guessed to go the other, so each path gets an
//! equal share. A load that often meets a store is never run ahead of it, so such meetings are sought
//! out, and then kept rare.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fastrand::Rng;
use leak_contract::trace::TraceError;

use crate::inputs::Recipe;
use crate::model::{Course, Model};

/// In how many classes a load may meet one store, and any store.
const MOST_MEETINGS: [usize; 2] = [2, 3];
/// How many accesses back a load looks for its store. A store buffer holds fewer.
const REACH: usize = 128;

/// An input, by the seed that draws it.
struct Founder {
    seed: u64,
    meetings: BTreeSet<(u64, u64)>,
}

/// The places of each load and of the last store before it to one of its bytes.
fn meetings(course: &Course) -> BTreeSet<(u64, u64)> {
    let loads = course.accesses.iter().enumerate().filter(|(_, access)| !access.is_store);
    let meeting = loads.filter_map(|(index, load)| {
        let mut earlier = course.accesses[..index].iter().rev().take(REACH);
        let store = earlier.find(|it| it.is_store && it.overlaps(&load.bytes))?;
        Some((load.place, store.place))
    });
    meeting.collect()
}

/// `count` of some inputs with one path. Those with an unusual meeting come last.
fn from_one_path(drawn: Vec<Founder>, count: usize) -> Vec<u64> {
    let mut frequency = HashMap::<_, usize>::new();
    drawn
        .iter()
        .flat_map(|it| &it.meetings)
        .for_each(|meeting| *frequency.entry(*meeting).or_default() += 1);
    let (mut usual, mut unusual, mut taken) = (Vec::new(), Vec::new(), Vec::<(u64, u64)>::new());
    for Founder { seed, meetings } in &drawn {
        let rare = Vec::from_iter(meetings.iter().filter(|it| 2 * frequency[it] <= drawn.len()));
        let has_room = |&&meeting: &&(u64, u64)| {
            taken.iter().filter(|it| **it == meeting).count() < MOST_MEETINGS[0]
                && taken.iter().filter(|it| it.0 == meeting.0).count() < MOST_MEETINGS[1]
        };
        if rare.is_empty() {
            usual.push(*seed);
        } else if unusual.len() < count / 2 && rare.iter().all(has_room) {
            taken.extend(rare);
            unusual.push(*seed);
        }
    }
    // In a long program every input may have some such meeting.
    if usual.len() <= drawn.len() / 8 {
        return drawn.iter().cycle().take(count).map(|it| it.seed).collect();
    }
    let usual = usual.into_iter().cycle().take(count - unusual.len());
    usual.chain(unusual).collect()
}

/// The seeds of `count` inputs, from `draws` times as many. The paths take turns.
pub fn choose(
    model: &mut Model,
    recipe: &Recipe,
    count: usize,
    draws: usize,
    rng: &mut Rng,
) -> Result<Vec<u64>, TraceError> {
    let mut by_path = BTreeMap::<u64, Vec<Founder>>::new();
    for _ in 0..count * draws {
        let seed = rng.u64(..);
        let course = model.course(&recipe.draw(seed))?;
        let same_path = by_path.entry(course.path).or_default();
        if same_path.len() < 2 * count {
            same_path.push(Founder { seed, meetings: meetings(&course) });
        }
    }
    let share = count.div_ceil(by_path.len());
    let paths = Vec::from_iter(by_path.into_values().map(|drawn| from_one_path(drawn, share)));
    let in_turn = (0..share).flat_map(|index| paths.iter().filter_map(move |path| path.get(index)));
    Ok(in_turn.take(count).cloned().collect())
}

#[cfg(test)]
mod tests {
    use leak_contract::Contract;
    use leak_machine::assembly::Assembly;

    use super::*;
    use crate::sandbox::Conditions;

    #[test]
    fn a_load_meets_a_store_but_seldom() {
        for mask in [0x1fff, 0xc0] {
            let text = format!(
                "and rax, {mask}\nand rbx, {mask}\nmov [r14 + rax], cl\nmov cl, [r14 + rbx]\n.test_case_exit:"
            );
            let contract = Contract::named("ct-seq").unwrap();
            let mut model = Model::new(&contract, &Conditions::default()).unwrap();
            model.load(&Assembly::new(&text, None).unwrap()).unwrap();
            let founders = choose(&mut model, &Recipe::default(), 100, 2, &mut Rng::with_seed(0));
            let founders = founders.unwrap();
            let meeting = founders.iter().filter(|&&seed| {
                !meetings(&model.course(&Recipe::default().draw(seed)).unwrap()).is_empty()
            });
            assert_eq!((founders.len(), meeting.count()), (100, 2));
        }
    }
}
