//! The person at the terminal, as the host of a run.

use std::io::{self, BufRead, IsTerminal, Write};

use codeward::text::{revealed, revealed_json, revealed_line, visible};
use codeward::{ApprovalRequest, BoxFuture, CancellationToken, Host, Stream};
use futures_util::FutureExt;

/// Prints output as it comes, and asks for approvals.
pub struct Terminal {
    pub approve_all: bool,
    /// For when nobody reads the output any more.
    pub cancel: CancellationToken,
}

impl Host for Terminal {
    fn approve(&self, request: ApprovalRequest) -> BoxFuture<'static, bool> {
        if self.approve_all {
            return std::future::ready(true).boxed();
        }
        let answer = tokio::task::spawn_blocking(move || ask(&request));
        answer.map(|answer| matches!(answer, Ok(Ok(true)))).boxed()
    }

    fn output(&self, stream: Stream, text: String) -> BoxFuture<'static, ()> {
        let cancel = self.cancel.clone();
        // Off the runtime's thread, so that a slow reader does not stop the clock.
        let written = tokio::task::spawn_blocking(move || match stream {
            Stream::Stdout => write(io::stdout(), &text).unwrap_or_else(|_| cancel.cancel()),
            Stream::Stderr => write(io::stderr(), &text).unwrap_or_default(),
        });
        written.map(drop).boxed()
    }
}

/// A pipe or a file gets the text as it is. A terminal must not obey it.
pub fn write(mut out: impl Write + IsTerminal, text: &str) -> io::Result<()> {
    match out.is_terminal() {
        true => out.write_all(visible(&text.replace("\r\n", "\n")).as_bytes())?,
        false => out.write_all(text.as_bytes())?,
    }
    out.flush()
}

/// Code for a person to approve. Each line has a number, so none can pass for the runner's words.
pub fn numbered(code: &str) -> String {
    let code = revealed(code);
    let lines = (1..).zip(code.split_terminator('\n'));
    lines.map(|(number, line)| format!("{number:4} | {line}\n")).collect()
}

fn ask(request: &ApprovalRequest) -> io::Result<bool> {
    let mut out = io::stderr();
    if !out.is_terminal() {
        writeln!(out, "note: there is no terminal to ask for approval; --approve gives it")?;
        return Ok(false);
    }
    let mut input: Box<dyn BufRead> = match io::stdin().is_terminal() {
        true => Box::new(io::stdin().lock()),
        false => {
            let keyboard = std::fs::File::open(if cfg!(windows) { "CONIN$" } else { "/dev/tty" })?;
            Box::new(io::BufReader::new(keyboard))
        }
    };
    let mut question = format!("\n{}", numbered(&request.code));
    question += &format!("\nApproval is needed: {}\n", revealed_line(&request.reason));
    question += &match request.tool.as_ref().zip(request.arguments.as_ref()) {
        Some((tool, arguments)) => {
            format!("Call {tool:?} with {}? [y/N] ", revealed_json(arguments.as_str()))
        }
        None => "Run this code? [y/N] ".into(),
    };
    write(out, &question)?;
    let mut answer = String::new();
    input.read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
