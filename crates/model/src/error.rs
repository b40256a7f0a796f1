//! Tells the user's mistakes from other failures, since each has its own exit status.

/// Bad usage or input.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// An [`anyhow::Error`] that holds a [`BadInput`], from a format string.
#[macro_export]
macro_rules! bad_input {
    ($($format:tt)*) => {
        anyhow::Error::new($crate::error::BadInput(format!($($format)*)))
    };
}
pub use bad_input;

/// "did you mean …?" for the closest candidate, if one is close; else the candidates, if they are few.
pub fn suggest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let candidates: Vec<&str> = candidates.into_iter().collect();
    let likeness = |candidate: &str| strsim::jaro(&given.to_lowercase(), &candidate.to_lowercase());
    match candidates.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(closest) if likeness(closest) > 0.8 => format!("did you mean `{closest}`?"),
        Some(_) if candidates.len() <= 20 => format!("choose from {}", candidates.join(", ")),
        Some(_) => format!("choose from {}, …", candidates[..20].join(", ")),
        None => "there are none to choose from".into(),
    }
}
