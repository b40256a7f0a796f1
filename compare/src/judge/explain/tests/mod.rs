mod causes;
mod explaining;
pub mod made_up;
mod occupancy;
