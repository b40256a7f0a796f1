//! Keeping lists short unless the user asks for everything with `--all`.

/// How many entries a list may show: `usual`, or all of them with `show_all`.
pub fn limit(usual: usize, show_all: bool) -> usize {
    if show_all { usize::MAX } else { usual }
}

/// The short line that ends a list of `total` entries of which only `limit` are shown.
pub fn more(total: usize, limit: usize) -> Option<String> {
    if total <= limit {
        return None;
    }
    Some(format!("… and {} more (--all)", total - limit))
}
