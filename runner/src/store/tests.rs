use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicUsize};

use anyhow::Result;
use proptest::prelude::*;
use proptest::test_runner::{Config as Settings, RngSeed};
use tempfile::TempDir;

use super::connection::{Connection, Deadlock, Dialect, Value};
use super::ledger::SLOTS;
use super::sqlite::Sqlite;
use super::{Ledger, Receipt, Store};
use crate::config::{self, Location};
use crate::policy::{Account, Amount, Decision, Ruling};

/// SQLite, with a clock and faults that a test sets.
struct Rigged(Sqlite, Arc<Rig>);

#[derive(Default)]
struct Rig {
    now: AtomicI64,
    deadlocks: AtomicUsize,
    /// Commits of charges that succeed, and yet report a failure.
    lost_answers: AtomicUsize,
    opened: AtomicUsize,
}

fn use_one(left: &AtomicUsize) -> bool {
    left.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
}

impl Connection for Rigged {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    fn begin(&mut self) -> Result<()> {
        self.0.begin()
    }

    fn lock(&mut self, _number: i64) -> Result<i64> {
        Ok(self.1.now.load(SeqCst))
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        self.0.has_table(name)
    }

    fn rows(&mut self, sql: &str, values: &[Value]) -> Result<Vec<super::connection::Row>> {
        if sql.contains("sum(") && use_one(&self.1.deadlocks) {
            return Err(Deadlock.into());
        }
        let answer = self.0.rows(sql, values)?;
        anyhow::ensure!(sql != "COMMIT" || !use_one(&self.1.lost_answers), "the answer was lost");
        Ok(answer)
    }
}

struct Bench {
    ledger: Ledger,
    store: Arc<Store>,
    rig: Arc<Rig>,
    _folder: TempDir,
}

impl Bench {
    fn new() -> Self {
        let (folder, rig) = (TempDir::new().unwrap(), Arc::new(Rig::default()));
        let (file, shared) = (folder.path().join("store.db"), rig.clone());
        let store = Arc::new(Store::over(1, move || {
            shared.opened.fetch_add(1, SeqCst);
            let mut sqlite = Sqlite::open(&file)?;
            sqlite.query("PRAGMA synchronous = OFF", &[])?;
            Ok(Rigged(sqlite, shared.clone()))
        }));
        Self { ledger: Ledger::new(store.clone()), store, rig, _folder: folder }
    }

    /// Decides as a rule does, and returns the total that it read unless it could read none.
    fn spend(&self, replaced: Receipt, charge: &Amount, limit: u64) -> (Option<u64>, Receipt) {
        let (ruling, receipt) = self.ledger.decide(replaced, |totals| {
            let mut ruling = Ruling::default();
            ruling.decision = Decision::Deny;
            if let Ok(millionths) = totals.total(&charge.account) {
                ruling.spending.read.push(Amount { millionths, ..charge.clone() });
                if millionths + charge.millionths <= limit {
                    (ruling.decision, ruling.spending.charges) =
                        (Decision::Allow, vec![charge.clone()]);
                }
            }
            ruling
        });
        (ruling.spending.read.first().map(|read| read.millionths), receipt)
    }

    fn charge(&self, charge: &Amount) -> (Option<u64>, Receipt) {
        self.spend(Receipt::default(), charge, u64::MAX)
    }

    fn rows(&self) -> i64 {
        let mut transaction = self.store.begin().unwrap();
        transaction
            .connection()
            .query("SELECT count(*) FROM codeward_charges", &[])
            .unwrap()
            .unwrap()
    }
}

fn amount(key: &str, window_seconds: u32, millionths: u64) -> Amount {
    let (policy, budget) = ("rules".into(), "refunds".into());
    Amount { account: Account { policy, budget, key: key.into(), window_seconds }, millionths }
}

#[derive(Clone, Debug)]
enum Step {
    Wait(i64),
    Spend(Amount),
    GiveBack(prop::sample::Index),
    DecideAgain(prop::sample::Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let key = prop::sample::select(&["a", "a\0", "'; --"][..]);
    let window = prop::sample::select(&[1, 60][..]);
    let step = prop_oneof![
        3 => prop_oneof![0..70i64, 990..1010i64, 59_000..60_100i64].prop_map(Step::Wait),
        8 => (key, window, 0..60u64).prop_map(|(key, window, it)| Step::Spend(amount(key, window, it))),
        1 => any::<prop::sample::Index>().prop_map(Step::GiveBack),
        1 => any::<prop::sample::Index>().prop_map(Step::DecideAgain),
    ];
    prop::collection::vec(step, 0..300)
}

proptest! {
    #![proptest_config(Settings { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Settings::default() })]

    /// The model is a list of every charge. One counts for its window, and less than a slot more.
    #[test]
    fn totals_are_those_of_a_list_of_charges(steps in steps()) {
        const LIMIT: u64 = 100;
        let bench = Bench::new();
        let mut model: Vec<(i64, Amount, Receipt)> = Vec::new();
        for step in steps {
            let (charge, replaced) = match step {
                Step::Wait(time) => { bench.rig.now.fetch_add(time, SeqCst); continue }
                Step::Spend(charge) => (charge, Receipt::default()),
                _ if model.is_empty() => continue,
                Step::GiveBack(which) => {
                    bench.ledger.give_back(model.remove(which.index(model.len())).2);
                    continue;
                }
                Step::DecideAgain(which) => {
                    let (_, charge, receipt) = model.remove(which.index(model.len()));
                    (charge, receipt)
                }
            };
            let now = bench.rig.now.load(SeqCst);
            let window = i64::from(charge.account.window_seconds) * 1000;
            let within = |span| -> u64 {
                let counted = model.iter().filter(|(at, it, _)| it.account == charge.account && now - at < span);
                counted.map(|(_, it, _)| it.millionths).sum()
            };
            let (total, receipt) = bench.spend(replaced, &charge, LIMIT);
            let (total, least, most) = (total.unwrap(), within(window), within(window + window / SLOTS - 1));
            prop_assert!((least..=most).contains(&total), "{total} is not in {least}..={most}");
            prop_assert!(least <= LIMIT);
            prop_assert_eq!(receipt.is_empty(), charge.millionths == 0 || total + charge.millionths > LIMIT);
            if !receipt.is_empty() {
                model.push((now, charge, receipt));
            }
        }
    }
}

#[test]
fn a_lone_charge_lapses_exactly_when_its_window_has_passed() {
    let (bench, day) = (Bench::new(), 86_400);
    let total_at = |now| {
        bench.rig.now.store(now, SeqCst);
        bench.charge(&amount("a", day, 0)).0
    };
    total_at(12_345);
    bench.charge(&amount("a", day, 7));
    assert_eq!((total_at(86_412_344), total_at(86_412_345)), (Some(7), Some(0)));
}

#[test]
fn rows_grow_with_neither_past_charges_nor_past_accounts() {
    let bench = Bench::new();
    for _ in 0..3 * SLOTS {
        bench.rig.now.fetch_add(20, SeqCst);
        bench.charge(&amount("busy", 60, 1));
    }
    assert!((SLOTS..=SLOTS + 1).contains(&bench.rows()));
    for key in 0..1000 {
        bench.rig.now.fetch_add(60_000, SeqCst);
        bench.charge(&amount(&key.to_string(), 1, 1));
    }
    assert!((1..100).contains(&bench.rows()));
}

#[test]
fn a_total_that_would_overflow_is_refused_and_the_account_stays_usable() {
    let (bench, most) = (Bench::new(), i64::MAX as u64);
    assert_eq!(bench.charge(&amount("a", 60, most)).0, Some(0));
    assert_eq!(bench.charge(&amount("a", 60, 1)).0, None);
    assert_eq!(bench.charge(&amount("a", 60, 0)).0, Some(most));
}

#[test]
fn a_deadlock_is_tried_again_and_gives_back_only_once() {
    let (bench, five) = (Bench::new(), amount("a", 60, 5));
    bench.charge(&five);
    let (_, receipt) = bench.charge(&five);
    bench.rig.deadlocks.store(2, SeqCst);
    assert_eq!(bench.spend(receipt, &five, 10).0, Some(5));
    bench.rig.deadlocks.store(3, SeqCst);
    assert_eq!(bench.charge(&five).0, None);
    assert_eq!(bench.charge(&five).0, Some(10));
}

#[test]
fn a_commit_in_doubt_denies_and_is_not_repeated() {
    let (bench, five) = (Bench::new(), amount("a", 60, 5));
    bench.charge(&five);
    bench.rig.lost_answers.store(1, SeqCst);
    let (total, receipt) = bench.charge(&five);
    assert!(total.is_none() && receipt.is_empty());
    assert_eq!(bench.charge(&five).0, Some(10));
}

#[test]
fn nothing_is_opened_until_a_total_is_read_and_then_only_once() {
    let bench = Bench::new();
    bench.ledger.give_back(Receipt::default());
    assert_eq!(bench.rig.opened.load(SeqCst), 0);
    bench.charge(&amount("a", 60, 1));
    bench.spend(Receipt::default(), &amount("a", 60, 1), 0);
    bench.charge(&amount("a", 60, 1));
    assert_eq!(bench.rig.opened.load(SeqCst), 1);
}

#[test]
fn a_store_that_is_down_is_not_tried_for_each_call() {
    let tries = Arc::new(AtomicUsize::new(0));
    let counted = tries.clone();
    let store = Arc::new(Store::over::<Sqlite>(1, move || {
        counted.fetch_add(1, SeqCst);
        anyhow::bail!("down")
    }));
    for _ in 0..1000 {
        assert_eq!(store.begin().err().unwrap().to_string(), "down");
    }
    assert!((1..100).contains(&tries.load(SeqCst)));
}

fn location(url: &str) -> Result<Location, String> {
    config::Store { url: Some(url.into()), folder: "/etc".into(), ..Default::default() }.location()
}

#[test]
fn a_url_gives_a_file_or_a_server_with_the_tls_that_it_asks_for() {
    use tokio_postgres::config::SslMode::{Disable, Prefer, Require};
    for (url, path) in
        [("sqlite:a.db", "/etc/a.db"), ("sqlite:/a.db", "/a.db"), ("sqlite:///a", "/a")]
    {
        assert!(matches!(location(url), Ok(Location::File(file)) if file.as_os_str() == path));
    }
    for (query, mode, roots) in [
        ("", Disable, None),
        ("?sslmode=prefer", Prefer, None),
        ("?sslmode=verify-full&application_name=a&sslrootcert=system", Require, None),
        ("?sslrootcert=my%20ca.pem", Require, Some("/etc/my ca.pem".into())),
    ] {
        let Ok(Location::Server(server)) = location(&format!("postgresql://u:p%40@h/d{query}"))
        else {
            panic!("{query} was refused");
        };
        assert_eq!((server.settings.get_ssl_mode(), server.roots), (mode, roots));
        assert_eq!(server.settings.get_password(), Some(&b"p@"[..]));
    }
}

#[test]
fn a_bad_url_is_refused_without_being_shown() {
    for (url, cause) in [
        ("", "must start with"),
        ("mysql://u:sesame@h", "must start with"),
        ("sqlite::memory:", "must name a file"),
        ("postgres://u:a@sesame@h", "percent-encoded"),
        ("postgres://u:sesame/a@h", "percent-encoded"),
        ("postgres://h?password=sesame@a", "percent-encoded"),
        ("postgres://h?password=a&sesame=b", "percent-encoded"),
        ("postgres://u:sesame/d", "`port`"),
        ("postgres://u:sesame@h?colour=red", "`colour`"),
        ("postgres://u:sesame@h?sslmode=yes", "sslmode"),
        ("postgres://u:sesame@/d", "must name a host"),
    ] {
        let problem = location(url).err().unwrap();
        assert!(problem.contains(cause) && !problem.contains("sesame"), "{url}: {problem}");
    }
}
