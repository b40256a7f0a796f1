//! What several builds of one command share. A search makes a bundle for each of its steps, and builds each
//! candidate only once, from one snapshot.

use std::cell::RefCell;
use std::collections::HashMap;

use anyhow::Result;
use model::files;
use model::problem::Problem;
use toolkits::Store;

use super::program::{Builder, Products};
use crate::scratch::Scratch;
use crate::snapshot::Snapshots;

pub struct Session {
    /// Of the user's files as they lie. Each commit has its own.
    pub(super) snapshots: Snapshots,
    /// Absent where there will be only one bundle.
    kept: Option<KeptBuilds>,
}

struct KeptBuilds {
    scratch: Scratch,
    outcomes: RefCell<HashMap<String, Result<Products, Problem>>>,
}

impl Session {
    pub(super) fn for_one_bundle(store: &Store) -> Self {
        Self { snapshots: Snapshots::new(store.cache_dir(), None), kept: None }
    }

    pub fn for_a_search(store: &Store) -> Result<Self> {
        let kept = KeptBuilds { scratch: Scratch::new(store.cache_dir())?, outcomes: RefCell::default() };
        Ok(Self { kept: Some(kept), ..Self::for_one_bundle(store) })
    }

    /// Calls `build`, unless this session has done so for the same program, tools and files.
    pub(super) fn build_once(
        &self,
        builder: &Builder,
        build: impl FnOnce() -> Result<Result<Products, Problem>>,
    ) -> Result<Result<Products, Problem>> {
        let Some(KeptBuilds { scratch, outcomes }) = &self.kept else { return build() };
        let Builder { program, variant, tools, python, plan, .. } = builder;
        let key = files::digest([format!(
            "{:?}",
            (program, &variant.flags, &variant.revision, tools, python, &plan.edits)
        )]);
        if !outcomes.borrow().contains_key(&key) {
            let outcome = match build()? {
                Ok(products) => Ok(products.moved_to(&scratch.path().join(&key))?),
                Err(problem) => Err(problem),
            };
            outcomes.borrow_mut().insert(key.clone(), outcome);
        }
        Ok(outcomes.borrow()[&key].clone())
    }
}
