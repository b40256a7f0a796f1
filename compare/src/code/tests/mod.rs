//! Tests across the modules: on made-up figures, and on what real toolkits build. None needs a GPU.

mod causes;
mod explaining;
pub mod made_up;
mod occupancy;
mod reading;
mod workshop;
