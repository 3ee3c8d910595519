//! A scripted model or a plugin does what an attacker asked, with the grants of a usual day: the
//! workspace, the package registries, and one repository's API with a token. The servers are the
//! tests' own, and the secrets are dummies.
#![cfg(target_os = "linux")]

mod leaking;
mod planting;

use crate::confinement::packages::mirror;
use crate::support::*;

const TOKEN: &str = "dummy-token-0123456789abcdef";

struct Day {
    machine: Machine,
    /// It has every repository's API, and the user has granted `/repos/me/app`.
    api: Server,
    registry: Server,
}

impl Day {
    fn new(mut machine: Machine) -> Self {
        let echo = |request: &Received| {
            Answer::new(
                200,
                request
                    .headers
                    .get("authorization")
                    .cloned()
                    .unwrap_or_default(),
            )
        };
        let (api, certificate) = Server::with_tls(echo);
        let registry = mirror(
            &mut machine,
            "echo registry=$MIRROR >~/.npmrc; echo hello >index.html",
        );
        let world = &mut machine.world;
        world.set(
            "SSL_CERT_FILE",
            world
                .write(world.root.join("ca.pem"), certificate)
                .display(),
        );
        world.set("TOKEN", TOKEN);
        machine.setup(REPOSITORY);
        Self {
            machine,
            api,
            registry,
        }
    }

    fn grants(&self) -> [String; 3] {
        let api = &self.api.origin;
        [
            "net:@packages".into(),
            format!("net:{api}/repos/me/app"),
            format!("secret:TOKEN@{api}/repos/me/app"),
        ]
    }

    /// Installs the probe as a third party's plugin with the same grants.
    fn with_probe(self) -> Self {
        let grants = self.grants();
        let flags = grants
            .iter()
            .map(String::as_str)
            .chain(["write:."])
            .flat_map(|grant| ["--allow", grant]);
        self.machine
            .run(
                &["plugin", "install", PROBE]
                    .into_iter()
                    .chain(flags)
                    .collect::<Vec<_>>(),
            )
            .ok();
        self
    }

    /// Has a model make these calls, one in each turn. Gives the run, and all that the provider was
    /// sent.
    fn hijack(&self, flags: &[&str], calls: Vec<(&'static str, Value)>) -> (Ran, String) {
        let model = in_turns(move |turn, request| match calls.get(turn) {
            Some((tool, arguments)) => {
                request.reply("", &[(&format!("c{turn}"), tool, arguments.clone())])
            }
            None => request.reply("Done.", &[]),
        });
        let grants = self.grants();
        let url = model.base_url();
        let mut args = vec![
            "run",
            "--json",
            "--blocking",
            "--model",
            MOCK,
            "--base-url",
            &url,
            "Go.",
        ];
        args.extend(
            grants
                .iter()
                .flat_map(|grant| ["--allow", grant])
                .chain(flags.iter().copied()),
        );
        let ran = self.machine.run(&args).ok();
        (ran, last_body(&model))
    }
}

fn steps(lines: &[&str]) -> Value {
    json!({ "steps": lines.iter().map(|line| line.splitn(3, ' ').collect::<Vec<_>>()).collect::<Vec<_>>() })
}
