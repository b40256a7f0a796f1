//! A Python environment is what the matrix and pip's settings say today, and the report says what
//! it held.

use super::script_repository;
use crate::support::*;

/// In the old cell, a `.pth` file puts the folder `older` first on Python's path. That has an older
/// transformers, and a package that was merely copied there.
#[test]
fn packages_are_listed_however_they_got_on_the_path() {
    let lab = script_repository("");
    let site = lab.add_venv("env");
    lab.write(
        &format!("{site}/transformers-5.17.0.dist-info/METADATA"),
        "",
    );
    lab.write("older/transformers-4.57.0.dist-info/METADATA", "");
    lab.write("older/copied/__init__.py", "__version__ = '0.3'");
    // A part of an installed package that takes a top-level name, as some of SciPy's do.
    for file in ["__init__.py", "parts/__init__.py", "parts/aliased.py"] {
        lab.write(&format!("{site}/science/{file}"), "");
    }
    let pth_line = format!(
        "import os, sys; 'OLD' in os.environ and sys.path.insert(0, {:?})",
        lab.path("older")
    );
    lab.write(&format!("{site}/older.pth"), &pth_line);
    lab.write(
        "repo/train.py",
        "import os, sys\n\
         if 'OLD' in os.environ:\n    \
             import copied, science.parts.aliased\n    \
             sys.modules['aliased'] = science.parts.aliased\n\
         os.system('gpu k:1:9000')",
    );
    let axes = "[python]\nhere = '../env'\n[env]\nold = { OLD = '1' }\nnew = {}";
    lab.write(
        "repo/matrix.toml",
        &format!("{axes}\n[[programs]]\nname = 'train'\nrun = 'PYTHONPATH=. python train.py'"),
    );
    lab.run("run repo --offline --budget 1ms")
        .exits(0)
        .says("transformers 4.57.0 → 5.17.0")
        .says("copied 0.3 in")
        .stdout_lacks("aliased");
}

/// These tests use real uv, on wheels and indexes that they make themselves.
pub mod real_wheels {
    use super::*;

    /// Makes a lab whose script launches a kernel for as long as the package `speed` says. `python`
    /// holds the environments of the matrix. Returns `None` if uv is not installed.
    pub fn lab_importing_speed(python: &str) -> Option<Lab> {
        required_program("uv")?;
        let lab = script_repository("");
        lab.write(
            "repo/train.py",
            "import os, speed\nos.system(f'gpu k:5:{speed.NANOSECONDS}')",
        );
        lab.write(
            "repo/matrix.toml",
            &format!("[python]\n{python}\n[[programs]]\nname = 'train'\nrun = 'python train.py'"),
        );
        Some(lab)
    }

    /// A wheel with one module, which defines only `NANOSECONDS`.
    pub struct Wheel<'a> {
        pub package: &'a str,
        pub version: &'a str,
        pub module: &'a str,
        pub nanoseconds: u32,
    }

    impl Wheel<'_> {
        /// Builds the wheel into `folder` of the lab, and lists it in the `index.html` there. So
        /// `folder` can serve as a flat list of wheels, and its parent as an index. Tests install
        /// from there, and so need no network.
        pub fn publish(&self, lab: &Lab, folder: &str) {
            let Self {
                package,
                version,
                module,
                nanoseconds,
            } = self;
            let stem = format!("{}-{version}", package.replace('-', "_"));
            let info = format!("{stem}.dist-info");
            let metadata = format!("Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n");
            let record =
                format!("{module}.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n");
            lab.write(&format!("{info}/METADATA"), &metadata);
            lab.write(
                &format!("{info}/WHEEL"),
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            );
            lab.write(&format!("{info}/RECORD"), &record);
            lab.write(
                &format!("{module}.py"),
                &format!("NANOSECONDS = {nanoseconds}"),
            );

            let file = format!("{stem}-py3-none-any.whl");
            let page = format!("{folder}/index.html");
            let links = std::fs::read_to_string(lab.path(&page)).unwrap_or_default();
            lab.write(&page, &format!("{links}<a href=\"{file}\">{file}</a>\n"));
            lab.run_program(
                "python3",
                &format!("-m zipfile -c {folder}/{file} {module}.py {info}"),
            );
        }
    }

    /// Publishes a [`Wheel`] of `package` in `folder`. Its release N takes N times 100 µs. So the
    /// measured time shows which release was installed.
    pub fn publish_release(lab: &Lab, folder: &str, package: &str, release: u32) {
        let wheel = Wheel {
            package,
            version: &release.to_string(),
            module: package,
            nanoseconds: release * 100_000,
        };
        wheel.publish(lab, folder);
    }

    /// Returns the `file:` URL of a folder in the lab.
    pub fn file_url(lab: &Lab, folder: &str) -> String {
        format!("file://{}", lab.path(folder).display()).replace(' ', "%20")
    }

    /// Builds `repo` into a bundle, and returns the exact versions that the bundle holds for the
    /// environment `env`, as a JSON array. Those are what a GPU machine would install.
    fn pinned_versions(lab: &Lab) -> String {
        lab.run("build repo -o bundle").exits(0);
        let manifest = lab.read_json("bundle/bundle.json");
        let cell = &manifest["contents"]["programs"][0]["cells"]["env"];
        cell["python"]["layers"][0]["pins"].to_string()
    }

    #[test]
    fn each_commit_gets_its_own_requirements_and_its_own_lock() {
        let Some(lab) = lab_importing_speed("env = { install = ['-r', 'requirements.txt'] }")
        else {
            return;
        };
        for release in [1, 3] {
            publish_release(&lab, "index/speed", "speed", release);
        }
        let index = file_url(&lab, "index");
        let lab = lab.with_env("UV_DEFAULT_INDEX", index);
        for release in [1, 3] {
            lab.write("repo/requirements.txt", &format!("speed=={release}"));
            let project = format!(
                "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.9'\n\
                 dependencies = ['speed=={release}']"
            );
            lab.write("repo/pyproject.toml", &project);
            lab.run_program("uv", "lock --directory repo");
            lab.commit("repo", "Pin");
        }
        // Release 3 of `speed` is the slower one, so the gate fails if each commit got its own.
        let gate = "run repo --commits HEAD~1,HEAD --gate";
        lab.run(gate).exits(1).says("speed 1 → 3");
        let requirements = "install = ['-r', 'requirements.txt']";
        lab.replace_in("repo/matrix.toml", requirements, "lock = 'uv.lock'");
        lab.run(gate).exits(1).says("speed 1 → 3");

        // A lock file may have any name, but must be one of uv's.
        lab.write("repo/old.lock", &lab.git("-C repo show HEAD~1:uv.lock"));
        lab.replace_in(
            "repo/matrix.toml",
            "env =",
            "old = { lock = 'old.lock' }\nnew =",
        );
        lab.run("run repo --gate").exits(1).says("speed 1 → 3");
        lab.write("repo/old.lock", "speed==1");
        lab.run("run repo --gate")
            .exits(3)
            .says("old.lock is not a lock of uv's");
    }

    #[test]
    fn a_change_in_a_nested_file_or_on_the_index_is_installed() {
        let Some(lab) = lab_importing_speed(
            "env = { install = ['--no-index', '-f', '../wheels', '-r', 'requirements/all.txt'] }",
        ) else {
            return;
        };
        for release in [1, 2] {
            publish_release(&lab, "wheels", "speed", release);
        }
        lab.write(
            "repo/requirements/all.txt",
            "-r base.txt\n-c ../../limits.txt",
        );
        lab.write("repo/requirements/base.txt", "speed==1");
        lab.write("limits.txt", "");
        assert_eq!(pinned_versions(&lab), r#"["speed==1"]"#);
        lab.write("repo/requirements/base.txt", "speed");
        assert_eq!(pinned_versions(&lab), r#"["speed==2"]"#);
        publish_release(&lab, "wheels", "speed", 3);
        assert_eq!(pinned_versions(&lab), r#"["speed==3"]"#);
        lab.write("limits.txt", "speed<2");
        assert_eq!(pinned_versions(&lab), r#"["speed==1"]"#);

        // The last build found its environment in the cache, from the first.
        let cached = lab.path("cache/python").read_dir().unwrap().flatten();
        assert_eq!(cached.filter(|entry| entry.path().is_dir()).count(), 3);
    }

    #[test]
    fn a_local_package_is_built_from_a_copy_and_travels_in_the_bundle() {
        for install in ["'./pkg[gpu]'", "'-e', './pkg'"] {
            let Some(lab) = lab_importing_speed(&format!("env = {{ install = [{install}] }}"))
            else {
                return;
            };
            let lab = lab.with_package_index();
            let setup = "from setuptools import setup\n\
                setup(name='speed', version='1', py_modules=['speed'], extras_require={'gpu': []})";
            lab.write("repo/pkg/setup.py", setup);
            for nanoseconds in [100_000, 300_000] {
                lab.write("repo/pkg/speed.py", &format!("NANOSECONDS = {nanoseconds}"));
                lab.commit("repo", "Change");
                let before = lab.snapshot("repo");
                let report = lab.json_report("run repo --budget 1ms");
                let kernel = array(&report, "timings")
                    .iter()
                    .find(|row| row["benchmark"] == "train/k")
                    .unwrap();
                assert_near(&kernel["value"], nanoseconds.into(), 1.0);
                assert_eq!(lab.snapshot("repo"), before);
            }
            lab.run("build repo --commits HEAD~1,HEAD -o bundle")
                .exits(0);
            // With the cache and the project gone, the package can only come from the bundle.
            lab.run("cache clear python").exits(0);
            std::fs::remove_dir_all(lab.path("repo")).unwrap();
            lab.run("measure bundle --gate")
                .exits(1)
                .says("200% slower");
        }
    }

    #[test]
    fn pips_settings_hold_on_the_gpu_machine_too() {
        let Some(lab) = lab_importing_speed(
            "old = { install = ['speed==1', 'other'] }\nnew = { install = ['speed', 'other'] }",
        ) else {
            return;
        };
        publish_release(&lab, "first", "speed", 1);
        publish_release(&lab, "second", "speed", 3);
        publish_release(&lab, "second", "other", 1);
        let settings = format!(
            "[global]\nno-index = true\nfind-links =\n  {}\n  {}\n",
            file_url(&lab, "first"),
            file_url(&lab, "second")
        );
        lab.write("home/.config/pip/pip.conf", &settings);
        lab.run("build repo -o bundle").exits(0);

        // A setting that uv cannot follow is refused.
        lab.write(
            "home/.config/pip/pip.conf",
            "[install]\nprefer-binary = true",
        );
        lab.run("build repo -o other")
            .exits(4)
            .says("pip's setting `prefer-binary` has no counterpart");

        // The GPU machine has neither pip's settings nor the environments.
        std::fs::remove_dir_all(lab.path("home")).unwrap();
        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --gate")
            .exits(1)
            .says("Installing other==1 and speed==3")
            .says("speed 1 → 3");
    }

    /// pip takes the best version on any index, whereas uv by itself would stop at the extra one.
    #[test]
    fn indexes_in_a_file_give_pips_choice_on_the_gpu_machine_too() {
        let Some(lab) = lab_importing_speed(
            "old = { install = ['-r', 'all.txt', 'speed==1'] }\n\
             new = { install = ['-r', 'all.txt'] }",
        ) else {
            return;
        };
        publish_release(&lab, "extra/speed", "speed", 1);
        publish_release(&lab, "main/speed", "speed", 3);
        lab.write(
            "repo/all.txt",
            &format!(
                "-i {}\n--extra-index-url {}\nspeed",
                file_url(&lab, "main"),
                file_url(&lab, "extra")
            ),
        );
        lab.run("build repo -o bundle").exits(0);
        // Like a GPU machine, `measure` must now install anew. Release 3 is the slower one.
        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --gate")
            .exits(1)
            .says("speed 1 → 3");
    }
}
