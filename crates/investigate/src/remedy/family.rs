//! Groups kernels into families. A family is all that one change to the source would reach: every
//! instance and overload of one definition.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use indexmap::IndexMap;
use itertools::Itertools;
use machine_code::CubinKernel;
use measure::replay::capture::CaptureRequest;
use measure::replay::{CodeUnit, Launches, ProvedLaunch};
use model::bundle::Kit;
use model::code::names;

use super::source::{Definition, Index, KERNEL};

/// All the kernels that are compiled from one definition, and their launches.
#[derive(Default)]
pub struct Family {
    pub name: String,
    /// Where the source defines it, if that could be found.
    pub definition: Option<Definition>,
    /// Its kernels in the binaries. It has none if the build did not make its machine code.
    pub members: Vec<Member>,
    /// The launches of its kernels that are to be captured and timed.
    pub requests: Vec<CaptureRequest>,
    /// For each capture request, the captured launch, or why it cannot be replayed.
    pub launches: Vec<Result<ProvedLaunch, String>>,
    /// The most threads in a block of any of its launches.
    pub most_threads: Option<u32>,
}

/// One compiled kernel of a family.
pub struct Member {
    /// The index of the unit of the cell's code that holds it.
    pub code_unit: usize,
    pub kernel: CubinKernel,
}

/// What tells one family from another.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// The file that defines it, or where that is not known, the name of its workload.
    home: PathBuf,
    name: String,
}

/// Groups the kernels that `remedy` is to speed up into families: all instances and overloads of
/// one definition in the source. It returns those with a launch that `is_wanted`, with those that
/// take most time first. Each is given all the `requests` to capture its kernels, wanted or not,
/// since a change to the source reaches them all.
pub fn families(
    code_units: &[CodeUnit],
    kit: Option<&Kit>,
    requests: &[CaptureRequest],
    is_wanted: impl Fn(&CaptureRequest) -> bool,
) -> Vec<Family> {
    let wanted_names = requests
        .iter()
        .filter(|request| is_wanted(request))
        .map(|request| bare_name(&request.kernel))
        .collect();
    let mut families = built_families(code_units, kit, &wanted_names);
    for request in requests {
        let mut has_family = false;
        for family in families.values_mut() {
            if family.has_kernel_of(request, code_units) {
                family.requests.push(request.clone());
                has_family = true;
            }
        }
        if !has_family && is_wanted(request) {
            // The build did not make this kernel, so it gets a family with no members.
            let key = Key {
                home: request.workload.clone().into(),
                name: request.kernel.clone(),
            };
            let family = families.entry(key).or_insert(Family {
                name: names::short(&request.kernel),
                ..Family::default()
            });
            family.requests.push(request.clone());
        }
    }
    families
        .into_values()
        .filter(|family| family.requests.iter().any(&is_wanted))
        .sorted_by(|a, b| b.weight().total_cmp(&a.weight()))
        .collect()
}

/// Groups the compiled kernels in `code_units` into families by the definition that they come from,
/// since one edit to it changes all its instances and overloads. `wanted_names` have no namespaces
/// or arguments. The families have their kernels, and no launches to capture yet.
fn built_families(
    code_units: &[CodeUnit],
    kit: Option<&Kit>,
    wanted_names: &BTreeSet<String>,
) -> IndexMap<Key, Family> {
    let mut families = IndexMap::new();
    let numbered = code_units.iter().enumerate();
    for (workload, own_code_units) in &numbered.chunk_by(|(_, code_unit)| &code_unit.workload) {
        // The kit has the source files that the bundle carries, in which definitions are looked up.
        let sources = kit.and_then(|kit| kit.sources.get(workload));
        let index = sources.map(|sources| Index::new(sources, KERNEL));
        for (code_unit_index, code_unit) in own_code_units {
            let mut by_name = members_by_name(code_unit, code_unit_index);
            // If several files define a name, the kernels that were compiled with it tell which is
            // meant.
            let neighbours = by_name.keys().cloned().collect_vec();
            by_name.retain(|name, _| wanted_names.contains(name));
            for (name, members) in by_name {
                let definition = index
                    .as_ref()
                    .and_then(|index| index.find(&name, &neighbours));
                let key = Key {
                    home: match &definition {
                        Some(definition) => definition.path.clone(),
                        None => workload.into(),
                    },
                    name: name.clone(),
                };
                let family = families.entry(key).or_insert(Family {
                    name,
                    definition,
                    ..Family::default()
                });
                family.members.extend(members);
            }
        }
    }
    families
}

/// The kernels of one compiled file, grouped by their names without namespaces or arguments. That
/// brings together the instances and overloads that one edit to the source would reach.
fn members_by_name(code_unit: &CodeUnit, code_unit_index: usize) -> BTreeMap<String, Vec<Member>> {
    let mut by_name: BTreeMap<String, Vec<Member>> = BTreeMap::new();
    for kernel in &code_unit.unit.cubin.entries {
        let members = by_name.entry(bare_name(&kernel.name)).or_default();
        members.push(Member {
            code_unit: code_unit_index,
            kernel: kernel.clone(),
        });
    }
    by_name
}

/// A function's name without its namespace, its template arguments and its parameters.
pub fn bare_name(readable: &str) -> String {
    names::unqualified(readable).bare
}

impl Family {
    /// Whether the kernel that `request` launches is a member. `code_units` are those of the cell.
    fn has_kernel_of(&self, request: &CaptureRequest, code_units: &[CodeUnit]) -> bool {
        self.members.iter().any(|member| {
            member.kernel.name == request.kernel
                && code_units[member.code_unit].workload == request.workload
        })
    }

    /// Takes from a capture of many kernels the launches of this kernel and its instances, on which
    /// changes are then timed. It also notes their largest block, which new launch bounds must
    /// allow.
    pub fn take_launches(&mut self, captured: &Launches) {
        self.launches = self
            .requests
            .iter()
            .map(|request| match captured.proved.get(&request.label) {
                Some(launch) => launch.clone(),
                None => Err("it was not captured".into()),
            })
            .collect();
        self.most_threads = self
            .members
            .iter()
            .filter_map(|member| captured.most_threads.get(&member.kernel.name))
            .max()
            .copied();
    }

    /// How much the family counts beside others. In a program, that is the time of its launches.
    pub fn weight(&self) -> f64 {
        self.requests.iter().map(CaptureRequest::weight).sum()
    }

    /// Whether every one of its launches was captured, and gave the same output on replay.
    pub fn is_replayable(&self) -> bool {
        self.launches.iter().all(Result::is_ok)
    }

    /// The names of the workloads that launch it, each once.
    pub fn workloads(&self) -> impl Iterator<Item = &String> {
        self.requests
            .iter()
            .map(|request| &request.workload)
            .unique()
    }

    /// The indices of the code units that hold its members, each once.
    pub fn code_units(&self) -> impl Iterator<Item = usize> {
        self.members.iter().map(|member| member.code_unit).dedup()
    }

    /// The members that ran.
    pub fn launched(&self) -> impl Iterator<Item = &Member> {
        self.members
            .iter()
            .filter(|member| self.launches_kernel(&member.kernel.name))
    }

    /// Whether one of its capture requests is for the kernel that has this readable name.
    fn launches_kernel(&self, name: &str) -> bool {
        self.requests.iter().any(|request| request.kernel == name)
    }

    /// The ratio by which the whole time of this kernel and its instances changes, by which a
    /// remedy is ranked. It is the mean of the ratio of each launch, weighted by its share of the
    /// time. It is `None` if a launch has no ratio.
    pub fn ratio(&self, ratio_of: impl Fn(&CaptureRequest) -> Option<f64>) -> Option<f64> {
        let changed_time: Option<f64> = self
            .requests
            .iter()
            .map(|request| Some(request.weight() * ratio_of(request)?))
            .sum();
        Some(changed_time? / self.weight())
    }
}
