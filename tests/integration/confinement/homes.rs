//! The private homes of commands.

use crate::support::*;

fn homes(machine: &Machine) -> Vec<Value> {
    serde_json::from_str(&machine.run(&["home", "list", "--json"]).ok().stdout).unwrap()
}

#[test]
fn a_home_lasts_is_located_and_can_be_removed() {
    for machine in both_tiers_and_users() {
        let said = machine
            .shell(
                &[],
                "mkdir -p ~/.cache/a; echo kept | tee ~/.cache/a/b >~/notes; chmod 500 ~/.cache/a",
            )
            .ok();
        assert_eq!(machine.shell(&[], "cat ~/.cache/a/b").ok(), "kept\n");
        let listed = homes(&machine);
        let path = listed[0]["path"].as_str().unwrap();
        assert_eq!(
            (listed.len(), &listed[0]["workspace"]),
            (1, &json!(machine.world.work))
        );
        assert_holds(&said, &["~/notes", path]);
        assert_eq!(machine.world.read(format!("{path}/notes")), "kept\n");
        assert_eq!(machine.setup("ls -A ~"), "");

        machine.run(&["home", "remove"]).ok();
        assert!(homes(&machine).is_empty());
        machine.shell(&[], "test ! -e ~/notes").ok();
    }
}

#[test]
fn no_other_workspace_plugin_or_read_only_run_touches_a_home() {
    for machine in both_tiers() {
        machine.shell(&[], "echo kept >~/.own").ok();
        let path = homes(&machine)[0]["path"].as_str().unwrap().to_owned();
        let poison = format!("cat ~/.own {path}/.own; echo poison | tee ~/.own ~/.new {path}/.own");
        machine
            .run(&[
                "plugin", "install", PROBE, "--allow", "process", "--allow", "write:.",
            ])
            .ok();
        let tries = [
            machine.shell(&["-C", "../outside"], &poison),
            machine.shell(&["--read-only"], &poison),
            machine.world.call("probe_run", json!({ "text": poison })),
        ];
        for tried in tries {
            assert!(
                tried.text.contains("poison") && !tried.text.contains("kept"),
                "{tried:#?}"
            );
        }
        assert_eq!(
            machine.shell(&[], "cat ~/.own; test ! -e ~/.new").ok(),
            "kept\n"
        );
        machine.run(&["plugin", "remove", "probe"]).ok();
        assert!(homes(&machine).iter().all(|home| home["plugin"] == "shell"));
    }
}

#[test]
fn links_left_in_a_home_do_not_lead_the_host_out_of_it() {
    for machine in both_tiers() {
        let outside = machine.world.outside.display();
        let plant = format!(
            "cd; rm -rf .config .gitconfig; ln -s {outside} .config; ln -s {outside}/file \
             .gitconfig"
        );
        machine.shell(&[], &plant).ok();
        machine.setup(
            "git config --global user.name New; mkdir -p ~/.config/git; echo x \
             >~/.config/git/ignore",
        );
        assert_eq!(machine.shell(&[], "git config user.name").ok(), "New\n");
        machine.setup("touch ../outside/kept");
        machine.run(&["home", "remove", "--all"]).ok();
        assert_eq!(machine.setup("ls -A ../outside"), "kept\n");
    }
}
