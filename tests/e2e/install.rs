//! Each way of installing gives a command that works outside the checkout.

mod soak {
    use std::fs;

    use leak_e2e::{Fixture, Run, repository};

    use crate::harnesses::assert_same_verdicts;

    /// Installs from `source`, and then does what a new user does, in an empty project.
    /// `config` is Cargo's, for both steps.
    fn install_and_use(source: &[&str], config: &str, dependency: &str) {
        let home = Fixture::scratch().with("CARGO_TARGET_DIR", repository("target/install"));
        home.write(".cargo/config.toml", config);
        let mut install = home.command(env!("CARGO"), "install --debug --root .");
        install.arg("--config").arg(home.path(".cargo/config.toml"));
        Run::of(install.args(source)).exits(0);

        let path = format!("{}:{}", home.path("bin").display(), std::env::var("PATH").unwrap());
        let as_user = |fixture: Fixture| fixture.with("PATH", &path).with("CARGO_LEAK", "");
        let project = as_user(Fixture::scratch());
        project.write(".cargo/config.toml", config);
        project.cargo("init --lib --name installed --vcs none").exits(0);
        project.cargo("leak init --ci").exits(0);
        assert!(project.read("Cargo.toml").contains(dependency), "{}", project.read("Cargo.toml"));
        project.cargo("leak test --html page.html").exits(0).says("1 passed");
        project.cargo("test").exits(0).says("compare__constant_time ... ok");
        assert_same_verdicts(&as_user(Fixture::new("workspace")));
    }

    #[test]
    #[ignore = "soak"]
    fn from_a_path() {
        let path = repository("cargo-leak");
        install_and_use(&["--locked", "--path", path.to_str().unwrap()], "", "leak-test = { path");
    }

    #[test]
    #[ignore = "soak"]
    fn from_git() {
        let url = format!("file://{}", repository("").display());
        install_and_use(&["--locked", "--git", &url, "cargo-leak"], "", "leak-test = { git");
    }

    #[test]
    #[ignore = "soak"]
    fn from_the_packaged_crates() {
        let registry = Fixture::scratch().with("CARGO_TARGET_DIR", "target");
        let flags =
            "package --workspace --exclude leak-e2e --no-verify --allow-dirty --manifest-path";
        Run::of(registry.command(env!("CARGO"), flags).arg(repository("Cargo.toml"))).exits(0);
        let version = env!("CARGO_PKG_VERSION");
        let mut patches = String::from("[patch.crates-io]\n");
        for entry in fs::read_dir(registry.path("target/package")).unwrap() {
            let archive = entry.unwrap().path();
            let file = archive.file_name().unwrap().to_str().unwrap();
            let Some(name) = file.strip_suffix(&format!("-{version}.crate")) else { continue };
            Run::of(registry.command("tar", "-xf").arg(&archive)).exits(0);
            let folder = registry.path(&format!("{name}-{version}"));
            for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
                assert!(folder.join(licence).is_file(), "{name} has no {licence}");
            }
            patches += &format!("{name} = {{ path = {} }}\n", serde_json::json!(folder));
        }
        let command = registry.path(&format!("cargo-leak-{version}"));
        // The archive's lock names the other crates by checksum, and they are in no registry.
        fs::remove_file(command.join("Cargo.lock")).unwrap();
        let dependency = format!("leak-test = \"{version}\"");
        install_and_use(&["--path", command.to_str().unwrap()], &patches, &dependency);
    }
}
