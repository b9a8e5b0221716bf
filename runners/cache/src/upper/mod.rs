//! Upper bounds. Each holds by itself for every secret, public input and placement, so the least is taken.

mod classes;
mod counting;
mod enumerate;
mod lines;
mod pool;
mod set;

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::classes::count as count_by_classes;
pub use self::counting::Estimate;
pub use self::enumerate::{Tally, Worst, enumerate};
pub use self::lines::{Lines, Touch, hull};
use crate::model::{Model, Step};
use crate::problem::Problem;
use crate::setting::Work;

/// The most kinds of placement that are counted one by one.
const PLACEMENTS: usize = 1024;

/// Counts for all placements at once, as if each access chose its object's offset anew.
pub fn count_roughly(problem: &Problem, model: &Model, work: &mut Work) -> Option<Estimate> {
    counting::count(model, &problem.lines(model, work)?, problem.setting, work)
}

/// For an object, one offset of each kind that gives the accesses other lines. Each is in its kind's middle.
fn kinds_of_offset(
    problem: &Problem,
    model: &Model,
    object: usize,
    work: &mut Work,
) -> Option<Vec<u64>> {
    let (mut accesses, mut keys) = (Vec::new(), FxHashSet::default());
    model.visit(|step, _| {
        let Step::Access(access) = step else { return };
        let range = hull(model, access);
        if problem.objects.within(range.low, range.high).contains(&object)
            && keys.insert(lines::Key::new(model, access))
        {
            accesses.push(access);
        }
    });
    let mut offsets = vec![Some(0); problem.objects.list.len()];
    let mut kinds = FxHashMap::<_, Vec<u64>>::default();
    for offset in problem.objects.offsets(object) {
        offsets[object] = Some(offset);
        let footprint = |access| {
            lines::footprint(model, access, problem.objects, &offsets, problem.setting.cache, work)
        };
        let footprints = accesses.iter().copied().map(footprint).collect::<Option<Vec<_>>>()?;
        kinds.entry(footprints).or_default().push(offset);
    }
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_by_key(|kind| (std::cmp::Reverse(kind.len()), kind[0]));
    Some(kinds.into_iter().map(|kind| kind[kind.len() / 2]).collect())
}

/// Counts for each kind of placement, and gives the worst with its offsets. Where there are too many kinds,
/// some objects take all of their offsets at once. `finer` is for counting by classes of lines too.
pub fn count_by_placement(
    problem: &Problem,
    model: &Model,
    work: &mut Work,
    finer: &mut Work,
) -> Option<(Estimate, Vec<(usize, u64)>)> {
    let most = (work.0 / (64 * model.size() + 1)).clamp(1, PLACEMENTS as u64) as usize;
    let (mut apart, mut together, mut placements) = (Vec::new(), Vec::new(), 1);
    for object in problem.objects_of(model) {
        let kinds = kinds_of_offset(problem, model, object, work)?;
        if placements * kinds.len() <= most {
            placements *= kinds.len();
            apart.push((object, kinds));
        } else {
            together.push((object, kinds[0]));
        }
    }
    let mut offsets = vec![None; problem.objects.list.len()];
    let (mut worst, mut width) = (None::<(Estimate, Vec<_>)>, 0);
    for mut number in 0..placements {
        let mut chosen = together.clone();
        for (object, kinds) in &apart {
            chosen.push((*object, kinds[number % kinds.len()]));
            offsets[*object] = Some(kinds[number % kinds.len()]);
            number /= kinds.len();
        }
        let lines = Lines::new(model, problem.objects, &offsets, problem.setting.cache, work)?;
        let mut estimate = counting::count(model, &lines, problem.setting, work)?;
        if finer.0 > 0 && worst.as_ref().is_none_or(|(worst, _)| estimate.count > worst.count) {
            let exact = count_by_classes(model, &lines, problem.setting.observer, finer);
            estimate.count = estimate.count.min(exact.unwrap_or(estimate.count));
        }
        width = width.max(estimate.width);
        if worst.as_ref().is_none_or(|(worst, _)| estimate.count > worst.count) {
            worst = Some((estimate, chosen));
        }
    }
    worst.map(|(estimate, offsets)| (Estimate { width, ..estimate }, offsets))
}
