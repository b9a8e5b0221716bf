//! JUnit XML: a suite for each package, `cpu` and `rtl`.

use std::time::Duration;

use anyhow::Result;
use leak_check::Verdict;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::text::{self, Style};
use super::{Check, Report};

pub fn render(report: &Report) -> Result<String> {
    let mut junit = quick_junit::Report::new("cargo-leak");
    for checks in report.checks.chunk_by(|a, b| suite(a) == suite(b)) {
        let mut tests = TestSuite::new(suite(&checks[0]));
        tests.add_test_cases(checks.iter().map(case));
        junit.add_test_suite(tests);
    }
    Ok(junit.to_string()?)
}

fn suite(check: &Check) -> &str {
    check.name.split("::").next().unwrap_or_default()
}

fn case(check: &Check) -> TestCase {
    let mut status = match (check.ok, check.verdict) {
        (true, Verdict::Skipped) => TestCaseStatus::skipped(),
        (true, _) => TestCaseStatus::success(),
        (false, Verdict::Error) => TestCaseStatus::non_success(NonSuccessKind::Error),
        (false, _) => TestCaseStatus::non_success(NonSuccessKind::Failure),
    };
    let finding = || check.findings.iter().find(|finding| !finding.accepted).map(|f| f.headline());
    status.set_message(check.complaint().or_else(finding).unwrap_or_default());
    if !check.ok {
        status.set_type(check.verdict.name()).set_description(text::check(check, Style::Plain));
    }
    let mut case = TestCase::new(&check.name, status);
    case.set_classname(suite(check))
        .set_time(Duration::try_from_secs_f64(check.seconds).unwrap_or_default());
    case.add_property(("result", check.result().as_str()));
    case
}
