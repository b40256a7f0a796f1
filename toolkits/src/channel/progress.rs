//! Progress on standard error: bars on a terminal, plain lines elsewhere.

use std::time::Duration;

use indicatif::{DecimalBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use rattler_conda_types::RepoDataRecord;

const TICK: Duration = Duration::from_millis(120);

/// Spins until it is dropped.
pub(super) fn spinner(bars: &MultiProgress, message: String) -> ProgressBar {
    let spinner = bars.add(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
    spinner.set_message(message);
    spinner.enable_steady_tick(TICK);
    spinner
}

/// The download of one cache entry.
pub(super) struct Progress {
    bar: ProgressBar,
    label: String,
}

impl Progress {
    pub fn start(bars: &MultiProgress, label: &str, records: &[RepoDataRecord]) -> Self {
        let total =
            records.iter().filter_map(|record| record.package_record.size).fold(0, u64::saturating_add);
        if bars.is_hidden() {
            say!("Fetching {label} ({})", DecimalBytes(total));
        }
        let template = "{spinner} Fetching {msg} [{bar:30}] {decimal_bytes} of {decimal_total_bytes}";
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total).with_style(style.progress_chars("=> "));
        let bar = bars.add(bar.with_finish(ProgressFinish::AndClear));
        bar.set_message(label.to_owned());
        bar.enable_steady_tick(TICK);
        Self { bar, label: label.to_owned() }
    }

    pub fn advance(&self, bytes: u64) {
        self.bar.inc(bytes);
    }

    /// Takes back the bytes of an attempt that failed.
    pub fn retreat(&self, bytes: u64) {
        self.bar.dec(bytes);
    }

    pub fn finish(self) {
        self.bar.finish_and_clear();
        // The bar is locked while it is suspended, so it cannot be read there.
        let seconds = self.bar.elapsed().as_secs();
        self.bar.suspend(|| say!("Fetched {} in {seconds} s", self.label));
    }
}
