//! Which calls wait for which.

use fastrand::Rng;
use tidecell_core::event::Effect::{self, Acts, Edits, Reads};

use crate::{Scheduler, Ticket};

/// Starts all that may start, and gives their tickets.
fn start_all<T>(scheduler: &mut Scheduler<T>) -> Vec<Ticket> {
    std::iter::from_fn(|| scheduler.start_next())
        .map(|(ticket, _)| ticket)
        .collect()
}

/// The calls that start together, by position, if each wave ends before the next.
fn waves(calls: &[(Effect, u64)]) -> Vec<Vec<usize>> {
    let mut scheduler: Scheduler<usize> = Scheduler::default();
    for (position, &(effect, response)) in calls.iter().enumerate() {
        scheduler.add(position, effect, response, &Ticket::default());
    }
    let mut waves = Vec::new();
    loop {
        let (tickets, wave): (Vec<Ticket>, Vec<usize>) =
            std::iter::from_fn(|| scheduler.start_next()).unzip();
        if wave.is_empty() {
            return waves;
        }
        for ticket in tickets {
            scheduler.remove(&ticket);
        }
        waves.push(wave);
    }
}

#[test]
fn edits_land_one_by_one_before_the_tests_run() {
    assert_eq!(
        waves(&[(Edits, 1), (Edits, 1), (Acts, 1), (Reads, 2)]),
        [vec![0], vec![1], vec![2, 3]]
    );
}

#[test]
fn an_edit_waits_only_for_the_reads_of_its_own_response() {
    assert_eq!(
        waves(&[(Reads, 1), (Reads, 1), (Edits, 1)]),
        [vec![0, 1], vec![2]]
    );
    assert_eq!(waves(&[(Reads, 1), (Edits, 2)]), [vec![0, 1]]);
}

#[test]
fn nothing_waits_for_an_act() {
    assert_eq!(waves(&[(Acts, 1), (Acts, 1), (Edits, 1)]), [vec![0, 1, 2]]);
}

struct Unfinished {
    ticket: Ticket,
    effect: Effect,
    response: u64,
    has_started: bool,
}

/// The rule, word for word.
fn waits_for(call: &Unfinished, earlier: &Unfinished) -> bool {
    earlier.effect == Edits
        || (call.effect == Edits && earlier.effect == Reads && earlier.response == call.response)
}

#[test]
fn a_call_starts_exactly_when_the_rule_lets_it() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut scheduler: Scheduler<()> = Scheduler::default();
        let mut calls: Vec<Unfinished> = Vec::new();
        for _ in 0..60 {
            if calls.is_empty() || rng.u8(..5) < 3 {
                let effect = [Reads, Reads, Edits, Acts][rng.usize(..4)];
                let response = rng.u64(..3);
                calls.push(Unfinished {
                    ticket: scheduler.add((), effect, response, &Ticket::default()),
                    effect,
                    response,
                    has_started: false,
                });
            } else {
                let ended = calls.remove(rng.usize(..calls.len()));
                assert_eq!(
                    scheduler.remove(&ended.ticket).is_some(),
                    !ended.has_started,
                    "seed {seed}"
                );
            }
            let mut expected = Vec::new();
            for index in 0..calls.len() {
                if !calls[index].has_started
                    && !calls[..index]
                        .iter()
                        .any(|earlier| waits_for(&calls[index], earlier))
                {
                    calls[index].has_started = true;
                    expected.push(calls[index].ticket.clone());
                }
            }
            assert_eq!(start_all(&mut scheduler), expected, "seed {seed}");
        }
    }
}

#[test]
fn a_nested_call_waits_neither_for_its_parent_nor_for_what_waits_on_that() {
    for parent_effect in [Reads, Edits] {
        let mut scheduler: Scheduler<()> = Scheduler::default();
        let parent = scheduler.add((), parent_effect, 1, &Ticket::default());
        let behind = scheduler.add((), Edits, 1, &Ticket::default());
        assert_eq!(start_all(&mut scheduler), std::slice::from_ref(&parent));
        let nested = scheduler.add((), parent_effect, 2, &parent);
        assert_eq!(start_all(&mut scheduler), std::slice::from_ref(&nested));
        scheduler.remove(&nested);
        assert_eq!(start_all(&mut scheduler), []);
        scheduler.remove(&parent);
        assert_eq!(start_all(&mut scheduler), [behind]);
    }
}

/// Parents end only after their nested calls, as in the pipeline.
#[test]
fn with_nested_calls_edits_never_overlap_and_nothing_is_stuck() {
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut scheduler: Scheduler<()> = Scheduler::default();
        // Each with its ancestors.
        let mut calls: Vec<(Unfinished, Vec<Ticket>)> = Vec::new();
        for step in 0.. {
            let running: Vec<_> = (0..calls.len())
                .filter(|&index| calls[index].0.has_started)
                .collect();
            if step < 60 && (calls.is_empty() || rng.u8(..5) < 3) {
                let parent = rng
                    .choice(running)
                    .filter(|_| rng.bool())
                    .map(|index| &calls[index]);
                let widest = parent.map_or(Acts, |(parent, _)| parent.effect);
                let effect = Some([Reads, Edits, Acts][rng.usize(..3)])
                    .filter(|effect| widest.covers(*effect));
                let effect = effect.unwrap_or(Reads);
                let line = parent.map_or(Vec::new(), |(parent, line)| {
                    [&line[..], std::slice::from_ref(&parent.ticket)].concat()
                });
                let response = parent.map_or(0, |(parent, _)| parent.response);
                let ticket = scheduler.add(
                    (),
                    effect,
                    response,
                    &line.last().cloned().unwrap_or_default(),
                );
                calls.push((
                    Unfinished {
                        ticket,
                        effect,
                        response: step + 1,
                        has_started: false,
                    },
                    line,
                ));
            } else if calls.is_empty() {
                break;
            } else {
                let is_leaf = |index: &usize| {
                    calls
                        .iter()
                        .all(|(_, line)| !line.contains(&calls[*index].0.ticket))
                };
                let leaves: Vec<_> = running.into_iter().filter(is_leaf).collect();
                let ended = rng
                    .choice(leaves)
                    .unwrap_or_else(|| panic!("seed {seed} is stuck"));
                scheduler.remove(&calls.remove(ended).0.ticket);
            }
            for ticket in start_all(&mut scheduler) {
                let index = calls
                    .iter()
                    .position(|(call, _)| call.ticket == ticket)
                    .unwrap();
                let mut edits = calls
                    .iter()
                    .filter(|(call, _)| call.has_started && call.effect == Edits);
                assert!(
                    edits.all(|(edit, _)| calls[index].1.contains(&edit.ticket)),
                    "seed {seed}"
                );
                calls[index].0.has_started = true;
            }
        }
    }
}
