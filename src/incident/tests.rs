//! Staged traffic, with a tracker that looks at it every five seconds.

use super::*;
use crate::advice::{Context, findings_in};
use crate::stats::stage::*;
use crate::stats::{Handling, Thresholds};

#[derive(Default)]
struct Scene {
    stage: Stage,
    tracker: Tracker,
    changes: Vec<Change>,
}

impl Scene {
    /// Takes `steps` steps in each five seconds.
    fn play(&mut self, seconds: u64, steps: u64, mut step: impl FnMut(&mut Stage, u64)) {
        for _ in 0..seconds / 5 {
            let end = self.stage.now + Duration::from_secs(5);
            self.stage.over(5, steps, &mut step);
            self.stage.now = end;
            let snapshot = self.stage.last_slice();
            let (thresholds, context) = (Thresholds::default(), Context::default());
            self.changes.extend(self.tracker.observe(&snapshot, &thresholds, &context));
        }
    }

    fn idle(&mut self, seconds: u64) {
        self.play(seconds, 0, |_, _| ());
    }

    fn hammer(&mut self, seconds: u64, per_second: u64) {
        self.play(seconds, 5 * per_second, |stage, _| {
            stage.run("GET product:42", bulk(10));
        });
    }

    fn incidents(&self) -> Vec<Incident> {
        self.tracker.list(Span::default(), usize::MAX)
    }

    fn findings(&self, window: u64) -> Vec<Finding> {
        let snapshot = self.stage.window(window);
        let mut findings = findings_in(&snapshot, &Thresholds::default(), &Context::default());
        correct(&mut findings, &self.tracker.list(snapshot.window.span, 0), &snapshot);
        findings
    }
}

fn second(seconds: u64) -> Moment {
    START + Duration::from_secs(seconds)
}

#[test]
fn an_incident_opens_keeps_its_peak_and_its_clients_and_closes() {
    let mut scene = Scene::default();
    scene.idle(10);
    for (client, rate) in [("first", 200), ("worst", 800), ("last", 200)] {
        scene.stage.client(client);
        scene.hammer(10, rate);
    }
    assert_eq!(scene.incidents()[0].until, None);
    scene.idle(75);

    let [incident] = &scene.incidents()[..] else { panic!("{:?}", scene.incidents()) };
    assert_eq!((incident.since(), incident.until), (second(10), Some(second(40))));
    assert_eq!(incident.peak, second(25));
    assert!(incident.worst.evidence.contains("800 requests a second"), "{incident:?}");
    let clients = incident.worst.clients.iter().flat_map(|client| client.who.name.as_deref());
    assert_eq!(Vec::from_iter(clients), ["worst", "first", "last"]);
    assert!(matches!(scene.changes[..], [Change::Opened(_), Change::Closed(_)]));
}

#[test]
fn a_job_that_runs_every_minute_is_one_incident_whose_start_does_not_slide() {
    let mut scene = Scene::default();
    for _ in 0..4 {
        scene.play(5, 1, |stage, _| {
            stage.run("KEYS *", array(10_000));
        });
        scene.idle(55);
    }
    assert_eq!((scene.incidents().len(), scene.changes.len()), (1, 1));
    assert_eq!(scene.findings(60)[0].since, Some(START));
}

#[test]
fn a_short_lull_does_not_reset_the_start_and_a_long_one_does() {
    let mut scene = Scene::default();
    let burst = |scene: &mut Scene| {
        scene.play(10, 2_000, |stage, n| {
            stage.run("GET product:42", bulk(10)).run(&format!("GET user:{n}"), NULL);
        });
        Vec::from_iter(scene.findings(60).iter().map(|finding| finding.since))
    };
    burst(&mut scene);
    scene.idle(10);
    assert_eq!(burst(&mut scene), [Some(START); 2]);
    scene.idle(90);
    assert_eq!(burst(&mut scene), [Some(second(120)); 2]);
    assert_eq!(scene.incidents().len(), 4);
}

#[test]
fn a_burst_stays_in_the_window_after_one_more_request() {
    let mut scene = Scene::default();
    scene.hammer(5, 600);
    scene.idle(300);
    scene.stage.run("GET product:42", bulk(10));
    let [finding] = &scene.findings(900)[..] else { panic!("{:?}", scene.findings(900)) };
    assert_eq!((finding.kind, finding.since), (Kind::HotReads, Some(START)));
    assert!(finding.evidence.contains("600 requests a second"), "{finding:?}");
    assert_eq!(scene.findings(60), []);
}

#[test]
fn a_cure_closes_an_incident_and_a_relapse_opens_a_new_one() {
    let mut scene = Scene::default();
    scene.hammer(10, 200);
    scene.stage.handling = Handling::Refused;
    scene.play(200, 1_000, |stage, _| {
        stage.fail("GET product:42", "ERR");
    });
    assert!(matches!(scene.changes[..], [Change::Opened(_), Change::Closed(_)]));
    scene.stage.handling = Handling::Forwarded;
    scene.hammer(60, 200);

    let mut incidents = scene.incidents();
    merge(&mut incidents);
    let [relapse, first, notice] = &incidents[..] else { panic!("{incidents:?}") };
    assert_eq!((first.since(), first.until), (START, Some(second(10))));
    assert!(relapse.since() >= second(210) && relapse.until.is_none(), "{relapse:?}");
    assert!(notice.is_notice() && notice.until.is_some(), "{notice:?}");
}

#[test]
fn a_cured_finding_keeps_its_start_until_its_traffic_ends() {
    let mut scene = Scene::default();
    let starts = |scene: &Scene| Vec::from_iter(scene.findings(60).iter().map(|it| it.since));
    scene.hammer(10, 200);
    scene.stage.handling = Handling::Cached;
    // The app speeds up once it gets quick answers, and each steep rise is a new start of its rate.
    for rate in [1_000, 200].repeat(18) {
        scene.hammer(5, rate);
        assert_eq!(starts(&scene), [Some(START)], "at {:?}", scene.stage.now.since(START));
    }
    assert_eq!(scene.findings(60)[0].severity, Severity::Notice);
    assert_eq!(scene.incidents()[0].until, Some(second(10)));

    scene.idle(100);
    scene.hammer(10, 200);
    assert_eq!(starts(&scene), [Some(second(290))]);
}

#[test]
fn an_open_incident_goes_on_after_a_restart() {
    let mut scene = Scene::default();
    scene.hammer(10, 200);
    let mut restarted = Scene { tracker: Tracker::resuming(scene.incidents()), ..Scene::default() };
    restarted.stage.now = second(30);
    restarted.hammer(10, 200);
    let [incident] = &restarted.incidents()[..] else { panic!() };
    assert_eq!((incident.since(), incident.last_seen), (START, second(40)));
}

#[test]
fn memory_is_bounded_and_many_warnings_do_not_push_out_what_was_critical() {
    let mut scene = Scene::default();
    scene.play(5, 1, |stage, _| {
        stage.slow("KEYS *", array(10_000), 500);
    });
    scene.idle(75);
    let critical = scene.incidents().remove(0);
    let warning = |n: u64| {
        let worst = Finding::new(Kind::HotReads, &n.to_string(), String::new(), "");
        Incident { worst, last_seen: second(n / 100), ..critical.clone() }
    };
    let many = (0..2 * Tracker::CAPACITY as u64).map(warning).chain([critical.clone()]);
    scene.tracker = Tracker::resuming(many.collect());
    scene.idle(5);
    let incidents = scene.incidents();
    assert_eq!(incidents.len(), Tracker::CAPACITY);
    assert!(incidents.contains(&critical));

    scene.stage.now = scene.stage.now + KEPT_FOR;
    scene.idle(10);
    assert_eq!(scene.incidents(), []);
}

#[test]
fn a_fleet_has_one_incident_for_one_problem() {
    let seen_by = |client: &str, delay: u64, rate: u64| {
        let mut scene = Scene::default();
        scene.idle(delay);
        scene.stage.client(client);
        scene.hammer(10, rate);
        scene.incidents()
    };
    let mut incidents =
        [seen_by("a", 0, 200), seen_by("b", 20, 400), seen_by("c", 300, 200)].concat();
    merge(&mut incidents);
    let [later, first] = &incidents[..] else { panic!("{incidents:?}") };
    assert_eq!((first.since(), first.last_seen, later.since()), (START, second(30), second(300)));
    assert!(first.worst.evidence.contains("400 requests") && first.worst.clients.len() == 2);
}
