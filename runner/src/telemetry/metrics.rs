//! Counters for Prometheus. No label comes from code or from a caller, and each family is bounded.

use std::borrow::Cow;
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

/// A policy can invent rule ids, and a client tool names. Past this many series in one family,
/// further ones count as `other`.
const MAX_SERIES: usize = 2048;
const MAX_LABEL_CHARS: usize = 80;
const SECONDS: [f64; 15] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0,
    120.0,
];

type Label = (&'static str, Cow<'static, str>);

/// A family of counters with at most [`MAX_SERIES`] sets of names.
#[derive(Default)]
struct Counters {
    family: Family<Vec<Label>, Counter>,
    series: AtomicUsize,
}

impl Counters {
    /// `fixed` has values from this crate, and `names` from elsewhere. An absent name is left out.
    fn add(
        &self,
        amount: u64,
        fixed: &[(&'static str, &'static str)],
        names: &[(&'static str, Option<&str>)],
    ) {
        let labels = |value: fn(&str) -> Cow<'static, str>| -> Vec<Label> {
            let names = names.iter().filter_map(|(key, name)| Some((*key, value((*name)?))));
            names.chain(fixed.iter().map(|(key, value)| (*key, Cow::Borrowed(*value)))).collect()
        };
        let mut wanted = labels(|name| label(name).into());
        if let Some(counter) = self.family.get(&wanted) {
            counter.inc_by(amount);
            return;
        }
        if self.series.fetch_add(1, Relaxed) >= MAX_SERIES {
            wanted = labels(|_| "other".into());
        }
        self.family.get_or_create(&wanted).inc_by(amount);
    }
}

/// The process's metrics.
pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

/// Everything that `/metrics` reports.
pub struct Metrics {
    registry: Registry,
    runs: Counters,
    durations: Histogram,
    refusals: Counters,
    denials: Counters,
    monitored: Counters,
    tool_calls: Counters,
    approvals: Counters,
    spare_workers: Gauge,
    template_restarts: Counter,
    reloads: Counter,
    reload_failures: Counter,
    last_reload_ok: Gauge,
    dropped_log_lines: Counter,
    spans_ended: Counter,
    spans_exported: Counter,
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
        fn counters(registry: &mut Registry, name: &str, help: &str) -> Counters {
            Counters { family: add(registry, name, help), ..Counters::default() }
        }
        let mut registry = Registry::with_prefix("codeward");
        let durations = Histogram::new(SECONDS);
        registry.register("run_duration_seconds", "From request to outcome", durations.clone());
        let all = &mut registry;
        let metrics = Self {
            runs: counters(all, "runs", "Finished runs"),
            refusals: counters(all, "runs_refused", "Requests that got an error and no outcome"),
            denials: counters(
                all,
                "denials",
                "Runs in which a rule denied the code or a tool call",
            ),
            monitored: counters(all, "monitored_findings", "Runs in which a monitored rule fired"),
            tool_calls: counters(all, "tool_calls", "Tool calls of finished runs"),
            approvals: counters(all, "approvals", "Questions that were put to a person"),
            spare_workers: add(all, "spare_workers", "Workers that wait for a run"),
            template_restarts: add(all, "template_restarts", "Templates that died"),
            reloads: add(all, "reloads", "Policy sets swapped in"),
            reload_failures: add(all, "reload_failures", "Policy sets that failed to load"),
            last_reload_ok: add(all, "last_reload_ok", "0 while the files on disk fail to load"),
            dropped_log_lines: add(all, "dropped_log_lines", "Lines that standard error refused"),
            spans_ended: add(all, "spans_ended", "Spans that were made for the collector"),
            spans_exported: add(all, "spans_exported", "Spans that the collector took"),
            durations,
            registry,
        };
        metrics.last_reload_ok.set(1);
        // A series that starts at zero gives `rate()` its first increase.
        use Status::*;
        for status in [Ok, Error, Denied, NotApproved, Timeout, LimitExceeded, Cancelled] {
            metrics.runs.add(0, &[("status", status.as_str())], &[]);
        }
        metrics
    }

    /// Counts a run that has an outcome. The top level of the configuration is no `profile`.
    pub fn run_finished(&self, profile: Option<&str>, outcome: &Outcome, duration: Duration) {
        self.runs.add(1, &[("status", outcome.status.as_str())], &[("profile", profile)]);
        self.durations.observe(duration.as_secs_f64());
        let mut fired = rustc_hash::FxHashSet::default();
        for Finding { policy, rule, enforced, .. } in &outcome.findings {
            if fired.insert((policy, rule)) {
                let counters = if *enforced { &self.denials } else { &self.monitored };
                let (policy, rule) = (Some(policy.as_str()), Some(rule.as_str()));
                counters.add(1, &[], &[("profile", profile), ("policy", policy), ("rule", rule)]);
            }
        }
    }

    /// Counts the calls of one tool that ended alike. A name that the code made up is no `tool`.
    pub fn tool_called(&self, profile: Option<&str>, tool: Option<&str>, status: Status, n: u64) {
        let names = [("profile", profile), ("tool", tool)];
        self.tool_calls.add(n, &[("status", status.as_str())], &names);
    }

    /// Counts a question about a run, or about a call of `tool`.
    pub fn approval_asked(&self, profile: Option<&str>, tool: Option<&str>, answer: &'static str) {
        self.approvals.add(1, &[("answer", answer)], &[("profile", profile), ("tool", tool)]);
    }

    /// Counts a request that was turned away, such as for being `busy`.
    pub fn run_refused(&self, reason: &'static str) {
        self.refusals.add(1, &[("reason", reason)], &[]);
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

    pub(super) fn span_ended(&self) {
        self.spans_ended.inc();
    }

    pub(super) fn spans_exported(&self, count: usize) {
        self.spans_exported.inc_by(count as u64);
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
        metrics.run_finished(
            None,
            &denied(["a\"}\n".into(), "a\"}\n".into()]),
            Duration::from_millis(2),
        );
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
        metrics.run_finished(
            None,
            &denied((0..MAX_SERIES + 9).map(|n| n.to_string())),
            Duration::ZERO,
        );
        assert_eq!(metrics.render().matches("codeward_denials_total").count(), MAX_SERIES + 1);
        assert!(metrics.render().contains(r#"{policy="other",rule="other"} 9"#));
    }

    #[test]
    fn tools_past_the_bound_are_still_counted_by_status() {
        let metrics = Metrics::new();
        for n in 0..MAX_SERIES + 9 {
            metrics.tool_called(Some("team"), Some(&n.to_string()), Status::Ok, 2);
        }
        let text = metrics.render();
        assert_eq!(text.matches("codeward_tool_calls_total").count(), MAX_SERIES + 1);
        assert!(text.contains(r#"{profile="team",tool="0",status="ok"} 2"#));
        assert!(text.contains(r#"{profile="other",tool="other",status="ok"} 18"#));
    }
}
