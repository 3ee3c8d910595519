//! Whatever a log holds, it is refused, or else it can be shown, exported and resumed.

use tidecell_agent::{Coordinator, Setup, Stimulus};
use tidecell_core::event::{InputKind, Mode, Model, Time};

use crate::{Home, Sessions};

#[test]
fn fuzz_logs() {
    crate::fuzz::run(
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fuzz/inputs/logs"),
        |bytes| {
            let state = tempfile::tempdir().unwrap();
            let home = Home::at(state.path());
            let folder = state.path().join("sessions/abc");
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join("log.jsonl"), bytes).unwrap();
            let sessions = Sessions::new(&home);
            assert!(sessions.list().len() <= 1);
            let Ok(session) = sessions.read("abc") else {
                return;
            };
            assert!(session.events().len() >= session.messages().len());
            assert!(serde_json::to_string(&session.stats()).is_ok());
            drop(session.to_atif(&folder));

            // An undo that was cut short would be finished, in whichever folder the log names.
            if String::from_utf8_lossy(bytes).contains("project") {
                return;
            }
            let crate::session::OpenSession {
                history,
                last_response,
                ..
            } = sessions.resume("abc").unwrap();
            let setup = Setup {
                session: "abc".into(),
                prefix: Default::default(),
                renew_prefix: false,
                model: Model::new("first"),
                effort: None,
                blocking: false,
                waits_out_limits: false,
                interactive: false,
                mode: Mode::Work,
                has_stop_hooks: false,
                answer_format: None,
                is_subagent: false,
                max_turns: None,
                max_cost: None,
                clearing: Some(Default::default()),
                last_response,
                quick_tools: Default::default(),
                skill_tools: Default::default(),
                lost_work: Vec::new(),
            };
            let mut coordinator = Coordinator::new(setup, history);
            let message = InputKind::message("Go on.").into();
            assert!(
                !coordinator
                    .step(Time::now(), Stimulus::Begin(vec![message]))
                    .is_empty()
            );
        },
    );
}
