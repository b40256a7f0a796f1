//! Shows progress on standard error: bars on a terminal, and plain lines elsewhere.

use std::time::Duration;

use indicatif::{DecimalBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::RepoDataRecord;

/// How often a spinner or a bar is redrawn.
const TICK: Duration = Duration::from_millis(120);

/// Shows a spinner with a message until the result is dropped.
pub(super) fn spinner(bars: &MultiProgress, message: String) -> ProgressBar {
    let spinner = bars.add(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
    spinner.set_message(message);
    spinner.enable_steady_tick(TICK);
    spinner
}

/// The progress of the download of one cache entry.
pub(super) struct Progress {
    bar: ProgressBar,
    label: String,
}

impl Progress {
    /// Shows a bar for the download of these packages, or prints a line where bars are hidden.
    pub fn start(bars: &MultiProgress, label: &str, records: &[RepoDataRecord]) -> Self {
        let total_bytes = records
            .iter()
            .filter_map(|record| record.package_record.size)
            .fold(0, u64::saturating_add);
        if bars.is_hidden() {
            say!("Fetching {label} ({})", DecimalBytes(total_bytes));
        }
        let template =
            "{spinner} Fetching {msg} [{bar:30}] {decimal_bytes} of {decimal_total_bytes}";
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total_bytes).with_style(style.progress_chars("=> "));
        let bar = bars.add(bar.with_finish(ProgressFinish::AndClear));
        bar.set_message(label.to_owned());
        bar.enable_steady_tick(TICK);
        Self {
            bar,
            label: label.to_owned(),
        }
    }

    /// Counts bytes that have arrived.
    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    /// Takes back the bytes of an attempt that failed.
    pub fn retreat(&self, bytes: u64) {
        self.bar.dec(bytes);
    }

    /// Replaces the bar with a line that says how long the download took.
    pub fn finish(self) {
        self.bar.finish_and_clear();
        // The bar is locked while it is suspended, so it cannot be read there.
        let seconds = self.bar.elapsed().as_secs();
        self.bar
            .suspend(|| say!("Fetched {} in {seconds} s", self.label));
    }
}
