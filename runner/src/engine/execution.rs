//! Watches over a worker while it runs code: its frames, its output, its tools and the clock.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::calls::Calls;
use super::checker::Case;
use super::output::Printed;
use super::request::{ApprovalRequest, Host, Stream};
use super::run::ask;
use super::runner::Shared;
use crate::analysis::Program;
use crate::audit::RunLog;
use crate::json::Json;
use crate::outcome::{CodeError, Outcome, Status};
use crate::policy::{Call, CallHistory, Ruling};
use crate::worker::{Exit, FromWorker, Lease, ToWorker, Violation, Worker};

/// Most runs end before this, and so need nobody to watch their pipes.
const FIRST_LOOK: Duration = Duration::from_millis(1);
/// Between tool calls a lone run polls for this long before it sleeps, since waking a sleeping core
/// takes longer than most calls.
const ALERT: Duration = Duration::from_micros(300);
/// How often threads and scratch space are measured.
const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// For a worker whose channel has closed to end by itself, and so tell why.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// The status with which the shim gives up.
const SHIM_FAILED: i32 = 70;

/// All that one run was given.
pub struct Job<'a> {
    pub shared: &'a Shared,
    pub host: &'a dyn Host,
    pub cancel: &'a CancellationToken,
    pub timeout: Duration,
    pub case: &'a Case,
    pub program: &'a Arc<Program>,
    pub ruling: &'a Ruling,
    pub log: &'a RunLog,
}

/// What became of the worker.
#[derive(PartialEq)]
pub enum Ending {
    /// It reported how the code ended, and could take more.
    Returned,
    /// It is dead.
    Gone,
}

/// Why the watch ended.
enum End {
    Reported(Status, Option<Json>, Option<CodeError>),
    Stopped(Status, CodeError),
    Vanished,
}

/// See the module.
pub struct Execution<'a> {
    job: &'a Job<'a>,
    worker: &'a mut Lease,
    calls: Calls<'a>,
    stdout: Printed,
    stderr: Printed,
    streaming: bool,
    /// Output that the host is still taking.
    passing_on: Option<BoxFuture<'static, ()>>,
    /// Answers to the worker's own requests, in order.
    services: FuturesOrdered<BoxFuture<'static, (u32, Json)>>,
    deadline: Instant,
    exiting: bool,
    report: Option<End>,
}

impl<'a> Execution<'a> {
    pub fn new(
        job: &'a Job<'a>,
        worker: &'a mut Lease,
        history: Option<&'a mut CallHistory>,
        streaming: bool,
    ) -> Self {
        let limits = &job.shared.checker.config.limits;
        Self {
            job,
            worker,
            calls: Calls::new(job, history),
            stdout: Printed::new(Stream::Stdout, limits.stdout_bytes),
            stderr: Printed::new(Stream::Stderr, limits.stderr_bytes),
            streaming,
            passing_on: None,
            services: Default::default(),
            deadline: Instant::now() + job.timeout,
            exiting: false,
            report: None,
        }
    }

    /// Waits for the end, and fills in everything but the files.
    pub async fn finish(mut self, outcome: &mut Outcome) -> Ending {
        let end = self.watch().await;
        let ending = if matches!(end, End::Reported(..)) { Ending::Returned } else { Ending::Gone };
        (outcome.status, outcome.result, outcome.error) = match end {
            End::Reported(status, result, error) => (status, result, error),
            End::Stopped(status, error) => (status, None, Some(error)),
            End::Vanished => match self.cause_of_death().await {
                Some(error) => (Status::Error, None, Some(error)),
                None => (Status::Ok, None, None),
            },
        };
        if ending == Ending::Gone {
            self.worker.process.kill();
            self.worker.process.ended().await;
        }
        self.catch_up(true).await;
        (outcome.stdout, outcome.stdout_truncated) = self.stdout.take();
        (outcome.stderr, outcome.stderr_truncated) = self.stderr.take();
        self.calls.conclude(outcome);
        ending
    }

    async fn watch(&mut self) -> End {
        let job = self.job;
        let mut cancelled = pin!(job.cancel.cancelled());
        let mut look = pin!(sleep_until(self.deadline.min(Instant::now() + FIRST_LOOK)));
        let mut measuring: Option<BoxFuture<Option<String>>> = None;
        let mut looked = false;
        let uses_tools = job.program.calls_tools();
        let mut alert_until = None;
        loop {
            let alert = (uses_tools || self.calls.any()) && job.shared.admission.is_alone() && {
                let now = Instant::now();
                now < *alert_until.get_or_insert(now + ALERT)
            };
            let can_start = self.calls.can_start(self.worker);
            let reading = (looked || self.streaming) && self.passing_on.is_none();
            let backlog = self.worker.channel.backlog();
            let Worker { channel, stdout, stderr, .. } = &mut **self.worker;
            tokio::select! {
                biased;
                () = &mut cancelled => return End::Stopped(Status::Cancelled, cancellation()),
                () = &mut look => {
                    let now = Instant::now();
                    if now >= self.deadline {
                        return End::Stopped(Status::Timeout, late(job.timeout));
                    }
                    if !looked {
                        job.shared.pool.refill();
                    } else if measuring.is_none() {
                        measuring = Some(self.worker.overuse().boxed());
                    }
                    looked = true;
                    look.as_mut().reset(self.deadline.min(now + LOOK_PERIOD));
                }
                Some(overuse) = OptionFuture::from(measuring.as_mut()) => match overuse {
                    Some(limit) => return exceeded(limit),
                    None => measuring = None,
                },
                Some(finished) = self.calls.finished() => self.calls.answer(self.worker, finished),
                () = tokio::task::consume_budget(), if can_start => self.start_call().await,
                Some((number, answer)) = self.services.next(), if backlog == 0 => {
                    channel.send(ToWorker::Answer, number, answer.as_str());
                }
                Some(()) = OptionFuture::from(self.passing_on.as_mut()) => self.passing_on = None,
                frame = channel.receive_or_drain() => {
                    match frame.and_then(|frame| self.take(frame)) {
                        Some(end @ End::Reported(..)) if self.exiting => {
                            (self.exiting, self.report) = (false, Some(end));
                        }
                        Some(end) => return end,
                        None => {}
                    }
                }
                open = stderr.read(&mut self.stderr.bytes), if reading && self.stderr.open => {
                    self.passing_on = Self::digest(&mut self.stderr, open, self.streaming, job).await;
                }
                open = stdout.read(&mut self.stdout.bytes), if reading && self.stdout.open => {
                    self.passing_on = Self::digest(&mut self.stdout, open, self.streaming, job).await;
                }
                () = tokio::task::yield_now(), if alert => {
                    std::thread::yield_now();
                    continue;
                }
            }
            alert_until = None;
        }
    }

    async fn digest(
        printed: &mut Printed,
        open: bool,
        streaming: bool,
        job: &Job<'_>,
    ) -> Option<BoxFuture<'static, ()>> {
        printed.open = open;
        printed.trim();
        // A flood of output must leave other runs, and the clock, their turn.
        tokio::task::yield_now().await;
        streaming.then(|| printed.pass_on(job.host, false)).flatten()
    }

    fn take(&mut self, frame: Result<FromWorker, Violation>) -> Option<End> {
        /// The shim has one request open for each thread.
        const MAX_SERVICES: usize = 1024;
        let broken = |why: Violation| {
            End::Stopped(Status::Error, CodeError::new("WorkerError", why.to_string()))
        };
        match frame {
            Ok(FromWorker::Call { number, name, arguments }) => {
                self.calls.receive(number, Call { name, arguments }).err().map(exceeded)
            }
            Ok(FromWorker::Abandon { number }) => {
                self.calls.abandon(number);
                None
            }
            Ok(FromWorker::Service { .. }) if self.services.len() >= MAX_SERVICES => {
                Some(broken(Violation::Malformed))
            }
            Ok(FromWorker::Service { number, service }) => {
                let answer = self.worker.serve(service);
                self.services.push_back(answer.map(move |answer| (number, answer)).boxed());
                None
            }
            Ok(FromWorker::Exiting) => {
                self.exiting = true;
                None
            }
            Err(Violation::Closed) if self.report.is_some() => self.report.take(),
            Ok(FromWorker::Done(result)) => Some(End::Reported(Status::Ok, result, None)),
            Ok(FromWorker::Failed(error)) => Some(End::Reported(Status::Error, None, Some(error))),
            Ok(FromWorker::Exceeded(error)) => {
                Some(End::Reported(Status::LimitExceeded, None, Some(error)))
            }
            Err(Violation::Closed) => Some(End::Vanished),
            Err(large @ Violation::TooLarge(_)) => Some(exceeded(large.to_string())),
            Err(other) => Some(broken(other)),
        }
    }

    async fn start_call(&mut self) {
        let Some(ruled) = self.calls.rule(self.worker).await else { return };
        let approved = match self.calls.question(&ruled) {
            Some(question) => Some(self.ask(question).await),
            None => None,
        };
        self.calls.start(self.worker, ruled, approved);
        if self.job.ruling.reviews_calls() {
            self.job.case.policies.replenish();
        }
    }

    /// While a person decides, the worker and the clock stand still.
    async fn ask(&mut self, question: ApprovalRequest) -> bool {
        let Job { shared, host, cancel, .. } = *self.job;
        let since = Instant::now();
        self.worker.process.pause(true);
        self.catch_up(false).await;
        let mut answer = pin!(ask(shared, host, question, cancel));
        let approved = loop {
            tokio::select! {
                approved = &mut answer => break approved,
                Some(finished) = self.calls.finished() => self.calls.answer(self.worker, finished),
            }
        };
        self.deadline += since.elapsed();
        self.worker.process.pause(false);
        approved
    }

    /// Takes in all that has been printed, and passes it on.
    async fn catch_up(&mut self, last: bool) {
        self.worker.stdout.read_left(&mut self.stdout.bytes).await;
        self.worker.stderr.read_left(&mut self.stderr.bytes).await;
        self.stdout.trim();
        self.stderr.trim();
        if self.streaming {
            let host = self.job.host;
            let passed_on = async {
                OptionFuture::from(self.passing_on.take()).await;
                OptionFuture::from(self.stdout.pass_on(host, last)).await;
                OptionFuture::from(self.stderr.pass_on(host, last)).await;
            };
            tokio::select! {
                biased;
                () = passed_on => {}
                () = self.job.cancel.cancelled() => {}
            }
        }
    }

    /// `None` for an exit that means success, as by `os._exit(0)`.
    async fn cause_of_death(&mut self) -> Option<CodeError> {
        let Ok(exit) = timeout(EXIT_PATIENCE, self.worker.process.exit()).await else {
            return Some(CodeError::new("WorkerError", Violation::Closed.to_string()));
        };
        match exit {
            Exit::Code(0) => None,
            Exit::Code(SHIM_FAILED) => Some(CodeError::new(
                "WorkerError",
                "the worker gave up, with status 70; see stderr",
            )),
            Exit::Code(code) => {
                Some(CodeError::new("SystemExit", format!("the code exited with status {code}")))
            }
            Exit::Signal(signal) => {
                let name = match signal {
                    6 => " (SIGABRT)",
                    9 => " (SIGKILL)",
                    11 => " (SIGSEGV)",
                    _ => "",
                };
                Some(CodeError::new(
                    "WorkerCrash",
                    format!("the worker was killed by signal {signal}{name}"),
                ))
            }
        }
    }
}

pub fn cancellation() -> CodeError {
    CodeError::new("Cancelled", "the run was cancelled")
}

fn late(limit: Duration) -> CodeError {
    let seconds = limit.as_secs_f64();
    CodeError::new("TimeoutError", format!("the code ran past its time limit of {seconds} seconds"))
}

fn exceeded(limit: String) -> End {
    End::Stopped(Status::LimitExceeded, CodeError::new("LimitExceeded", limit))
}
