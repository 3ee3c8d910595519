//! Which calls wait for which.

use fastrand::Rng;

use crate::agent::Scheduler;
use crate::event::Effect::{self, Acts, Edits, Reads};

/// Starts all that may start, and gives their tickets.
fn start_all<T>(scheduler: &mut Scheduler<T>) -> Vec<u64> {
    std::iter::from_fn(|| scheduler.start_next()).map(|(ticket, _)| ticket).collect()
}

/// The calls that start together, by position, if each wave ends before the next.
fn waves(calls: &[(Effect, u64)]) -> Vec<Vec<usize>> {
    let mut scheduler: Scheduler<usize> = Scheduler::default();
    for (position, &(effect, response)) in calls.iter().enumerate() {
        scheduler.add(position, effect, response);
    }
    let mut waves = Vec::new();
    loop {
        let (tickets, wave): (Vec<u64>, Vec<usize>) = std::iter::from_fn(|| scheduler.start_next()).unzip();
        if wave.is_empty() {
            return waves;
        }
        for ticket in tickets {
            scheduler.remove(ticket);
        }
        waves.push(wave);
    }
}

#[test]
fn edits_land_one_by_one_before_the_tests_run() {
    assert_eq!(waves(&[(Edits, 1), (Edits, 1), (Acts, 1), (Reads, 2)]), [vec![0], vec![1], vec![2, 3]]);
}

#[test]
fn an_edit_waits_only_for_the_reads_of_its_own_response() {
    assert_eq!(waves(&[(Reads, 1), (Reads, 1), (Edits, 1)]), [vec![0, 1], vec![2]]);
    assert_eq!(waves(&[(Reads, 1), (Edits, 2)]), [vec![0, 1]]);
}

#[test]
fn nothing_waits_for_an_act() {
    assert_eq!(waves(&[(Acts, 1), (Acts, 1), (Edits, 1)]), [vec![0, 1, 2]]);
}

struct Unfinished {
    ticket: u64,
    effect: Effect,
    response: u64,
    has_started: bool,
}

/// The rule, word for word.
fn waits_for(call: &Unfinished, earlier: &Unfinished) -> bool {
    earlier.effect == Edits || (call.effect == Edits && earlier.effect == Reads && earlier.response == call.response)
}

#[test]
fn a_call_starts_exactly_when_the_rule_lets_it() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut scheduler: Scheduler<()> = Scheduler::default();
        let mut calls: Vec<Unfinished> = Vec::new();
        for _ in 0..60 {
            if calls.is_empty() || rng.u8(..5) < 3 {
                let (effect, response) = ([Reads, Reads, Edits, Acts][rng.usize(..4)], rng.u64(..3));
                calls.push(Unfinished {
                    ticket: scheduler.add((), effect, response),
                    effect,
                    response,
                    has_started: false,
                });
            } else {
                let ended = calls.remove(rng.usize(..calls.len()));
                assert_eq!(scheduler.remove(ended.ticket).is_some(), !ended.has_started, "seed {seed}");
            }
            let mut expected = Vec::new();
            for index in 0..calls.len() {
                if !calls[index].has_started && !calls[..index].iter().any(|earlier| waits_for(&calls[index], earlier))
                {
                    calls[index].has_started = true;
                    expected.push(calls[index].ticket);
                }
            }
            assert_eq!(start_all(&mut scheduler), expected, "seed {seed}");
        }
    }
}
