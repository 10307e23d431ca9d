//! One frame of `top`. It uses the terminal's own palette, so it suits light and dark themes, and
//! gives up the charts, then columns, as the terminal shrinks.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Block, Borders, Paragraph, Sparkline};

use super::state::{FINDINGS_TAB, INCIDENTS_TAB, RULES_TAB, State, TABS};
use crate::overview::{Overview, Traffic};
use crate::report::figure::{self, inert};
use crate::report::rules;
use crate::report::summary::{self, GAUGES, Gauge};
use crate::report::table::{Column, GAP, Row, wrap};

const ACCENT: Color = Color::Cyan;
const MAX_WARNING_LINES: usize = 3;
/// Below this height there are no charts, and no detail under the findings.
const ROOMY: u16 = 20;

pub fn draw(frame: &mut Frame, state: &mut State) {
    let area = frame.area();
    let warnings = warnings(state, area.width.into());
    let has_charts = area.height >= ROOMY && area.width >= 72 && state.overview.is_some();
    let [status_area, warnings_area, charts_area, tabs_area, body, keys_area] = Layout::vertical([
        Constraint::Length(1),
        Constraint::Length(warnings.len() as u16),
        Constraint::Length(if has_charts { 4 } else { 0 }),
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(1),
    ])
    .areas(area);

    frame.render_widget(status(state), status_area);
    frame.render_widget(Paragraph::new(warnings).red(), warnings_area);
    if let Some(overview) = &state.overview {
        draw_charts(frame, overview, charts_area);
    }
    frame.render_widget(tabs(state.tab, area.width), tabs_area);
    draw_body(frame, state, body);
    frame.render_widget(keys(state, area.width), keys_area);
}

fn status(state: &State) -> Line<'static> {
    let is_stalled = state.overview.as_ref().and_then(summary::stall).is_some();
    let (word, colour) = match state {
        State { is_paused: true, .. } => ("paused", Color::Yellow),
        State { error: Some(_), .. } => ("disconnected", Color::Red),
        State { overview: None, .. } => ("connecting", Color::Yellow),
        _ if is_stalled => ("Redis stalled", Color::Red),
        _ => ("live", Color::Green),
    };
    let scope = state.overview.as_ref().and_then(|overview| {
        let scope = summary::scope(overview, overview.traffic.as_ref()?);
        Some(inert(&[vec![scope], summary::notes(overview)].concat().join(" ")))
    });
    Line::from(vec![
        "keyweir ".bold(),
        format!("{word} ").fg(colour).bold(),
        scope.unwrap_or_default().dim(),
    ])
}

fn warnings(state: &State, width: usize) -> Vec<Line<'static>> {
    let warnings = match &state.error {
        Some(error) => vec![format!("Trying again: {error}")],
        None => state.overview.as_ref().map(summary::warnings).unwrap_or_default(),
    };
    let mut lines: Vec<String> = warnings.iter().flat_map(|it| wrap(&inert(it), width)).collect();
    if lines.len() > MAX_WARNING_LINES {
        lines.truncate(MAX_WARNING_LINES - 1);
        lines.push("… and more. Run keyweir report to see all.".to_owned());
    }
    lines.into_iter().map(Line::from).collect()
}

fn draw_charts(frame: &mut Frame, overview: &Overview, area: Rect) {
    let Some(traffic) = &overview.traffic else { return };
    let areas: [Rect; GAUGES.len()] =
        Layout::horizontal([Constraint::Fill(1); GAUGES.len()]).spacing(2).areas(area);
    let colours = [ACCENT, Color::Blue, Color::Magenta, Color::Yellow];
    // The first chart is that of the requests.
    let mut to_redis = summary::rate_to_redis(traffic).map(|rate| format!("{rate} to Redis"));
    for ((gauge, area), colour) in GAUGES.iter().zip(areas).zip(colours) {
        let title =
            Line::from(vec![format!("{} ", gauge.name).dim(), gauge.reading(traffic).bold()]);
        let block = Block::new().title(title).title_bottom(to_redis.take().unwrap_or_default());
        let chart = Sparkline::default()
            .data(bars(gauge, &overview.series, traffic, area.width))
            .fg(colour)
            .block(block.borders(Borders::BOTTOM).border_style(quiet()));
        frame.render_widget(chart, area);
    }
}

/// All the history, in equal stretches of time. Each bar is the highest step that it touches, so a
/// spike survives, and an idle stretch, which has no step, is empty.
pub(super) fn bars(gauge: &Gauge, series: &[Traffic], window: &Traffic, count: u16) -> Vec<u64> {
    let start = series.first().map_or(window.start, |first| first.start.min(window.start));
    let stretch = summary::end(window).since(start) / u32::from(count.max(1));
    let bar = |index: u32| {
        let (from, to) = (start + stretch * index, start + stretch * (index + 1));
        // The rates of a step that has just begun are noise.
        let settled = series.iter().filter(|step| step.seconds >= 1.0);
        let touched = settled.filter(|step| step.start < to && summary::end(step) > from);
        // Bars are whole numbers, and a share is below one.
        (touched.filter_map(gauge.read).fold(0.0, f64::max) * 1e3) as u64
    };
    (0..count.into()).map(bar).collect()
}

fn quiet() -> Style {
    Style::new().fg(Color::Reset).dim()
}

/// Where the titles do not all fit, they lose their padding. If that is not enough, the tabs that
/// are not open show only their keys.
fn tabs(open: usize, width: u16) -> Line<'static> {
    let line = |label: &dyn Fn(usize, &str) -> String, separator: &'static str| {
        let spans = TABS.iter().enumerate().flat_map(|(index, tab)| {
            let label = label(index, tab.title);
            let label =
                if index == open { label.fg(ACCENT).reversed().bold() } else { label.into() };
            [separator.dim(), label]
        });
        Line::from_iter(spans.skip(1))
    };
    let brief = |index: usize, title: &str| match (index + 1) % 10 {
        key if index == open => format!(" {key} {title} "),
        key => format!(" {key} "),
    };
    let full =
        [line(&|_, title| format!(" {title} "), ""), line(&|_, title| title.to_owned(), "│")];
    full.into_iter().find(|line| line.width() <= width.into()).unwrap_or_else(|| line(&brief, ""))
}

fn draw_body(frame: &mut Frame, state: &mut State, area: Rect) {
    let width = area.width.into();
    if let Some(detail) = &mut state.detail {
        let mut lines = detail_lines(&detail.row, width);
        if detail.is_gone {
            lines.insert(0, "No longer listed. These are its last figures.".yellow().into());
        }
        detail.scroll = detail.scroll.min(lines.len().saturating_sub(area.height.into()));
        frame.render_widget(Paragraph::new(lines.split_off(detail.scroll)), area);
    } else if state.table.rows.is_empty() {
        let lines = wrap(emptiness(state), width).into_iter().map(Line::from);
        frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()).dim(), area);
    } else if matches!(state.tab, FINDINGS_TAB | INCIDENTS_TAB) && frame.area().height >= ROOMY {
        let list_height = (state.table.rows.len() + 1).min(usize::from(area.height / 2)) as u16;
        let [list, below] =
            Layout::vertical([Constraint::Length(list_height), Constraint::Fill(1)]).areas(area);
        draw_table(frame, state, list);
        let lines = state.selected().map(|row| preview_lines(row, width)).unwrap_or_default();
        let more = if lines.len() < below.height.into() { "" } else { " Enter shows all " };
        let border = Block::new().borders(Borders::TOP).border_style(quiet());
        let border = border.title(Line::from(more).right_aligned());
        frame.render_widget(Paragraph::new(lines).block(border), below);
    } else if state.tab == RULES_TAB {
        let [list, note] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        draw_table(frame, state, list);
        frame.render_widget(rules::PERIOD.dim(), note);
    } else {
        draw_table(frame, state, area);
    }
}

fn emptiness(state: &State) -> &'static str {
    match &state.overview {
        None => "No figures yet.",
        Some(_) if !state.filter.is_empty() => "Nothing matches the filter. Esc clears it.",
        Some(overview) if state.tab == FINDINGS_TAB => summary::no_findings(overview),
        Some(_) if state.tab == RULES_TAB => "No rules: keyweir only observes.",
        Some(_) if state.tab == INCIDENTS_TAB => "No incidents in the last 24 hours.",
        Some(_) => "Nothing in this window.",
    }
}

fn draw_table(frame: &mut Frame, state: &mut State, area: Rect) {
    let columns = state.table.columns(area.width.into());
    state.columns = columns.iter().map(|column| column.title).collect();
    let title = |column: &Column| {
        let title = Span::from(column.fit(column.title)).bold();
        if state.sort == Some(column.title) { title.fg(ACCENT).underlined() } else { title }
    };
    let rows = state.table.rows.iter().map(|row| {
        let colour = match row.cell("Severity").map(|cell| cell.text.as_str()) {
            Some("critical") => Color::Red,
            Some("warning") => Color::Yellow,
            _ => Color::Reset,
        };
        widgets::Row::new(columns.iter().map(|column| column.fit(column.text(row)))).fg(colour)
    });
    let table = widgets::Table::new(rows, columns.iter().map(|column| column.width as u16))
        .header(widgets::Row::new(columns.iter().map(title)))
        .column_spacing(GAP as u16)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut state.cursor);
}

fn detail_lines(row: &Row, width: usize) -> Vec<Line<'static>> {
    preview_lines(&Row { facts: row.details(), ..row.clone() }, width)
}

/// What the row's columns leave out.
fn preview_lines(row: &Row, width: usize) -> Vec<Line<'static>> {
    let facts = row.facts.iter().flat_map(|fact| fact.lines(width));
    let facts = facts.map(|(margin, text)| Line::from(vec![margin.dim(), text.into()]));
    let rule = row.rule.iter().flat_map(|rule| std::iter::once("").chain(rule.lines()));
    let rule = rule.flat_map(|line| wrap(&inert(line), width));
    facts.chain(rule.map(|line| line.fg(ACCENT).into())).collect()
}

/// The keys that matter now, with their settings, as far as they fit. Quitting always does.
fn keys(state: &State, width: u16) -> Line<'static> {
    let State { filter, sort, .. } = state;
    if state.is_typing {
        return Line::from(vec!["Filter: ".bold(), inert(filter).into(), " ".reversed()]);
    }
    let hints = if state.detail.is_some() {
        vec![("q", "quit".to_owned()), ("Esc", "back".to_owned()), ("↑↓", "scroll".to_owned())]
    } else {
        vec![
            ("q", "quit".to_owned()),
            ("←→", "tab".to_owned()),
            ("Enter", "detail".to_owned()),
            ("/", if filter.is_empty() { "filter".to_owned() } else { inert(filter) }),
            ("s", sort.map_or_else(|| "sort".to_owned(), |title| format!("by {title}"))),
            ("r", if state.is_reversed { "reversed" } else { "reverse" }.to_owned()),
            ("w", figure::span(state.window.as_secs_f64())),
            ("p", if state.is_paused { "resume" } else { "pause" }.to_owned()),
        ]
    };
    let mut line = Line::default();
    for (key, meaning) in hints {
        let hint = [key.fg(ACCENT).bold(), format!(" {meaning}  ").into()];
        if line.width() + hint.iter().map(Span::width).sum::<usize>() <= usize::from(width) + 2 {
            line.extend(hint);
        }
    }
    line
}
