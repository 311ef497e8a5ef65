//! Watches over a worker while it runs code: its frames, its output, its tools and the clock.

mod waiting;

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::approval::Questioner;
use super::calls::{Authority, Calls};
use super::ending::{self, End};
use super::examination::Examined;
use super::output::Printed;
use super::request::Stream;
use super::screening::Screening;
use crate::capacity::{Hold, Place};
use crate::json::Json;
use crate::offload;
use crate::outcome::{CodeError, Outcome, Reply, Status};
use crate::policy::{Call, CallHistory};
use crate::worker::{FromWorker, Lease, Service, ToWorker, Violation, Worker};

/// Most runs end before this, and so need nobody to watch their pipes.
const FIRST_LOOK: Duration = Duration::from_millis(1);
/// Between tool calls a lone run polls for this long before it sleeps, since waking a sleeping core
/// takes longer than most calls.
const ALERT: Duration = Duration::from_micros(300);
/// How often threads and scratch space are measured.
const LOOK_PERIOD: Duration = Duration::from_millis(50);
/// For a worker whose channel has closed to end by itself, and so tell why.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);
/// For code that was interrupted to stop. It is interrupted again halfway.
const GRACE: Duration = Duration::from_secs(1);
/// The shim has one request open for each thread.
const MAX_SERVICES: usize = 1024;

/// What a run has been granted, and is held to.
pub struct Job<'a> {
    pub authority: Authority<'a>,
    pub cancel: &'a CancellationToken,
    pub timeout: Duration,
    pub streaming: bool,
    pub history: Option<&'a mut CallHistory>,
    /// Absent for a session's ending, which does not queue.
    pub place: Option<&'a mut Place>,
    pub hold: &'a mut Hold,
    /// What `hold` covers already.
    pub held_bytes: usize,
}

pub struct Supervisor<'a> {
    job: Job<'a>,
    worker: &'a mut Lease,
    calls: Calls<'a>,
    questioner: Questioner<'a>,
    stdout: Printed,
    stderr: Printed,
    /// Present if the streams are held back for filters, with whether the host wants them then.
    held_back: Option<(Screening, bool)>,
    /// Output that the host is still taking.
    passing_on: Option<BoxFuture<'static, ()>>,
    /// Answers to the worker's own requests, in order.
    services: FuturesOrdered<BoxFuture<'static, (u32, Json)>>,
    deadline: Instant,
    /// The interpreter will exit after its report, which is kept here until it has.
    is_exiting: bool,
    report: Option<End>,
    /// The code has been interrupted, and may call no more tools.
    is_stopping: bool,
    /// Present while the worker has been asked whether it is idle.
    probe: Option<Probe>,
    /// The time that its code has had, as of an instant since which it has been running.
    used: (Duration, Instant),
}

struct Probe {
    /// The answers that the code had been given by then.
    answers: usize,
    /// The number of the worker's report, once that has come.
    idle: Option<u32>,
}

impl<'a> Supervisor<'a> {
    pub fn new(mut job: Job<'a>, worker: &'a mut Lease) -> Self {
        let (limits, host) = (&job.authority.profile.limits, job.authority.host);
        let guards = job.authority.outcome_screening().filter(|it| it.screen.guards_outcome());
        let held_back = guards.map(|screening| (screening, std::mem::take(&mut job.streaming)));
        let room = |limit| if held_back.is_some() { Screening::room_for(limit) } else { limit };
        // Code that is run again has as long as it took to come back to where it was.
        let earlier =
            job.authority.pause.map(|it| it.journal().standing.clone()).unwrap_or_default();
        earlier.filtered.iter().for_each(|finding| job.authority.found.add(finding));
        let earlier =
            Duration::try_from_secs_f64(earlier.seconds).unwrap_or_default().min(job.timeout);
        Self {
            worker,
            probe: None,
            used: (Duration::ZERO, Instant::now()),
            calls: Calls::new(job.authority, job.history.take()),
            questioner: Questioner::new(
                host,
                job.authority.desk,
                job.authority.witness,
                job.cancel,
                limits.approval_timeout_seconds,
            ),
            stdout: Printed::new(Stream::Stdout, room(limits.stdout_bytes)),
            stderr: Printed::new(Stream::Stderr, room(limits.stderr_bytes)),
            held_back,
            passing_on: None,
            services: FuturesOrdered::new(),
            deadline: Instant::now() + job.timeout + earlier,
            is_exiting: false,
            report: None,
            is_stopping: false,
            job,
        }
    }

    /// Waits for the end, and fills in everything but the files. Returns the memory that the run
    /// now holds, and whether the worker could take more code.
    pub async fn finish(mut self, outcome: &mut Outcome) -> (usize, bool) {
        let mut end = self.watch().await;
        let mut is_dead = !matches!(end, End::Reported(..));
        if let End::Stopped(Status::Timeout | Status::Cancelled, error) = &mut end {
            let last = self.interrupt().await;
            is_dead = !matches!(last, Some(End::Reported(..)));
            if let Some(End::Reported(_, _, Some(raised))) = self.report.take().or(last) {
                ending::locate(error, raised);
            }
        }
        let survives = !is_dead && !self.is_exiting;
        (outcome.status, outcome.result, outcome.error) = match end {
            End::Reported(Status::Ok, result, _) if self.is_exiting => self.by_exit(result).await,
            End::Reported(status, result, error) => (status, result, error),
            End::Stopped(status, error) => (status, None, Some(error)),
            End::Vanished => self.by_exit(None).await,
        };
        if is_dead {
            self.worker.process.kill();
            self.worker.process.ended().await;
        }
        self.read_left().await;
        let bytes = self.bytes() + outcome.result.as_ref().map_or(0, |it| 2 * it.as_str().len());
        if let Some((screening, streaming)) = self.held_back.take() {
            let limits = &self.job.authority.profile.limits;
            screening.stream(&mut self.stdout, limits.stdout_bytes).await;
            screening.stream(&mut self.stderr, limits.stderr_bytes).await;
            self.job.streaming = streaming;
        }
        outcome.stdout_truncated = self.stdout.close();
        outcome.stderr_truncated = self.stderr.close();
        self.pass_on_left().await;
        (outcome.stdout, outcome.stderr) = (self.stdout.take(), self.stderr.take());
        self.calls.conclude(outcome);
        (bytes, survives)
    }

    /// Asks the code to stop, as a notebook does. `None` if it does not.
    async fn interrupt(&mut self) -> Option<End> {
        self.is_stopping = true;
        let attempts = if self.is_exiting { 0 } else { 2 };
        for _ in 0..attempts {
            self.worker.process.interrupt().then_some(())?;
            self.deadline = Instant::now() + GRACE / 2;
            match self.watch().await {
                End::Stopped(Status::Timeout, _) => {}
                end => return Some(end),
            }
        }
        None
    }

    /// The status of a run whose worker has closed its channel.
    async fn by_exit(&mut self, result: Option<Json>) -> (Status, Option<Json>, Option<CodeError>) {
        let exit = timeout(EXIT_PATIENCE, self.worker.process.exit()).await;
        let error = ending::cause_of_death(exit.ok());
        (if error.is_some() { Status::Error } else { Status::Ok }, result, error)
    }

    fn bytes(&self) -> usize {
        let printed = self.stdout.bytes() + self.stderr.bytes();
        let result = match &self.report {
            Some(End::Reported(_, Some(result), _)) => 2 * result.as_str().len(),
            _ => 0,
        };
        self.job.held_bytes + printed + result + self.calls.bytes() + self.worker.channel.bytes()
    }

    async fn watch(&mut self) -> End {
        let Job { cancel, streaming, authority: Authority { host, ruled, pause, .. }, .. } =
            self.job;
        let mut cancelled = pin!(cancel.cancelled());
        let mut look = pin!(sleep_until(self.deadline.min(Instant::now() + FIRST_LOOK)));
        let mut measuring: Option<BoxFuture<Option<String>>> = None;
        let mut looked = false;
        let uses_tools = ruled.judge.program.calls_tools();
        let mut alert_until = None;
        loop {
            if let Some(pause) = pause.filter(|_| !self.is_stopping)
                && let Err(end) = self.follow_pause(pause).await
            {
                return end;
            }
            let is_alone = || self.job.place.as_ref().is_some_and(|place| place.is_alone());
            let alert = (uses_tools || self.calls.any()) && is_alone() && {
                let now = Instant::now();
                now < *alert_until.get_or_insert(now + ALERT)
            };
            // Without the memory, nothing more is read, and the worker soon has to wait as well.
            let needed = self.bytes();
            let has_room = self.job.hold.try_resize(needed);
            if self.is_stopping {
                // Only the main thread is interrupted, and it may be waiting for another's call.
                self.calls.refuse_all(&mut self.worker.channel);
            }
            let can_start =
                has_room && !self.is_stopping && self.calls.can_start(&self.worker.channel);
            if streaming && self.passing_on.is_none() {
                self.passing_on = self.stderr.pass_on(host).or_else(|| self.stdout.pass_on(host));
            }
            let reading = has_room && (looked || streaming) && self.passing_on.is_none();
            let Worker { channel, stdout, stderr, .. } = &mut **self.worker;
            let is_drained = channel.backlog() == 0;
            tokio::select! {
                biased;
                () = &mut cancelled, if !self.is_stopping => return End::cancelled(),
                () = &mut look => {
                    let now = Instant::now();
                    if now >= self.deadline {
                        return End::late(self.job.timeout, has_room);
                    }
                    if !looked {
                        self.job.authority.profile.workers.pool.refill();
                    } else if measuring.is_none() {
                        measuring = Some(self.worker.overuse().boxed());
                    }
                    looked = true;
                    look.as_mut().reset(self.deadline.min(now + LOOK_PERIOD));
                }
                Some(overuse) = OptionFuture::from(measuring.as_mut()) => match overuse {
                    Some(limit) => return End::exceeded(limit),
                    None => measuring = None,
                },
                () = self.job.hold.resize(needed), if !has_room => {}
                Some(progress) = self.calls.progress() => self.calls.answer(channel, progress),
                () = tokio::task::consume_budget(), if can_start => {
                    if let Err(end) = self.start_call().await {
                        return end;
                    }
                }
                Some((number, answer)) = self.services.next(), if is_drained => {
                    channel.send_json(ToWorker::Answer, number, answer);
                }
                Some(()) = OptionFuture::from(self.passing_on.as_mut()) => self.passing_on = None,
                frame = channel.next_change(), if has_room => {
                    if let Some(end) = frame.and_then(|frame| self.take(frame)) {
                        return end;
                    }
                }
                open = stderr.read(&mut self.stderr.unread), if reading && self.stderr.open => {
                    digest(&mut self.stderr, open).await;
                }
                open = stdout.read(&mut self.stdout.unread), if reading && self.stdout.open => {
                    digest(&mut self.stdout, open).await;
                }
                () = tokio::task::yield_now(), if alert => {
                    std::thread::yield_now();
                    continue;
                }
            }
            alert_until = None;
        }
    }

    fn take(&mut self, frame: Result<FromWorker, Violation>) -> Option<End> {
        let report = match frame {
            Ok(FromWorker::Call { number, name, arguments }) => {
                return self.calls.receive(number, Call { name, arguments }).err();
            }
            Ok(FromWorker::Readings(readings)) => {
                if let Some(pause) = self.job.authority.pause {
                    pause.journal().read_clocks(readings);
                }
                return None;
            }
            Ok(FromWorker::Idle { number }) => {
                match &mut self.probe {
                    Some(Probe { idle: idle @ None, .. }) if !self.is_stopping => {
                        *idle = Some(number)
                    }
                    _ => self.worker.channel.send(ToWorker::Answer, number, "null"),
                }
                return None;
            }
            Ok(FromWorker::Abandon { number }) => {
                self.calls.abandon(number);
                return None;
            }
            Ok(FromWorker::Service { .. }) if self.services.len() >= MAX_SERVICES => {
                return Some(End::broken(Violation::Malformed));
            }
            Ok(FromWorker::Service { number, service }) => {
                let answer = match service {
                    Service::Tool { name } => {
                        let toolbox = self.job.authority.ruled.toolbox.clone();
                        offload::run(move || toolbox.offer.answer(name.as_deref())).left_future()
                    }
                    other => self.worker.serve(other).right_future(),
                };
                self.services.push_back(answer.map(move |answer| (number, answer)).boxed());
                return None;
            }
            Ok(FromWorker::Snapshot(_)) => return Some(End::broken(Violation::Malformed)),
            Ok(FromWorker::Exiting) => {
                self.is_exiting = true;
                return None;
            }
            Ok(FromWorker::Done(result)) => End::Reported(Status::Ok, result, None),
            Ok(FromWorker::Failed(error)) => End::Reported(Status::Error, None, Some(error)),
            Ok(FromWorker::Exceeded(error)) => {
                End::Reported(Status::LimitExceeded, None, Some(error))
            }
            Err(Violation::Closed) => return self.report.take().or(Some(End::Vanished)),
            Err(large @ Violation::TooLarge(_)) => return Some(End::exceeded(large.to_string())),
            Err(other) => return Some(End::broken(other)),
        };
        self.report = Some(report);
        self.report.take_if(|_| !self.is_exiting)
    }

    /// The error ends the run.
    async fn start_call(&mut self) -> Result<(), End> {
        let pause = self.job.authority.pause;
        if pause.is_some_and(|pause| self.calls.recall(pause)) {
            return Ok(());
        }
        let needed = self.bytes() + self.calls.working_bytes();
        let examining = async {
            self.job.hold.resize(needed).await;
            self.calls.examine().await
        };
        let mut examined = tokio::select! {
            biased;
            examined = examining => examined,
            () = self.job.cancel.cancelled() => return Err(End::cancelled()),
            () = async { sleep_until(self.deadline).await } => {
                return Err(End::late(self.job.timeout, true));
            }
        };
        self.calls.remember(&examined);
        if let Examined::Open(ruling) = examined {
            if let Some(pause) = pause {
                self.calls.hold(pause, &ruling).await;
                return Ok(());
            }
            let reply = match self.questioner.can_be_asked() {
                true => Some(self.ask(&ruling).await),
                false => None,
            };
            let is_wanted = !self.job.cancel.is_cancelled();
            let reply = reply.map(|reply| if is_wanted { reply } else { Reply::Cancelled });
            examined = self.calls.answered(ruling, reply).await;
            self.calls.remember(&examined);
        }
        if let Some(pause) = pause.filter(|_| !self.job.cancel.is_cancelled()) {
            self.calls.note(pause, &examined);
            pause.write().await.map_err(End::from)?;
        }
        let known = match examined {
            _ if self.job.cancel.is_cancelled() => return Err(End::cancelled()),
            Examined::PastLimit(limit) => return Err(End::exceeded(limit)),
            Examined::Unfit(status, problem) => Some((status, Err(problem))),
            Examined::Found(stubs) => Some((Status::Ok, Ok(stubs))),
            Examined::Decided(_, refusal) => refusal.map(|(status, why)| (status, Err(why))),
            Examined::Open(_) => unreachable!("an answer decides"),
        };
        self.calls.start(&mut self.worker.channel, known);
        self.calls.prepare_for_next();
        Ok(())
    }

    /// Takes in all that has been printed.
    async fn read_left(&mut self) {
        self.worker.stdout.read_left(&mut self.stdout.unread).await;
        self.worker.stderr.read_left(&mut self.stderr.unread).await;
        self.stdout.digest();
        self.stderr.digest();
    }

    async fn pass_on_left(&mut self) {
        let Job { streaming: true, cancel, authority, .. } = self.job else { return };
        let passed_on = async {
            OptionFuture::from(self.passing_on.take()).await;
            for printed in [&mut self.stdout, &mut self.stderr] {
                while OptionFuture::from(printed.pass_on(authority.host)).await.is_some() {}
            }
        };
        tokio::select! {
            biased;
            () = passed_on => {}
            () = cancel.cancelled() => {}
        }
    }
}

async fn digest(printed: &mut Printed, open: bool) {
    printed.open = open;
    printed.digest();
    // A flood of output must leave other runs, and the clock, their turn.
    tokio::task::yield_now().await;
}
