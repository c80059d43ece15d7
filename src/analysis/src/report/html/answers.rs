//! The top of the page, which needs no script: why the job failed, the verdict and its causes.

use cudatrace_trace::event::LaunchId;
use serde::Serialize;

use crate::findings::{Answer, Detail, Finding, Verdict};
use crate::fmt::counted;
use crate::report::schema::{Line, Report, Topic};

const MOST_FAILURE_BUTTONS: usize = 8;
/// More of the answer than this is folded, so that the timeline stays near.
const LINES_UNFOLDED: usize = 8;

/// Where a button leads: to a launch, or else to the call that was being made at a moment.
#[derive(Serialize)]
pub(super) struct Place {
    pub process: usize,
    id: Option<LaunchId>,
    time_ns: u64,
}

#[derive(Default)]
pub(super) struct Answers {
    pub html: String,
    pub places: Vec<Place>,
    /// Which place is that of the first failure.
    pub failure: Option<usize>,
}

impl Answers {
    /// `main` is the process that the verdict is about.
    pub fn of(report: &Report, main: Option<usize>, why: &Answer) -> Self {
        let mut answers = Self::default();
        let narrowing =
            report.narrowing.as_ref().map(|flags| format!(" <span id=\"narrowing\">Only {}</span>", escaped(flags)));
        let why = answers.why(report, why);
        answers.failure = (!answers.places.is_empty()).then_some(0);
        let (bound, evidence) = report.answer_and_evidence();
        let causes = answers.causes(report, main);
        answers.html = format!(
            "<h1>cudatrace report{}</h1>\n{why}<dl id=\"verdict\">\n{}{causes}{}</dl>\n",
            narrowing.unwrap_or_default(),
            lines(bound),
            lines(evidence),
        );
        answers
    }

    fn why(&mut self, report: &Report, why: &Answer) -> String {
        let serious = Vec::from_iter(why.findings.iter().filter(|finding| !finding.may_be_harmless));
        // The verdict says so itself when there is nothing to examine.
        if serious.is_empty() && (why.verdict == Verdict::Clean || report.totals.launches == 0) {
            return String::new();
        }
        let (class, heading) = match serious[..] {
            [] => ("unsure", "The trace cannot tell whether the job failed"),
            _ => ("failed", "What went wrong"),
        };
        let text = why.to_text(Detail::Usual);
        let (answer, evidence) = text.split_once('\n').unwrap_or((&text, ""));
        let evidence = Vec::from_iter(evidence.trim_matches('\n').lines());
        let (shown, rest) =
            evidence.split_at(if evidence.len() > LINES_UNFOLDED + 2 { LINES_UNFOLDED } else { evidence.len() });
        let rest = match rest {
            [] => String::new(),
            _ => folded("<details>", &counted(rest.len() as u64, "more line"), &rest.join("\n")),
        };
        let buttons = serious.iter().flat_map(|finding| places_of(report, finding)).take(MOST_FAILURE_BUTTONS);
        let buttons: String = buttons.map(|(place, label)| self.button(place, &label)).collect();
        format!(
            "<section id=\"why\" class=\"{class}\"><h2>{heading} <span class=\"hint\">as <code>cudatrace why</code> \
             answers</span></h2>\n<p>{}</p>\n<pre>\n{}</pre>\n{rest}{buttons}</section>\n",
            escaped(answer),
            escaped(&shown.join("\n")),
        )
    }

    fn causes(&mut self, report: &Report, main: Option<usize>) -> String {
        let mut items = String::new();
        for cause in &report.causes {
            let item = match main.zip(cause.first_id) {
                Some((process, id)) => self.button(Place { process, id: Some(id), time_ns: 0 }, &cause.text),
                None => escaped(&cause.text),
            };
            items += &format!("<li>{item}</li>\n");
        }
        if items.is_empty() { items } else { format!("<dt>Causes</dt><dd><ul id=\"causes\">\n{items}</ul></dd>\n") }
    }

    /// The script enables it once there is a timeline to go to.
    fn button(&mut self, place: Place, label: &str) -> String {
        self.places.push(place);
        format!("<button disabled data-place=\"{}\">{}</button>", self.places.len() - 1, escaped(label))
    }
}

/// Its likeliest launch, or its call; or, where it has neither, the last call of each process.
fn places_of(report: &Report, finding: &Finding) -> Vec<(Place, String)> {
    let mut found = Vec::new();
    match (finding.launches.first(), &finding.last_calls[..]) {
        (Some(&id), _) => found.push((&finding.owner, Some(id), finding.time_ns, format!("launch #{id}"))),
        (None, []) => found.push((&finding.owner, None, finding.time_ns, "the call".into())),
        (None, calls) => {
            let made = calls.iter().filter(|call| call.api.is_some());
            found.extend(made.map(|call| (&call.owner, None, call.time_ns, "the last call".into())));
        }
    }
    let placed = found.into_iter().filter_map(|(owner, id, time_ns, what)| {
        let process = report.processes.iter().position(|it| it.process == owner.0.key)?;
        let whose = if report.processes.len() > 1 {
            format!(" of {}", report.processes[process].name())
        } else {
            String::new()
        };
        Some((Place { process, id, time_ns }, format!("Go to {what}{whose}")))
    });
    placed.collect()
}

/// A topic that takes several lines is named once.
fn lines(lines: &[Line]) -> String {
    let (mut html, mut last) = (String::new(), None);
    for line in lines {
        let topic = line.topic.heading();
        let continues = last.replace(line.topic) == Some(line.topic) && line.topic != Topic::Note;
        let heading = if continues { String::new() } else { format!("<dt>{topic}</dt>") };
        html += &format!("{heading}<dd class=\"{topic}\">{}</dd>\n", escaped(&line.text));
    }
    html
}

/// `memory`'s answer, folded to its first line.
pub(super) fn holders(text: &str) -> String {
    let (answer, evidence) = text.split_once('\n').unwrap_or((text, ""));
    format!(
        "<dl><dt>Memory</dt><dd>{}</dd></dl>\n",
        folded("<details id=\"holders\">", answer, evidence.trim_matches('\n'))
    )
}

fn folded(tag: &str, summary: &str, text: &str) -> String {
    format!("{tag}<summary>{}</summary><pre>\n{}</pre></details>", escaped(summary), escaped(text))
}

pub(super) fn omissions(omissions: &[String]) -> String {
    let items: String = omissions.iter().map(|text| format!("<li>{}</li>\n", escaped(text))).collect();
    format!("<ul id=\"omissions\">{items}</ul>\n")
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
