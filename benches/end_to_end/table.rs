//! Rounds of measurements, and their Markdown.

/// One figure's value in each round.
pub struct Figure(Vec<f64>);

impl Figure {
    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    /// Such as `1.25 ±3%`.
    pub fn with_spread(&self) -> String {
        let half_range = (self.0[self.0.len() - 1] - self.0[0]) / 2.0;
        format!("{} ±{:.0}%", number(self.median()), half_range / self.median() * 100.0)
    }

    pub fn relative_to(&self, other: &Self) -> String {
        format!("{}×", number(self.median() / other.median()))
    }
}

/// Three significant digits, or the whole number.
pub fn number(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0);
    format!("{value:.*}", decimals as usize)
}

pub fn mebibytes(bytes: u64) -> String {
    number(bytes as f64 / f64::from(1 << 20))
}

/// Measures each subject in turn, `rounds` times over. Returns each subject's figures.
pub fn alternate<S, const N: usize>(
    rounds: usize,
    subjects: &[S],
    mut measure: impl FnMut(&S) -> [f64; N],
) -> Vec<[Figure; N]> {
    let runs =
        Vec::from_iter((0..rounds).map(|_| Vec::from_iter(subjects.iter().map(&mut measure))));
    let figure = |subject: usize, column: usize| {
        let mut values = Vec::from_iter(runs.iter().map(|round| round[subject][column]));
        values.sort_by(f64::total_cmp);
        Figure(values)
    };
    (0..subjects.len())
        .map(|subject| std::array::from_fn(|column| figure(subject, column)))
        .collect()
}

pub fn heading(title: &str, method: &str, columns: &[&str]) {
    println!("\n### {title}\n\n{method}\n\n| {} |", columns.join(" | "));
    println!("|---{}|", "|--:".repeat(columns.len() - 1));
}

pub fn row(name: &str, cells: &[String]) {
    println!("| {name} | {} |", cells.join(" | "));
}
