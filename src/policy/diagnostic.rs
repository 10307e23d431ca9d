//! Errors and warnings that point into the file, as a compiler's do.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::clock::Moment;

/// More than this are counted, not shown.
const MAX_SHOWN: usize = 20;

/// What is wrong, and how to put it right.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    text: String,
    help: Option<String>,
}

impl Problem {
    pub fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// `found` is none of the `known` words for `what`.
    pub fn unknown<S: AsRef<str>>(what: &str, found: &str, known: &[S]) -> Self {
        let list = || known.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
        Self::new(format!("unknown {what} {found:?}")).help(match closest(found, known) {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("use one of: {}", list()),
        })
    }
}

/// A moment as `expires` takes it, such as `2027-01-15T09:00:00Z`.
pub(super) fn time_text(moment: Moment) -> String {
    let micros = i64::try_from(moment.0).unwrap_or(i64::MAX);
    jiff::Timestamp::from_microsecond(micros).unwrap_or(jiff::Timestamp::MAX).to_string()
}

/// The known word that `found` is most likely a misspelling of.
pub(crate) fn closest<'a, S: AsRef<str>>(found: &str, known: &'a [S]) -> Option<&'a str> {
    let found: String = found.chars().take(64).collect::<String>().to_lowercase();
    let distance = |word: &str| strsim::osa_distance(&found, &word.to_lowercase());
    let nearest = known.iter().map(AsRef::as_ref).min_by_key(|word| distance(word))?;
    (distance(nearest) <= found.len().div_ceil(4)).then_some(nearest)
}

#[derive(Clone, Debug)]
struct Diagnostic {
    is_error: bool,
    span: Range<usize>,
    problem: Problem,
}

/// All that was found in one file.
#[derive(Clone, Debug)]
pub(super) struct Diagnostics {
    path: String,
    source: String,
    found: Vec<Diagnostic>,
}

impl Diagnostics {
    pub fn new(path: &str, source: &str) -> Self {
        Self { path: path.to_owned(), source: source.to_owned(), found: Vec::new() }
    }

    pub fn error(&mut self, span: Range<usize>, problem: Problem) {
        self.found.push(Diagnostic { is_error: true, span, problem });
    }

    pub fn warning(&mut self, span: Range<usize>, problem: Problem) {
        self.found.push(Diagnostic { is_error: false, span, problem });
    }

    pub fn has_errors(&self) -> bool {
        self.found.iter().any(|one| one.is_error)
    }

    pub fn count(&self) -> usize {
        self.found.len()
    }

    /// Errors first, each kind in the order of the file.
    fn shown(&self) -> Vec<&Diagnostic> {
        let mut shown: Vec<_> = self.found.iter().collect();
        shown.sort_by_key(|one| (!one.is_error, one.span.start));
        shown.truncate(MAX_SHOWN);
        shown
    }

    /// Each with its line of the file and a caret.
    pub fn render(&self) -> String {
        let render = |one: &Diagnostic| {
            let level = if one.is_error { Level::ERROR } else { Level::WARNING };
            let mark = AnnotationKind::Primary.span(one.span.clone());
            let snippet = Snippet::source(&self.source).path(&self.path).annotation(mark);
            let help = one.problem.help.iter().map(|help| Level::HELP.message(help));
            let title = level.primary_title(&one.problem.text);
            Renderer::plain().render(&[title.element(snippet).elements(help)]) + "\n\n"
        };
        let mut text: String = self.shown().into_iter().map(render).collect();
        if self.count() > MAX_SHOWN {
            text += &format!("... and {} more\n\n", self.count() - MAX_SHOWN);
        }
        text
    }

    /// One line each, for a log.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.shown().into_iter().map(|Diagnostic { span, problem, .. }| {
            let line =
                1 + self.source.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
            let help = problem.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
            format!("{}:{line}: {}{help}", self.path, problem.text).replace(char::is_control, " ")
        })
    }

    pub fn reject(&self) -> Rejected {
        let report = self.render();
        // Whoever prints an error starts it with this word.
        let report = report.strip_prefix("error: ").unwrap_or(&report).trim_end().to_owned();
        Rejected { report, ..self.reject_unquoted() }
    }

    /// The first mistake alone, without its line of the file.
    pub fn reject_unquoted(&self) -> Rejected {
        Rejected::unread(self.lines().next().unwrap_or_default())
    }
}

/// Why a policy cannot be used. Shows every mistake in its place in the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{report}")]
pub struct Rejected {
    summary: String,
    report: String,
}

impl Rejected {
    pub(super) fn unread(summary: String) -> Self {
        Self { report: summary.clone(), summary }
    }

    /// The first mistake, in one line.
    pub fn summary(&self) -> &str {
        &self.summary
    }
}
