//! The manual's examples, commands and links.

use std::fs;
use std::path::PathBuf;

use leak_e2e::{Fixture, repository};
use regex_lite::Regex;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let paths = paths.chain([repository("README.md")]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// A page's code blocks, each with its language.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

#[test]
fn the_examples_pass() {
    let fixture = Fixture::package("manual", "#![cfg(test)]\n#![allow(unused)]\n");
    for (path, page) in pages() {
        let page_name =
            path.file_stem().unwrap().to_str().unwrap().replace('-', "_").to_lowercase();
        for (index, (_, code)) in blocks(&page).filter(|(kind, _)| *kind == "rust").enumerate() {
            fixture.write(&format!("src/{page_name}_{index}.rs"), code);
            fixture.append("src/lib.rs", &format!("mod {page_name}_{index};\n"));
        }
    }
    fixture.cargo("test --lib").exits(0).says("test readme_0::");
}

#[test]
fn the_commands_parse() {
    let (fixture, mut count) = (Fixture::scratch(), 0);
    for (_, page) in pages() {
        let commands = blocks(&page).filter(|(kind, _)| ["sh", "console"].contains(kind));
        for line in commands.flat_map(|(_, code)| code.lines()) {
            if let Some(words) = line.trim_start_matches("$ ").strip_prefix("cargo leak ") {
                let words = words.split(['#', '>', '|', '\\']).next().unwrap();
                fixture.leak(&format!("{words} --help")).exits(0);
                count += 1;
            }
        }
    }
    assert!(count > 10);
}

#[test]
fn the_links_resolve() {
    let link = Regex::new(r"\]\(([^):#]+)[)#]").unwrap();
    for (path, page) in pages() {
        for target in link.captures_iter(&page) {
            assert!(path.with_file_name(&target[1]).exists(), "{}: {}", path.display(), &target[1]);
        }
    }
}

#[test]
fn the_readme_shows_the_demos_real_output() {
    let readme = fs::read_to_string(repository("README.md")).unwrap();
    let (_, shown) = blocks(&readme).find(|(kind, _)| *kind == "text").unwrap();
    let run = Fixture::new("demo").leak("test --locked");
    // `…` marks what the README leaves out.
    for part in shown.split(['\n', '…']) {
        run.says(part.trim());
    }
}
