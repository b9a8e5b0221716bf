//! On random programs, every method's bounds hold the count that running each input gives.

use std::ops::Range;

use fastrand::Rng;
use leak_check::Subject;
use leak_machine::program::{Input, Program};

use super::binary::{Binary, measure};
use super::generate;
use crate::analysis::{Request, Shared};
use crate::case::Case;
use crate::count::Count;
use crate::exhaust::Traces;
use crate::layout::Objects;
use crate::problem::Methods;
use crate::runs::Runs;
use crate::setting::{Layout, Observer, Setting, Work};

const NONE: Methods = Methods {
    counting: false,
    cuts: false,
    slices: false,
    enumeration: false,
    solver: false,
    search: false,
};
const EACH: [(&str, Methods); 7] = [
    ("counting", Methods { counting: true, ..NONE }),
    ("cuts", Methods { cuts: true, ..NONE }),
    ("slices with counting", Methods { slices: true, counting: true, ..NONE }),
    ("slices with cuts", Methods { slices: true, cuts: true, ..NONE }),
    ("the solver with counting", Methods { solver: true, counting: true, ..NONE }),
    ("enumeration", Methods { enumeration: true, ..NONE }),
    ("all but the search", Methods { search: false, ..Methods::ALL }),
];

/// The count from running every input in every placement. The model only says which objects move.
fn brute_force(subject: &Subject, setting: &Setting) -> Option<Count> {
    let request = Request { subject, setting, max_bits: None, hints: &[], methods: NONE };
    let count = Program::with(subject, |program| {
        let input = Input::random(program.leaves(), &mut Rng::with_seed(0));
        let mut shared = Shared::new(request, program.leaves());
        // The first shows whether it calls `observe`.
        let [_, case] = [(); 2].map(|()| Case::explore(program, &input, &mut shared).ok());
        let (case, mut layouts) = (case?, vec![Objects::linked(setting.cache)]);
        let mut runs = Runs::new(program, &case.space, setting);
        let traces = Traces::of_all_inputs(&mut runs, &case.seeds[0], &mut Work(u64::MAX)).unwrap();
        if setting.layout == Layout::AnyOffset {
            let uses = case.model.as_ref().map_or_else(|| traces.uses(), |model| case.uses(model));
            layouts.push(shared.finder.objects(program, &uses, &[], setting.cache));
        }
        let worst = layouts
            .iter()
            .map(|objects| Some(traces.worst(objects, setting, &mut Work(20_000_000))?.count));
        worst.collect::<Option<Vec<_>>>()?.into_iter().max()
    });
    count.unwrap()
}

fn campaign(seeds: Range<u64>) {
    let functions = Vec::from_iter(seeds.clone().map(generate::function));
    let binary = Binary::new(&functions);
    let (mut compared, mut leaky, mut tight) = (0, 0, [0; EACH.len()]);
    for (index, seed) in seeds.clone().enumerate() {
        let (subject, mut rng) = (binary.subject(index), Rng::with_seed(!seed));
        for observer in Observer::ALL {
            let setting = generate::setting(*observer, &mut rng);
            let Some(truth) = brute_force(&subject, &setting) else { continue };
            (compared, leaky) = (compared + 1, leaky + u32::from(truth > Count::ONE));
            for ((name, methods), tight) in EACH.into_iter().zip(&mut tight) {
                let about =
                    || format!("seed {seed}, {name}, {setting:?}:\n{}", functions[index].body);
                let analysis = measure(&subject, &setting, methods)
                    .unwrap_or_else(|error| panic!("{error}: {}", about()));
                let (lower, upper) = (analysis.lower(), analysis.upper);
                assert!(
                    lower <= truth && truth <= upper,
                    "not {lower} <= {truth} <= {upper}: {}",
                    about()
                );
                assert!(
                    !methods.enumeration || lower == upper,
                    "{lower} to {upper}, not {truth}: {}",
                    about()
                );
                *tight += u32::from(truth > Count::ONE && upper == truth);
            }
        }
    }
    println!("{compared} cases, {leaky} leaky; exact upper bounds by method: {tight:?}");
    assert!(compared >= 4 * seeds.count() as u32 && 2 * leaky >= compared);
    // A method that always gave the size of the secret would pass all of the above.
    assert!(tight.iter().all(|tight| 8 * tight > leaky));
}

#[test]
fn each_method_bounds_brute_force() {
    campaign(0..40);
}

/// Seed 1091 has a look-up that straddles two lines at every index.
#[test]
fn a_straddling_access_is_one_choice() {
    campaign(1088..1096);
}

mod soak {
    #[test]
    #[ignore = "soak"]
    fn each_method_bounds_brute_force() {
        let first = std::env::var("LEAK_SEED").map_or(40, |seed| seed.parse().unwrap());
        let run = move || {
            (0..15)
                .for_each(|batch| super::campaign(first + 100 * batch..first + 100 * (batch + 1)));
        };
        // Nested branches need as much stack as a worker's main thread has.
        std::thread::Builder::new().stack_size(8 << 20).spawn(run).unwrap().join().unwrap();
    }
}
