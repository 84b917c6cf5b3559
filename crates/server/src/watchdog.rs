//! Notices an engine that has died, or whose device has stopped answering.

use std::time::Duration;

use tokio::time::sleep;

use crate::Config;

/// Resolves with the fault. It counts its own looks and not the clock, so a process that was
/// suspended is not taken for a hung one.
pub async fn fault(config: &Config) -> &'static str {
    let pause = (config.step_timeout / 10).min(Duration::from_secs(1));
    let stats = config.engine.stats();
    let (mut turns, mut stuck) = (0, Duration::ZERO);
    while config.engine.is_alive() {
        if stuck > config.step_timeout {
            return "the engine has hung: a step took longer than --step-timeout";
        }
        sleep(pause).await;
        let before = std::mem::replace(&mut turns, stats.turns.get());
        let is_stuck = turns == before && stats.open.get() > 0;
        stuck = if is_stuck { stuck + pause } else { Duration::ZERO };
    }
    "the engine has stopped"
}
