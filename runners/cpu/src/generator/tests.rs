use super::*;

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
