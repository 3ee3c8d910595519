//! Limits on what one command uses.

use crate::support::*;

#[test]
fn a_command_is_stopped_at_each_limit_and_doctor_says_that_they_hold() {
    let breaches = [
        (
            "command_memory_mb",
            "perl -e '$held = q(x) x $ARGV[0]; sleep 100' 300000000",
        ),
        (
            "command_processes",
            "for _ in {1..80}; do sleep 100 & done; wait",
        ),
        ("command_write_mb", "head -c 80M /dev/zero >large"),
    ];
    for machine in both_tiers_and_users() {
        for (limit, command) in breaches {
            machine.world.config(&format!("[limits]\n{limit} = 50"));
            machine
                .shell(&[], command)
                .is("error", &[&format!("{limit} = 50")]);
            assert_eq!(
                machine
                    .shell(&[], "rm -f large; sleep 0.4; echo modest")
                    .ok(),
                "modest\n"
            );
        }
        assert_holds(
            &machine.run(&["doctor"]).ok().stdout,
            &["command_write_mb", "50, which holds"],
        );
    }
}
