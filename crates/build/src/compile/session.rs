//! What several builds of one command share. A search makes a bundle for each of its steps, and
//! builds each candidate only once, from one snapshot.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;
use host::scratch::Scratch;
use model::files;
use model::problem::Problem;
use toolkits::Store;

use super::program::{Builder, Products};
use crate::snapshot::Snapshots;

/// The snapshots and the built programs that the builds of one command share.
pub struct Session {
    /// The snapshots of the user's files as they lie. Each commit has its own instead.
    pub(super) snapshots: Snapshots,
    /// The programs that were built so far. They are not kept where there will be only one bundle.
    kept: Option<KeptBuilds>,
}

struct KeptBuilds {
    /// The folder that holds the products.
    scratch: Scratch,
    /// What came of each build, by its [`build_key`].
    outcomes: RefCell<HashMap<String, Result<Products, Problem>>>,
}

impl Session {
    /// A session that keeps no builds.
    pub(super) fn for_one_bundle(store: &Store) -> Self {
        Self {
            snapshots: Snapshots::new(store.cache_dir(), None),
            kept: None,
        }
    }

    /// A session that keeps each program that it builds, for a search that makes many bundles.
    pub fn for_a_search(store: &Store) -> Result<Self> {
        let kept = KeptBuilds {
            scratch: Scratch::new(store.cache_dir())?,
            outcomes: RefCell::default(),
        };
        Ok(Self {
            kept: Some(kept),
            ..Self::for_one_bundle(store)
        })
    }

    /// Calls `build`, unless it was called before for the same program, tools and files. A
    /// bisection makes a bundle for each of its steps, and would otherwise build the same toolkit
    /// or commit again.
    pub(super) fn build_once(
        &self,
        builder: &Builder,
        build: impl FnOnce() -> Result<Result<Products, Problem>>,
    ) -> Result<Result<Products, Problem>> {
        let Some(KeptBuilds { scratch, outcomes }) = &self.kept else {
            return build();
        };
        let key = build_key(builder);
        if let Some(outcome) = outcomes.borrow().get(&key) {
            return Ok(outcome.clone());
        }
        let outcome = match build()? {
            Ok(products) => Ok(products.moved_to(&scratch.path().join(&key))?),
            Err(problem) => Err(problem),
        };
        outcomes.borrow_mut().insert(key, outcome.clone());
        Ok(outcome)
    }
}

/// A digest of all that can make two builds within one session differ. A bisection reuses an
/// earlier build of a program that has the same digest.
fn build_key(builder: &Builder) -> String {
    let inputs = (
        builder.program,
        &builder.variant.flags,
        &builder.variant.revision,
        builder.tools,
        builder.python,
        &builder.plan.edits,
    );
    files::digest([format!("{inputs:?}")])
}
