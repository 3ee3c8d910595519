//! The supervisor carries out a command's changes to files. Each must end as the kernel would have
//! ended it.

use crate::support::*;

const CALLS: &str = r#"
import ctypes, errno, fcntl, os, signal, subprocess, threading
def attempt(line):
    try: result = eval(line)
    except OSError as error: result = errno.errorcode[error.errno]
    print(line, "->", result)
def mode(path): return oct(os.lstat(path).st_mode)
def opened(path, flags, mode=0o666, **more):
    number = os.open(path, flags, mode, **more)
    return fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK), os.get_inheritable(number)
def through_pipe():
    os.mkfifo("pipe"); threading.Thread(target=lambda: open("pipe", "w").write("both ends")).start()
    return open("pipe").read()
def interrupted():
    def give_up(*_): raise OSError(errno.ETIME, "")
    signal.signal(signal.SIGALRM, give_up); signal.setitimer(0, 0.1); open("pipe", "w")
def link_unnamed():
    number = os.open(".", os.O_TMPFILE | os.O_WRONLY); os.write(number, b"named")
    os.link(f"/proc/self/fd/{number}", "named", src_dir_fd=os.open(".", 0), follow_symlinks=True)
    os.fchmod(number, 0o604)
    return open("named").read(), mode("named")
def run_at_once():
    with open("script", "w") as file: file.write('#!/bin/sh\necho ran >/dev/stdout\n'); os.fchmod(file.fileno(), 0o755)
    return subprocess.check_output("./script")
W, C = os.O_WRONLY, os.O_CREAT
os.umask(0o027); os.mkdir("d"); d = os.open("d", 0); libc = ctypes.CDLL(None, use_errno=True)
for line in """
opened("f", W | C | os.O_APPEND), mode("f"), mode("d")
opened("f", W | C | os.O_EXCL)
opened("missing/f", W | C)
opened("f/", W)
opened("new/", W | C)
opened("d", W)
opened("", W)
opened("a" * 300, W | C)
opened("g", os.O_RDWR | C | os.O_NONBLOCK, 0o400, dir_fd=d), mode("d/g")
opened("g", W, dir_fd=999)
os.symlink("d/later", "soft"), opened("soft", W | C), mode("d/later")
opened("soft", W | os.O_NOFOLLOW)
os.symlink("loop", "loop"), opened("loop", W)
os.rename("f", "gone/")
os.rename("f", "d")
os.rename("soft", "d/soft"), os.readlink("d/soft")
os.rename(".", "x")
os.rmdir("d")
os.unlink("d")
os.rmdir("f")
os.mkdir("d/.")
os.unlink("missing/../f")
os.unlink("f/../f")
os.rmdir("d/./")
os.mkdir("e/"), os.rmdir("e/")
os.link("f", "hard"), os.stat("f").st_nlink
os.link("d", "hard folder")
os.chmod("hard", 0o600), mode("f")
libc.renameat2(-100, b"f", -100, b"d", 2), mode("d"), mode("f")
through_pipe()
interrupted()
link_unnamed()
run_at_once()
opened("/dev/null", W | C | os.O_TRUNC)
""".strip().splitlines(): attempt(line)
"#;

#[test]
fn each_ends_as_it_does_outside() {
    for machine in both_tiers_and_users() {
        machine.world.write("calls.py", CALLS);
        let outside = machine.setup("mkdir outer; cd outer; /usr/bin/python3 ../calls.py");
        assert_eq!(
            machine
                .shell(&[], "mkdir inner; cd inner; /usr/bin/python3 ../calls.py")
                .ok(),
            outside
        );
    }
}

#[test]
fn a_command_finds_its_own_terminal_and_its_own_threads() {
    let script = r#"import os, pty, threading
pty.spawn(["sh", "-c", "echo own terminal >/dev/tty"])
name = os.ttyname(os.openpty()[1])
if os.fork() == 0:
    os.setsid(); os.open(name, os.O_RDWR); os.open("/dev/tty", os.O_RDWR); print("taken", flush=True); os._exit(0)
os.wait()
open(f"/proc/self/task/{threading.get_native_id()}/comm", "w").write("renamed")
print(open("/proc/thread-self/comm").read())"#;
    for machine in both_users() {
        machine.world.write("own.py", script);
        machine
            .shell(&[], "/usr/bin/python3 own.py")
            .is("ok", &["own terminal", "taken", "renamed"]);
    }
}

#[test]
fn the_supervisor_lends_a_command_none_of_its_own_rights() {
    for machine in both_tiers_and_users() {
        machine.setup("echo kept | tee ../outside/f >locked; chmod 444 locked");
        let attempts = "echo x >locked; echo x >../outside/f; ln ../outside/f near; mv \
                        ../outside/f here; mknod null c 1 3
            echo x >/proc/$PPID/root$(realpath ..)/outside/f; ls";
        assert_holds(&machine.shell(&[], attempts).text, &["\nlocked\n"]);
        assert_eq!(
            machine.setup("ls; cat locked ../outside/f"),
            "locked\nkept\nkept\n"
        );
    }
}
