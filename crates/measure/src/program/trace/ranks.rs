//! Checks that every rank of an MPI or Slurm job was traced.

use std::collections::BTreeMap;

use itertools::Itertools;

/// The variables in which each kind of launcher gives a process its rank and the size of its job.
const RANK_VARIABLES: [(&str, &str); 3] = [
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
];

/// Says so if some ranks of an MPI or Slurm job were not traced, since the trace's totals would
/// then read too low. `marks` are the names of the files that the traced ranks have left, each of
/// which holds a rank and the size of its job.
pub fn doubt_about(marks: &[String]) -> Option<String> {
    let mut ranks_by_size: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for mark in marks {
        let numbers = mark.split(' ').filter_map(|word| word.parse().ok());
        if let Some((rank, size)) = numbers.collect_tuple() {
            ranks_by_size.entry(size).or_default().push(rank);
        }
    }
    for (size, ranks) in ranks_by_size {
        // A job that has left only the rank that this tool itself runs as was not the program's.
        let is_programs_job = !ranks.iter().all(|rank| is_own_rank(*rank, size));
        if is_programs_job && ranks.len() < size {
            return Some(format!(
                "only {} of {size} ranks were traced; name the launcher and the executable in \
                 `run` itself, and keep the bundle and CUDA_COMPARE_CACHE where all machines see \
                 them",
                ranks.len()
            ));
        }
    }
    None
}

/// Whether this process was itself started as this rank of a job of this size.
fn is_own_rank(rank: usize, size: usize) -> bool {
    let holds = |variable, number: usize| std::env::var(variable) == Ok(number.to_string());
    RANK_VARIABLES
        .into_iter()
        .any(|(of_rank, of_size)| holds(of_rank, rank) && holds(of_size, size))
}
