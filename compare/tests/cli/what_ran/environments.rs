//! A Python environment is what the matrix and pip's settings say today, and the report says what it held.

use super::commits::site;
use super::{census, script_repository};
use crate::support::*;

#[test]
fn packages_are_listed_however_they_got_on_the_path() {
    let lab = script_repository("");
    succeed(&mut lab.command("python3", "-m venv --without-pip env"));
    lab.write(&format!("{}/transformers-5.17.0.dist-info/METADATA", site(&lab)), "");
    lab.write("older/transformers-4.57.0.dist-info/METADATA", "");
    lab.write("older/copied/__init__.py", "__version__ = '0.3'");
    let older =
        format!("import os, sys; 'OLD' in os.environ and sys.path.insert(0, {:?})", lab.path("older"));
    lab.write(&format!("{}/older.pth", site(&lab)), &older);
    lab.write("repo/train.py", "import os\nif 'OLD' in os.environ: import copied\nos.system('gpu k:1:9000')");
    let axes = "[python]\nhere = '../env'\n[env]\nold = { OLD = '1' }\nnew = {}";
    lab.write(
        "repo/matrix.toml",
        &format!("{axes}\n[[programs]]\nname = 'train'\nrun = 'PYTHONPATH=. python train.py'"),
    );
    lab.run("run repo --offline --budget 1ms")
        .exits(0)
        .says("transformers: 4.57.0 → 5.17.0")
        .says("copied: 0.3 in");
}

/// These use real uv, on wheels and indexes that they make themselves.
pub(super) mod real_wheels {
    use super::*;

    /// The script launches as long a kernel as the package `speed` says.
    pub fn lab(python: &str) -> Option<Lab> {
        needed("uv")?;
        let lab = script_repository("");
        lab.write("repo/train.py", "import os, speed\nos.system(f'gpu k:5:{speed.NANOSECONDS}')");
        lab.write(
            "repo/matrix.toml",
            &format!("[python]\n{python}\n[[programs]]\nname = 'train'\nrun = 'python train.py'"),
        );
        Some(lab)
    }

    /// Release N takes N times as long as the first. `folder` is a flat list of wheels, and `folder/..` an index.
    pub fn wheel(lab: &Lab, folder: &str, name: &str, release: u32) {
        let info = format!("{name}-{release}.dist-info");
        lab.write(
            &format!("{info}/METADATA"),
            &format!("Metadata-Version: 2.1\nName: {name}\nVersion: {release}\n"),
        );
        lab.write(&format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
        lab.write(
            &format!("{info}/RECORD"),
            &format!("{name}.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n"),
        );
        lab.write(&format!("{name}.py"), &format!("NANOSECONDS = {release}00000"));
        let file = format!("{name}-{release}-py3-none-any.whl");
        let listing = std::fs::read_to_string(lab.path(&format!("{folder}/index.html"))).unwrap_or_default();
        lab.write(&format!("{folder}/index.html"), &format!("{listing}<a href=\"{file}\">{file}</a>\n"));
        succeed(&mut lab.command("python3", &format!("-m zipfile -c {folder}/{file} {name}.py {info}")));
    }

    fn url(lab: &Lab, folder: &str) -> String {
        format!("file://{}", lab.path(folder).display()).replace(' ', "%20")
    }

    fn pins(lab: &Lab, cell: &str) -> String {
        lab.run("build repo -o bundle").exits(0);
        lab.read_json("bundle/bundle.json")["contents"]["programs"][0]["cells"][cell]["python"]["layers"][0]["pins"].to_string()
    }

    #[test]
    fn each_commit_gets_its_own_requirements_and_its_own_lock() {
        let Some(lab) = lab("env = { install = ['-r', 'requirements.txt'] }") else { return };
        for release in [1, 3] {
            wheel(&lab, "index/speed", "speed", release);
        }
        let lab = {
            let index = url(&lab, "index");
            lab.with("UV_DEFAULT_INDEX", index)
        };
        for release in [1, 3] {
            lab.write("repo/requirements.txt", &format!("speed=={release}"));
            let project = format!(
                "[project]\nname = 'p'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['speed=={release}']"
            );
            lab.write("repo/pyproject.toml", &project);
            succeed(&mut lab.command("uv", "lock --directory repo"));
            lab.commit("repo", "Pin");
        }
        let compare = || lab.run("run repo --commits HEAD~1,HEAD --gate").exits(1).says("speed: 1 → 3");
        compare();
        let matrix =
            lab.read("repo/matrix.toml").replace("install = ['-r', 'requirements.txt']", "lock = 'uv.lock'");
        lab.write("repo/matrix.toml", &matrix);
        compare();

        lab.write("repo/old.lock", &lab.git("-C repo show HEAD~1:uv.lock"));
        lab.write("repo/matrix.toml", &matrix.replace("env =", "old = { lock = 'old.lock' }\nnew ="));
        lab.run("run repo --gate").exits(1).says("speed: 1 → 3");
        lab.write("repo/old.lock", "speed==1");
        lab.run("run repo --gate").exits(3).says("old.lock is not a lock of uv's");
    }

    #[test]
    fn a_change_in_a_nested_file_or_on_the_index_is_installed() {
        let Some(lab) =
            lab("env = { install = ['--no-index', '-f', '../wheels', '-r', 'requirements/all.txt'] }")
        else {
            return;
        };
        for release in [1, 2] {
            wheel(&lab, "wheels", "speed", release);
        }
        lab.write("repo/requirements/all.txt", "-r base.txt\n-c ../../limits.txt");
        lab.write("repo/requirements/base.txt", "speed==1");
        lab.write("limits.txt", "");
        assert_eq!(pins(&lab, "env"), r#"["speed==1"]"#);
        lab.write("repo/requirements/base.txt", "speed");
        assert_eq!(pins(&lab, "env"), r#"["speed==2"]"#);
        wheel(&lab, "wheels", "speed", 3);
        assert_eq!(pins(&lab, "env"), r#"["speed==3"]"#);
        lab.write("limits.txt", "speed<2");
        assert_eq!(pins(&lab, "env"), r#"["speed==1"]"#);
        assert_eq!(
            lab.path("cache/python")
                .read_dir()
                .unwrap()
                .flatten()
                .filter(|entry| entry.path().is_dir())
                .count(),
            3
        );
    }

    #[test]
    fn a_local_package_is_built_from_a_copy_and_travels_in_the_bundle() {
        for install in ["'./pkg[gpu]'", "'-e', './pkg'"] {
            let Some(lab) = lab(&format!("env = {{ install = [{install}] }}")) else { return };
            let lab = lab.with_package_index();
            let setup = "from setuptools import setup\nsetup(name='speed', version='1', py_modules=['speed'], extras_require={'gpu': []})";
            lab.write("repo/pkg/setup.py", setup);
            for nanoseconds in [100_000, 300_000] {
                lab.write("repo/pkg/speed.py", &format!("NANOSECONDS = {nanoseconds}"));
                lab.commit("repo", "Change");
                let before = census(&lab, "repo");
                let report = lab.json("run repo --budget 1ms");
                let kernel =
                    rows(&report, "timings").iter().find(|row| row["benchmark"] == "train/k").unwrap();
                assert_near(&kernel["value"], nanoseconds.into(), 1.0);
                assert_eq!(census(&lab, "repo"), before);
            }
            lab.run("build repo --commits HEAD~1,HEAD -o bundle").exits(0);
            lab.run("cache clear python").exits(0);
            std::fs::remove_dir_all(lab.path("repo")).unwrap();
            lab.run("measure bundle --gate").exits(1).says("3.0× slower");
        }
    }

    #[test]
    fn pips_settings_hold_on_the_gpu_machine_too() {
        let Some(lab) =
            lab("old = { install = ['speed==1', 'other'] }\nnew = { install = ['speed', 'other'] }")
        else {
            return;
        };
        wheel(&lab, "first", "speed", 1);
        wheel(&lab, "second", "speed", 3);
        wheel(&lab, "second", "other", 1);
        let settings = format!(
            "[global]\nno-index = true\nfind-links =\n  {}\n  {}\n",
            url(&lab, "first"),
            url(&lab, "second")
        );
        lab.write("home/.config/pip/pip.conf", &settings);
        lab.run("build repo -o bundle").exits(0);
        lab.write("home/.config/pip/pip.conf", "[install]\nprefer-binary = true");
        lab.run("build repo -o other").exits(4).says("pip's setting `prefer-binary` has no counterpart");

        std::fs::remove_dir_all(lab.path("home")).unwrap();
        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --gate")
            .exits(1)
            .says("Installing other==1 and speed==3")
            .says("speed: 1 → 3");
    }

    #[test]
    fn indexes_in_a_file_give_pips_choice_on_the_gpu_machine_too() {
        let Some(lab) =
            lab("old = { install = ['-r', 'all.txt', 'speed==1'] }\nnew = { install = ['-r', 'all.txt'] }")
        else {
            return;
        };
        wheel(&lab, "extra/speed", "speed", 1);
        wheel(&lab, "main/speed", "speed", 3);
        lab.write(
            "repo/all.txt",
            &format!("-i {}\n--extra-index-url {}\nspeed", url(&lab, "main"), url(&lab, "extra")),
        );
        lab.run("build repo -o bundle").exits(0);
        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --gate").exits(1).says("speed: 1 → 3");
    }
}
