use iced_x86::{Decoder, FlowControl};
use leak_contract::Contract;
use leak_contract::trace::Cause;
use leak_machine::assembly::{Assembly, FaultyPage};

use super::*;
use crate::executor::Executor;
use crate::flags::undefined_read;
use crate::inputs::Recipe;
use crate::model::Model;
use crate::sandbox::{Conditions, DATA_LINES, LINE};

fn assemble(text: &str) -> Assembly {
    Assembly::new(text, None).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[test]
fn a_seed_fixes_the_program() {
    let generator = Generator::new(&Settings::default()).unwrap();
    assert_eq!(generator.program(7), generator.program(7));
    assert_ne!(generator.program(7), generator.program(8));
}

#[test]
fn a_misspelt_category_gets_the_nearest() {
    let error = "BASE-CONDBR".parse::<Category>().unwrap_err().to_string();
    assert_eq!(error, "unknown instruction category `BASE-CONDBR`; did you mean `BASE-COND_BR`?");
    assert!("VTX-VTX".parse::<Category>().unwrap_err().to_string().contains("need the kernel"));
}

#[test]
fn every_form_assembles() {
    let (settings, registers) = (Settings::default(), Registers::without(&[]).unwrap());
    let mut writer = Writer::new(&settings, &registers, Rng::with_seed(1), 1);
    for form in forms::all().iter().filter(|form| form.slots != [Slot::Label]) {
        assert!(registers.suit(form), "{form:?}");
        (0..4).for_each(|_| writer.instruction(form));
    }
    assert_eq!(undefined_read(&assemble(&writer.finish()).code), None);
}

#[test]
fn settings_choose_the_instructions() {
    let mnemonics = |settings: &Settings| {
        let code = assemble(&Generator::new(settings).unwrap().program(0)).code;
        Vec::from_iter(Decoder::new(64, &code, 0).into_iter().map(|it| forms::name_of(it.code())))
    };
    let categories = vec!["BASE-FLAGOP".parse().unwrap(), "BASE-COND_BR".parse().unwrap()];
    let blocked = ["clc", "cld", "cmc", "lahf", "sahf", "std"].map(String::from).to_vec();
    let only_stc = Settings { categories, blocked, blocks: 1..=1, size: 9, ..Settings::default() };
    assert_eq!(mnemonics(&only_stc)[1..10], ["stc"; 9]);
    let allowed = Settings { allowed: vec!["lfence".into()], ..only_stc.clone() };
    assert!(mnemonics(&allowed).contains(&"lfence".into()));

    let branches = |settings: &Settings| {
        let code = assemble(&Generator::new(settings).unwrap().program(0)).code;
        let instructions = Decoder::new(64, &code, 0).into_iter();
        instructions.filter(|it| it.flow_control() == FlowControl::ConditionalBranch).count()
    };
    assert_eq!(branches(&Settings { blocks: 5..=5, ..only_stc.clone() }), 4);
    assert_eq!(branches(&Settings { blocks: 5..=5, branches: false, ..only_stc }), 0);
}

#[test]
fn an_undefined_flag_is_noticed_on_any_path() {
    let read = |text: &str| undefined_read(&assemble(&format!("{text}\n.test_case_exit:")).code);
    assert!(read("mul rbx\njc .a\ncmp rax, rbx\n.a: sete al").is_some());
    assert!(read("rcr al, 27\nseto al").is_some());
    assert!(read("shl al, cl\nsetc al").is_some());
    assert_eq!(read("mul rbx\nsetc al\nshr al, 1\nsetc al\nseto al"), None);
}

/// Programs keep to the data pages, and the model and this CPU agree on what they compute.
fn agree(settings: &Settings, programs: u64) {
    let (generator, recipe) = (Generator::new(settings).unwrap(), Recipe::default());
    let conditions = Conditions { faults: settings.faults.clone(), ..Conditions::default() };
    let mut model = Model::new(&Contract::named("ct-cond").unwrap(), &conditions).unwrap();
    let mut executor = Executor::new(false).unwrap();
    for seed in 0..programs {
        let text = generator.program(seed);
        let (program, inputs) = (assemble(&text), [0, 1, 2].map(|it| recipe.draw(3 * seed + it)));
        assert_eq!(undefined_read(&program.code), None, "{text}");
        model.load(&program).unwrap();
        executor.load(&program, FaultyPage::ReadWrite, true);
        executor.set_inputs(&inputs);
        for (index, input) in inputs.iter().enumerate() {
            let course = model.course(input).unwrap_or_else(|error| panic!("{error:?}\n{text}"));
            for bytes in course.accesses.iter().map(|it| &it.bytes).filter(|it| it.start >> 62 == 0)
            {
                let lines = [bytes.start / LINE, (bytes.end - 1) / LINE];
                assert!(lines.iter().all(|line| DATA_LINES.contains(line)), "{text}");
            }
            let expected = model.registers_after(input).unwrap();
            assert_eq!(executor.registers_after(index).unwrap(), expected, "{text}");
        }
        assert!(!executor.has_faulted() || !settings.faults.is_empty(), "{text}");
    }
}

fn varied() -> [Settings; 3] {
    use Fault::*;
    let faults = vec![DivByZero, DivOverflow, OpcodeUndefined, Breakpoint, NonCanonicalAccess];
    let mut integer = Category::all();
    integer.retain(|it| ["BASE", "LONG"].iter().any(|name| it.to_string().starts_with(name)));
    [
        Settings { categories: Category::all(), ..Settings::default() },
        Settings { categories: integer, ..Settings::default() },
        Settings { faults, ..Settings::default() },
    ]
}

#[test]
fn programs_are_safe_and_defined() {
    varied().iter().for_each(|settings| agree(settings, 40));
}

#[test]
fn faults_come_only_when_asked_for() {
    let [.., faulting] = varied();
    let generator = Generator::new(&faulting).unwrap();
    let mut model =
        Model::new(&Contract::named("ct-seq").unwrap(), &Conditions::default()).unwrap();
    assert!((0..10).any(|seed| {
        model.load(&assemble(&generator.program(seed))).unwrap();
        let traced = model.trace(&Recipe::default().draw(seed));
        traced.is_err_and(|error| matches!(error.cause, Cause::Fault(_)))
    }));
}

mod soak {
    #[test]
    #[ignore = "soak"]
    fn programs_are_safe_and_defined() {
        super::varied().iter().for_each(|settings| super::agree(settings, 2000));
    }
}
