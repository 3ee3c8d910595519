//! Toolchains as people install them, and folders that are yet to be made.

use super::*;

#[test]
fn a_shim_of_mise_runs_the_version_that_the_user_chose_and_sees_none_of_their_variables() {
    for mut machine in both_tiers().filter(|machine| machine.has("mise")) {
        let shims = machine.world.home.join(".local/share/mise/shims");
        let path = machine.setup("echo -n $PATH");
        machine
            .world
            .set("PATH", format!("{}:{path}", shims.display()));
        machine.world.set("MISE_OFFLINE", "1");
        machine.setup(
            r#"for version in 97.0.0 98.0.0 99.0.0; do
                 bin=~/.local/share/mise/installs/node/$version/bin; mkdir -p $bin
                 printf '#!/bin/sh\necho %s $TOKEN\n' $version >$bin/node; chmod +x $bin/node
               done
               mkdir -p ~/.config/mise
               printf '[tools]\nnode = "97.0.0"\n[env]\nTOKEN = "private"' >~/.config/mise/config.toml
               mise reshim"#,
        );
        let version = || machine.shell(&[], "node 2>/dev/null").ok();
        assert_eq!(version(), "97.0.0\n");
        let above = "[tools]\nnode = { version = '98.0.0', install_env = { A = 'private' } }";
        machine.world.write("../mise.toml", above);
        assert_eq!(version(), "98.0.0\n");
        machine
            .shell(&[], "! grep private ~/.config/mise/config.toml")
            .ok();
        machine.world.write(
            "mise.toml",
            "[tools]\nnode = '99.0.0'\n[env]\nTOKEN = 'shared'",
        );
        assert_eq!(version(), "99.0.0 shared\n");
    }
}

#[test]
fn the_files_and_variables_that_choose_a_version_are_seen() {
    for mut machine in both_tiers() {
        machine.setup("echo home >~/.tool-versions; echo above >../.python-version");
        machine.world.set("ASDF_NODEJS_VERSION", "22");
        let chosen = "cat ~/.tool-versions ../.python-version; echo $ASDF_NODEJS_VERSION";
        assert_eq!(machine.shell(&[], chosen).ok(), "home\nabove\n22\n");
    }
}

#[test]
fn this_projects_environment_and_browsers_are_read_only_with_room_beside_them() {
    for machine in both_tiers() {
        machine.setup(
            r#"touch pyproject.toml
               digest=$(printf %s "$PWD" | openssl sha256 -binary | base64 | tr +/ -_ | cut -c-8)
               mkdir -p ~/.cache; cd ~/.cache
               for folder in pypoetry/virtualenvs/{app-$digest,other-AAAAAAAA}-py3.11 ms-playwright/{chromium,mcp-chrome}-1; do
                 mkdir -p $folder; echo ${folder%%/*} >$folder/file
               done"#,
        );
        let all = "cd ~/.cache; mkdir ms-playwright/new; cat ms-*/*/file pypoetry/*/*/file";
        assert_eq!(machine.shell(&[], all).ok(), "ms-playwright\npypoetry\n");
        let change = machine.shell(&[], "echo >>~/.cache/pypoetry/*/app-*/file");
        assert_ne!(change.status, "ok");
        if machine.tier == Tier::Bubblewrap {
            assert_holds(change.grants[0].as_ref().unwrap(), &["write:", "/app-"]);
        }
        machine.setup("! test -e ~/.cache/ms-playwright/new");
    }
}

#[test]
fn a_clone_that_borrows_its_objects_names_them_and_works_with_that_grant() {
    for machine in both_tiers() {
        machine.setup(&format!(
            "cd ../outside; {REPOSITORY}; git clone -q --shared . ../work"
        ));
        let grant = format!("read:{}/.git/objects", machine.world.outside.display());
        machine.shell(&[], "git log").is("denied", &[&grant]);
        machine
            .shell(&["--allow", &grant], "git log")
            .is("ok", &["first"]);
    }
}

#[test]
fn a_folder_that_is_yet_to_be_made_is_asked_for_and_granted_by_itself() {
    let Some(machine) = bubblewrap_with("git") else {
        return;
    };
    machine.setup(REPOSITORY);
    let root = machine.world.root.display();
    for (folder, command) in [
        ("task", "git worktree add --detach ../task"),
        ("copy", "git clone -q . ../copy"),
        ("three.js/", "mkdir ../three.js && touch ../three.js/a"),
    ] {
        let grant = format!("write:{root}/{folder}");
        assert_eq!(machine.shell(&[], command).grants, [Some(grant.clone())]);
        machine.shell(&["--allow", &grant], command).ok();
        assert!(machine.world.root.join(folder).read_dir().unwrap().count() > 0);
    }

    let write = json!({ "path": "../home/notes/a", "content": "a" });
    let grant = format!("write:{root}/home/notes");
    assert_eq!(
        machine.world.call("write", write.clone()).grants,
        [Some(grant.clone())]
    );
    machine
        .world
        .call_with(&["--allow", &grant], "write", write)
        .ok();
}

#[test]
fn a_missing_dotfile_does_not_become_a_folder() {
    let Some(machine) = bubblewrap_with("bash") else {
        return;
    };
    let flags = ["--allow=write:~/.zshrc", "--allow=write:~/.tool/"];
    machine.shell(&flags, "true").ok();
    machine.setup("test -d ~/.tool -a ! -e ~/.zshrc");
}

#[test]
fn conda_environments_are_seen_without_their_logins() {
    let Some(machine) = bubblewrap_with("bash") else {
        return;
    };
    machine.setup(
        "mkdir -p ~/.conda/envs/a/etc/conda/activate.d; cd ~/.conda/envs/a
         echo 'index-url = https://me:private@a.example' >pip.conf
         echo 'export API_TOKEN=\"private-9f8e7d6c5b4a\"' >etc/conda/activate.d/mine.sh
         echo 'export CC=gcc' >etc/conda/activate.d/gcc.sh",
    );
    let all = "cd ~/.conda/envs/a; cat pip.conf etc/conda/*/* 2>/dev/null; true";
    assert_eq!(machine.shell(&[], all).ok(), "export CC=gcc\n");
}

#[test]
fn a_conda_environment_on_the_path_has_its_shared_files() {
    for mut machine in both_tiers() {
        machine.setup("mkdir -p ~/py/{bin,conda-meta,share}; echo UTC >~/py/share/zone");
        let prefix = machine.world.home.join("py").display().to_string();
        let path = machine.setup("echo -n $PATH");
        machine.world.set("PATH", format!("{prefix}/bin:{path}"));
        let zone = machine.shell(&[], &format!("cat {prefix}/share/zone"));
        assert_eq!(zone.ok(), "UTC\n");
    }
}
