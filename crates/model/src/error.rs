//! Tells the user's mistakes from other failures, since each has its own exit status.

/// The Jaro similarity above which a name is taken for a typing mistake.
const TYPO_LIKENESS: f64 = 0.8;
/// The most candidates that advice lists.
const MOST_LISTED: usize = 20;

/// An error that comes from bad usage or bad input, with its message.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// Makes an [`anyhow::Error`] that holds a [`BadInput`], from a format string.
#[macro_export]
macro_rules! bad_input {
    ($($format:tt)*) => {
        anyhow::Error::new($crate::error::BadInput(format!($($format)*)))
    };
}
pub use bad_input;

/// Advice for a user who has `given` a name that is none of the `candidates`.
///
/// It is "did you mean …?" if one of them is close, and otherwise lists the first few.
pub fn suggest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<&str> = candidates.into_iter().collect();
    let likeness = |candidate: &str| strsim::jaro(&given.to_lowercase(), &candidate.to_lowercase());
    let closest = candidates
        .iter()
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let Some(closest) = closest else {
        return "there are none to choose from".into();
    };
    if likeness(closest) > TYPO_LIKENESS {
        format!("did you mean `{closest}`?")
    } else if candidates.len() <= MOST_LISTED {
        format!("choose from {}", candidates.join(", "))
    } else {
        format!("choose from {}, …", candidates[..MOST_LISTED].join(", "))
    }
}
