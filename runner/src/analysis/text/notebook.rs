//! Lines that only a notebook understands: `%magic` and `!command`.

/// These set up a notebook, and change nothing that the code computes.
const SET_UP: [&str; 9] = [
    "aimport",
    "autoreload",
    "colors",
    "config",
    "load_ext",
    "matplotlib",
    "precision",
    "reload_ext",
    "xmode",
];

pub(in crate::analysis) const NO_INSTALLING: &str = "packages cannot be installed here; remove this \
    line, and import only what is already installed";
pub(in crate::analysis) const NO_SHELL: &str = "`!` commands need a shell, and there is none; remove \
    this line. For files, use os.listdir, pathlib, shutil or open";

/// What to write instead of a line that starts with `%` or `!`; `None` if it can be left out.
pub(super) fn objection(line: &str) -> Option<String> {
    let mut words = line.trim_start_matches(['%', '!']).split_whitespace();
    let name = words.next().unwrap_or_default();
    let instead = match name {
        _ if line.starts_with('%') && SET_UP.contains(&name) => return None,
        "pip" | "pip3" | "conda" | "mamba" | "uv" => return Some(NO_INSTALLING.into()),
        _ if words.take(3).any(|word| word == "install") => return Some(NO_INSTALLING.into()),
        _ if line.starts_with('!') => return Some(NO_SHELL.into()),
        "time" | "timeit" | "prun" => "time code with time.perf_counter()",
        "cd" | "pwd" | "ls" | "mkdir" => "use os.chdir, os.getcwd, os.listdir or os.makedirs",
        "writefile" | "file" => "write the file with open(path, \"w\")",
        "capture" => "capture output with contextlib.redirect_stdout",
        "env" => "read variables from os.environ",
        "run" | "load" => "send the file's code itself",
        "bash" | "sh" | "sx" | "system" => "do the work in Python: there is no shell",
        _ => "write plain Python",
    };
    let magic: String = line.chars().take_while(|it| !it.is_whitespace()).take(40).collect();
    Some(format!("`{magic}` is a notebook magic, not Python; remove it, and {instead}"))
}
