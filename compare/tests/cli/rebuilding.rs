//! Whatever a build reads, a change to it is seen.

use crate::support::*;

#[test]
fn a_file_of_options_counts_among_a_compiles_inputs() {
    let lab = Lab::double(&["12.4"], "[flags]\ndefault = '--options-file options.txt'");
    let compiles = |options: &str| {
        lab.write("options.txt", options);
        lab.run("build -o bundle").exits(0).err.contains("Compiling")
    };
    assert_eq!(["-DN=2", "-DN=2", "-DN=60"].map(compiles), [true, false, true]);
}

mod real_nvcc {
    use super::*;

    #[test]
    fn a_folder_that_a_project_links_to_counts_among_its_files() {
        let lab = Lab::real();
        lab.write(
            "project/k.cu",
            "#include \"linked/n.h\"\n__global__ void NAME() {}\nint main() { NAME<<<1, 1>>>(); }",
        );
        lab.write(
            "project/Makefile",
            "CUDA_HOME = /usr/local/cuda\nk: k.cu\n\t$(CUDA_HOME)/bin/nvcc k.cu -o k\n",
        );
        lab.write(
            "matrix.toml",
            "toolkits = ['12.4']\narch = 'sm_90'\n[[programs]]\nname = 'k'\nsource = 'project'",
        );
        std::os::unix::fs::symlink("../outside", lab.path("project/linked")).unwrap();
        for name in ["first", "second_name"] {
            lab.write("outside/n.h", &format!("#define NAME {name}\n"));
            lab.run("build -o bundle").exits(0);
            assert_mentions(&lab.read_json("bundle/bundle.json")["contents"]["code"], name);
        }
    }
}
