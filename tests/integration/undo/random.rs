//! Random work by two sessions and the user at once, with kills, ignored and large files, and git's
//! optional formats.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;

use super::*;

const FORMATS: [&str; 5] = [
    "git init -q -b main",
    "git init -q -b main --ref-format=reftable",
    "git init -q -b main --object-format=sha256; git config core.splitIndex true",
    "git init -q -b main --object-format=sha256 --ref-format=reftable; git config index.version 4",
    "git init -q -b main ../outside; for n in 1 2; do git -C ../outside commit -q --allow-empty -m $n; done
    git clone -q --depth 1 file://$(realpath ../outside) .",
];

/// Changes below `top`, on so few names that files, folders and links keep taking each other's
/// places. Git ignores the name `c`, and no two writes have the same bytes.
fn changes(random: &mut fastrand::Rng, top: &str) -> String {
    let mut script = String::new();
    for _ in 0..random.usize(6..16) {
        let [path, other] = [(); 2].map(|()| {
            let names = (0..random.usize(1..4)).map(|_| random.choice(["a", "b", "c"]).unwrap());
            format!("{top}/{}", names.collect::<Vec<_>>().join("/"))
        });
        let folder = format!("mkdir -p $(dirname {path})");
        let text = random.u64(..);
        script += &match random.u8(..20) {
            0..2 => format!("rm -rf {path}"),
            2..4 => format!("rm -rf {path}; mkdir -p {path}"),
            4..6 => format!("rm -rf {path}; ln -s /nowhere/{other} {path}"),
            6..8 => format!("chmod {} {path}", random.choice([700, 755, 750]).unwrap()),
            8..11 => format!("mv -T {path} {other}"),
            11..14 => format!("{folder}; echo {text} >>{path}"),
            14 => format!("rm -rf {path}; {folder}; truncate -s 17M {path}; echo {text} >>{path}"),
            _ => format!("rm -rf {path}; {folder}; echo {text} >{path}"),
        };
        script += "\n";
    }
    format!("set +e; {{ {script} }} 2>/dev/null; set -e")
}

/// Of all files, with the zeros of large ones left out.
fn contents(root: &Path) -> BTreeSet<Vec<u8>> {
    let short = |(_, bytes): (u32, Vec<u8>)| {
        if bytes.len() > 1 << 20 {
            bytes[17 << 20..].to_vec()
        } else {
            bytes
        }
    };
    tree(root).into_values().map(short).collect()
}

/// Only the names, as a file may be large.
fn differences(a: &Tree, b: &Tree) -> Vec<String> {
    let paths: BTreeSet<_> = a
        .keys()
        .chain(b.keys())
        .filter(|path| a.get(*path) != b.get(*path))
        .collect();
    let mode = |tree: &Tree, path| tree.get(path).map(|(mode, _)| format!("{mode:o}"));
    paths
        .into_iter()
        .map(|path| {
            format!(
                "{}: {:?}, {:?}",
                path.display(),
                mode(a, path),
                mode(b, path)
            )
        })
        .collect()
}

/// Undoes a session's work, by force if need be, and checks that nothing is lost. Says whether it
/// took force.
#[track_caller]
fn undo(world: &World, id: &str) -> bool {
    let entries = || user(world, "git log -g --all --format='%H %gs'");
    let files = tree(&world.work);
    let bytes = contents(&world.work);
    let logged = entries();
    let is_refused = session(world, "undo", id, &[]).code != Some(0);
    if is_refused {
        assert!(
            tree(&world.work) == files,
            "a refusal has changed something"
        );
        session(world, "undo", id, &["--force"]).ok();
    }
    let left = &contents(&world.work) | &contents(&session_folder(world, id));
    assert_eq!(&bytes - &left, BTreeSet::new(), "bytes are lost");
    let reachable = user(
        world,
        "git fsck --no-dangling >&2; git status >/dev/null; git rev-list --reflog",
    );
    assert!(
        logged
            .lines()
            .all(|entry| reachable.contains(entry.split(' ').next().unwrap())),
        "a reflog entry is lost"
    );
    is_refused
}

fn three_authors(seed: u64) {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(seed);
    let is_killed = seed % 3 == 1;
    let is_unconfined = seed % 4 == 2;
    let meddles = seed % 2 == 1;
    let identity =
        "git config --global user.name Tester; git config --global user.email tester@example.com";
    user(
        &world,
        &format!(
            "{identity}; {}; mkdir one two user both; echo c >.gitignore",
            FORMATS[seed as usize % 5]
        ),
    );
    for top in ["one", "two", "both"] {
        user(&world, &changes(&mut random, top));
    }
    user(&world, "git add .gitignore; git commit -qm start");
    let [one, two] = ["one", "two"].map(|top| tree(&world.work.join(top)));

    let mut script = |own: &str| {
        let shared = if meddles {
            changes(&mut random, "both")
        } else {
            ":".into()
        };
        format!("{}; {shared}", changes(&mut random, own))
    };
    // Git takes one writer at a time, so only its commands wait for each other.
    let first = format!(
        "echo began; {}; {}; {}",
        wait_for("start"),
        script("one"),
        wait_for("turn")
    );
    let first = format!(
        "{first}; echo 1 >one/new; git add one/new; git commit -qm one; git branch one; echo \
         done; {}",
        wait_for("end")
    );
    let second = format!(
        "echo began; {}; {}; git branch two",
        wait_for("start"),
        script("two")
    );
    let (mut first, first_id) = begin(&world, &[], &first);
    let (second, second_id) = begin(
        &world,
        if is_unconfined {
            &["--unconfined"]
        } else {
            &[]
        },
        &second,
    );
    user(&world, &format!("touch start; {}", script("user")));
    second.finish().ok();
    user(
        &world,
        "echo 1 >user/new; git add user/new; git commit -qm user; touch turn",
    );
    first.until(|event| {
        event["type"] == "call.output" && event["text"].as_str().unwrap().contains("done")
    });
    if is_killed {
        drop(first);
    } else {
        user(&world, "touch end");
        first.finish().ok();
    }
    if random.bool() {
        user(&world, "git gc -q");
    }

    let all = tree(&world.work);
    let others = ["two", "user"].map(|top| tree(&world.work.join(top)));
    let took_force = undo(&world, &first_id);
    assert!(
        !took_force || is_killed || meddles,
        "an ordinary undo has asked"
    );
    assert_eq!(
        differences(&tree(&world.work.join("one")), &one),
        [""; 0],
        "some of the work is left"
    );
    assert!(
        ["two", "user"].map(|top| tree(&world.work.join(top))) == others,
        "it has changed the files of others"
    );
    assert_eq!(
        user(
            &world,
            "git log -1 --format=%s; git branch; git diff --cached --name-only"
        ),
        "user\n* main\n  two\n"
    );

    session(&world, "redo", &first_id, &[]).ok();
    assert_eq!(
        differences(&tree(&world.work), &all),
        [""; 0],
        "the redo is not exact"
    );
    undo(&world, &second_id);
    assert_eq!(
        differences(&tree(&world.work.join("two")), &two),
        [""; 0],
        "some of the other work is left"
    );
    assert_eq!(
        user(&world, "git log -1 --format=%s; git branch"),
        "one\n* main\n  one\n"
    );
}

#[test]
fn no_byte_is_lost_and_all_of_the_work_is_taken_back() {
    let seeds = std::env::var("TIDECELL_UNDO_SEEDS").map_or(10, |count| count.parse().unwrap());
    let has_reftable = git::ref_formats().contains(&"reftable");
    for seed in
        (0..seeds).filter(|seed| has_reftable || !FORMATS[*seed as usize % 5].contains("reftable"))
    {
        println!("seed {seed}");
        three_authors(seed);
    }
}
