//! Which of these templates there are: starting, choosing and ending them.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::{OptionFuture, join_all};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::packages::Packages;
use super::stamps::Stamps;
use crate::descriptors::WARM_SPARES;
use crate::worker::pool::fonts;
use crate::worker::pool::launcher::Launcher;
use crate::worker::pool::spares::Spares;
use crate::worker::pool::warmth::{HEAVY, Imports, LIGHT};

/// A template gives way to another only after this long unused, so that no mix of programs keeps
/// the runner importing.
const PROTECTED: Duration = Duration::from_secs(60);
/// While this many sets of packages have failed to start, no other is tried.
const MOST_FAILURES: usize = 16;
/// A lone wish waits for all of these steps, and one that another has followed waits for one.
const DELAY_STEPS: usize = 10;
const DELAY_STEP: Duration = Duration::from_millis(100);
/// How often to look for templates to end, while there are any.
const SWEEP: Duration = Duration::from_secs(1);

/// These tell the listed packages where to find modules, settings and programs. A template would
/// look there unconfined, and might find what a run may not read, or what an earlier run wrote.
const PLACES: &[&str] = &[
    "HOME",
    "MATPLOTLIBRC",
    "MPLCONFIGDIR",
    "PATH",
    "PLOTLY_DIR",
    "PYTHONPATH",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
];

/// The templates that programs have called for. No run waits for one to start.
pub struct Warm {
    /// The usual template, which these are like in all else.
    usual: Arc<Launcher>,
    most: usize,
    preloaded: Packages,
    idle: Duration,
    state: Mutex<State>,
    wished: Notify,
    stopping: CancellationToken,
    /// Held while a template is being started or ended.
    tending: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    templates: Vec<Template>,
    /// Each is tried again only once it has been forgotten, or the installation has changed.
    failures: Vec<Attempt>,
    /// What recent programs found no exact template for, newest last.
    wishes: Vec<Packages>,
    /// More than one program has wished, so yet more are likely.
    is_urgent: bool,
}

struct Attempt {
    packages: Packages,
    /// From before the import. `None` once they have been seen to differ.
    stamps: Option<Stamps>,
    last_used: Instant,
}

struct Template {
    attempt: Attempt,
    /// Workers die with their template, so each one in use holds this too.
    spares: Arc<Spares>,
}

impl Warm {
    /// At most `most` templates, or none where the configuration rules them out.
    pub fn new(usual: Arc<Launcher>, most: usize) -> Self {
        let settings = &usual.settings;
        // Each template would hold another copy of a module of unknown size.
        let preloaded = Packages::named(&settings.config.preload);
        let names_a_place = PLACES.iter().any(|name| settings.variables.contains_key(*name));
        Self {
            most: if usual.forks() && preloaded.is_some() && !names_a_place { most } else { 0 },
            preloaded: preloaded.unwrap_or_default(),
            idle: Duration::from_secs_f64(settings.config.limits.session_idle_seconds),
            usual,
            state: Mutex::default(),
            wished: Notify::new(),
            stopping: CancellationToken::new(),
            tending: tokio::sync::Mutex::default(),
        }
    }

    /// The template that has the most of `wanted`, and nothing else. It lasts for as long as this
    /// is held.
    pub fn choose(&self, wanted: Packages) -> Option<Arc<Spares>> {
        let templates = &mut self.lock().templates;
        let mut fitting = templates.iter_mut().filter(|it| it.attempt.packages.is_within(wanted));
        let best = fitting.find_map(|it| self.is_in_service(it).then_some(it))?;
        best.attempt.last_used = Instant::now();
        Some(best.spares.clone())
    }

    /// Notes that a program which opened with `packages` has ended.
    pub fn wish_for(&self, packages: Packages) {
        if self.most == 0 || packages.is_within(self.preloaded) {
            return;
        }
        let state = &mut *self.lock();
        if !state.has(packages) {
            state.is_urgent |= !state.wishes.is_empty();
            state.wishes.retain(|wish| *wish != packages);
            state.wishes.push(packages);
            state.wishes.drain(..state.wishes.len().saturating_sub(self.most));
            self.wished.notify_one();
        }
    }

    /// Starts workers in place of those taken.
    pub fn refill(&self) {
        let state = self.lock();
        state.templates.iter().filter(|it| it.is_usable()).for_each(|it| it.spares.refill());
    }

    /// Starts and ends templates, one at a time, until it is stopped.
    pub async fn maintain(&self) {
        let _tending = self.tending.lock().await;
        while self.stopping.run_until_cancelled(self.next_round()).await.is_some() {
            self.sweep().await;
            let wishes = {
                let state = &mut *self.lock();
                state.is_urgent = false;
                std::mem::take(&mut state.wishes)
            };
            for wish in wishes.into_iter().rev() {
                self.grant(wish).await;
            }
        }
    }

    /// Waits until there is a template to sweep or a wish to grant. A runner that is closed soon
    /// after its only run has then imported nothing in vain.
    async fn next_round(&self) {
        let has_any = !self.lock().templates.is_empty();
        tokio::select! {
            () = self.wished.notified() => {}
            () = tokio::time::sleep(SWEEP), if has_any => {}
        }
        for _ in 0..DELAY_STEPS {
            tokio::time::sleep(DELAY_STEP).await;
            let state = self.lock();
            if state.is_urgent || state.wishes.is_empty() {
                break;
            }
        }
    }

    /// Ends every template, and waits until they are gone.
    pub async fn stop(&self) {
        self.stopping.cancel();
        let _tending = self.tending.lock().await;
        let templates = std::mem::take(&mut self.lock().templates);
        join_all(templates.iter().map(|template| template.spares.stop())).await;
    }

    /// Starts a template for `wish`, or failing that for most of it. If there is room, another holds
    /// what it shares with an earlier one, since the next program is likely to want that much too.
    async fn grant(&self, wish: Packages) {
        let shared = {
            let state = self.lock();
            let each = state.templates.iter().map(|it| it.attempt.packages.shared_with(wish));
            each.filter(|shared| *shared != wish).max_by_key(|shared| shared.count())
        };
        self.add(wish, PROTECTED).await;
        if self.lock().failures.iter().any(|failure| failure.packages == wish) {
            self.add(wish.without_last(), PROTECTED).await;
        } else if let Some(shared) = shared {
            self.add(shared, Duration::MAX).await;
        }
    }

    /// For lack of room, it takes the place of a template that has been `unused` for so long.
    async fn add(&self, packages: Packages, unused: Duration) {
        let stamps = Stamps::of(packages, &self.usual.interpreter);
        if stamps.is_none() || !self.is_worth_trying(packages) || !self.make_room(unused).await {
            return;
        }
        let Some(started) = self.stopping.run_until_cancelled(self.start(packages)).await else {
            return;
        };
        let attempt = Attempt { packages, stamps, last_used: Instant::now() };
        let (mut state, names) = (self.lock(), Vec::from_iter(packages.names()).join(", "));
        match started {
            Ok(spares) => {
                state.templates.push(Template { attempt, spares: spares.into() });
                state.templates.sort_by_key(|it| Reverse(it.attempt.packages.count()));
                tracing::debug!("a warm template has started for {names}");
            }
            Err(error) => {
                state.failures.push(attempt);
                tracing::debug!("no warm template can start for {names}: {error:#}");
            }
        }
    }

    async fn start(&self, packages: Packages) -> Result<Spares> {
        let draws = packages.names().any(|name| name == "matplotlib");
        let fonts =
            OptionFuture::from(draws.then(|| fonts::list(&self.usual))).await.transpose()?;
        let (common, packages) = ([LIGHT, HEAVY].concat(), packages.names().collect());
        let imports = Imports { common, packages, fonts };
        Spares::start(self.usual.another(imports).await?, WARM_SPARES).await
    }

    fn is_worth_trying(&self, packages: Packages) -> bool {
        let state = &mut *self.lock();
        let failures = &mut state.failures;
        failures.retain_mut(|it| it.last_used.elapsed() < self.idle && self.is_current(it));
        !packages.is_within(self.preloaded)
            && failures.len() < MOST_FAILURES
            && !failures.iter().any(|failure| failure.packages == packages)
            && !state.has(packages)
    }

    async fn make_room(&self, unused: Duration) -> bool {
        self.sweep().await;
        let oldest = {
            let templates = &mut self.lock().templates;
            if templates.len() < self.most {
                return true;
            }
            let free = templates.iter().enumerate().filter(|(_, it)| it.is_unused_for(unused));
            let at = free.min_by_key(|(_, it)| it.attempt.last_used).map(|(at, _)| at);
            at.map(|at| templates.remove(at))
        };
        OptionFuture::from(oldest.as_ref().map(|it| it.spares.stop())).await.is_some()
    }

    /// Ends those that are idle or out of date, once no run or session has a worker of theirs.
    async fn sweep(&self) {
        let is_over = |template: &mut Template| {
            template.is_unused_for(if template.is_usable() { self.idle } else { Duration::ZERO })
        };
        let over = Vec::from_iter(self.lock().templates.extract_if(.., is_over));
        join_all(over.iter().map(|template| template.spares.stop())).await;
    }

    fn is_in_service(&self, template: &mut Template) -> bool {
        template.is_usable() && self.is_current(&mut template.attempt)
    }

    fn is_current(&self, attempt: &mut Attempt) -> bool {
        let now = Stamps::of(attempt.packages, &self.usual.interpreter);
        attempt.stamps.take_if(|then| now.as_ref() != Some(then));
        attempt.stamps.is_some()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("not poisoned")
    }
}

impl State {
    fn has(&self, packages: Packages) -> bool {
        self.templates.iter().any(|it| it.attempt.packages == packages && it.is_usable())
    }
}

impl Template {
    fn is_usable(&self) -> bool {
        self.attempt.stamps.is_some() && self.spares.launcher.is_ready()
    }

    fn is_unused_for(&self, time: Duration) -> bool {
        Arc::strong_count(&self.spares) == 1 && self.attempt.last_used.elapsed() >= time
    }
}
