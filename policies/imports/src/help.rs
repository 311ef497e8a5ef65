//! What to write instead of a module or member that is refused.

use codeward_sdk::*;

/// Names that share a cause, and the help for them. A name matches whatever lies within it.
#[rustfmt::skip]
const CAUSES: &[(&[&str], &str)] = &[
    (
        &[
            "_posixsubprocess", "asyncio.base_subprocess", "asyncio.create_subprocess_exec",
            "asyncio.create_subprocess_shell", "asyncio.loop.subprocess_exec",
            "asyncio.loop.subprocess_shell", "asyncio.subprocess",
            "concurrent.futures.ProcessPoolExecutor", "concurrent.futures.process", "joblib",
            "multiprocessing", "os.execv", "os.execvp", "os.fork", "os.kill", "os.popen",
            "os.system", "pexpect", "psutil", "pty", "pytesseract", "sh", "subprocess",
        ],
        "Code cannot start or see other processes. Do the work in Python, with threads if need be.",
    ),
    (
        &[
            "aiohttp", "asyncio.loop", "asyncio.open_connection", "asyncio.open_unix_connection",
            "asyncio.start_server", "asyncio.start_unix_server", "boto3", "django", "fastapi",
            "flask", "flask_login", "flask_mail", "flask_restful", "flask_wtf", "ftplib",
            "geopy.geocoders", "http", "httpx", "imaplib", "mechanize", "paramiko", "poplib",
            "requests", "selenium", "sendgrid", "smtplib", "socket", "socketserver", "ssl",
            "urllib", "urllib3", "webbrowser", "websockets", "wikipedia", "xmlrpc", "yfinance",
        ],
        "Code has no network. Call a tool to fetch or send data.",
    ),
    (
        &[
            "cffi", "ctypes", "numpy.ctypeslib", "numpy.distutils", "numpy.f2py",
            "sqlite3.Connection.enable_load_extension", "sqlite3.Connection.load_extension",
        ],
        "Code cannot load native libraries. For binary data, use `struct` or `array`.",
    ),
    (
        &["cloudpickle", "dill", "marshal", "pickle", "shelve"],
        "Store data with `json` or `csv`; copy it with `copy.deepcopy`.",
    ),
    (
        &["ensurepip", "micropip", "pip"],
        "Packages cannot be installed. Use those that are there, or the standard library.",
    ),
    (
        &["importlib.metadata", "pkg_resources"],
        "Read a package's version from its `__version__`.",
    ),
    (
        &["importlib", "pkgutil", "sys.modules", "sys.path"],
        "Use a plain `import` statement; to see whether a package is there, catch `ImportError`.",
    ),
    (&["builtins"], "Use builtins by their bare names."),
    (
        &["dis", "gc", "inspect", "sys._getframe"],
        "Code cannot inspect the interpreter. Use `type`, `dir`, `callable` or `__doc__`.",
    ),
    (
        &["IPython"],
        "Of IPython, only `IPython.display` may be used. `display` needs no import.",
    ),
    (
        &["curses", "pygame", "tkinter", "turtle"],
        "There is no screen. Draw with matplotlib or Pillow, and save or show the picture.",
    ),
    (&["signal"], "Code cannot handle signals. To limit time, check `time.monotonic()` in the loop."),
    (&["os._exit", "os.abort"], "Use `sys.exit`."),
    (&["os.link", "os.symlink"], "Code cannot make links. Copy the file with `shutil.copy`."),
    (
        &["unittest.mock.patch"],
        "Pass the stand-in as an argument, or assign it to the attribute yourself.",
    ),
];

pub fn for_name(name: &str) -> Option<&'static str> {
    let covers = |names: &[&str]| names.iter().any(|entry| is_within(name, entry));
    CAUSES.iter().find(|(names, _)| covers(names)).map(|(_, help)| *help)
}

/// For a refused `import` of a tool, or of a module from which the code takes one.
pub fn for_imported_tool(import: &Fact, program: &Program) -> Option<String> {
    let takes = |tool: &&str| {
        let member = [import.name, ".", tool].concat();
        import.name.rsplit('.').next() == Some(tool)
            || program.facts().iter().any(|fact| fact.name == member)
    };
    let mut tools = program.tools().iter().map(|tool| &*tool.name).chain(["call_tool"]);
    let tool = tools.find(takes).or_else(|| {
        let first = program.tools().iter().find(|tool| is_dotted_name(&tool.name))?;
        matches!(import.name, "functions" | "tools").then_some(&first.name)
    })?;
    let remedy = "` is a tool, and a tool needs no import: remove the import, and write `await ";
    Some(["`", tool, remedy, tool, "(...)`."].concat())
}
