//! One self-contained page. It holds the checks as JSON, and its script draws what is looked at.

use anyhow::Result;
use serde::Serialize;

use super::{Check, Report};

const PAGE: &str = include_str!("../../templates/report/page.html");
const STYLE: &str = include_str!("../../templates/report/page.css");
const SCRIPT: &str = concat!(
    include_str!("../../templates/report/exhibits.js"),
    include_str!("../../templates/report/page.js")
);

/// `templates/report/data.d.ts` describes this to the script.
#[derive(Serialize)]
struct Data<'a> {
    about: String,
    checks: Vec<Worded<'a>>,
}

#[derive(Serialize)]
struct Worded<'a> {
    #[serde(flatten)]
    check: &'a Check,
    result: String,
    complaint: Option<String>,
}

pub fn render(report: &Report) -> Result<String> {
    let mut about = format!("version {}, seed {}", report.version, report.seed);
    about.extend(report.shard.as_ref().map(|shard| format!(", shard {}", shard.partition)));
    let checks = report.checks.iter();
    let checks =
        checks.map(|check| Worded { check, result: check.result(), complaint: check.complaint() });
    // Only a `<` can end a script element, and JSON has one only within a string.
    let data =
        serde_json::to_string(&Data { about, checks: checks.collect() })?.replace('<', "\\u003c");
    let head = PAGE.replacen("</head>", &format!("<style>\n{STYLE}</style>\n</head>"), 1);
    Ok(format!(
        "{head}<script id=\"data\" type=\"application/json\">{data}</script>\n\
         <script type=\"module\">\n{SCRIPT}</script>\n</body>\n</html>\n"
    ))
}
