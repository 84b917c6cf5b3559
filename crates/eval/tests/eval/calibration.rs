use std::path::Path;

use terminator_eval::{Calibration, Study, Target, Verdict, calibrate};
use terminator_lab::{Problem, Shard};

use crate::model::{problems, reasoner, settled, study};

/// It takes 8 problems to prove, and no answer of those may change.
const TARGET: Target = Target { max_answer_change: 0.33, confidence: 0.95 };

fn run(study: &Study, problems: &[Problem], folder: &Path) -> Calibration {
    calibrate(study, problems, TARGET, folder, Shard::WHOLE).unwrap().unwrap()
}

#[test]
fn the_threshold_stops_above_the_false_alarms() {
    let (reasoner, folder) = (reasoner(), tempfile::tempdir().unwrap());
    let problems = problems(8);
    let calibration = run(&study(&reasoner), &problems, folder.path());
    let Verdict::Safe(chosen) = calibration.verdict else { panic!("{calibration}") };
    assert_eq!((chosen.threshold, chosen.exits, chosen.changed), (0.6, 8, 0));
    let changed: Vec<_> = calibration.candidates.iter().map(|it| it.changed).collect();
    assert_eq!(changed, [0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 2, 2]);

    // The `!` is the first token to vote, and the sixth vote fires the window.
    let kept: usize = (0..8).map(|n| settled(n) + 5).sum();
    assert_eq!(chosen.saved, (8 * 340 - kept) as f64 / (8.0 * 340.0));
}

#[test]
fn repeated_and_unanswered_problems_are_no_evidence() {
    let (reasoner, folder) = (reasoner(), tempfile::tempdir().unwrap());
    let mut problems = problems(8);
    problems[4..7].iter_mut().for_each(|problem| problem.problem = " N=0\n".into());
    problems[7].problem += &"?".repeat(20_000);
    // Only the thoughts of problems 0 and 1 end in time.
    let study = Study { max_tokens: Some(350), ..study(&reasoner) };
    let calibration = run(&study, &problems, folder.path());
    assert_eq!((calibration.problems, calibration.unanswered), (2, 3));
    assert_eq!(calibration.verdict, Verdict::TooFewProblems);
}
