//! Chooses the host compiler of each toolkit.

use anyhow::Result;
use itertools::Itertools;
use toolkits::{HostCompiler, Store};

use super::Entry;
use crate::matrix::Matrix;
use crate::plan::request::Request;
use crate::plan::tools::{HostChoice, Tools};

/// Gives each toolkit the host compiler that the matrix names for it. The others share one, which
/// keeps it out of the comparison, unless they run behind a wrapper that has its own.
pub(super) fn choose(entries: &mut [Entry], request: &Request, store: &Store) -> Result<()> {
    let mut sharing = Vec::new();
    for entry in entries {
        let Ok(tools) = &mut entry.tools else {
            continue;
        };
        if let Some(name) = entry
            .host_compiler
            .as_ref()
            .or(request.host_compiler.as_ref())
        {
            tools.host = Some(find_named(name, request.matrix, store)?);
            tools.host_choice = HostChoice::Named;
        } else if tools.toolkit.wrapper.is_empty() {
            sharing.push(tools);
        }
    }
    if !sharing.is_empty() {
        share_one(sharing, request.matrix, store)?;
    }
    Ok(())
}

/// The host compiler that the matrix names. A relative path starts at the matrix's folder.
fn find_named(name: &str, matrix: &Matrix, store: &Store) -> Result<HostCompiler> {
    let name = if name.contains('/') {
        matrix.folder.join(name).display().to_string()
    } else {
        name.to_owned()
    };
    Ok(store.host_compiler_named(&name)?)
}

/// Gives all of these tools the same host compiler, one that each toolkit accepts.
fn share_one(sharing: Vec<&mut Tools>, matrix: &Matrix, store: &Store) -> Result<()> {
    let toolkits = sharing.iter().map(|tools| &tools.toolkit).collect_vec();
    let builds_a_project = matrix
        .programs
        .iter()
        .any(|program| program.executables.is_empty() && !matrix.is_script(program));
    // Without a project, a fetched compiler is better: what it links runs on older systems too.
    let (host, choice) = if builds_a_project && let Some(own) = store.own_host_compiler(&toolkits) {
        (own, HostChoice::Own)
    } else {
        (store.host_compiler(&toolkits)?, HostChoice::Fetched)
    };
    for tools in sharing {
        tools.host = Some(host.clone());
        tools.host_choice = choice;
    }
    Ok(())
}
