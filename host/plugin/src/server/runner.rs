//! A command line as people give it for a server. One that fetches a package at each start becomes
//! an install.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tidecell_policy::keep_outermost;

use super::spec::McpServer;

/// What marks the folder of a project that a script belongs to.
const PROJECT_FILES: [&str; 3] = ["package.json", "pyproject.toml", "deno.json"];

/// Any other option might be code, which would then get to read whichever file follows.
const BEFORE_SCRIPTS: [&str; 9] = [
    "run",
    "-u",
    "-B",
    "-jar",
    "-A",
    "--allow-all",
    "--no-warnings",
    "--enable-source-maps",
    "--experimental-strip-types",
];
const SCRIPTS: [&str; 11] = [
    "js", "mjs", "cjs", "ts", "py", "rb", "pl", "php", "sh", "jar", "dll",
];

impl McpServer {
    /// One on standard input and output. Relative paths start in `folder`.
    pub fn command(words: &[String], folder: &Path) -> Result<Self> {
        Self::command_in(words, None, folder)
    }

    /// One that starts in `start`, if there is one, where its relative paths then start too.
    pub(super) fn command_in(
        words: &[String],
        start: Option<&Path>,
        folder: &Path,
    ) -> Result<Self> {
        let (program, args) = words
            .split_first()
            .context("give the server's command after --")?;
        let name = Path::new(program)
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        match (
            &*name,
            args.first().map(String::as_str),
            args.get(1).map(String::as_str),
        ) {
            ("docker" | "podman" | "nerdctl", ..) => {
                bail!(
                    "{name} cannot run in the sandbox. Install the server's npm: or pypi: \
                     package, or give its --url"
                )
            }
            ("npx" | "bunx" | "pnpx", ..) => from_runner("npm", args),
            ("pnpm" | "yarn", Some("dlx"), _) | ("npm", Some("exec" | "x"), _) => {
                from_runner("npm", &args[1..])
            }
            ("uvx", ..) => from_runner("pypi", args),
            ("pipx", Some("run"), _) => from_runner("pypi", &args[1..]),
            ("uv", Some("tool"), Some("run")) => from_runner("pypi", &args[2..]),
            ("uv", ..) if args.iter().any(|word| word == "run") => from_uv_run(args, start, folder),
            _ => local(program, args, start, folder),
        }
    }
}

fn from_runner(registry: &str, words: &[String]) -> Result<McpServer> {
    let mut words = words.iter().map(String::as_str);
    let mut package = None;
    let first = loop {
        let word = words.next().context("the command names no package")?;
        let (option, value) = match word.split_once('=') {
            Some((option, value)) => (option, Some(value)),
            None => (word, None),
        };
        match option {
            "-y" | "--yes" | "-q" | "--quiet" | "--silent" | "--" => {}
            "--package" | "--from" | "--spec" => package = value.or_else(|| words.next()),
            "-p" if registry == "npm" => package = value.or_else(|| words.next()),
            _ if word.starts_with('-') => {
                bail!("`{word}` is not understood. Install it as {registry}:PACKAGE -- ARG…")
            }
            _ => break word,
        }
    };
    let spelled = match package.unwrap_or(first) {
        named if registry == "pypi" => named.trim_end_matches("@latest").replace('@', "=="),
        named => named.into(),
    };
    let server = McpServer::package(
        &format!("{registry}:{spelled}"),
        words.map(Into::into).collect(),
    )?;
    Ok(McpServer {
        script: package.map(|_| first.into()),
        ..server
    })
}

/// `uv run` would write to its project and its cache at each start, so the project's environment is
/// used without it.
fn from_uv_run(args: &[String], start: Option<&Path>, workspace: &Path) -> Result<McpServer> {
    let mut start = start.map(Path::to_owned);
    let mut project = None;
    let mut words = args.iter();
    let first = loop {
        let word = words.next().context("the command names nothing to run")?;
        let (option, value) = match word.split_once('=') {
            Some((option, value)) => (option, Some(value)),
            None => (&**word, None),
        };
        let mut folder = || {
            let named = value.or_else(|| words.next().map(String::as_str));
            named.map(|path| start.as_deref().unwrap_or(workspace).join(path))
        };
        match option {
            "run" | "-q" | "--quiet" | "--frozen" | "--locked" | "--offline" | "--no-sync"
            | "--" => {}
            "--directory" => start = folder(),
            "--project" => project = folder(),
            "-m" | "--module" => break "-m",
            _ if word.starts_with('-') => bail!(
                "`{word}` of `uv run` is not understood. Give the Python of an environment that \
                 has the server's packages"
            ),
            _ => break word,
        }
    };
    let here = start.as_deref().unwrap_or(workspace);
    let mut folders = project.as_deref().unwrap_or(here).ancestors();
    let environment = folders.find(|folder| folder.join(".venv/pyvenv.cfg").is_file());
    let root = environment.with_context(|| {
        format!(
            "`uv run` cannot install in the sandbox. First run `uv sync` in {}",
            here.display()
        )
    })?;
    let is_for_python = first == "-m" || first.ends_with(".py");
    let program = root
        .join(".venv/bin")
        .join(if is_for_python { "python" } else { first });
    let script = is_for_python.then(|| first.to_owned());
    let args: Vec<_> = script.into_iter().chain(words.cloned()).collect();
    let mut server = local(
        &program.to_string_lossy(),
        &args,
        start.as_deref(),
        workspace,
    )?;
    // The project is installed into its environment by a link to its sources. Any other code that
    // the command names, such as `python -c`, must not get to read them.
    if runs_code_of(root, first, args.get(1)) {
        let manifest = root.join("pyproject.toml").canonicalize()?;
        server.reads.extend(package_of(&manifest, workspace));
    }
    keep_outermost(&mut server.reads);
    Ok(server)
}

/// Whether `uv run FIRST SECOND` runs one of the project's own modules or commands.
fn runs_code_of(project: &Path, first: &str, second: Option<&String>) -> bool {
    let Ok(manifest) = std::fs::read_to_string(project.join("pyproject.toml")) else {
        return false;
    };
    match second.filter(|_| first == "-m") {
        Some(module) => [project, &project.join("src")]
            .iter()
            .any(|folder| module_in(folder, module).is_some()),
        None => toml::from_str::<serde_json::Value>(&manifest)
            .is_ok_and(|manifest| manifest["project"]["scripts"][first].is_string()),
    }
}

fn local(
    program: &str,
    args: &[String],
    start: Option<&Path>,
    workspace: &Path,
) -> Result<McpServer> {
    let start = start.map(|start| {
        let real = start.canonicalize();
        real.with_context(|| format!("there is no folder {}", start.display()))
    });
    let start = start.transpose()?;
    let folder = start.as_deref().unwrap_or(workspace);
    let found = which::which_in(program, std::env::var_os("PATH"), folder);
    let found = found.with_context(|| format!("there is no program {program}"))?;
    // Not the file itself: a Python environment knows itself by the link through which it was
    // started.
    let program = found
        .parent()
        .unwrap_or(folder)
        .canonicalize()?
        .join(found.file_name().unwrap_or_default());
    let mut reads = Vec::new();
    if let Some(environment) = python_environment(&program) {
        reads.push(environment.to_owned());
    } else {
        let name = program.file_name().unwrap_or_default();
        let is_on_path = which::which_all_global(name)?.any(|global| global == found);
        if !is_on_path {
            reads.extend(package_of(&program.canonicalize()?, workspace));
        }
    }
    let program = if reads.iter().any(|path| !program.starts_with(path)) {
        program.canonicalize()?
    } else {
        program
    };

    // An interpreter's first argument is its script. Any later file is data, and needs a grant.
    let mut args = args.to_vec();
    let first_operand = args
        .iter_mut()
        .find(|word| !BEFORE_SCRIPTS.contains(&word.as_str()));
    if let Some(script) = first_operand
        && is_interpreter(&program)
        && let Ok(real) = folder.join(&*script).canonicalize()
        && is_script(&real)
    {
        *script = real
            .to_str()
            .context("the script's path is not UTF-8")?
            .into();
        reads.extend(package_of(&real, workspace));
    }
    if let Some(module) = python_module(&program, &args, folder) {
        reads.extend(package_of(&module, workspace));
    }
    Ok(McpServer {
        program,
        args,
        reads,
        folder: start,
        ..McpServer::default()
    })
}

/// The file or package in `folder` that `python -m NAME` runs.
fn python_module(program: &Path, args: &[String], folder: &Path) -> Option<PathBuf> {
    let mut operands = args
        .iter()
        .skip_while(|word| BEFORE_SCRIPTS.contains(&word.as_str()));
    if !is_interpreter(program) || operands.next()? != "-m" {
        return None;
    }
    module_in(folder, operands.next()?)
}

fn module_in(folder: &Path, module: &str) -> Option<PathBuf> {
    let name = module
        .split('.')
        .next()
        .filter(|name| !name.is_empty() && !name.contains('/'))?;
    let path = folder.join(name).canonicalize().ok();
    let is_package = |path: &PathBuf| {
        ["__init__.py", "__main__.py"]
            .iter()
            .any(|file| path.join(file).is_file())
    };
    let file = folder.join(format!("{name}.py")).canonicalize().ok();
    path.filter(is_package)
        .or(file.filter(|file| is_script(file)))
}

/// The virtual environment that `program` belongs to.
fn python_environment(program: &Path) -> Option<&Path> {
    let folder = program.ancestors().nth(2)?;
    folder.join("pyvenv.cfg").is_file().then_some(folder)
}

fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let bare = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    [
        "node", "python", "deno", "bun", "ruby", "perl", "php", "java", "sh", "bash", "tsx",
        "dotnet",
    ]
    .contains(&bare)
}

fn is_script(file: &Path) -> bool {
    file.is_file()
        && file
            .extension()
            .is_some_and(|extension| SCRIPTS.iter().any(|known| extension == *known))
}

/// The folder that holds a program's modules, or else the program alone. The user's own project is
/// never that.
fn package_of(file: &Path, workspace: &Path) -> Vec<PathBuf> {
    if let Some(modules) = file
        .ancestors()
        .filter(|folder| folder.ends_with("node_modules"))
        .last()
    {
        return vec![modules.into()];
    }
    let is_project = |folder: &&Path| PROJECT_FILES.iter().any(|name| folder.join(name).is_file());
    let Some(project) = file.ancestors().skip(1).take(3).find(is_project) else {
        return vec![file.into()];
    };
    let is_users = std::env::home_dir()
        .into_iter()
        .chain(workspace.canonicalize())
        .any(|folder| folder.starts_with(project));
    let modules = Some(project.join("node_modules")).filter(|modules| modules.is_dir());
    if is_users {
        [file.into()].into_iter().chain(modules).collect()
    } else {
        vec![project.into()]
    }
}
