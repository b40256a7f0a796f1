//! Projects that real nvcc builds, and that run on the mock of a GPU.

mod generated;
mod leftovers;
mod rebuilding;

use std::process::Command;

use serde_json::Value;

use super::with_mock_program;
use crate::real_nvcc::nvcc;
use crate::support::*;

/// It launches `k` for as long as the function `ns` says.
const MAIN: &str = r#"#include <cstdio>
#include <cstdlib>
extern "C" int ns();
__global__ void k(float* p) { *p += 1; }
int main() { char line[99]; snprintf(line, 99, "gpu k:5:%d", ns()); return system(line); }
"#;
/// Three times slower under CUDA 13.
const LIBRARY: &str = r#"__global__ void k2(float* p) { *p += 1; }
extern "C" int ns() { return __CUDACC_VER_MAJOR__ == 13 ? 300000 : 100000; }
"#;

/// `p` is a project with these files, and a matrix unless they have one.
fn project(toolkits: &str, files: &[(&str, &str)]) -> Lab {
    let lab = with_mock_program(Lab::real().with_gpu());
    let matrix =
        format!("toolkits = [{toolkits}]\narch = 'sm_90'\n[floors]\nwall = '1h'\n[[programs]]\nname = 'p'\n");
    lab.write("p/matrix.toml", &matrix);
    for (name, text) in files {
        lab.write(&format!("p/{name}"), text);
    }
    lab
}

fn case(name: &str) -> Lab {
    let lab = project("", &[]);
    succeed(
        Command::new("cp").arg("-rT").arg(format!("{PACKAGE}/tests/data/builds/{name}")).arg(lab.path("p")),
    );
    lab
}

fn add_to_matrix(lab: &Lab, keys: &str) {
    lab.write("p/matrix.toml", &format!("{}\n{keys}\n", lab.read("p/matrix.toml")));
}

/// Runs a shell command in the project, with nvcc 12.4 on `PATH`.
fn by_hand(lab: &Lab, line: &str) {
    let path = format!("PATH='{}':$PATH", nvcc("12.4").trim_end_matches("/nvcc"));
    succeed(lab.command("sh", "-c").arg(format!("{path}; cd p; {line}")));
}

/// The kernels of each binary of each cell, after a build.
fn kernels(lab: &Lab, options: &str) -> Vec<Value> {
    lab.run(&format!("build p --arch sm_90 -o bundle {options}")).exits(0);
    let manifest = lab.read_json("bundle/bundle.json");
    rows(&manifest["contents"]["code"], "builds")
        .iter()
        .flat_map(|build| rows(&build["binary"], "kernels"))
        .cloned()
        .collect()
}
