//! Counters for Prometheus. No label comes from code or from a caller, and each set is bounded.

use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::outcome::{Finding, Outcome, Status};

/// A policy can invent rule ids; past this many series, further ones count as `other`.
const MAX_RULES: usize = 512;
const MAX_LABEL_CHARS: usize = 80;
const SECONDS: [f64; 15] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0,
    120.0,
];

type Labelled = Family<[(&'static str, &'static str); 1], Counter>;
type ByRule = Family<[(&'static str, String); 2], Counter>;

/// The process's metrics.
pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

/// Everything that `/metrics` reports.
pub struct Metrics {
    registry: Registry,
    runs: Labelled,
    durations: Histogram,
    refusals: Labelled,
    denials: ByRule,
    monitored: ByRule,
    rules_seen: AtomicUsize,
    tool_calls: Labelled,
    spare_workers: Gauge,
    template_restarts: Counter,
    reloads: Counter,
    reload_failures: Counter,
    last_reload_ok: Gauge,
    dropped_log_lines: Counter,
}

/// One unit of a gauge.
pub struct Counted(Gauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("codeward");
        let durations = Histogram::new(SECONDS);
        registry.register("run_duration_seconds", "From request to outcome", durations.clone());
        let all = &mut registry;
        let metrics = Self {
            runs: add(all, "runs", "Finished runs"),
            refusals: add(all, "runs_refused", "Requests that got an error and no outcome"),
            denials: add(all, "denials", "Runs in which a rule denied the code or a tool call"),
            monitored: add(all, "monitored_findings", "Runs in which a monitored rule fired"),
            tool_calls: add(all, "tool_calls", "Tool calls of finished runs"),
            spare_workers: add(all, "spare_workers", "Workers that wait for a run"),
            template_restarts: add(all, "template_restarts", "Templates that died"),
            reloads: add(all, "reloads", "Policy sets swapped in"),
            reload_failures: add(all, "reload_failures", "Policy sets that failed to load"),
            last_reload_ok: add(all, "last_reload_ok", "0 while the files on disk fail to load"),
            dropped_log_lines: add(all, "dropped_log_lines", "Lines that standard error refused"),
            rules_seen: AtomicUsize::new(0),
            durations,
            registry,
        };
        metrics.last_reload_ok.set(1);
        // A series that starts at zero gives `rate()` its first increase.
        use Status::*;
        for status in [Ok, Error, Denied, NotApproved, Timeout, LimitExceeded, Cancelled] {
            metrics.runs.get_or_create_owned(&[("status", status.as_str())]);
        }
        metrics
    }

    /// Counts a run that has an outcome.
    pub fn run_finished(&self, outcome: &Outcome, duration: Duration) {
        self.runs.get_or_create(&[("status", outcome.status.as_str())]).inc();
        self.durations.observe(duration.as_secs_f64());
        for call in &outcome.tool_calls {
            self.tool_calls.get_or_create(&[("status", call.status.as_str())]).inc();
        }
        let mut fired = rustc_hash::FxHashSet::default();
        for finding in &outcome.findings {
            if fired.insert((&finding.policy, &finding.rule)) {
                self.rule_fired(finding);
            }
        }
    }

    fn rule_fired(&self, finding: &Finding) {
        let family = if finding.enforced { &self.denials } else { &self.monitored };
        let mut labels = [("policy", label(&finding.policy)), ("rule", label(&finding.rule))];
        if family.get(&labels).is_none() && self.rules_seen.fetch_add(1, Relaxed) >= MAX_RULES {
            labels = [("policy", "other".into()), ("rule", "other".into())];
        }
        family.get_or_create(&labels).inc();
    }

    /// Counts a request that was turned away, such as for being `busy`.
    pub fn run_refused(&self, reason: &'static str) {
        self.refusals.get_or_create(&[("reason", reason)]).inc();
    }

    /// Counts a worker towards the depth of the pool, until the value is dropped.
    pub fn spare_worker(&self) -> Counted {
        self.spare_workers.inc();
        Counted(self.spare_workers.clone())
    }

    /// Counts a template that had to be replaced.
    pub fn template_restarted(&self) {
        self.template_restarts.inc();
    }

    /// Counts an attempt to swap the policies.
    pub fn reloaded(&self, ok: bool) {
        if ok { &self.reloads } else { &self.reload_failures }.inc();
        self.last_reload_ok.set(ok.into());
    }

    pub(super) fn log_line_dropped(&self) {
        self.dropped_log_lines.inc();
    }

    /// The OpenMetrics text format, which Prometheus scrapes.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("writing to a string cannot fail");
        text
    }
}

/// The encoder writes label values as they are, so a quote would forge a series.
fn label(text: &str) -> String {
    let plain = |c: char| if c.is_control() || c == '"' || c == '\\' { '_' } else { c };
    text.chars().take(MAX_LABEL_CHARS).map(plain).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denied(rules: impl IntoIterator<Item = String>) -> Outcome {
        let finding = |rule| {
            let fields = serde_json::json!({"policy": "team", "rule": rule, "message": "",
                "help": "", "line": 1, "column": 1, "enforced": true});
            serde_json::from_value(fields).unwrap()
        };
        let findings = rules.into_iter().map(finding).collect();
        Outcome { status: Status::Denied, findings, ..Outcome::default() }
    }

    #[test]
    fn a_rule_counts_once_for_each_run() {
        let metrics = Metrics::new();
        metrics.run_finished(&denied(["a\"}\n".into(), "a\"}\n".into()]), Duration::from_millis(2));
        metrics.reloaded(false);
        let text = metrics.render();
        for line in [
            r#"codeward_denials_total{policy="team",rule="a_}_"} 1"#,
            r#"codeward_runs_total{status="denied"} 1"#,
            r#"codeward_runs_total{status="ok"} 0"#,
            r#"codeward_run_duration_seconds_bucket{le="0.0025"} 1"#,
            "codeward_reload_failures_total 1",
            "codeward_last_reload_ok 0",
        ] {
            assert!(text.lines().any(|written| written == line), "{line} is not in {text}");
        }
    }

    #[test]
    fn invented_rules_cannot_grow_the_series_without_bound() {
        let metrics = Metrics::new();
        metrics.run_finished(&denied((0..MAX_RULES + 9).map(|n| n.to_string())), Duration::ZERO);
        assert_eq!(metrics.render().matches("codeward_denials_total").count(), MAX_RULES + 1);
        assert!(metrics.render().contains(r#"{policy="other",rule="other"} 9"#));
    }
}
