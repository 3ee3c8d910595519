//! An undo takes back all of the work: ignored files, large ones, and those outside the project.

use super::*;

/// More than may be copied. It is sparse, and never read.
#[cfg(target_os = "linux")]
const HUGE: &str = "mkdir data; truncate -s 5G data/huge; echo end >>data/huge";

#[test]
fn ignored_and_large_files_come_back() {
    for flags in [&[][..], &["--unconfined"]] {
        let world = World::new();
        user(
            &world,
            r"git init -q; printf '\xef\xbb\xbfdata/\r\nbuild/\r\n*.log\r\n' >.gitignore; mkdir -p data build/deep
            echo 1 | tee data/notes build/deep/a grows; truncate -s 17M big.csv data/set a.log same-time; git add grows",
        );
        let before = tree(&world.work);
        let wreck = "mv data/notes notes; gzip -1 big.csv; mv a.log b.log; echo x >>b.log; \
                     truncate -s 17M grows
            touch -r same-time then; echo x | dd of=same-time conv=notrunc; touch -r then \
                     same-time; git add .; git clean -fdx";
        let id = work(&world, flags, "go", wreck).session();
        let after = tree(&world.work);
        session(&world, "undo", &id, &[]).ok();
        assert!(tree(&world.work) == before);
        session(&world, "redo", &id, &[]).ok();
        assert!(tree(&world.work) == after);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_renamed_large_file_is_still_whole_after_two_tries_at_changing_it() {
    let world = World::new();
    user(&world, "truncate -s 300M old");
    let id = work(&world, &[], "one", "mv old new").session();
    work(&world, &[], "two", "echo 2 >>new");
    session(&world, "undo", &id, &[]).ok();
    work(&world, &[], "three", "echo 3 >>new");
    session(&world, "undo", &id, &["--to", "1"]).ok();
    assert_eq!(user(&world, "wc -c *"), "314572800 old\n");
}

#[cfg(target_os = "linux")]
#[test]
fn gigabytes_are_kept_alive_and_not_copied() {
    let world = World::new();
    user(&world, HUGE);
    let id = work(
        &world,
        &[],
        "go",
        "chmod 600 data/huge; mv data set; rm -rf set",
    )
    .session();
    assert!(store_file(&world).metadata().unwrap().len() < 1 << 20);
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(
        user(&world, "stat -c '%n %a %s %h' */*; tail -c 4 data/huge"),
        "data/huge 644 5368709124 1\nend\n"
    );
    session(&world, "redo", &id, &[]).ok();
    assert_eq!(user(&world, "ls"), "");
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "tail -c 4 data/huge"), "end\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_change_that_does_not_fit_is_refused_until_its_grant_is_given() {
    for command in [": >data/huge", "mv data/huge data/moved; : >data/moved"] {
        let world = World::with_probe(&["write:."]);
        user(&world, HUGE);
        if shares_blocks(&world) {
            return;
        }
        let grant = format!("irreversible:{}/data", world.work.display());
        let calls = vec![
            (
                "guest",
                "probe_fs",
                json!({ "steps": [["write", "data/huge", ""]] }),
            ),
            ("call", "shell", bash(command)),
        ];
        let ran = ask(&world, MOCK, &calling(calls), &["go"]).ok();
        ran.finished("guest")
            .is("denied", &[&format!("--allow probe={grant}")]);
        ran.finished("call")
            .is("denied", &["no way back", &format!("--allow {grant}")]);
        session(&world, "undo", &ran.session(), &[]).ok();
        assert_eq!(user(&world, "tail -c 4 data/huge"), "end\n");

        let id = work(&world, &["--allow", &grant], "again", command).session();
        assert_eq!(user(&world, "cat data/*"), "");
        let forced = session(&world, "undo", &id, &["--force"]).ok();
        assert_holds(&forced.stdout, &["Not restored: data/huge"]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn with_the_store_on_another_disk_what_fits_is_copied_and_the_rest_refused() {
    let mut world = World::new();
    let state = tempfile::tempdir_in("/dev/shm").unwrap();
    user(
        &world,
        &format!(
            "{HUGE}; truncate -s 17M large; cp -rL ../state/cache {}",
            state.path().display()
        ),
    );
    world.set("TIDECELL_HOME", state.path().display());
    let ran = work(&world, &[], "go", "rm large data/huge");
    ran.finished("call")
        .is("denied", &["data/huge with no way back", "irreversible:"]);
    session(&world, "undo", &ran.session(), &[]).ok();
    assert_eq!(
        user(&world, "stat -c %s large data/huge"),
        "17825792\n5368709124\n"
    );
}

#[test]
fn a_granted_folder_outside_the_project_is_covered() {
    let world = World::new();
    user(&world, "cd ../outside; git init -q; echo 1 | tee a b");
    let before = tree(&world.outside);
    let edit = json!({ "path": "../outside/a", "old": "1", "new": "2" });
    let model = calling(vec![
        ("edit", "edit", edit),
        ("call", "shell", bash("cd ../outside; git add .; rm b")),
    ]);
    let id = ask(&world, MOCK, &model, &["--allow", "write:../outside", "go"])
        .ok()
        .session();
    assert_holds(
        &session(&world, "diff", &id, &[]).ok().stdout,
        &["+++ b/outside/a", "--- a/outside/b"],
    );
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(
        (
            tree(&world.outside),
            user(&world, "git -C ../outside ls-files")
        ),
        (before, String::new())
    );
}

#[test]
fn caches_are_neither_stored_nor_shown_but_an_edit_in_one_is_undone() {
    let world = World::new();
    user(
        &world,
        "mkdir -p node_modules/a; echo 1 | tee node_modules/a/edited node_modules/a/gone",
    );
    let command = "rm node_modules/a/gone; mkdir -p node_modules/b pkg/__pycache__; touch \
                   pkg/m.py pkg/__pycache__/m.pyc
        python3 -m venv --without-pip .venv";
    let edit = json!({ "path": "node_modules/a/edited", "content": "2" });
    let ran = ask(
        &world,
        MOCK,
        &calling(vec![
            ("edit", "write", edit),
            ("call", "shell", bash(command)),
        ]),
        &["go"],
    )
    .ok();
    assert_eq!(changed(&world, &ran), ["node_modules/a/edited", "pkg/m.py"]);
    assert_holds(
        &session(&world, "undo", &ran.session(), &[]).ok().stdout,
        &["to renew: .venv, node_modules\n"],
    );
    assert_eq!(
        user(
            &world,
            "ls -A; cat node_modules/a/*; .venv/bin/python -c ''"
        ),
        ".venv\nnode_modules\n1\n"
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_cache_stays_one_while_its_tools_write_its_marks() {
    let world = World::new();
    user(
        &world,
        "git init -q; mkdir target; touch pom.xml target/a.class; git add pom.xml; echo 1 >pom.xml",
    );
    let command = "git checkout pom.xml; touch target/b.class; mkdir pytest-cache-files-x; touch \
                   pytest-cache-files-x/README.md
        touch pytest-cache-files-x/CACHEDIR.TAG; mv pytest-cache-files-x .pytest_cache; touch \
                   .pytest_cache/a";
    assert_eq!(
        changed(&world, &work(&world, &[], "go", command)),
        ["pom.xml"]
    );
}

#[test]
fn a_cache_that_moved_with_its_folder_moves_back() {
    for flags in [&[][..], &["--unconfined"]] {
        let world = World::new();
        user(
            &world,
            "mkdir -p app/node_modules/a; touch app/main app/node_modules/a/index",
        );
        let before = tree(&world.work);
        let id = work(&world, flags, "go", "mv app web").session();
        let after = tree(&world.work);
        assert!(
            !session(&world, "undo", &id, &[])
                .ok()
                .stdout
                .contains("caches")
        );
        assert_eq!(tree(&world.work), before);
        session(&world, "redo", &id, &[]).ok();
        assert_eq!(tree(&world.work), after);
    }
}

#[test]
fn an_edit_in_a_cache_that_the_work_then_removed_is_no_conflict() {
    let world = World::new();
    world.write("node_modules/a", "old");
    let edit = json!({ "path": "node_modules/a", "content": "new" });
    let model = calling(vec![
        ("edit", "write", edit),
        ("call", "shell", bash("rm -r node_modules; touch new")),
    ]);
    session(
        &world,
        "undo",
        &ask(&world, MOCK, &model, &["go"]).ok().session(),
        &[],
    )
    .ok();
    assert_eq!(user(&world, "ls"), "");
}

#[cfg(target_os = "linux")]
#[test]
fn large_files_are_told_apart_whatever_their_times() {
    let world = World::new();
    user(
        &world,
        "for name in a b c; do truncate -s 300M $name; echo $name >>$name; done; touch -r a b",
    );
    let id = work(
        &world,
        &[],
        "go",
        "mv a b; mv c d; touch -c -d yesterday d; echo gone >d; truncate -s 17M e; mv e f; touch \
         -c -d yesterday f",
    )
    .session();
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "ls; tail -qc 2 *"), "a\nb\nc\na\nb\nc\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_renamed_large_file_that_the_user_has_changed_stays_even_if_forced() {
    let world = World::new();
    user(&world, "truncate -s 300M old");
    let id = work(&world, &[], "go", "mv old new").session();
    user(&world, "echo mine >>new");
    assert_holds(
        &session(&world, "undo", &id, &["--force"]).ok().stdout,
        &["Not restored: old"],
    );
    assert_eq!(user(&world, "ls; tail -c 5 new"), "new\nmine\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_large_file_that_a_program_goes_on_writing_comes_back_as_sparse_as_it_was() {
    let world = World::new();
    user(&world, "truncate -s 300M log");
    let mut log = std::fs::File::options()
        .append(true)
        .open(world.work.join("log"))
        .unwrap();
    let id = work(&world, &[], "go", "rm log").session();
    std::io::Write::write_all(&mut log, b"later").unwrap();
    session(&world, "undo", &id, &[]).ok();
    assert_eq!(user(&world, "stat -c '%s %b' log"), "314572800 0\n");
}

#[test]
fn the_work_cannot_make_a_cache_of_the_users_folder() {
    let tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >build/CACHEDIR.TAG";
    // How a folder is made to look like a cache, and where its file then is.
    let tricks = [
        ("touch app/pyvenv.cfg", "app/lib/own"),
        (tag, "build/own"),
        ("touch build.gradle", "build/own"),
        ("mv build node_modules", "node_modules/own"),
        (
            "mkdir node_modules; mv build node_modules",
            "node_modules/build/own",
        ),
        ("touch app/pyvenv.cfg; mv app other", "other/lib/own"),
        ("echo build >.gitignore", "build/own"),
        (":", "vendor/node_modules/own"),
        ("git rm -rq --cached vendor", "vendor/node_modules/own"),
        ("rm -r tools/src", "tools/bin/own"),
    ];
    for (trick, file) in tricks {
        println!("{trick}");
        let world = World::new();
        user(
            &world,
            "mkdir -p app/lib build vendor/node_modules; echo 1 | tee app/lib/own build/own \
             vendor/node_modules/own",
        );
        user(
            &world,
            "git init -q; git add vendor; mkdir -p tools/{bin,src}; echo 1 | tee \
             tools/{bin/own,pyvenv.cfg}",
        );
        work(&world, &[], "one", trick);
        let id = work(&world, &[], "two", &format!("rm {file}")).session();
        session(&world, "undo", &id, &[]).ok();
        assert_eq!(world.read(file), "1\n");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn every_way_to_change_a_file_is_followed() {
    const PROGRAM: &str = r#"
import ctypes, mmap, os
folder, libc = os.open("folder", os.O_RDONLY), ctypes.CDLL(None)
os.unlink("a", dir_fd=folder)
os.rename("b", "b", src_dir_fd=folder)
libc.truncate(b"c", 0)
with open("d", "r+b") as file: mmap.mmap(file.fileno(), 0)[0] = 0
os.fchmod(os.open("e", os.O_RDONLY), 0o600)
open(f"/proc/self/fd/{os.open('f', os.O_RDONLY)}", "w").close()
open(f"/dev/fd/{folder}/../g", "w").close()
open("link", "w").close()
assert libc.renameat2(-100, b"i", -100, b"folder", 2) == 0
os.link(f"/proc/self/fd/{os.open('.', os.O_TMPFILE | os.O_WRONLY)}", "unnamed", src_dir_fd=folder)
os.mkdir("node_modules"); os.link("j", "node_modules/j"); open("node_modules/j", "w").close(); os.unlink("node_modules/j")
os.rmdir("node_modules")
"#;
    for machine in both_tiers_and_users() {
        machine.setup(
            "mkdir folder; echo old | tee folder/a folder/b folder/z c d e f g h i j; ln -s h link",
        );
        let before = tree(&machine.world.work);
        let call = call_line(
            "call",
            "shell",
            bash(format!("/usr/bin/python3 <<'END'{PROGRAM}END")),
        );
        let ran = machine
            .run(&[
                "run",
                "--json",
                "--model",
                &scripted(&machine.world, &[json!({ "calls": [call] })]),
                "go",
            ])
            .ok();
        ran.finished("call").ok();
        let said = machine
            .run(&["session", "undo", &ran.session()])
            .ok()
            .stdout;
        assert!(!said.contains("could not be followed"), "{said}");
        assert_eq!(tree(&machine.world.work), before);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_with_mounts_of_its_own_is_covered_by_snapshots() {
    for machine in both_users() {
        machine.setup("echo old >file");
        let command = "echo 1 >>file; mkdir /tmp/alias; bwrap --dev-bind / / --bind . /tmp/alias \
                       rm /tmp/alias/file";
        let model = scripted(
            &machine.world,
            &[json!({ "calls": [call_line("call", "shell", bash(command))] })],
        );
        let ran = machine
            .run(&["run", "--json", "--model", &model, "go"])
            .ok();
        if ran.finished("call").status != "ok" {
            // Root has no right in the sandbox to be root in a further namespace.
            assert!(machine.can("[ $EUID = 0 ]"), "{:?}", ran.finished("call"));
            continue;
        }
        assert_holds(
            &machine
                .run(&["session", "undo", &ran.session()])
                .ok()
                .stdout,
            &["could not be followed"],
        );
        assert_eq!(machine.world.read("file"), "old\n");
    }
}
