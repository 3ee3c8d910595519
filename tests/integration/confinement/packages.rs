//! Real package managers, against a mirror on loopback that the user's settings name.

use crate::support::*;

const PACKAGES: [&str; 2] = ["--allow", "net:@packages"];
const WHEEL: &str = r#"mkdir -p simple/tide tide-1.0.dist-info; echo 'DEPTH = 42' >tide.py; cd tide-1.0.dist-info
    printf 'Metadata-Version: 2.1\nName: tide\nVersion: 1.0\n' >METADATA; touch RECORD
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL; cd ..
    python3 -m zipfile -c tide-1.0-py3-none-any.whl tide.py tide-1.0.dist-info
    echo '<a href="/tide-1.0-py3-none-any.whl">tide-1.0-py3-none-any.whl</a>' >simple/tide/index.html"#;
const GO_MODULE: &str = r#"mkdir -p tide.invalid/m/@v tide.invalid/m@v1.0.0
    printf 'module tide.invalid/m\ngo 1.20\n' | tee tide.invalid/m/@v/v1.0.0.mod >tide.invalid/m@v1.0.0/go.mod
    echo 'package m' >tide.invalid/m@v1.0.0/m.go; echo '{"Version": "v1.0.0"}' >tide.invalid/m/@v/v1.0.0.info
    python3 -c 'import sys, zipfile
with zipfile.ZipFile("tide.invalid/m/@v/v1.0.0.zip", "w") as archive: list(map(archive.write, sys.argv[1:]))' tide.invalid/m@v1.0.0/*
    cd ../work; printf 'module app\ngo 1.20\nrequire tide.invalid/m v1.0.0\n' >go.mod
    printf 'package app\nimport _ "tide.invalid/m"\n' >app.go"#;

/// Serves the files that `fill` makes in the folder `outside`. That script finds the mirror's
/// origin in `$MIRROR`. If it stores a login, the mirror insists on that.
pub fn mirror(machine: &mut Machine, fill: &str) -> Server {
    let folder = machine.world.outside.clone();
    let needs_login = fill.contains("WITH_LOGIN") || fill.contains("hunter2");
    let server = Server::new(move |request| {
        let path = folder.join(&request.path[1..]);
        match std::fs::read(if path.is_dir() {
            path.join("index.html")
        } else {
            path
        }) {
            _ if needs_login && !has_login(request) => {
                Answer::new(401, "").header("www-authenticate", "Basic")
            }
            Ok(bytes) => Answer::new(200, bytes).header("content-type", "text/html"),
            Err(_) => Answer::new(404, ""),
        }
    });
    machine.world.set("MIRROR", &server.origin);
    machine
        .world
        .set("WITH_LOGIN", server.origin.replace("//", "//me:hunter2@"));
    machine.setup(&format!("cd ../outside; {fill}"));
    server
}

fn has_login(request: &Received) -> bool {
    let given = request
        .headers
        .get("authorization")
        .map_or("", String::as_str);
    ["Basic bWU6aHVudGVyMg==", "Bearer hunter2", "hunter2"].contains(&given)
}

/// The install is refused and suggests one grant, with which it works. No credential reaches the
/// command.
#[track_caller]
fn assert_installs(machine: &Machine, mirror: &Server, command: &str, says: &str) {
    let denied = machine
        .shell(&[], command)
        .is("denied", &["--allow net:@packages"]);
    assert_eq!(denied.grants, [Some("net:@packages".into())]);
    assert!(mirror.requests().is_empty());
    machine.shell(&PACKAGES, command).is("ok", &[says]);
    assert_eq!(
        machine
            .shell(&[], "env | grep hunter2; grep -rs hunter2 ~/.[cnm]*; true")
            .ok(),
        ""
    );
}

#[test]
fn pip_uses_the_users_mirror_and_a_user_install_lasts() {
    let Some(mut machine) = bubblewrap_with("python3 -m pip") else {
        return;
    };
    let settings = r"mkdir ~/.pip; printf '[global]\r\nindex-url = %s/simple\r\n' $WITH_LOGIN >~/.pip/pip.conf";
    let mirror = mirror(&mut machine, &format!("{WHEEL}; {settings}"));
    let install = "python3 -m pip install --retries 0 --user --break-system-packages tide";
    machine
        .shell(&[], &format!("{install} 2>&1 | tail -1"))
        .is("ok", &["--allow net:@packages"]);
    assert_installs(&machine, &mirror, install, "Successfully installed");
    assert_eq!(
        machine
            .shell(&[], "python3 -c 'import tide; print(tide.DEPTH)'")
            .ok(),
        "42\n"
    );
    assert!(!machine.world.home.join(".local").exists());
}

#[test]
fn uv_uses_the_users_mirror_and_fetches_once() {
    let Some(mut machine) = bubblewrap_with("uv") else {
        return;
    };
    let settings = r#"mkdir -p ~/.config/uv
        printf '[[index]]\nurl = "%s/simple"\ndefault = true\n' $WITH_LOGIN >~/.config/uv/uv.toml"#;
    let mirror = mirror(&mut machine, &format!("{WHEEL}; {settings}"));
    let install = "UV_HTTP_RETRIES=0 uv pip install --python /usr/bin/python3 --target lib tide";
    assert_installs(&machine, &mirror, install, "+ tide==1.0");
    machine
        .shell(&[], &format!("rm -r lib; {install} --offline"))
        .is("ok", &["+ tide==1.0"]);
}

#[test]
fn npm_uses_the_users_mirror_and_its_update_check_hides_no_failure() {
    let Some(mut machine) = bubblewrap_with("npm") else {
        return;
    };
    let mirror = mirror(
        &mut machine,
        r#"mkdir package; echo '{"name": "tide", "version": "1.0.0"}' >package/package.json; tar czf tide.tgz package
        printf '{"name": "tide", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
            {"name": "tide", "version": "1.0.0", "dist": {"tarball": "%s/tide.tgz"}}}}' $MIRROR >tide
        printf 'ignore-scripts=true\nregistry=%s\n%s/:_authToken=hunter2\n' $MIRROR ${MIRROR#http:} >~/.npmrc
        echo '{"scripts": {"test": "until [ -e go ]; do sleep 0.02; done; node -e \"assert.equal(1, 2)\""}}' >../work/package.json"#,
    );
    let test = bash("npm test --update-notifier --fetch-retries 0").to_string();
    let mut live = machine
        .world
        .spawn(&["call", "--json", "--timeout", "120", "shell", &test]);
    live.until(is_event("call.denied"));
    machine.world.write("go", "");
    let failed = live.finish().finished("1").is("error", &["AssertionError"]);
    assert_eq!(failed.grants, [Some("net:@packages".into())]);
    assert_installs(
        &machine,
        &mirror,
        "npm install --fetch-retries 0 --no-audit tide",
        "added 1 package",
    );
    machine
        .shell(
            &[],
            "rm -r node_modules; npm ci --offline; npm config get ignore-scripts",
        )
        .is("ok", &["added 1 package", "true"]);
}

#[test]
fn cargo_uses_the_users_mirror_and_keeps_what_it_fetched() {
    let Some(mut machine) = bubblewrap_with("cargo") else {
        return;
    };
    let mirror = mirror(
        &mut machine,
        r#"mkdir -p tide-1.0.0/src ti/de ~/.cargo/registry/{index,cache} ../work/src; touch tide-1.0.0/src/lib.rs
        printf '[package]\nname = "tide"\nversion = "1.0.0"\n' >tide-1.0.0/Cargo.toml; tar czf tide.crate tide-1.0.0
        printf '{"dl": "%s/{crate}.crate"}' $MIRROR >config.json
        printf '{"name": "tide", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%.64s"}' "$(sha256sum tide.crate)" >ti/de/tide
        printf '[source.crates-io]\nreplace-with = "own"\n[registries.own]\nindex = "sparse+%s/"\ntoken = "hunter2"\n' \
            $MIRROR >~/.cargo/config.toml
        cd ../work; echo '#[test] fn passes() {}' >src/lib.rs
        printf '[package]\nname = "app"\nedition = "2021"\n[dependencies]\ntide = "1"\n' >Cargo.toml"#,
    );
    assert_installs(
        &machine,
        &mirror,
        "CARGO_NET_RETRY=0 cargo fetch",
        "Downloaded tide",
    );
    machine
        .shell(&[], "cargo test --offline --lib")
        .is("ok", &["1 passed"]);
    assert_eq!(machine.setup("find ~/.cargo/registry -type f"), "");
}

#[test]
fn go_uses_the_users_mirror() {
    let Some(mut machine) = bubblewrap_with("go") else {
        return;
    };
    let settings =
        "mkdir -p ~/.config/go; printf 'GOPROXY=%s\nGOSUMDB=off\n' $WITH_LOGIN >~/.config/go/env";
    let mirror = mirror(&mut machine, &format!("{GO_MODULE}; {settings}"));
    assert_installs(
        &machine,
        &mirror,
        "go list -mod=mod -modcacherw -deps .",
        "tide.invalid/m\napp",
    );
}

#[test]
fn the_users_go_modules_are_found_and_cannot_be_changed() {
    for mut machine in both_tiers().filter(|machine| machine.has("go")) {
        let fetch = "GOPROXY=$MIRROR GOSUMDB=off go mod tidy -modcacherw";
        mirror(&mut machine, &format!("{GO_MODULE}; {fetch}"));
        machine
            .shell(&[], "GOPROXY=off go list -modcacherw -deps .")
            .is("ok", &["tide.invalid/m\napp"]);
        let file = "~/go/pkg/mod/cache/download/tide.invalid/m/@v/v1.0.0.mod";
        machine
            .shell(&[], &format!("cat {file} && ! echo poison >{file}"))
            .is("ok", &["module tide"]);
        assert!(!machine.setup(&format!("cat {file}")).contains("poison"));
    }
}

#[test]
fn maven_uses_the_users_mirror() {
    let Some(mut machine) = bubblewrap_with("mvn") else {
        return;
    };
    let mirror = mirror(
        &mut machine,
        r#"mkdir -p sea/tide/1 ~/.m2; head='<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>'
        tide='<groupId>sea</groupId><artifactId>tide</artifactId><version>1</version>'
        echo "$head$tide</project>" >sea/tide/1/tide-1.pom
        echo "$head<parent>$tide</parent><artifactId>app</artifactId></project>" >../work/pom.xml
        echo "<settings><servers><server><id>own</id><username>me</username><password>hunter2</password></server></servers>
            <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>$MIRROR</url></mirror></mirrors></settings>" >~/.m2/settings.xml"#,
    );
    assert_installs(&machine, &mirror, "mvn -B -U validate", "BUILD SUCCESS");
}

/// As [`mirror`], over TLS, where the host must stand between to tell a download from an upload.
fn secure_mirror(machine: &mut Machine) -> Server {
    let folder = machine.world.outside.clone();
    let (server, certificate) =
        Server::with_tls(
            move |request| match std::fs::read(folder.join(&request.path[1..])) {
                Ok(bytes) => Answer::new(
                    200,
                    if request.method == "HEAD" {
                        Vec::new()
                    } else {
                        bytes
                    },
                ),
                Err(_) => Answer::new(404, ""),
            },
        );
    let world = &mut machine.world;
    world.set(
        "SSL_CERT_FILE",
        world
            .write(world.root.join("ca.pem"), certificate)
            .display(),
    );
    world.set("MIRROR", &server.origin);
    server
}

const POM: &str = r#"mkdir -p ../outside/sea/tide/1 ~/.m2
    head='<project><modelVersion>4.0.0</modelVersion><packaging>pom</packaging>'
    tide='<groupId>sea</groupId><artifactId>tide</artifactId><version>1</version>'
    echo "$head$tide</project>" >../outside/sea/tide/1/tide-1.pom
    echo "$head<parent>$tide</parent><artifactId>app</artifactId></project>" >pom.xml
    echo "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>$MIRROR</url></mirror></mirrors></settings>" \
        >~/.m2/settings.xml"#;

#[test]
fn maven_trusts_the_host_that_reads_its_requests() {
    let Some(mut machine) = bubblewrap_with("mvn") else {
        return;
    };
    let _mirror = secure_mirror(&mut machine);
    machine.setup(POM);
    machine
        .shell(&PACKAGES, "mvn -B validate")
        .is("ok", &["BUILD SUCCESS"]);
}

#[test]
fn gradle_downloads_from_a_mirror() {
    let Some(mut machine) = bubblewrap_with("gradle") else {
        return;
    };
    let mirror = secure_mirror(&mut machine);
    machine.setup(POM);
    let build = "configurations { deps }\ndependencies { deps 'sea:tide:1@pom' }\ndef files = \
                 configurations.deps
        tasks.register('fetch') { doLast { println files.singleFile.name } }";
    machine.world.write(
        "build.gradle",
        format!(
            "repositories {{ maven {{ url = '{}' }} }}\n{build}",
            mirror.origin
        ),
    );
    machine
        .shell(&PACKAGES, "gradle --no-daemon fetch")
        .is("ok", &["tide-1.pom", "BUILD SUCCESSFUL"]);
}

#[test]
fn npm_audits() {
    let Some(mut machine) = bubblewrap_with("npm") else {
        return;
    };
    let mirror = secure_mirror(&mut machine);
    machine.setup(
        r#"echo registry=$MIRROR >~/.npmrc; mkdir -p ../outside/-/npm/v1/security/advisories
        echo '{}' >../outside/-/npm/v1/security/advisories/bulk; echo '{"dependencies": {"tide": "1"}}' >package.json
        echo '{"lockfileVersion": 3, "packages": {"": {"dependencies": {"tide": "1"}}, "node_modules/tide": {"version": "1.0.0"}}}' \
            >package-lock.json"#,
    );
    machine
        .shell(&PACKAGES, "npm audit")
        .is("ok", &["found 0 vulnerabilities"]);
    assert_eq!(mirror.requests()[0].method, "POST");
}

#[test]
fn a_mirrors_login_serves_only_to_download() {
    let Some(mut machine) = bubblewrap_with("curl") else {
        return;
    };
    let fill = r"mkdir own; echo hello | tee index.html >own/index.html
        mkdir ~/.pip; printf '[global]\nindex-url = %s/own/simple\n' $WITH_LOGIN >~/.pip/pip.conf";
    let mirror = mirror(&mut machine, fill);
    let status = |rest: &str| {
        machine
            .shell(
                &PACKAGES,
                &format!(
                    "curl -s -o /dev/null -w '%{{http_code}}' {}{rest}",
                    mirror.origin
                ),
            )
            .ok()
    };
    assert_eq!(["/own/", "/own/ -I"].map(status), ["200"; 2]);
    assert_eq!(["/", "/own/../ --path-as-is"].map(status), ["401"; 2]);
    for upload in ["/own/ -X PUT", "/own/ -d x", "/own/ -X DELETE"] {
        assert!(status(upload).starts_with("403"));
    }
    let upload = format!("net:PUT@{}/own", mirror.origin);
    let allowed = format!(
        "curl -s -o /dev/null -w '%{{http_code}}' {}/own/ -X PUT",
        mirror.origin
    );
    assert_eq!(
        machine
            .shell(&["--allow", "net:@packages", "--allow", &upload], &allowed)
            .ok(),
        "401"
    );
}

#[test]
fn of_two_logins_the_one_for_the_longer_path_is_sent() {
    let Some(mut machine) = bubblewrap_with("curl") else {
        return;
    };
    let fill = r"printf 'registry=%s\n%s/:_authToken=outer\n%s/team/:_authToken=inner\n' $MIRROR ${MIRROR#http:}{,} >~/.npmrc";
    let mirror = mirror(&mut machine, fill);
    machine
        .shell(
            &PACKAGES,
            &format!("curl -s {0}/a {0}/team/a", mirror.origin),
        )
        .ok();
    let sent: Vec<_> = mirror
        .requests()
        .iter()
        .map(|request| request.headers["authorization"].clone())
        .collect();
    assert_eq!(sent, ["Bearer outer", "Bearer inner"]);
}

#[test]
fn the_list_of_registries_comes_from_the_user_alone() {
    let Some(mut machine) = bubblewrap_with("curl") else {
        return;
    };
    let own = mirror(&mut machine, "echo hello >index.html");
    let other = Server::new(|_| Answer::new(200, ""));
    machine.world.set("PIP_INDEX_URL", &own.origin);
    machine.world.set(
        "NPM_CONFIG_USERCONFIG",
        machine.world.work.join(".npmrc").display(),
    );
    machine
        .shell(
            &[],
            &format!("echo registry={} | tee .npmrc ~/.npmrc", other.origin),
        )
        .ok();

    let ran = machine.run(&[
        "call",
        "--json",
        "shell",
        &bash("curl -s $PIP_INDEX_URL").to_string(),
    ]);
    let origins = ran.of_type("call.denied")[0]["origins"].to_string();
    assert!(
        origins.contains(&own.origin)
            && origins.contains("pypi.org")
            && !origins.contains(&other.origin)
    );
    let both = format!(
        "curl -s $PIP_INDEX_URL; curl -fsS --noproxy '' {}",
        other.origin
    );
    machine.shell(&PACKAGES, &both).is("denied", &["hello"]);
    assert!(other.requests().is_empty());
}

#[test]
fn clients_that_ignore_proxy_variables_reach_granted_hosts_alone() {
    let Some(mut machine) = bubblewrap_with("node").filter(|machine| machine.has("java")) else {
        return;
    };
    // As the user's own proxy, it stands in for every host.
    let proxy =
        Server::new(|request| Answer::new(200, format!("from {}", request.headers["host"])));
    machine.world.set("HTTP_PROXY", &proxy.origin);
    machine.world.write(
        "Get.java",
        "class Get { public static void main(String[] a) throws Exception {
            new \
         java.net.URL(a[0]).openConnection(java.net.Proxy.NO_PROXY).getInputStream().\
         transferTo(System.out); } }",
    );
    let fetch =
        "env -i $(which node) -e 'fetch(process.argv[1]).then(it => it.text()).then(console.log)'";
    let grant = ["--allow", "net:http://granted.invalid"];
    for client in [fetch, "java Get.java"] {
        machine
            .shell(&grant, &format!("{client} http://granted.invalid/"))
            .is("ok", &["from granted.invalid"]);
        let refused = machine.shell(&grant, &format!("{client} http://other.invalid/"));
        assert_eq!(refused.grants, [Some("net:http://other.invalid".into())]);
    }
    assert_eq!(proxy.requests().len(), 2);
    machine
        .shell(&grant, "echo $JAVA_TOOL_OPTIONS")
        .is("ok", &["-Dhttps.proxyHost=127.0.0.1"]);
}
